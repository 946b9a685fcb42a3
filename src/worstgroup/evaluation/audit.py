"""The goal's figure by group, with intervals, for one model on one set of rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from worstgroup.core.columns import Attributes, find_values
from worstgroup.core.errors import InputError, listing, require_choice
from worstgroup.core.goal import PLAIN, Goal, Limit, Rate
from worstgroup.core.groups import GroupKey, Groups, cross
from worstgroup.core.rows import Rows
from worstgroup.core.splits import Split
from worstgroup.core.types import Ints, Mask, Value, plain_data
from worstgroup.evaluation.comparison import Comparison, Verdict, compare_outcomes
from worstgroup.evaluation.gaps import FourFifths, Gap, measure_gaps, rate_of
from worstgroup.evaluation.intervals import Estimate, Interval, minimum_interval
from worstgroup.evaluation.score_metrics import (
    Part,
    ScoreMetrics,
    Scores,
    ranked_classes,
    score_metrics,
)

NO_KNOWN_GROUP = "No judged row has a known group, so the groups are the classes."


@dataclass(frozen=True)
class GroupAccuracy:
    """One group's result. An empty group has no accuracy, and a blank attribute value is None.

    `accuracy` is the goal's figure, by the rows' weights; `size` and `correct` count rows.
    `counted` is False for empty groups, for rows with a blank and for groups that are `set_aside`
    as too small: those are listed but cannot be the worst group. `unseen` marks a group of which a
    repair had no held-out row.
    """

    name: str
    label: Value | None
    attributes: dict[str, Value | None]
    size: int
    correct: int
    accuracy: float | None
    interval: Interval
    counted: bool
    unseen: bool = False
    set_aside: bool = False
    cost: float | None = None


@dataclass(frozen=True)
class LimitCheck:
    """One of the goal's limits, on the judged rows. With no alert, precision has no figure."""

    rate: Rate
    bound: float
    figure: float | None
    interval: Interval

    @property
    def limit(self) -> Limit:
        return Limit(self.rate, self.bound)

    @property
    def is_broken(self) -> bool:
        """By more than chance: a model that spends a whole budget is over it half the time."""
        return bool(self.limit.slack(np.array(self.interval)).max() < 0)


@dataclass(frozen=True)
class AuditRecord:
    """Figures are shares in [0, 1], and intervals are (low, high) at 95%."""

    size: int
    accuracy: float
    accuracy_interval: Interval
    worst_group: str
    worst_group_accuracy: float
    worst_group_interval: Interval
    worst_class_accuracy: float
    group_balanced_accuracy: float
    train_weighted_accuracy: float | None
    groups: tuple[GroupAccuracy, ...]
    rows_in_no_group: int
    score_metrics: tuple[ScoreMetrics, ...]
    notes: tuple[str, ...]
    has_known_groups: bool = True  # or else the classes stand in for the groups that were asked for
    goal: Goal = PLAIN
    alert_rate: float | None = None
    limits: tuple[LimitCheck, ...] = ()
    gaps: tuple[Gap, ...] = ()
    four_fifths: tuple[FourFifths, ...] = ()
    against: "AuditRecord | None" = None
    change: Comparison | None = None
    verdict: Verdict | None = None

    @property
    def broken_limits(self) -> tuple[LimitCheck, ...]:
        """The goal's limits that these rows show to be passed."""
        return tuple(check for check in self.limits if check.is_broken)

    def to_dict(self) -> dict[str, Any]:
        """All the fields as plain data.

        Returns
        -------
        dict
            What `json.dumps` accepts.

        Examples
        --------
        >>> import worstgroup as wg
        >>> wg.audit([0, 1], [0, 0]).to_dict()["accuracy"]
        0.5
        """
        return plain_data(self)


