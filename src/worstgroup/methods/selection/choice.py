"""Choose among a method's candidates, the threshold shift and the untouched model."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import compress
from typing import Literal, TypeAlias

import numpy as np

from worstgroup.core import group_scores
from worstgroup.core.correction import Correction
from worstgroup.core.errors import InputError
from worstgroup.core.goal import PLAIN, Goal
from worstgroup.core.notes import Note
from worstgroup.core.review import ReviewRule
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
from worstgroup.methods.selection.cost import CostLimit, blends_with_original, point_size
from worstgroup.methods.selection.frontier import Frontier
from worstgroup.methods.selection.limits import Limits, ThresholdTuner, UnmetLimit
from worstgroup.methods.selection.ratio import RatioTarget
from worstgroup.methods.selection.rules import default_rule
from worstgroup.methods.selection.threshold import shifts

Source: TypeAlias = Literal["original", "threshold", "method"]


_CURVE_POINTS = 40
_RATIO_BLENDS = 40  # each step past the ratio costs accuracy for nothing
_TIE = 0.01  # a threshold shift that comes this near is as good, and simpler


@dataclass(frozen=True)
class Point:
    """A candidate on the selection rows: its worst group's value, and the limited rates."""

    source: Source
    worst_group_value: float
    accuracy: float
    settings: Settings
    limited: tuple[float, ...] | None = None  # one for each of the goal's limits


@dataclass(frozen=True)
class Selection:
    """How the choice was made.

    `frontier` has candidates within the goal's limits, at any cost and with the most accurate
    first. No other beats one on both accuracy and the worst group or, under a ratio, that ratio.
    `taken` is the place there of the one that the user took. Under a limit over all rows, `curve`
    is the selected model at other thresholds, and `shifted` is the original at others.
    `max_overall_drop` is the limit on cost that was in force, and `without_limit` is what would
    have been chosen without it, if that is another candidate.
    """

    rule: str
    n_candidates: int
    chosen: Point
    original: Point
    threshold: Point
    frontier: tuple[Point, ...]
    goal: Goal = PLAIN
    shifted: tuple[Point, ...] = ()
    unmet: UnmetLimit | None = None
    max_overall_drop: float | None = None
    without_limit: Point | None = None
    curve: tuple[Point, ...] = ()
    taken: int | None = None

    @property
    def warning(self) -> Note | None:
        """What the user is told if a limit could not be met."""
        return None if self.unmet is None else Note("unmet-limit", str(self.unmet))


@dataclass(frozen=True)
class Choice:
    """The chosen model, with its `margins` on the selection rows and the `frontier`'s models."""

    fitted: Fitted
    threshold: Fitted
    selection: Selection
    scorer: Scorer
    search: Search
    margins: Floats
    without_limit: Fitted | None
    frontier: tuple[tuple[Fitted, Floats], ...]
    review: ReviewRule | None = None


@dataclass(frozen=True)
class _Entry:
    point: Point
    shortfalls: tuple[float, ...]  # of each limit, with the one on cost last
    score: float
    overall: float
    margins: Floats
    build: Callable[[], Fitted]


