"""A goal's limits, and the threshold at which a two-class candidate serves the goal best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage, sparse

from worstgroup.core.errors import InputError
from worstgroup.core.goal import LIMIT_OPTIONS, Goal, Limit
from worstgroup.core.groups import Groups
from worstgroup.core.metric import Metric, Rate
from worstgroup.core.options import with_flag
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Mask
from worstgroup.evaluation.intervals import wilson
from worstgroup.methods.contract import Candidates, Fitted

_TRIED, _NEIGHBOURS = 100, 1.5
_MARGIN, _PRECISION_MARGIN = 1.0, 1.3  # standard errors
_FEWEST_ALERTS = 40
_ROUNDING = 1e-9


@dataclass(frozen=True)
class UnmetLimit:
    """A limit that no candidate meets beside those that are `kept`, and the nearest that one does.

    `within_drop` is the limit on the loss of accuracy, if that is what stood in the way.
    `is_uncertain` says that the rows are too few to show that the result falls short.
    """

    limit: Limit
    kept: tuple[Limit, ...]
    nearest: Limit
    within_drop: float | None = None
    is_uncertain: bool = False

    def __str__(self) -> str:
        beside = f" with {' and '.join(map(str, self.kept))}" if self.kept else ""
        beside += " at the model's own selection rate" * self.limit.is_ratio
        if self.within_drop is not None:
            beside += f" within {100 * self.within_drop:g} points of accuracy"
        text = f"No candidate keeps {self.limit}{beside} on the held-out rows."
        if self.nearest.bound:
            text += (
                f" The nearest limit that one meets is {self.nearest}, and that candidate was "
                "chosen."
            )
        if self.is_uncertain:
            text += " These rows measure the ratio only roughly, so go by the test rows."
        return text


def with_default_limit(rows: Rows) -> Goal:
    """Alerting everyone has perfect sensitivity, so something must be held: what the model does."""
    goal, limits = rows.goal, Limits(rows)
    if not goal.is_one_sided or (goal.measure.rises_with_alerts and goal.accuracy_drop is not None):
        return goal
    rate = goal.measure.opposed_by[0]
    name = next(name for name, limited in LIMIT_OPTIONS.items() if limited == rate)
    own = float(limits.own_rates[rate])
    allowed = limits.allowed_thresholds(rows.log_odds(rows.logits))[1][rate] if limits.each else ()
    if len(allowed):  # the user's limits come first
        own = float(max(own, min(allowed)) if rate == "alert rate" else min(own, max(allowed)))
    if not own:
        raise InputError(
            f"The goal {goal.name} needs a limit, and the model's own {rate} is 0. Give "
            f"{with_flag(name)}, or the threshold= (--threshold) at which the model runs."
        )
    return replace(goal, **{name: min(own, 1)})  # type: ignore[arg-type]


@dataclass(frozen=True)
class Limits:
    """The limits over all rows, and then any on `cost`. In a conflict, the later one gives way.

    A ratio between groups is none of them. Under one, they hold the model's own selection rate.
    """

    rows: Rows
    cost: Limit | None = None

    @cached_property
    def each(self) -> tuple[Limit, ...]:
        goal, floor = self.rows.goal, self.rows.accuracy_floor
        # For the goal of accuracy, that floor is the limit on cost.
        has_floor = np.isfinite(floor) and not goal.measure.costs_accuracy
        last = [Limit("accuracy", floor)] if has_floor else []
        first = self._holding_rate() if goal.ratio_limit else goal.limits
        return (*first, *last, *([] if self.cost is None else [self.cost]))

    def _holding_rate(self) -> tuple[Limit, Limit]:
        """It may be a standard error less, since tied scores can leave no threshold at it."""
        own = float(self.own_rates["alert rate"])
        error = np.sqrt(own * (1 - own) / self.rows.everyone.effective_sizes[0])
        return Limit("alert rate", own), Limit("selection rate", float(own - error))

    @cached_property
    def overall(self) -> Groups:
        """All rows as one group, counted as a repair's cost is."""
        rows = self.rows
        return rows.everyone if rows.goal.measure.costs_accuracy else rows.counted(rows.everyone)

    @cached_property
    def own_rates(self) -> dict[Rate, Floats]:
        return self.rates(self.rows.base_margins > 0)

    @cached_property
    def sides(self) -> Floats:
        """2 × rows: each row's share of all rows if it is positive, and if it is negative."""
        is_positive = self.rows.is_positive
        return np.asarray(np.array([is_positive, ~is_positive]) * self.rows.shares)

    def rates(self, hits: Mask) -> dict[Rate, Floats]:
        """From (..., rows) to (...)."""
        if not self.rows.goal.sets_threshold or self.rows.n_classes > 2:
            overall = self.overall.means(hits)[..., 0]
            accuracy = self.rows.mean(hits) if self.rows.goal.sets_threshold else overall
            return {"accuracy": accuracy, "overall figure": overall}
        return self.rates_from(*self.sides @ (hits == self.rows.is_positive).T)

    def rates_from(self, found: Floats, false: Floats) -> dict[Rate, Floats]:
        """`found` and `false` are the true and the false alerts, as shares of all rows."""
        positives, negatives = np.maximum(self.sides.sum(axis=1), 1e-300)
        metric = self.rows.goal.measure
        metric = Metric() if metric.costs_accuracy else metric
        ((silent, by_found, by_false),) = metric.lines(positives, negatives, by_class=False)
        return {
            "overall figure": silent + by_found * found + by_false * false,
            "alert rate": found + false,
            "selection rate": found + false,
            "precision": found / np.maximum(found + false, 1e-300),
            "specificity": 1 - false / negatives,
            "sensitivity": found / positives,
            "accuracy": found + negatives - false,
        }

    def shortfalls(self, rates: dict[Rate, Floats], *, with_margin: bool = False) -> list[Floats]:
        """For each limit: 0 where it is met, and below 0 where it is not.

        New rows would break a limit that is just met half the time, hence the margin. It never
        asks for more than the base model gives. Precision always has a margin, since the top few
        rows are often all positive.
        """
        size, rates = self.rows.everyone.effective_sizes[0], dict(rates)
        if "precision" in rates:
            alerts = np.maximum(size * rates["alert rate"], 1e-9)
            counts = np.clip(rates["precision"], 0, 1) * alerts, alerts
            has_enough = alerts >= min(_FEWEST_ALERTS, size / 10)
            rates["precision"] = wilson(*counts, _PRECISION_MARGIN)[1] * has_enough
        shares = {"alert rate": 1.0, "sensitivity": self.sides[0], "specificity": self.sides[1]}
        for limit in self.rows.goal.limits if with_margin else ():
            if limit.rate in shares:
                count, own = max(size * np.sum(shares[limit.rate]), 1), self.own_rates[limit.rate]
                margin = _MARGIN * np.sqrt(limit.bound * (1 - limit.bound) / count)
                margin = margin if (room := limit.slack(own)) < -_ROUNDING else min(margin, room)
                rates[limit.rate] = rates[limit.rate] + limit.sign * margin
        return [np.minimum(limit.slack(rates[limit.rate]) + _ROUNDING, 0) for limit in self.each]

    def first_unmet(self, shortfalls: Sequence[float]) -> UnmetLimit | None:
        for place, (limit, shortfall) in enumerate(zip(self.each, shortfalls, strict=True)):
            if shortfall < 0:
                # Rounded outwards, so that asking for it succeeds.
                loosest = np.ceil(1000 * (limit.sign * limit.bound - shortfall) + 1e-6) / 1000
                nearest = Limit(limit.rate, float(max(limit.sign * loosest, 0)))
                return UnmetLimit(limit, self.each[:place], nearest)
        return None

    def thresholds(self, log_odds: Floats) -> tuple[Floats, dict[Rate, Floats]]:
        """Every threshold that parts the rows, from the highest, and the rates above it."""
        order = np.argsort(-log_odds)
        ordered = log_odds[order].astype(np.float64)
        # Rows that differ by rounding alone would fall on either side when the model is served.
        last = np.flatnonzero(-np.diff(ordered) > 4e-7 * np.abs(ordered[1:]))
        found, false = self.sides[:, order].cumsum(axis=1)[:, last]
        return (ordered[last] + ordered[last + 1]) / 2, self.rates_from(found, false)

    def allowed_thresholds(self, log_odds: Floats) -> tuple[Floats, dict[Rate, Floats]]:
        """Those within the limits or, if there is none, nearest to them."""
        thresholds, rates = self.thresholds(log_odds)
        is_allowed = np.ones(len(thresholds), dtype=bool)
        for shortfall in (*self.shortfalls(rates), *self.shortfalls(rates, with_margin=True)):
            is_allowed &= shortfall == shortfall[is_allowed].max(initial=-np.inf)
        return thresholds[is_allowed], {name: rate[is_allowed] for name, rate in rates.items()}


