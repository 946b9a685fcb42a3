"""The goal's figure by group, with intervals, for one model on one set of rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from math import hypot

import numpy as np

from worstgroup.core.columns import find_values
from worstgroup.core.errors import InputError, listing, require_choice
from worstgroup.core.goal import Goal, Limit
from worstgroup.core.groups import IN_NO_GROUP, GroupKey, Groups, cross
from worstgroup.core.metric import Metric
from worstgroup.core.notes import Note
from worstgroup.core.rows import Rows
from worstgroup.core.splits import Split
from worstgroup.core.types import Ints, Mask, Value
from worstgroup.evaluation.alerts import Alerts, RuleRecord
from worstgroup.evaluation.audit import FEWEST_RANKED, Audit, AuditRecord, GroupResult, LimitCheck
from worstgroup.evaluation.comparison import (
    LARGE_LOSS,
    Change,
    Comparison,
    Verdict,
    changes,
    compare_outcomes,
)
from worstgroup.evaluation.formatting import SHARE
from worstgroup.evaluation.gaps import gaps_of_other_rows, measure_gaps, rate_of
from worstgroup.evaluation.identity_aucs import identity_aucs
from worstgroup.evaluation.intervals import Estimate, minimum_interval
from worstgroup.evaluation.proxies import calibrated, estimated, over_estimators, proxy_notes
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
    notes: tuple[Note, ...]
    has_known_groups: bool
    references: Mapping[str, Value]

    @classmethod
    def of(
        cls,
        every: Rows,
        split: Split,
        notes: Sequence[Note] = (),
        reference: Mapping[str, Value] | None = None,
    ) -> "Auditor":
        """An auditor of the test rows. The train rows give the groups' training shares.

        Groups that have none of the held-out rows are marked.
        """
        rows, notes = calibrated(every.take(split.test, keep_values=True)), list(notes)
        references = references_among(reference, rows)
        train_sizes, fitted = (_sizes(every, part) for part in (split.train, split.held_out))
        if not (has_known_groups := len(rows.counted(rows.all_groups).usable()) > 0):
            text = "No judged row has a known group, so the groups are the classes."
            notes.append(Note("no-known-group", text))
            rows, train_sizes = replace(rows, attributes={}), {}
        groups = rows.counted(rows.all_groups).usable()
        _require_groups(rows, groups)
        # If held-out rows lack attributes, a group may well be among them.
        can_tell = rows.attributes and len(split.held_out) and all(key.known for key in fitted)
        unseen = [key for key in groups.keys if can_tell and not fitted.get(key)]
        notes += [*proxy_notes(rows), *_notes(rows, groups, unseen)]
        return cls(rows, train_sizes, unseen, tuple(notes), has_known_groups, references)

    def given(self, *decisions: Ints) -> "Auditor":
        """A copy for the models that make these decisions."""
        return self._on(estimated(self.rows, *decisions))

    def _on(self, rows: Rows) -> "Auditor":
        return self if rows is self.rows else replace(self, rows=rows)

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
        """The rows with a missing attribute or in a small group, so that a gate checks all."""
        rows, title = self.rows, "outside the judged groups"
        judged = self.listed.usable(self.fewest)
        if name := rows.proxy_name:  # it is a part of each row that is outside
            keys = {
                key for key in {*self.listed.keys} - {*judged.keys} if name in dict(key.attributes)
            }
            rest = self.listed.select(self.listed.where(keys.__contains__))
            labels = list(dict.fromkeys(key.label for key in rest.keys))
            joined = [GroupKey(label, ((name, title),), title) for label in labels]
            return rest.joined(joined, [labels.index(key.label) for key in rest.keys]).usable()
        pooled = rows.grouping.pool(rows.label_column, ~judged.is_grouped & _asked(rows), title)
        return rows.counted(rows.weighted(pooled)).usable() if len(pooled) else pooled

    def measure(self, predicted: Ints, scores: Scores | None = None, *, into: type[Audit]) -> Audit:
        """One model's audit, as an `into`. A prediction below 0 is not a class, and so is wrong."""
        return over_estimators(
            self.rows, lambda rows: self._on(rows)._measure(predicted, scores, into)
        )

    def _measure(self, predicted: Ints, scores: Scores | None, into: type[Audit]) -> Audit:
        rows, metric = self.rows, self.rows.goal.measure
        is_right = predicted == rows.labels
        hits = self._hits(predicted)
        found = Estimate(self.listed, self.listed.credit(hits), rows.subjects)
        overall = Estimate(rows.everyone, is_right, rows.subjects)
        pooled = Estimate(self.other_rows, self.other_rows.credit(hits), rows.subjects)
        groups = self._group_results(found, predicted)
        counted = np.flatnonzero([group.counted for group in groups])
        worst = counted[np.argmin(found.shares[counted])]
        balanced = metric.value(float(found.shares[counted].mean()))
        weighted = self._train_weighted(groups)
        is_rest = [key.title == IN_NO_GROUP for key in rows.all_groups.keys]
        audit = into(
            size=rows.count(),
            accuracy=float(overall.shares[0]),
            accuracy_interval=minimum_interval(*overall.counts),
            worst_class_accuracy=float(rows.class_groups.means(is_right).min()),
            worst_group=groups[worst].name,
            worst_group_value=metric.value(float(found.shares[worst])),
            worst_group_interval=metric.interval(found.lowest(counted)),
            group_balanced_value=balanced,
            train_weighted_value=weighted,
            worst_group_accuracy=groups[worst].accuracy,
            group_balanced_accuracy=balanced if metric.higher_is_better else None,
            train_weighted_accuracy=weighted if metric.higher_is_better else None,
            groups=groups,
            other_rows=self._group_results(pooled, predicted) if len(self.other_rows) else (),
            rows_in_no_group=int(sum(rows.all_groups.sizes[is_rest])),
            score_metrics=() if scores is None else self.score_metrics(predicted, scores),
            goal=rows.goal,
            limits=tuple(check_limit(limit, rows, predicted) for limit in rows.goal.limits),
            invalid_answers=rows.count(predicted < 0),
            has_known_groups=self.has_known_groups,
            notes=(*self.notes, *self._ranking_notes(scores, len(rows.class_groups))),
        )
        if rows.n_classes != 2:
            return audit
        is_alert = predicted == rows.positive
        ranking = None if scores is None else scores.rising_with_positive()
        gaps, four_fifths = measure_gaps(rows, is_alert, ranking, self.references)
        return replace(
            audit,
            alert_rate=float(rows.mean(is_alert)),
            gaps=gaps,
            other_gaps=gaps_of_other_rows(rows, is_alert, gaps),
            four_fifths=four_fifths,
            aucs=() if ranking is None else tuple(identity_aucs(rows, ranking)),
            rule=RuleRecord(rows.classes[rows.positive], negative=rows.classes[1 - rows.positive]),
            alerts=Alerts.of(rows, is_alert),
        )

    def compare(self, before: Ints, after: Ints) -> Comparison:
        """The change between two models' decisions, on the groups that count."""
        return over_estimators(self.rows, lambda rows: self._on(rows)._compare(before, after))

    def _compare(self, before: Ints, after: Ints) -> Comparison:
        rows, groups, metric = self.rows, self.listed.usable(self.fewest), self.rows.goal.measure
        hits = self._hits(before), self._hits(after)

        def of(parts: Sequence[Groups], metric: Metric = SHARE) -> tuple[Change, ...]:
            return tuple(c for part in parts for c in changes(*hits, part, rows.subjects, metric))

        whole, each = self._hidden_recalls()
        right = before == rows.labels, after == rows.labels
        return replace(
            compare_outcomes(*hits, groups, rows.subjects, rows.weights, metric),
            accuracy=changes(*right, rows.everyone, rows.subjects)[0],
            others=of([rows.counted(rows.everyone), self.other_rows], metric),
            other_classes=of([part.usable(self.fewest) for part in whole]),
            other_class_groups=of([part.usable(self.fewest) for part in each if rows.attributes]),
        )

    def score_metrics(self, predicted: Ints, scores: Scores) -> tuple[ScoreMetrics, ...]:
        parts = [Part(slice(None), self.rows.count(), weights=self.rows.total_weights)]
        for own in filter(
            lambda rows: rows.attributes, map(self.rows.with_only, self.rows.attributes)
        ):
            cells, weights = cross(None, own.attributes), own.attribute_weights
            sizes = cells.repeated(own.counts).sizes.round().astype(int).tolist()
            parts += [
                Part(rows, size, *key.attributes[0], None if weights is None else weights[rows])
                for key, rows, size in zip(cells.keys, cells.members(), sizes, strict=True)
                if size >= own.grouping.min_size and (key.known or own.subsample is None)
            ]
        return score_metrics(self.rows.labels, predicted, scores, parts)

    def _hits(self, predicted: Ints) -> Mask:
        """What the groups take their credit from, so that an invalid answer earns none."""
        is_right, inverted = predicted == self.rows.labels, self.listed.inverted
        return np.asarray(is_right if inverted is None else is_right | (inverted & (predicted < 0)))

    def _hidden_recalls(self) -> tuple[list[Groups], list[Groups]]:
        """The classes, and their groups, whose recall the goal's figure does not show.

        A model can win on specificity, or on accuracy with a rare class, by never alerting.
        """
        rows, goal = self.rows, self.rows.goal
        if goal.measure.opposite:
            counted = replace(rows, goal=Goal(goal.measure.opposite)).counted
            # A limit that the user states says what the whole class may lose, but not a group.
            return [counted(rows.everyone)] if goal.is_one_sided else [], [counted(rows.all_groups)]
        if goal.sets_threshold or rows.grouping.by_class or not rows.attributes:
            return [], []
        by_class = replace(rows, grouping=replace(rows.grouping, by_class=True))
        return [rows.class_groups], [by_class.all_groups] if rows.n_classes == 2 else []

    def _group_results(self, found: Estimate, predicted: Ints) -> tuple[GroupResult, ...]:
        metric, fewest, unseen = self.rows.goal.measure, self.rows.grouping.min_size, {*self.unseen}
        groups, is_right = found.groups, predicted == self.rows.labels
        unanswered = np.clip(groups.totals(predicted < 0) / np.maximum(groups.sizes, 1e-9), 0, 1)
        columns = (
            groups.sizes,
            groups.membership @ is_right,
            found.shares,
            *found.bounds(),
            unanswered,
        )

        is_estimated = found.is_estimated

        def result(key: GroupKey, figures: list[float]) -> GroupResult:
            hits, score, low, high, no_answer_rate = figures[1:]
            size = int(figures[0] + 1e-6)  # a proxy's need not be whole
            value = metric.value(score) if size else None
            return GroupResult(
                name=key.name,
                label=key.label,
                attributes=dict(key.attributes),
                size=size,
                correct=int(hits + 1e-6),
                value=value,
                interval=metric.interval((low, high)),
                accuracy=value if metric.higher_is_better else None,
                cost=value if metric.is_cost else None,
                counted=figures[0] >= self.fewest and key.known,
                unseen=key in unseen,
                set_aside=size < fewest and fewest > 1 and key.known,
                no_answer_rate=no_answer_rate,
                is_estimated=is_estimated,
            )

        return tuple(map(result, groups.keys, np.column_stack(columns).tolist()))

    def _train_weighted(self, groups: tuple[GroupResult, ...]) -> float | None:
        weights = [self.train_sizes.get(key, 0.0) for key in self.listed.keys]
        weights = [w if group.size else 0.0 for w, group in zip(weights, groups, strict=True)]
        values = [group.value or 0.0 for group in groups]
        return float(np.average(values, weights=weights)) if any(weights) else None

    def _ranking_notes(self, scores: Scores | None, n_present: int) -> Iterator[Note]:
        if scores and (used := len(ranked_classes(self.rows.labels, scores.n_classes))) < n_present:
            text = f"AUROC and AUPRC are means over {used:,} of the {n_present:,} classes."
            yield Note("some-classes-ranked", text)