@dataclass(frozen=True)
class Auditor:
    """The rows to be judged, grouped once so that several models can be measured on them."""

    rows: Rows
    train_sizes: Mapping[GroupKey, float]
    unseen: Sequence[GroupKey]
    notes: tuple[str, ...]
    has_known_groups: bool
    references: Mapping[str, Value]

    @classmethod
    def of(
        cls,
        every: Rows,
        split: Split,
        notes: Sequence[str] = (),
        reference: Mapping[str, Value] | None = None,
    ) -> "Auditor":
        """Judges the test rows. The train rows give the groups' training shares.

        Groups that have none of the held-out rows are marked.
        """
        rows, notes = every.take(split.test, keep_values=True), list(notes)
        references = _references(reference, rows.attributes, rows.grouping.min_size)
        train_sizes, fitted = (_sizes(every, part) for part in (split.train, split.held_out))
        if absent := list(compress(rows.classes, rows.label_column.counts() == 0)):
            notes.append(f"The model has classes that these rows lack: {listing(absent)}.")
        if not (has_known_groups := len(rows.counted(rows.all_groups).usable()) > 0):
            notes.append(NO_KNOWN_GROUP)
            rows, train_sizes = replace(rows, attributes={}), {}
        for name, column in rows.attributes.items():
            if blanks := np.count_nonzero(~column.known & _asked(rows)):
                notes.append(
                    f"{name} is blank in {blanks:,} rows. They are listed as (unknown) and count "
                    "in the plain accuracy, but not as a group."
                )
        notes += _sampling_notes(rows)
        groups = rows.counted(rows.all_groups).usable()
        notes += _size_notes(rows, groups)
        # If held-out rows have blanks, a group may well be among them.
        can_tell = rows.attributes and len(split.held_out) and all(key.known for key in fitted)
        if unseen := [key for key in groups.keys if can_tell and not fitted.get(key)]:
            names = listing((key.name for key in unseen), 5)
            notes.append(f"No held-out row is in these groups, so fitting never saw them: {names}.")
        return cls(rows, train_sizes, unseen, tuple(notes), has_known_groups, references)

    def given(self, *decisions: Ints) -> "Auditor":
        """Ready for the models that make these decisions. That matters to a subsample alone."""
        sample = self.rows.subsample
        return (
            self
            if sample is None
            else replace(self, rows=replace(self.rows, subsample=sample.given(*decisions)))
        )

    @cached_property
    def listed(self) -> Groups:
        groups = self.rows.counted(self.rows.all_groups)
        return groups.select(np.array([key.known for key in groups.keys]) | (groups.sizes > 0))

    def measure(self, predicted: Ints, scores: Scores | None = None) -> AuditRecord:
        rows, is_right = self.rows, predicted == self.rows.labels
        found = Estimate(self.listed, self.listed.credit(is_right), rows.subjects)
        overall = Estimate(rows.everyone, is_right, rows.subjects)
        groups = self._group_results(found, is_right)
        counted = np.flatnonzero([group.counted for group in groups])
        worst = counted[np.argmin(found.shares[counted])]
        is_alert, ranking = predicted == rows.positive, None
        if scores is not None and rows.n_classes == 2:
            ranking = scores.rising_with_positive()
        gaps, four_fifths = (
            measure_gaps(rows, is_alert, ranking, self.references)
            if rows.n_classes == 2
            else ((), ())
        )
        return AuditRecord(
            size=len(rows),
            accuracy=float(overall.shares[0]),
            accuracy_interval=minimum_interval(*overall.counts),
            worst_group=groups[worst].name,
            worst_group_accuracy=float(found.shares[worst]),
            worst_group_interval=found.lowest(counted),
            worst_class_accuracy=float(rows.class_groups.means(is_right).min()),
            group_balanced_accuracy=float(found.shares[counted].mean()),
            train_weighted_accuracy=self._train_weighted(groups),
            groups=groups,
            rows_in_no_group=int(np.count_nonzero(~rows.all_groups.is_grouped & _asked(rows))),
            score_metrics=() if scores is None else self.score_metrics(predicted, scores),
            notes=(*self.notes, *self._ranking_notes(scores, len(rows.class_groups))),
            has_known_groups=self.has_known_groups,
            goal=rows.goal,
            alert_rate=float(rows.everyone.means(is_alert)[0]) if rows.n_classes == 2 else None,
            limits=tuple(self._check(limit, is_alert) for limit in rows.goal.limits),
            gaps=gaps,
            four_fifths=four_fifths,
        )

    def compare(self, before: Ints, after: Ints) -> Comparison:
        """Of two models' decisions, on the groups that count."""
        rows, groups = self.rows, self.listed.usable(self.rows.grouping.min_size)
        was_right, is_right = before == rows.labels, after == rows.labels
        return compare_outcomes(was_right, is_right, groups, rows.subjects, rows.weights)

    def score_metrics(self, predicted: Ints, scores: Scores) -> tuple[ScoreMetrics, ...]:
        parts = [Part(slice(None), weights=self.rows.weights)]
        weights = self.rows.attribute_weights
        for name, column in self.rows.attributes.items():
            cells = cross(None, {name: column})
            parts += [
                Part(rows, *key.attributes[0], weights)
                for key, rows in zip(cells.keys, cells.members(), strict=True)
                if len(rows) >= self.rows.grouping.min_size
                and (key.known or self.rows.subsample is None)
            ]
        return score_metrics(self.rows.labels, predicted, scores, parts)

    def _group_results(self, found: Estimate, is_right: Mask) -> tuple[GroupAccuracy, ...]:
        goal, fewest, unseen = self.rows.goal, self.rows.grouping.min_size, set(self.unseen)
        columns = [found.groups.sizes, found.groups.membership @ is_right, found.shares]
        columns += found.bounds()
        return tuple(
            GroupAccuracy(
                key.name,
                key.label,
                dict(key.attributes),
                int(size),
                int(hits),
                accuracy=share if size else None,
                interval=(low, high),
                counted=size >= fewest and key.known,
                unseen=key in unseen,
                set_aside=size < fewest and fewest > 1 and key.known,
                cost=(1 - share) * goal.highest_cost if size and goal.metric == "cost" else None,
            )
            for key, (size, hits, share, low, high) in zip(
                found.groups.keys, np.column_stack(columns).tolist(), strict=True
            )
        )

    def _check(self, limit: Limit, is_alert: Mask) -> LimitCheck:
        found = rate_of(limit.rate, self.rows.everyone, self.rows, is_alert)
        figure = float(found.shares[0]) if found.groups.sizes[0] else None
        return LimitCheck(*limit, figure, minimum_interval(*found.counts))

    def _train_weighted(self, groups: tuple[GroupAccuracy, ...]) -> float | None:
        weights = [
            self.train_sizes.get(key, 0.0) if group.size else 0.0
            for key, group in zip(self.listed.keys, groups, strict=True)
        ]
        accuracies = [group.accuracy or 0.0 for group in groups]
        return float(np.average(accuracies, weights=weights)) if any(weights) else None

    def _ranking_notes(self, scores: Scores | None, n_present: int) -> Iterator[str]:
        if scores and (used := len(ranked_classes(self.rows.labels, scores.n_classes))) < n_present:
            yield f"AUROC and AUPRC are means over {used:,} of the {n_present:,} classes."


