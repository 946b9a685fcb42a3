"""Choose among a method's candidates, the threshold shift and the untouched model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from worstgroup.core.correction import Correction
from worstgroup.core.errors import InputError
from worstgroup.core.goal import Goal
from worstgroup.core.rows import Rows
from worstgroup.methods.contract import (
    Candidates,
    Fitted,
    Job,
    Method,
    Scorer,
    Search,
    SelectionRule,
    Settings,
)
from worstgroup.methods.selection.rules import default_rule
from worstgroup.methods.selection.threshold import shifts

Source: TypeAlias = Literal["original", "threshold", "method"]


@dataclass(frozen=True)
class Point:
    """A candidate's worst-group and plain accuracy, both on the selection rows."""

    source: Source
    worst_group_accuracy: float
    accuracy: float
    settings: Settings


@dataclass(frozen=True)
class Selection:
    """How the choice was made. No candidate beats a point of `frontier` on both of its figures."""

    rule: str
    max_accuracy_drop: float | None
    n_candidates: int
    chosen: Point
    original: Point
    threshold: Point
    frontier: tuple[Point, ...]

    @property
    def goal(self) -> Goal:
        return Goal(self.max_accuracy_drop)


@dataclass(frozen=True)
class Choice:
    fitted: Fitted
    threshold: Fitted
    selection: Selection
    scorer: Scorer
    search: Search


@dataclass(frozen=True)
class _Entry:
    point: Point
    score: float
    build: Callable[[], Fitted]


def choose(
    method: Method, job: Job, rule: SelectionRule | None = None, *, shift_as_fallback: bool = True
) -> Choice:
    """Run a method's search and build the best candidate within the goal's limits.

    The threshold shift is tuned finely on the selection rows, where it flatters itself. So it is
    chosen only when it beats the original model and none of the method's candidates does.
    """
    search = method.search(job)
    rows = job.rows.take(search.selection_rows)
    if len(rows.class_groups) < 2:
        raise InputError(
            "The rows that select the repair hold one class. Put rows of at least two in 'val'."
        )
    scorer = rule.scorer(rows) if rule else search.scorer or default_rule(rows).scorer(rows)
    contest = _Contest(rows, scorer)
    shift = contest.best_of(shifts(rows), "threshold")
    winner = contest.best_of(search.candidates, "method")
    # A shift can cost groups that the scorer does not hold, and that the method has looked after.
    may_shift = shift_as_fallback and not search.declined and not scorer.takes_last
    if may_shift and winner is contest.original:
        winner = shift
    selection = Selection(
        scorer.name,
        rows.goal.max_accuracy_drop,
        len(contest.points),
        winner.point,
        contest.original.point,
        shift.point,
        _frontier(contest.points),
    )
    return Choice(winner.build(), shift.build(), selection, scorer, search)


class _Contest:
    """Scores candidates on the selection rows, and remembers every score."""

    def __init__(self, rows: Rows, scorer: Scorer) -> None:
        self._classes, self._goal, self._scorer = rows.class_groups, rows.goal, scorer
        margins = rows.base_margins
        worst = float(rows.goal.worst(margins, scorer.groups))
        self.points = [point := Point("original", worst, float(np.mean(margins > 0)), {})]
        unchanged = Fitted(Correction.zero(rows.n_classes, rows.features.shape[1]))
        self.original = _Entry(point, float(scorer.score(rows.goal, margins)), lambda: unchanged)
        self._floor = rows.goal.accuracy_floor(point.accuracy)

    def best_of(self, batches: Iterable[Candidates], source: Source) -> _Entry:
        """The best candidate, or the original if none scores higher. Accuracy breaks ties."""
        best, to_beat = self.original, (self.original.score, np.inf)
        takes_last = self._scorer.takes_last and source == "method"
        for batch in batches:
            worst = self._goal.worst(batch.margins, self._scorer.groups)
            scores = self._scorer.score(self._goal, batch.margins) if self._scorer.smooth else worst
            hits = self._classes.totals(batch.margins > 0)
            accuracies = hits.sum(axis=1) / batch.margins.shape[1]
            # A model that only ever gets one class right can look even across groups.
            for index in np.flatnonzero(np.count_nonzero(hits, axis=1) > 1).tolist():
                point = Point(
                    source, float(worst[index]), float(accuracies[index]), batch.settings[index]
                )
                self.points.append(point)
                standing = (float(scores[index]), point.accuracy)
                if point.accuracy >= self._floor and (takes_last or standing > to_beat):
                    best = _Entry(point, standing[0], partial(batch.build, index))
                    to_beat = standing
        return best


def _frontier(points: list[Point]) -> tuple[Point, ...]:
    frontier: list[Point] = []
    for point in sorted(points, key=lambda point: (-point.accuracy, -point.worst_group_accuracy)):
        if not frontier or point.worst_group_accuracy > frontier[-1].worst_group_accuracy:
            frontier.append(point)
    return tuple(frontier)