def check_limit(limit: Limit, rows: Rows, predicted: Ints) -> LimitCheck:
    is_alert = predicted == rows.positive
    if limit.is_ratio:
        if not (ratios := measure_gaps(rows, is_alert, None, {})[1]):
            return LimitCheck(*limit, None, (0.0, 1.0))
        ratio, low, high = np.min(
            [(each.ratio, *each.interval) for each in ratios], axis=0
        ).tolist()
        return LimitCheck(*limit, ratio, (low, high))
    if limit.rate == "specificity":  # an invalid answer clears nobody
        is_alert |= predicted < 0
    found = rate_of(limit.rate, rows.everyone, rows, is_alert)
    figure = float(found.shares[0]) if found.groups.sizes[0] else None
    return LimitCheck(*limit, figure, minimum_interval(*found.counts))


def with_ratio(change: Comparison, before: AuditRecord, after: AuditRecord) -> Comparison:
    """With the change in the ratio, if the goal has one, from the two ratios' own intervals.

    Two models' ratios on the same rows err together. Taking them as independent is cautious. The
    truth may be at any end of a range, so ranges add up in full.
    """
    if (old := before.ratio) is None or (new := after.ratio) is None:
        return change
    was, now = old.figure or 0.0, new.figure or 0.0
    (old_low, old_high), (new_low, new_high) = old.range or (was, was), new.range or (now, now)
    down = (
        hypot(new_low - new.interval[0], old.interval[1] - old_high)
        + now
        - new_low
        + old_high
        - was
    )
    up = (
        hypot(new.interval[1] - new_high, old_low - old.interval[0])
        + new_high
        - now
        + was
        - old_low
    )
    interval = max(now - was - down, -1.0), min(now - was + up, 1.0)
    return replace(change, ratio=Change(new.rate, now - was, interval, None, None, True))