def choose(
    method: Method,
    job: Job,
    rule: SelectionRule | None = None,
    *,
    shift_as_fallback: bool = True,
    most_points: int = 0,
) -> Choice:
    """Run a method's search and build the best candidate within the goal's limits.

    It also builds up to `most_points` of the frontier.
    """
    search = method.search(job)
    rows = job.rows.take(search.selection_rows)
    if len(rows.class_groups) < 2:
        raise InputError(
            "The rows that select the repair hold one class. Put rows of at least two in 'val'."
        )
    scorer = rule.scorer(rows) if rule else search.scorer or default_rule(rows).scorer(rows)
    contest = _Contest(rows, scorer)
    tunes = rows.n_classes == 2 and rows.goal.sets_threshold
    free_shift, shift = contest.best_shifts()
    free, winner = contest.best_of(
        search.candidates, "method", is_linear=method.is_linear, refits=search.refits
    )

    def or_shift(entry: _Entry, shifted: _Entry, ranking: _Ranking) -> _Entry:
        (*met, value, _), (*shift_met, shift_value, _) = map(ranking.key, (entry, shifted))
        if contest.ratio:  # a near miss is no tie
            return ranking.better(shifted, entry)
        # A shift can cost groups that the scorer does not hold, and that the method looked after.
        if shift_met != met or not shift_as_fallback or search.declined:
            return shifted if shift_met > met else entry
        if scorer.objective is not None:  # a mean over attributes, which moves less
            return shifted if shift_value >= value - _TIE / 2 * point_size(rows) else entry
        if scorer.attributes and (ranking.is_limited or search.yields_to_shift):
            return shifted if shift_value >= value - _TIE * point_size(rows) else entry
        # Tuned finely on these rows, a shift flatters itself, unless every candidate was tuned.
        return shifted if entry is contest.original or (tunes and shift_value >= value) else entry

    free = or_shift(free, free_shift, contest.free)
    winner = or_shift(winner, shift, contest.limited)
    is_held_back = free.overall < winner.overall and free.score > winner.score
    has_limits = bool(rows.goal.limits) and not contest.ratio
    unmet = contest.limits.first_unmet(winner.shortfalls)
    if contest.ratio and winner.point.limited:
        drop = rows.goal.overall_drop if is_held_back else None
        unmet = unmet or contest.ratio.unmet(winner.point.limited[0], drop)
    frontier = contest.frontier(winner, free, most_points)
    selection = Selection(
        contest.scorer.name,
        len(contest.points),
        winner.point,
        contest.original.point,
        shift.point,
        tuple(entry.point for entry in frontier),
        rows.goal,
        contest.curve(contest.original) if has_limits else (),
        unmet,
        rows.goal.overall_drop,
        free.point if is_held_back else None,
        contest.curve(winner) if has_limits else (),
    )
    fitted, shifted = winner.build(), shift.build()
    lifted = free.build() if is_held_back else None
    others = tuple((entry.build(), entry.margins) for entry in frontier)
    return Choice(
        fitted, shifted, selection, contest.seen(scorer), search, winner.margins, lifted, others
    )


@dataclass(frozen=True)
class _Ranking:
    """The order of the candidates, under the first `n_limits` limits."""

    n_limits: int
    is_limited: bool = False
    price: float = 0.0

    def key(self, entry: _Entry) -> tuple[float, ...]:
        """Each limit's shortfall, the score, and accuracy for ties, which the original wins."""
        accuracy = np.inf if entry.point.source == "original" else entry.point.accuracy
        value = entry.score + self.price * entry.overall
        return *entry.shortfalls[: self.n_limits], value, accuracy

    def better(self, best: _Entry, entry: _Entry) -> _Entry:
        return entry if self.key(entry) > self.key(best) else best


