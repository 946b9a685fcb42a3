"""The held-out rows as methods get them: whole, or as a sample with a stream over the rest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np
from scipy import sparse

from worstgroup.core.columns import take_attributes
from worstgroup.core.correction import Correction
from worstgroup.core.errors import InputError, listing
from worstgroup.core.prototypes import Prototypes
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.data.inputs import is_wide_and_sparse
from worstgroup.data.splits import stratified_sample
from worstgroup.methods.base import Method
from worstgroup.methods.held_out import HeldOut, Result, RowStream
from worstgroup.workflow.prepare import Task
from worstgroup.workflow.settle_model import shifted
from worstgroup.workflow.view import SPARSE_RANK, View


@dataclass(frozen=True)
class Population:
    """`sample` holds the row numbers that are read into memory: usually all the held-out ones.

    `rows` are those as a method sees them. `whole` has the logits and labels of every class.
    """

    task: Task
    sample: Ints
    view: View
    rows: HeldOut
    whole: HeldOut

    @classmethod
    def of(cls, task: Task, method: Method, rng: np.random.Generator) -> "Population":
        one = task.base.features_of(task.inputs, task.split.held_out[0])
        is_projected = method.is_linear and is_wide_and_sparse(one)
        sample = _sample(task, method, SPARSE_RANK if is_projected else one.shape[1], rng)
        labels, classes = task.labels.codes[sample], task.labels.values
        view = View(task.cut, np.bincount(labels, minlength=len(classes)) > 0)
        _require_classes(view, classes, method)
        blocks = task.base.map_blocks(
            partial(_shown, None if is_projected else view),
            task.inputs,
            sample,
            executor=task.executor,
        )
        by_block, logit_blocks = zip(*blocks, strict=True)
        # A child generator, so that the method's own draws are not moved along.
        seed = int(rng.spawn(1)[0].integers(2**31))
        if is_projected:
            view = view.fitted_to(stacked := sparse.vstack(by_block, format="csr"), seed)
            features = view.features(stacked)
        else:
            features = np.concatenate(by_block)
        logits = np.concatenate(logit_blocks)
        rows = HeldOut(
            features,
            view.logits(logits),
            view.labels(labels),
            tuple(compress(classes, view.is_present)),
            np.isin(sample, task.split.adapt),
            take_attributes({n: task.attributes[n] for n in task.visible_attributes}, sample),
            task.grouping,
            subjects=None if task.subjects is None else task.subjects[sample],
            seed=seed,
        )
        whole = rows
        if not view.is_present.all():
            whole = replace(rows, logits=shifted(logits, task.cut), labels=labels, classes=classes)
        return cls(task, sample, view, rows, whole)

    @property
    def is_sampled(self) -> bool:
        return len(self.sample) < len(self.task.split.adapt) + len(self.task.split.val)

    def widen(self, fitted: Correction | Prototypes) -> Correction | Prototypes:
        return self.view.widen(fitted, self.rows.features, self.whole.logits)

    def stream(self, with_val: bool) -> tuple[RowStream, Ints]:
        """Over all `adapt` rows, and perhaps the `val` rows too. Also gives each class's size."""
        task, view, classes = self.task, self.view, self.rows.classes
        rows = task.split.held_out if with_val else task.split.adapt
        labels = view.labels(task.labels.codes[rows])

        def over_blocks(function: Callable[[HeldOut], Result]) -> Iterator[Result]:
            on_block = partial(_as_held_out, function, view, classes)
            return task.base.map_blocks(on_block, task.inputs, rows, labels, task.executor)

        return over_blocks, np.bincount(labels, minlength=len(classes))


def _sample(task: Task, method: Method, width: int, rng: np.random.Generator) -> Ints:
    """Stratified by class, part of the split and attributes, blanks included."""
    rows, most = task.split.held_out, method.most_rows(width, len(task.labels.values))
    if len(rows) <= most:
        return rows
    cells = task.labels.codes[rows] * np.int64(2) + np.isin(rows, task.split.adapt)
    for column in task.visible_attributes.values():
        crossed = cells * (len(column.values) + 1) + column.codes
        _, cells = np.unique(crossed, return_inverse=True)
    return rows[stratified_sample(cells, most, rng)]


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


def _as_held_out(
    function: Callable[[HeldOut], Result],
    view: View,
    classes: tuple[Value, ...],
    features: Floats,
    logits: Floats,
    labels: Ints,
) -> Result:
    is_adapt = np.ones(len(labels), dtype=bool)
    return function(
        HeldOut(view.features(features), view.logits(logits), labels, classes, is_adapt)
    )
