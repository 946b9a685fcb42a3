"""Accuracy by group, with intervals, for one model on one set of rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from worstgroup.core.errors import listing
from worstgroup.core.goal import Goal
from worstgroup.core.groups import GroupKey, Groups, cross
from worstgroup.core.rows import Rows
from worstgroup.core.splits import Split
from worstgroup.core.types import Floats, Ints, Value, plain_data
from worstgroup.evaluation.intervals import Interval, exact_bounds, minimum_interval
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

    `counted` is False for empty groups and for rows with a blank, which are listed but cannot be
    the worst group. `unseen` marks a group of which a repair had no held-out row.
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

    @property
    def goal(self) -> Goal:
        return Goal()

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

    @classmethod
    def of(cls, every: Rows, split: Split, notes: Sequence[str] = ()) -> "Auditor":
        """Judges the test rows. The train rows give the groups' training shares.

        Groups that have none of the held-out rows are marked.
        """
        rows, notes = every.take(split.test, keep_values=True), list(notes)
        train_sizes, fitted = (_sizes(every, part) for part in (split.train, split.held_out))
        if absent := list(compress(rows.classes, rows.label_column.counts() == 0)):
            notes.append(f"The model has classes that these rows lack: {listing(absent)}.")
        if not (has_known_groups := len(rows.groups) > 0):
            notes.append(NO_KNOWN_GROUP)
            rows, train_sizes = replace(rows, attributes={}), {}
        for name, column in rows.attributes.items():
            if blanks := np.count_nonzero(~column.known):
                notes.append(
                    f"{name} is blank in {blanks:,} rows. They are listed as (unknown) and count "
                    "in the plain accuracy, but not as a group."
                )
        # If held-out rows have blanks, a group may well be among them.
        can_tell = rows.attributes and len(split.held_out) and all(key.known for key in fitted)
        if unseen := [key for key in rows.groups.keys if can_tell and not fitted.get(key)]:
            names = listing((key.name for key in unseen), 5)
            notes.append(f"No held-out row is in these groups, so fitting never saw them: {names}.")
        return cls(rows, train_sizes, unseen, tuple(notes), has_known_groups)

    def measure(self, predicted: Ints, scores: Scores | None = None) -> AuditRecord:
        rows, every = self.rows, self.rows.all_groups
        successes = rows.goal.successes(rows.labels, predicted)
        share = every.independent_share(rows.subjects)
        overall = Groups.everyone(len(rows)).independent_share(rows.subjects)
        groups = self._group_results(every.totals(successes), share)
        share = share[[group.counted for group in groups]]
        counted = [group for group in groups if group.counted]
        hits = np.array([group.correct for group in counted], dtype=float)
        sizes = np.array([group.size for group in counted], dtype=float)
        worst = counted[int(np.argmin(hits / sizes))]
        class_sizes = rows.label_column.counts()
        class_hits = np.bincount(rows.labels, predicted == rows.labels, minlength=rows.n_classes)
        present = class_sizes > 0
        return AuditRecord(
            size=len(rows),
            accuracy=float(class_hits.sum() / len(rows)),
            accuracy_interval=minimum_interval(class_hits.sum() * overall, len(rows) * overall),
            worst_group=worst.name,
            worst_group_accuracy=worst.correct / worst.size,
            worst_group_interval=minimum_interval(hits * share, sizes * share),
            worst_class_accuracy=float(np.min(class_hits[present] / class_sizes[present])),
            group_balanced_accuracy=float(np.mean(hits / sizes)),
            train_weighted_accuracy=self._train_weighted(groups),
            groups=groups,
            rows_in_no_group=int(np.count_nonzero(~every.is_grouped)),
            score_metrics=() if scores is None else self._score_metrics(predicted, scores),
            notes=(*self.notes, *self._ranking_notes(scores, int(present.sum()))),
            has_known_groups=self.has_known_groups,
        )

    def _group_results(self, correct: Floats, share: Floats) -> tuple[GroupAccuracy, ...]:
        sizes, unseen = self.rows.all_groups.sizes, set(self.unseen)
        lows, highs = exact_bounds(correct * share, sizes * share)
        return tuple(
            GroupAccuracy(
                key.name,
                key.label,
                dict(key.attributes),
                int(size),
                int(hits),
                accuracy=float(hits / size) if size else None,
                interval=(float(low), float(high)),
                counted=bool(size) and key.known,
                unseen=key in unseen,
            )
            for key, size, hits, low, high in zip(
                self.rows.all_groups.keys, sizes, correct, lows, highs, strict=True
            )
        )

    def _train_weighted(self, groups: tuple[GroupAccuracy, ...]) -> float | None:
        weights = [
            self.train_sizes.get(key, 0.0) if group.size else 0.0
            for key, group in zip(self.rows.all_groups.keys, groups, strict=True)
        ]
        accuracies = [group.accuracy or 0.0 for group in groups]
        return float(np.average(accuracies, weights=weights)) if any(weights) else None

    def _score_metrics(self, predicted: Ints, scores: Scores) -> tuple[ScoreMetrics, ...]:
        parts = [Part(slice(None))]
        for name, column in self.rows.attributes.items():
            cells = cross(None, {name: column})
            parts += [
                Part(rows, *key.attributes[0])
                for key, rows in zip(cells.keys, cells.members(), strict=True)
                if len(rows)
            ]
        return score_metrics(self.rows.labels, predicted, scores, parts)

    def _ranking_notes(self, scores: Scores | None, n_present: int) -> Iterator[str]:
        if scores and (used := len(ranked_classes(self.rows.labels, scores.n_classes))) < n_present:
            yield f"AUROC and AUPRC are means over {used:,} of the {n_present:,} classes."


def _sizes(rows: Rows, part: Ints) -> dict[GroupKey, float]:
    if not len(part):
        return {}
    groups = rows.take(part).all_groups
    return dict(zip(groups.keys, groups.sizes.tolist(), strict=True))
