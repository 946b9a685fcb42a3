"""Choose among a method's candidates, the threshold shift and the untouched model."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from worstgroup.core import standing
from worstgroup.core.correction import Correction
from worstgroup.core.errors import InputError
from worstgroup.core.goal import PLAIN, Goal
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats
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
from worstgroup.methods.selection.limits import Limits, Thresholds
from worstgroup.methods.selection.rules import default_rule
from worstgroup.methods.selection.threshold import shifts

Source: TypeAlias = Literal["original", "threshold", "method"]


_CURVE_POINTS = 40


@dataclass(frozen=True)
class Point:
    """A candidate on the selection rows: its worst group's figure, and the limited rates."""

    source: Source
    worst_group_accuracy: float
    accuracy: float
    settings: Settings
    limited: tuple[float, ...] | None = None  # one for each of the goal's limits


@dataclass(frozen=True)
class Selection:
    """How the choice was made.

    No candidate beats a point of `frontier` on both of its figures. Under a goal with a limit, it
    is the chosen model at other thresholds instead, and `shifted` is the original at others.
    """

    rule: str
    max_accuracy_drop: float | None
    n_candidates: int
    chosen: Point
    original: Point
    threshold: Point
    frontier: tuple[Point, ...]
    goal: Goal = PLAIN
    shifted: tuple[Point, ...] = ()
    unmet: str | None = None


@dataclass(frozen=True)
class Choice:
    """`margins` are the winner's on the selection rows."""

    fitted: Fitted
    threshold: Fitted
    selection: Selection
    scorer: Scorer
    search: Search
    margins: Floats


@dataclass(frozen=True)
class _Entry:
    point: Point
    standing: tuple[float, ...]  # each limit's shortfall, the score, and accuracy to break ties
    margins: Floats
    build: Callable[[], Fitted]


def choose(
    method: Method, job: Job, rule: SelectionRule | None = None, *, shift_as_fallback: bool = True
) -> Choice:
    """Run a method's search and build the best candidate within the goal's limits.

    The threshold shift is tuned finely on the selection rows, where it flatters itself. So it is
    chosen only when it beats the original model and none of the method's candidates does. Under a
    goal that tunes every candidate's threshold, it competes with them as an equal.
    """
    search = method.search(job)
    rows = job.rows.take(search.selection_rows)
    if len(rows.class_groups) < 2:
        raise InputError(
            "The rows that select the repair hold one class. Put rows of at least two in 'val'."
        )
    scorer = rule.scorer(rows) if rule else search.scorer or default_rule(rows).scorer(rows)
    contest = _Contest(rows, scorer)
    tunes = rows.n_classes == 2 and not rows.goal.is_plain
    shift = contest.best_of(shifts(rows), "threshold", tunes)
    winner = contest.best_of(search.candidates, "method", tunes and method.is_linear)
    # A shift can cost groups that the scorer does not hold, and that the method has looked after.
    may_shift = shift_as_fallback and not search.declined and not scorer.takes_last
    is_as_good = winner is contest.original or (tunes and shift.standing >= winner.standing)
    is_nearer_the_limits = shift.standing[:-2] > winner.standing[:-2]
    if (may_shift and is_as_good) or is_nearer_the_limits:
        winner = shift
    is_limited = bool(rows.goal.limits)
    selection = Selection(
        contest.scorer.name,
        rows.goal.max_accuracy_drop,
        len(contest.points),
        winner.point,
        contest.original.point,
        shift.point,
        contest.curve(winner) if is_limited else _frontier(contest.points),
        rows.goal,
        contest.curve(contest.original) if is_limited else (),
        contest.unmet(winner),
    )
    return Choice(winner.build(), shift.build(), selection, scorer, search, winner.margins)