class _Contest:
    """Scores candidates on the selection rows, and remembers every score."""

    def __init__(self, rows: Rows, scorer: Scorer) -> None:
        cost = CostLimit.of(rows)
        self._rows, self._given, self.scorer = rows, scorer, for_goal(scorer, rows)
        self.ratio = RatioTarget.of(rows)
        self._frontier = Frontier[_Entry]()
        self.limits = Limits(rows, None if cost is None else cost.limit)
        self._tuner = ThresholdTuner(Limits(rows), self.scorer.groups)
        self.free = self.limited = _Ranking(len(self._tuner.limits.each))
        if cost is not None:
            price = cost.price if scorer.objective is None else 0.0
            self.limited = _Ranking(len(self.limits.each), True, price)
        unchanged = Fitted(Correction.zero(rows.n_classes, rows.features.shape[1]))
        batch = Candidates(rows.base_margins[None], [{}], lambda _: unchanged)
        (self.original,) = self._entries(batch, "original")
        self.points = [self.original.point]
        self._offer(self.original)

    def best_shifts(self) -> tuple[_Entry, _Entry]:
        """As the method `threshold` would choose them, which knows no method's objective."""
        if (objective := self.scorer.objective) is None:
            return self.best_of(shifts(self._rows), "threshold", is_linear=True)
        plain = _Contest(self._rows, replace(self._given, objective=None))
        free, best = (
            replace(entry, score=float(objective(entry.margins))) for entry in plain.best_shifts()
        )
        self._offer(best)
        return free, best

    def best_of(
        self,
        batches: Iterable[Candidates],
        source: Source,
        *,
        is_linear: bool,
        refits: bool = False,
    ) -> tuple[_Entry, _Entry]:
        """The best candidate at any cost, and within the limit. Either may be the original."""
        free = best = self.original
        has_threshold = is_linear and self._rows.n_classes == 2
        tunes = has_threshold and self._rows.goal.sets_threshold
        for batch in map(self._tuner.tuned, batches) if tunes else batches:
            for entry in self._sound(batch, source, is_at_hand=not refits):
                free = self.free.better(free, entry)
                best = self.limited.better(best, entry)
        if self.ratio and is_linear and free is not self.original:
            milder = blends_with_original(
                self._rows, free.margins, free.point.settings, free.build, _RATIO_BLENDS
            )
            for entry in self._sound(self._tuner.tuned(milder), source):
                free, best = self.free.better(free, entry), self.limited.better(best, entry)
            return free, best
        if not (is_linear and self.limited.is_limited and free.shortfalls[-1] < 0):
            return free, best
        blends = blends_with_original(self._rows, free.margins, free.point.settings, free.build)
        within = ThresholdTuner(self.limits, self.scorer.groups, self.limited.price)
        more = [] if tunes else [*self._sound(blends, source)]
        more += self._sound(within.tuned(blends), source) if has_threshold else []
        for entry in more:
            best = self.limited.better(best, entry)
        return free, best

    def frontier(self, winner: _Entry, free: _Entry, count: int) -> list[_Entry]:
        """Up to `count` candidates. Those two are built anyway, so they can always be had."""
        self._offer(winner)
        self._offer(free)
        return self._frontier.points(count, winner, self._place(winner))

    def seen(self, scorer: Scorer) -> Scorer:
        """The scorer with the attributes that selection saw: a ratio sees them under any rule."""
        return replace(scorer, attributes=tuple(self._rows.attributes)) if self.ratio else scorer

    def _offer(self, entry: _Entry) -> None:
        if not any(entry.shortfalls[: self.free.n_limits]):
            self._frontier.add(entry, *self._place(entry))

    def _place(self, entry: _Entry) -> tuple[float, float]:
        point = entry.point
        if self.ratio and point.limited:
            return point.accuracy, point.limited[0]
        return point.accuracy, self._rows.goal.measure.score(point.worst_group_value)

    def curve(self, entry: _Entry) -> tuple[Point, ...]:
        """The candidate at other thresholds."""
        signs, alerts = self._tuner.signs, np.linspace(0, 1, _CURVE_POINTS + 1)[1:-1] ** 2
        log_odds = entry.margins * signs
        thresholds = np.unique([0, *np.quantile(log_odds, 1 - alerts, method="lower")])
        margins = np.where(log_odds > thresholds[:, None], signs, -signs)
        batch = Candidates(margins, [{}] * len(margins), lambda _: entry.build())
        points = (each.point for each in self._entries(batch, entry.point.source))
        return tuple(point for point in points if point.limited and point.limited[0])

    def _sound(
        self, batch: Candidates, source: Source, *, is_at_hand: bool = True
    ) -> Iterator[_Entry]:
        """A model that only ever gets one class right can look even across groups."""
        hits = self._rows.class_groups.totals(batch.margins > 0)
        for entry in compress(self._entries(batch, source), np.count_nonzero(hits, axis=1) > 1):
            self.points.append(entry.point)
            if is_at_hand:
                self._offer(entry)
            yield entry

    def _entries(self, batch: Candidates, source: Source) -> Iterator[_Entry]:
        goal, worst = self._rows.goal, group_scores.worst(batch.margins, self.scorer.groups)
        scores = self.scorer.score(batch.margins) if self.scorer.smooth else worst
        rates = self.limits.rates(batch.margins > 0)
        shortfalls = self.limits.shortfalls(rates)
        if self.ratio:
            rates[self.ratio.limit.rate] = ratios = self.ratio.ratios(batch.margins > 0)
            scores = self.ratio.score(ratios)
        by_limit, value_of = [rates[limit.rate] for limit in goal.limits], goal.measure.value
        build = cache(batch.build)
        for j, settings in enumerate(batch.settings):
            limited = tuple(float(each[j]) for each in by_limit)
            value, accuracy = value_of(float(worst[j])), float(rates["accuracy"][j])
            yield _Entry(
                Point(source, value, accuracy, settings, limited or None),
                tuple(float(each[j]) for each in shortfalls),
                float(scores[j]),
                float(rates["overall figure"][j]),
                batch.margins[j],
                partial(build, j),
            )


def for_goal(scorer: Scorer, rows: Rows) -> Scorer:
    if rows.goal.measure.is_per_class:
        return scorer
    groups = rows.counted(scorer.groups).usable(rows.grouping.min_size)
    name = scorer.name.replace("worst class", f"overall {rows.goal.name}")
    groups = groups if len(groups) else rows.counted(rows.class_groups)
    return replace(scorer, name=name, groups=groups)