def verdict_on(change: Comparison, after: AuditRecord) -> Verdict:
    """The verdict, in which a gain that exceeds a limit or gives up the other class is none."""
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


def _require_groups(rows: Rows, groups: Groups) -> None:
    if not len(groups):
        raise InputError(
            f"No judged row is of the class that {rows.goal.name} is measured on. Add such rows."
        )
    if groups.sizes.max() < rows.grouping.min_size:
        raise InputError(
            f"min_group_size= (--min-group-size) is {rows.grouping.min_size:,}, and the largest "
            f"group has {groups.sizes.max():,.0f} judged rows. Lower it, or use fewer attributes."
        )


def _notes(rows: Rows, groups: Groups, unseen: Sequence[GroupKey]) -> Iterator[Note]:
    """What the judged rows lack, or leave out of the worst group."""
    if absent := listing(compress(rows.classes, rows.label_column.counts() == 0)):
        yield Note("absent-classes", f"The model has classes that these rows lack: {absent}.")
    blank = {n: ~column.known & _asked(rows) for n, column in rows.attributes.items()}
    blank = {name: own for name, own in blank.items() if own.any()}
    if len(blank) > 1 and rows.grouping.kind == "membership":
        blank = {"Some identity": np.any(list(blank.values()), axis=0)}
    for name, own in blank.items():
        yield Note(
            "missing-attribute",
            f"{name} is missing in {rows.count(own):,} rows. They are listed apart and count in "
            "the overall accuracy and in a gate, but cannot be the worst group.",
        )
    mixes_classes = not rows.grouping.by_class or rows.goal.measure.follows_prevalence
    if rows.subsample is None and mixes_classes and rows.has_all_attributes.mean() < 0.5:
        shares = rows.class_groups.means(rows.has_all_attributes)
        if shares.max() > 1.5 * shares.min():
            yield Note(
                "uneven-attributes",
                "Some classes have their attributes far more often than others, so figures that "
                "mix the classes lean towards those. `label` draws a sample that allows for it.",
            )
    fewest = rows.grouping.min_size
    if small := listing(key.name for key in compress(groups.keys, groups.sizes < fewest)):
        yield Note(
            "groups-set-aside",
            f"Groups of fewer than {fewest:,} rows are set aside, and a gate checks them only "
            f"together: {small}.",
        )
    if names := listing((key.name for key in unseen), 5):
        text = f"No held-out row is in these groups, so fitting never saw them: {names}."
        yield Note("unseen-groups", text)


def references_among(given: Mapping[str, Value] | None, rows: Rows) -> dict[str, Value]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(
            "The reference must name its attribute, as in `reference={'sex': 'male'}` (--reference "
            "sex=male)."
        )
    found = {}
    for name, value in (given or {}).items():
        require_choice("attribute", name, rows.attributes)
        is_kept = rows.attributes[name].counts(rows.counts) >= rows.grouping.min_size
        present = list(compress(rows.attributes[name].values, is_kept))
        if (place := find_values([value], present)[0]) < 0:
            raise InputError(
                f"Too few judged rows have {name} = {value!r}. Name one of {listing(present)}."
            )
        found[name] = present[place]
    return found
