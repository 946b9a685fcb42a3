"""The held-out rows as methods get them: whole, or as a sample with a stream over the rest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import compress

import numpy as np
from scipy import sparse

from worstgroup.core.correction import Correction, Prototypes
from worstgroup.core.errors import InputError, listing
from worstgroup.core.groups import GroupKey
from worstgroup.core.proxy import ProxyColumn
from worstgroup.core.review import ReviewRule, top_margins
from worstgroup.core.rows import Result, Rows, RowStream
from worstgroup.core.splits import Splitter
from worstgroup.core.types import Floats, Ints, Mask, Progress, Value, no_progress
from worstgroup.inputs.arrays import is_wide_and_sparse, thinned
from worstgroup.jobs.repair.prepare import Task
from worstgroup.methods.contract import Fitted, Job, Method
from worstgroup.methods.fitting.risk import Risk
from worstgroup.methods.review import within_budget
from worstgroup.methods.selection.choice import Choice
from worstgroup.methods.selection.frontier import MOST_POINTS
from worstgroup.methods.selection.limits import with_default_limit
from worstgroup.models.rule import shifted
from worstgroup.models.view import SPARSE_RANK, View
from worstgroup.results.run import PointModel

_FEWEST_ROWS = 10
_POINT_RISK_ROWS = 50_000
_FRONTIER_NUMBERS = 1 << 22  # in all the corrections that a run keeps beside its own


@dataclass(frozen=True)
class Sample:
    """The rows that are read into memory, at `numbers`: usually all the held-out ones.

    `rows` are those as a method sees them. `whole` has the logits and labels of every class.
    """

    task: Task
    numbers: Ints
    view: View
    rows: Rows
    whole: Rows
    is_partial: bool

    @classmethod
    def of(cls, task: Task, method: Method, rng: np.random.Generator) -> "Sample":
        one = task.base.features_of(task.inputs, task.split.held_out[0])
        is_projected = method.is_linear and is_wide_and_sparse(one)
        places, represents = _draw(task, method, SPARSE_RANK if is_projected else one.shape[1], rng)
        if not (is_present := _sizeable_classes(task.held_out, method)).all():
            is_kept = is_present[task.held_out.labels[places]]
            places, represents = places[is_kept], represents[is_kept]
        numbers, unread = task.split.held_out[places], task.held_out.take(places)
        view = View(task.rule.shift, is_present)
        _require_classes(view, unread.classes, method)
        blocks = task.map_blocks(partial(_shown, None if is_projected else view), numbers)
        by_block, logit_blocks = zip(*blocks, strict=True)
        # A child generator, so that the method's own draws are not moved along.
        seed = int(rng.spawn(1)[0].integers(2**31))
        if is_projected:
            view = view.fitted_to(stacked := sparse.vstack(by_block, format="csr"), seed)
        logits = np.concatenate(logit_blocks)
        rows = whole = replace(
            unread,
            labels=view.labels(unread.labels),
            classes=tuple(compress(unread.classes, view.is_present)),
            features=view.features(stacked) if is_projected else np.concatenate(by_block),
            logits=view.logits(logits),
            is_adapt=np.isin(numbers, task.split.adapt),
            seed=seed,
        )
        if not view.is_present.all():
            whole = replace(unread, logits=shifted(logits, view.shift), is_adapt=rows.is_adapt)
        # A sample keeps more of the small groups, which would mislead a rate over all rows.
        if is_partial := bool(represents.max() > 1):
            rows = replace(rows, weights=represents * (1 if rows.weights is None else rows.weights))
        rows = _with_proxy_refitted(rows)
        rows = replace(rows, goal=with_default_limit(rows), too_small=_tiny_groups(rows))
        return cls(task, numbers, view, rows, whole, is_partial)

    @property
    def feature_means(self) -> Floats | None:
        """Of the features as the base model gives them. Sparse ones are measured from 0."""
        if self.view.axes is not None or sparse.issparse(self.rows.features):
            return None
        return np.asarray(self.rows.shares.astype(np.float32) @ self.rows.features, np.float32)

    @property
    def most_points(self) -> int:
        """How many of the frontier a run can keep, and stay small."""
        width = self.rows.features.shape[1] if self.view.axes is None else len(self.view.axes)
        return min(MOST_POINTS, _FRONTIER_NUMBERS // (self.whole.n_classes * (width + 1)))

    def job(self, rng: np.random.Generator, progress: Progress = no_progress) -> Job:
        return Job(self.rows, rng, progress, self.stream if self.is_partial else None)

    def widen(self, fitted: Correction | Prototypes) -> Correction | Prototypes:
        return self.view.widen(fitted, self.rows.features, self.whole.logits)

    def review_rule(self, choice: Choice) -> ReviewRule | None:
        """For the model itself, which may differ from the folds' and must keep the budget too."""
        if (rule := choice.review) is None:
            return None
        places, unshifted = choice.search.selection_rows, replace(self.view, shift=None, axes=None)
        features, logits = self.rows.features, self.whole.logits
        served = unshifted.widen(choice.fitted.correction, features, logits).apply(features, logits)
        scores = top_margins(served) - features @ rule.weight
        decided = self.task.base.spec.decide(served, self.task.inputs.unanswered(self.numbers))
        scores[decided < 0] = scores.min()  # these go to a person in any case
        bias = min(rule.bias, within_budget(scores[places], self.rows.take(places)))
        axes = self.view.axes
        return ReviewRule(rule.weight if axes is None else axes @ rule.weight, bias)

    def point_model(self, fitted: Fitted, places: Ints, margins: Floats) -> PointModel:
        """It holds what its risks are fitted on, so that is of a bounded number of rows."""
        some = thinned(np.arange(len(places)), _POINT_RISK_ROWS)
        return PointModel(self.widen(fitted.correction), self.risk_fit(places[some], margins[some]))

    def risk_fit(self, places: Ints, margins: Floats) -> Callable[[], Risk | None]:
        """On selection rows, where the repaired `margins` are as a new row's would be."""
        if self.whole.n_classes != 2:
            return lambda: None
        rows, shift = (
            replace(self.rows, features=self.rows.features[:, :0]).take(places),
            self.view.shift,
        )
        base = np.diff(rows.logits.astype(np.float64))[:, 0]
        base = base if shift is None else (base - np.diff(shift.bias)) / shift.scale
        both = np.array([base, margins * (2 * rows.labels - 1)])
        return cache(partial(Risk.fit, both, rows.is_positive, rows.shares, rows.positive))

    def stream(self, with_val: bool) -> tuple[RowStream, Floats]:
        """Over all `adapt` rows, and perhaps the `val` rows too. Also gives each class's weight."""
        task, view, classes = self.task, self.view, self.rows.classes
        rows = task.split.held_out if with_val else task.split.adapt
        rows = rows[view.is_present[task.rows.labels[rows]]]
        labels, weights = view.labels(task.rows.labels[rows]), task.rows.weights
        weights = np.ones(len(rows)) if weights is None else weights[rows]
        by_row = np.column_stack([labels, weights])

        def over_blocks(function: Callable[[Rows], Result]) -> Iterator[Result]:
            on_block = partial(_on_rows, function, view, classes)
            return task.base.map_blocks(on_block, task.inputs, rows, by_row, task.executor)

        return over_blocks, np.bincount(labels, weights, len(classes)).astype(float)