@dataclass(frozen=True)
class ThresholdTuner:
    """Sets the threshold on a candidate's log odds, for `groups` as the goal counts them.

    A point of the overall figure is worth `price` points of the worst group's.
    """

    limits: Limits
    groups: Groups
    price: float = 0.0

    @cached_property
    def signs(self) -> Floats:
        """A row's margin times this is its log odds, and the reverse."""
        return np.where(self.limits.rows.is_positive, 1, -1).astype(np.float32)

    def best(self, log_odds: Floats) -> float:
        thresholds, rates = self.limits.allowed_thresholds(log_odds)
        if not len(thresholds):
            return 0.0
        if (rises := self.limits.rows.goal.measure.rises_with_alerts) is not None:
            return float(thresholds[-1] if rises else thresholds[0])
        # Close together among the highest scores, where a rare class's threshold lies.
        tried = np.unique((np.linspace(0, 1, _TRIED) ** 1.5 * (len(thresholds) - 1)).astype(int))
        thresholds, overall = thresholds[tried], self.price * rates["overall figure"][tried]
        width = _NEIGHBOURS * len(tried) / _TRIED
        scores = ndimage.gaussian_filter1d(self.scores(log_odds, thresholds), width, mode="nearest")
        values = scores.min(axis=0) + 1e-3 * scores.mean(axis=0) + overall
        return float(thresholds[values.argmax()])

    def scores(self, log_odds: Floats, thresholds: Floats) -> Floats:
        """groups × thresholds, for falling `thresholds`."""
        groups, n_rows = self.groups, len(log_odds)
        without_alert = groups.credit(self.signs < 0)
        gains = np.subtract(groups.credit(self.signs > 0), without_alert, dtype=float)
        entries = gains, (np.arange(n_rows), np.searchsorted(-thresholds, -log_odds, side="right"))
        steps = groups.weighted @ sparse.csr_array(entries, shape=(n_rows, len(thresholds) + 1))
        silent = groups.means(without_alert)[:, None]
        return np.asarray(silent + steps.toarray().cumsum(axis=1)[:, :-1] / groups.sizes[:, None])

    def tuned(self, batch: Candidates) -> Candidates:
        thresholds = [self.best(margins * self.signs) for margins in batch.margins]
        settings = [each | {"logit shift": -thresholds[j]} for j, each in enumerate(batch.settings)]
        margins = batch.margins - np.outer(thresholds, self.signs)
        return Candidates(margins, settings, lambda j: self._at(thresholds[j], batch.build(j)))

    def _at(self, threshold: float, fitted: Fitted) -> Fitted:
        rows, correction = self.limits.rows, fitted.linear
        # The model that is kept may have been refitted, and counting alerts needs no labels.
        if rows.goal.ratio_limit:
            threshold = self.best(rows.log_odds(correction.apply(rows.features, rows.logits)))
        elif (budget := rows.goal.max_alert_rate) is not None:
            log_odds = rows.log_odds(correction.apply(rows.features, rows.logits))
            thresholds, rates = self.limits.thresholds(log_odds)
            within = thresholds[rates["alert rate"] <= budget + _ROUNDING]
            if len(within) and rows.mean(log_odds > np.float64(threshold)) > budget + _ROUNDING:
                threshold = within[-1]
        bias = correction.bias + (2 * rows.positive - 1) * threshold * np.array([0.5, -0.5])
        return replace(fitted, correction=replace(correction, bias=bias))