def verdict_on(change: Comparison, after: AuditRecord) -> Verdict:
    """A gain that was bought by passing a limit is no improvement."""
    is_bought = change.verdict is Verdict.IMPROVED and after.broken_limits
    return Verdict.INCONCLUSIVE if is_bought else change.verdict


def _asked(rows: Rows) -> Mask | bool:
    return True if rows.subsample is None or not rows.attributes else rows.subsample.is_asked


def _sizes(rows: Rows, part: Ints) -> dict[GroupKey, float]:
    if not len(part):
        return {}
    some = replace(rows, subsample=None).take(part)
    groups = some.counted(some.all_groups)
    return dict(zip(groups.keys, groups.sizes.tolist(), strict=True))


def _sampling_notes(rows: Rows) -> Iterator[str]:
    mixes_classes = not rows.grouping.by_class or rows.goal.metric == "cost"
    if rows.subsample is None and mixes_classes and rows.has_all_attributes.mean() < 0.5:
        shares = rows.class_groups.means(rows.has_all_attributes)
        if shares.max() > 1.5 * shares.min():
            yield (
                "Some classes have their attributes far more often than others, so figures that "
                "mix the classes lean towards those. `label` draws a sample that allows for it."
            )


def _size_notes(rows: Rows, groups: Groups) -> Iterator[str]:
    fewest = rows.grouping.min_size
    if not len(groups):
        raise InputError(
            f"No judged row is of the class that {rows.goal.name} is measured on. Add such rows."
        )
    if groups.sizes.max() < fewest:
        raise InputError(
            f"min_group_size is {fewest:,}, and the largest group has {groups.sizes.max():,.0f} "
            "judged rows. Lower it, or use fewer attributes."
        )
    if small := [key.name for key in compress(groups.keys, groups.sizes < fewest)]:
        yield (
            f"Groups of fewer than {fewest:,} rows are set aside, and nothing here speaks for "
            f"them: {listing(small)}."
        )


def _references(
    given: Mapping[str, Value] | None, attributes: Attributes, fewest: int
) -> dict[str, Value]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError("reference must name its attribute, as in {'sex': 'male'}.")
    found = {}
    for name, value in (given or {}).items():
        require_choice("attribute", name, attributes)
        present = list(compress(attributes[name].values, attributes[name].counts() >= fewest))
        if (place := find_values([value], present)[0]) < 0:
            raise InputError(
                f"Too few judged rows have {name} = {value!r}. Name one of {listing(present)}."
            )
        found[name] = present[place]
    return found