def _draw(task: Task, method: Method, width: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Stratified by class, part of the split and attributes, missing values included."""
    rows = task.held_out
    if len(rows) <= (most := method.most_rows(width, rows.n_classes)):
        return rows.all_rows, np.ones(len(rows))
    cells = rows.labels * np.int64(2) + np.isin(task.split.held_out, task.split.adapt)
    for column in rows.attributes.values():
        _, cells = np.unique(cells * (len(column.values) + 1) + column.codes, return_inverse=True)
    drawn = cells[places := Splitter(cells, rng).sample(most)]
    return places, np.bincount(cells)[drawn] / np.bincount(drawn)[drawn]


def _with_proxy_refitted(rows: Rows) -> Rows:
    """A repair decides by the features, so a proxy's faults along them would mislead it."""
    if rows.proxy is None:
        return rows
    column = rows.proxy.sampled(rows.label_column, (rows.base_margins > 0) * 1, rows.all_rows)
    if isinstance(column, ProxyColumn):
        column = column.refitted(rows.subjects, rows.features)
    return rows.with_proxy(column)


def _sizeable_classes(rows: Rows, method: Method) -> Mask:
    """A class of a few stray rows is left where it stands, like one that has no rows."""
    counts = rows.label_column.counts()
    is_sizeable = counts >= max(_fewest(counts.astype(float)), 1)
    return is_sizeable if method.is_linear and is_sizeable.sum() > 1 else counts > 0


def _tiny_groups(rows: Rows) -> frozenset[GroupKey]:
    """Those whose figure is mostly noise, and would take as much weight as any other's."""
    groups = rows.counted(rows.all_groups).usable()
    if not len(groups):
        return frozenset()
    # Where few rows have attributes, a few labelled rows stand for a group of many.
    fewest = _fewest(groups.sizes, float(rows.has_any_attribute.mean()) if rows.attributes else 1)
    sizes = rows.goal.measure.sizes(groups)
    tiny = set(compress(groups.keys, sizes < fewest)) if sizes.max() >= fewest else set()
    if rows.goal.measure.is_per_class:
        return frozenset(tiny if rows.attributes else ())
    values = {key.attributes for key in tiny}
    return frozenset(key for key in rows.all_groups.keys if key.attributes in values)


def _fewest(sizes: Floats, labelled: float = 1) -> float:
    """Small is not tiny where the typical row's group is small too."""
    typical = float(np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf"))
    return min(_FEWEST_ROWS * labelled, typical / _FEWEST_ROWS)


def _require_classes(view: View, classes: tuple[Value, ...], method: Method) -> None:
    if view.is_present.sum() < 2:
        raise InputError("The held-out rows hold one class. A repair needs rows of at least two.")
    if not method.is_linear and not view.is_present.all():
        raise InputError(
            f"No held-out row has the class {listing(compress(classes, ~view.is_present))}, which "
            "this method would never predict. Add such rows, or use another method."
        )


def _shown(view: View | None, features: Floats, logits: Floats, _: Ints) -> tuple[Floats, Floats]:
    return features if view is None else view.features(features), logits


def _on_rows(
    function: Callable[[Rows], Result],
    view: View,
    classes: tuple[Value, ...],
    features: Floats,
    logits: Floats,
    labels_and_weights: Floats,
) -> Result:
    labels, weights = labels_and_weights.T
    shown = view.features(features), view.logits(logits)
    return function(Rows(labels.astype(np.intp), classes, *shown, weights=weights))
