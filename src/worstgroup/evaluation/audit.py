"""Accuracy by group, with intervals, for one model on one set of rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from worstgroup.core.columns import Attributes, Column
from worstgroup.core.groups import GroupKey, Groups, cross
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.evaluation.intervals import Interval, exact_bounds, minimum_interval
from worstgroup.evaluation.score_metrics import (
    Part,
    ScoreMetrics,
    Scores,
    ranked_classes,
    score_metrics,
)

# The gate looks for this note: the classes are not the groups that were asked for.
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

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts."""
        return dict(msgspec.json.decode(msgspec.json.encode(self)))


@dataclass(frozen=True)
class AuditRows:
    """The rows to be judged, grouped once so that several models can be measured on them."""

    labels: Column
    attributes: Attributes
    groups: Groups
    train_sizes: Mapping[GroupKey, float] | None = None
    notes: tuple[str, ...] = ()
    subjects: Ints | None = None
    unseen: frozenset[GroupKey] = frozenset()

    def measure(self, predicted: Ints, scores: Scores | None = None) -> AuditRecord:
        is_correct = predicted == self.labels.codes
        share = self.groups.independent_share(self.subjects)
        overall = Groups.everyone(len(predicted)).independent_share(self.subjects)
        groups = self._group_results(self.groups.totals(is_correct), share)
        share = share[[group.counted for group in groups]]
        counted = [group for group in groups if group.counted]
        hits = np.array([group.correct for group in counted], dtype=float)
        sizes = np.array([group.size for group in counted], dtype=float)
        worst = counted[int(np.argmin(hits / sizes))]
        class_sizes = self.labels.counts()
        class_hits = np.bincount(self.labels.codes, is_correct, minlength=len(class_sizes))
        present = class_sizes > 0
        in_a_group = self.groups.membership.T @ np.ones(len(self.groups)) > 0
        return AuditRecord(
            size=len(is_correct),
            accuracy=float(class_hits.sum() / len(is_correct)),
            accuracy_interval=minimum_interval(
                class_hits.sum() * overall, len(predicted) * overall
            ),
            worst_group=worst.name,
            worst_group_accuracy=worst.correct / worst.size,
            worst_group_interval=minimum_interval(hits * share, sizes * share),
            worst_class_accuracy=float(np.min(class_hits[present] / class_sizes[present])),
            group_balanced_accuracy=float(np.mean(hits / sizes)),
            train_weighted_accuracy=self._train_weighted(groups),
            groups=groups,
            rows_in_no_group=int(np.count_nonzero(~in_a_group)),
            score_metrics=() if scores is None else self._score_metrics(predicted, scores),
            notes=(*self.notes, *self._ranking_notes(scores, int(present.sum()))),
        )

    def _group_results(self, correct: Floats, share: Floats) -> tuple[GroupAccuracy, ...]:
        sizes = self.groups.sizes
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
                unseen=key in self.unseen,
            )
            for key, size, hits, low, high in zip(
                self.groups.keys, sizes, correct, lows, highs, strict=True
            )
        )

    def _train_weighted(self, groups: tuple[GroupAccuracy, ...]) -> float | None:
        weights = [
            (self.train_sizes or {}).get(key, 0.0) if group.size else 0.0
            for key, group in zip(self.groups.keys, groups, strict=True)
        ]
        accuracies = [group.accuracy or 0.0 for group in groups]
        return float(np.average(accuracies, weights=weights)) if any(weights) else None

    def _score_metrics(self, predicted: Ints, scores: Scores) -> tuple[ScoreMetrics, ...]:
        parts = [Part(slice(None))]
        for name, column in self.attributes.items():
            cells = cross(None, {name: column})
            parts += [
                Part(rows, *key.attributes[0])
                for key, rows in zip(cells.keys, cells.members(), strict=True)
                if len(rows)
            ]
        return score_metrics(self.labels.codes, predicted, scores, parts)

    def _ranking_notes(self, scores: Scores | None, n_present: int) -> Iterator[str]:
        if (
            scores
            and (used := len(ranked_classes(self.labels.codes, scores.n_classes))) < n_present
        ):
            yield f"AUROC and AUPRC are means over {used:,} of the {n_present:,} classes."
