"""The goal's figure by group, with intervals, for one model on one set of rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from worstgroup.core.columns import Attributes, find_values
from worstgroup.core.errors import InputError, listing, require_choice
from worstgroup.core.goal import Goal, Limit
from worstgroup.core.groups import IN_NO_GROUP, GroupKey, Groups, cross
from worstgroup.core.rows import Rows
from worstgroup.core.splits import Split
from worstgroup.core.types import Ints, Mask, Value
from worstgroup.evaluation.alerts import Alerts, DecisionRule
from worstgroup.evaluation.audit import (
    FEWEST_RANKED,
    NO_KNOWN_GROUP,
    AuditRecord,
    GroupAccuracy,
    LimitCheck,
)
from worstgroup.evaluation.comparison import (
    LARGE_LOSS,
    Change,
    Comparison,
    Verdict,
    changes,
    compare_outcomes,
)
from worstgroup.evaluation.gaps import gaps_of_other_rows, measure_gaps, rate_of
from worstgroup.evaluation.intervals import Estimate, minimum_interval
from worstgroup.evaluation.score_metrics import (
    Part,
    ScoreMetrics,
    Scores,
    ranked_classes,
    score_metrics,
)

_SIZEABLE = 10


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
        references = references_among(reference, rows.attributes, rows.grouping.min_size)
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
                    "in the plain accuracy and in a gate, but cannot be the worst group."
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

    @cached_property
    def fewest(self) -> int:
        """The rows that a group needs to count. One or two say nothing beside larger groups."""
        sizes, stated = self.listed.usable().sizes, self.rows.grouping.min_size
        is_ranked = sizes >= FEWEST_RANKED
        has_larger = sizes.max() >= _SIZEABLE and sizes[is_ranked].sum() > sizes[~is_ranked].sum()
        # In a subsample, two labelled rows stand for many.
        return max(stated, FEWEST_RANKED) if has_larger and self.rows.subsample is None else stated

    @cached_property
    def other_rows(self) -> Groups:
        """Those with a blank or in a small group, so that every row is in some check."""
        rows = self.rows
        is_other = ~self.listed.usable(self.fewest).is_grouped & _asked(rows)
        pooled = rows.grouping.pool(rows.label_column, is_other, "outside the judged groups")
        if not len(pooled):
            return pooled
        return rows.counted(rows.weighted(pooled)).usable()

    def measure(self, predicted: Ints, scores: Scores | None = None) -> AuditRecord:
        """A prediction below 0 is no class, and is wrong."""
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
        is_rest = [key.title == IN_NO_GROUP for key in rows.all_groups.keys]
        pooled = Estimate(self.other_rows, self.other_rows.credit(is_right), rows.subjects)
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
            rows_in_no_group=int(sum(rows.all_groups.sizes[is_rest])),
            score_metrics=() if scores is None else self.score_metrics(predicted, scores),
            notes=(*self.notes, *self._ranking_notes(scores, len(rows.class_groups))),
            has_known_groups=self.has_known_groups,
            goal=rows.goal,
            alert_rate=float(rows.everyone.means(is_alert)[0]) if rows.n_classes == 2 else None,
            limits=tuple(check_limit(limit, rows, predicted) for limit in rows.goal.limits),
            gaps=gaps,
            four_fifths=four_fifths,
            other_rows=self._group_results(pooled, is_right) if len(self.other_rows) else (),
            other_gaps=gaps_of_other_rows(rows, is_alert, gaps),
            rule=DecisionRule(rows.classes[rows.positive], negative=rows.classes[1 - rows.positive])
            if rows.n_classes == 2
            else None,
            alerts=Alerts.of(rows, is_alert) if rows.n_classes == 2 else None,
            invalid_answers=int(np.count_nonzero(predicted < 0)),
        )

    def compare(self, before: Ints, after: Ints) -> Comparison:
        """Of two models' decisions, on the groups that count."""
        rows, groups = self.rows, self.listed.usable(self.fewest)
        hits = before == rows.labels, after == rows.labels

        def of(*parts: Groups) -> tuple[Change, ...]:
            return tuple(change for part in parts for change in changes(*hits, part, rows.subjects))

        found = compare_outcomes(*hits, groups, rows.subjects, rows.weights)
        found = replace(found, others=of(rows.counted(rows.everyone), self.other_rows))
        # A model can win on specificity, or on accuracy with a rare class, by never alerting.
        if rows.goal.metric in ("sensitivity", "specificity"):
            other = Goal("sensitivity" if rows.goal.metric == "specificity" else "specificity")
            each: Groups | None
            whole, each = map(replace(rows, goal=other).counted, (rows.everyone, rows.all_groups))
        elif rows.goal.is_plain and rows.attributes and not rows.grouping.by_class:
            by_class = replace(rows, grouping=replace(rows.grouping, by_class=True))
            whole, each = rows.class_groups, by_class.all_groups if rows.n_classes == 2 else None
        else:
            return found
        # A limit that the user states says what the whole class may lose, but protects no group.
        is_stated = rows.goal.metric != "accuracy" and not rows.goal.is_one_sided
        parts = [] if each is None or not rows.attributes else [each.usable(self.fewest)]
        return replace(
            found,
            other_classes=() if is_stated else of(whole.usable(self.fewest)),
            other_class_groups=of(*parts),
        )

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
                counted=size >= self.fewest and key.known,
                unseen=key in unseen,
                set_aside=size < fewest and fewest > 1 and key.known,
                cost=(1 - share) * goal.highest_cost if size and goal.metric == "cost" else None,
            )
            for key, (size, hits, share, low, high) in zip(
                found.groups.keys, np.column_stack(columns).tolist(), strict=True
            )
        )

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


def check_limit(limit: Limit, rows: Rows, predicted: Ints) -> LimitCheck:
    is_alert = predicted == rows.positive
    if limit.rate == "specificity":  # an invalid answer clears nobody
        is_alert |= predicted < 0
    found = rate_of(limit.rate, rows.everyone, rows, is_alert)
    figure = float(found.shares[0]) if found.groups.sizes[0] else None
    return LimitCheck(*limit, figure, minimum_interval(*found.counts))


def verdict_on(change: Comparison, after: AuditRecord) -> Verdict:
    """A gain that was bought by exceeding a limit, or by giving up the other class, is none."""
    gave_up = after.goal.is_one_sided and change.lost_classes(2 * LARGE_LOSS)
    is_bought = change.verdict is Verdict.IMPROVED and (after.broken_limits or gave_up)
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
            f"Groups of fewer than {fewest:,} rows are set aside, and a gate checks them only "
            f"together: {listing(small)}."
        )


def references_among(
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