class _Contest:
    """Scores candidates on the selection rows, and remembers every score."""

    def __init__(self, rows: Rows, scorer: Scorer) -> None:
        self._rows, self._limits, self.scorer = rows, Limits(rows), _for_goal(scorer, rows)
        self._thresholds = Thresholds(self._limits, self.scorer.groups)
        unchanged = Fitted(Correction.zero(rows.n_classes, rows.features.shape[1]))
        batch = Candidates(rows.base_margins[None], [{}], lambda _: unchanged)
        (entry,) = self._entries(batch, "original", [0])
        self.original = replace(entry, standing=(*entry.standing[:-1], np.inf))
        self.points = [entry.point]

    def best_of(self, batches: Iterable[Candidates], source: Source, tunes: bool) -> _Entry:
        """The best candidate, or the original if none stands higher."""
        best, takes_last = self.original, self.scorer.takes_last and source == "method"
        for batch in map(self._thresholds.tuned, batches) if tunes else batches:
            # A model that only ever gets one class right can look even across groups.
            hits = self._rows.class_groups.totals(batch.margins > 0)
            places = np.flatnonzero(np.count_nonzero(hits, axis=1) > 1).tolist()
            for entry in self._entries(batch, source, places):
                self.points.append(entry.point)
                is_as_near = entry.standing[:-2] >= best.standing[:-2]
                if entry.standing > best.standing or (takes_last and is_as_near):
                    best = entry
        return best

    def curve(self, entry: _Entry) -> tuple[Point, ...]:
        signs, alerts = self._thresholds.signs, np.linspace(0, 1, _CURVE_POINTS + 1)[1:-1] ** 2
        leads = entry.margins * signs
        cuts = np.unique([0, *np.quantile(leads, 1 - alerts, method="lower")])
        margins = np.where(leads > cuts[:, None], signs, -signs)
        batch = Candidates(margins, [{}] * len(cuts), lambda _: entry.build())
        points = (each.point for each in self._entries(batch, entry.point.source, range(len(cuts))))
        return tuple(point for point in points if point.limited and point.limited[0])

    def unmet(self, entry: _Entry) -> str | None:
        limits = self._limits.each
        for place, shortfall in enumerate(entry.standing[:-2]):
            if shortfall < 0:
                limit, kept = limits[place], " and ".join(map(str, limits[:place]))
                # Rounded outwards, so that asking for it succeeds.
                outwards = 1 if limit.rate == "alert rate" else -1
                reach = np.ceil(1000 * (outwards * limit.bound - shortfall) + 1e-6) / 1000
                nearest = limit._replace(bound=float(max(outwards * reach, 0)))
                return (
                    f"No candidate keeps {limit}{f' with {kept}' if kept else ''} on the held-out "
                    f"rows. The nearest limit that can be met is {nearest}, and the result is the "
                    "one that meets it."
                )
        return None

    def _entries(
        self, batch: Candidates, source: Source, places: Iterable[int]
    ) -> Iterator[_Entry]:
        worst = standing.worst(batch.margins, self.scorer.groups)
        scores = self.scorer.score(batch.margins) if self.scorer.smooth else worst
        rates = self._limits.rates(batch.margins > 0)
        standings = np.column_stack([*self._limits.shortfalls(rates), scores, rates["accuracy"]])
        for j in places:
            limited = tuple(float(rates[limit.rate][j]) for limit in self._rows.goal.limits)
            accuracy, settings = float(rates["accuracy"][j]), batch.settings[j]
            point = Point(source, float(worst[j]), accuracy, settings, limited or None)
            yield _Entry(
                point, tuple(standings[j].tolist()), batch.margins[j], partial(batch.build, j)
            )


def _for_goal(scorer: Scorer, rows: Rows) -> Scorer:
    if rows.goal.metric == "accuracy":
        return scorer
    groups = rows.counted(scorer.groups).usable(rows.grouping.min_size)
    name = scorer.name.replace("worst class", f"overall {rows.goal.name}")
    return replace(
        scorer, name=name, groups=groups if len(groups) else rows.counted(rows.class_groups)
    )


def _frontier(points: list[Point]) -> tuple[Point, ...]:
    frontier: list[Point] = []
    for point in sorted(points, key=lambda point: (-point.accuracy, -point.worst_group_accuracy)):
        if not frontier or point.worst_group_accuracy > frontier[-1].worst_group_accuracy:
            frontier.append(point)
    return tuple(frontier)
