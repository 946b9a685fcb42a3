"""A goal's limits, and the threshold at which a two-class candidate serves the goal best."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import ndimage, sparse

from worstgroup.core.correction import Correction
from worstgroup.core.errors import InputError
from worstgroup.core.goal import LIMIT_OPTIONS, Goal, Limit
from worstgroup.core.groups import Groups
from worstgroup.core.metric import Rate
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Mask
from worstgroup.evaluation.intervals import wilson
from worstgroup.methods.contract import Candidates, Fitted

_TRIED, _NEIGHBOURS = 100, 1.5
_MARGIN, _PRECISION_MARGIN = 1.0, 1.3  # standard errors
_FEWEST_ALERTS = 40
_ROUNDING = 1e-9


def with_default_limit(rows: Rows) -> Goal:
    """Alerting everyone has perfect sensitivity, so something must be held: what the model does."""
    goal, limits = rows.goal, Limits(rows)
    if not goal.is_one_sided or (goal.measure.rises_with_alerts and goal.accuracy_drop is not None):
        return goal
    rate = goal.measure.opposed_by[0]
    name = next(name for name, limited in LIMIT_OPTIONS.items() if limited == rate)
    own = float(limits.own_rates[rate])
    leads = (2 * rows.positive - 1) * np.diff(rows.logits)[:, 0]
    if limits.each and len(allowed := limits.open_cuts(leads)[1][rate]):  # the user's come first
        own = float(max(own, allowed.min()) if rate == "alert rate" else min(own, allowed.max()))
    if not own:
        raise InputError(
            f"The goal {goal.name} needs a limit, and the model's own {rate} is 0. Give {name}, "
            "or the threshold at which the model runs."
        )
    return replace(goal, **{name: min(own, 1)})  # type: ignore[arg-type]


@dataclass(frozen=True)
class Limits:
    """The goal's limits and then any on `cost`. In a conflict, the later one gives way."""

    rows: Rows
    cost: Limit | None = None

    @cached_property
    def each(self) -> tuple[Limit, ...]:
        goal, floor = self.rows.goal, self.rows.accuracy_floor
        # For the goal of accuracy, that floor is the limit on cost.
        has_floor = np.isfinite(floor) and not goal.measure.is_per_class
        last = [Limit("accuracy", floor)] if has_floor else []
        return (*goal.limits, *last, *([] if self.cost is None else [self.cost]))

    @cached_property
    def overall(self) -> Groups:
        """All rows as one group, counted as the goal counts them."""
        return self.rows.counted(self.rows.everyone)

    @cached_property
    def own_rates(self) -> dict[Rate, Floats]:
        return self.rates(self.rows.base_margins > 0)

    @cached_property
    def sides(self) -> Floats:
        """2 × rows: each row's share of all rows if it is positive, and if it is negative."""
        rows = self.rows
        is_positive = rows.labels == rows.positive
        return np.asarray(np.array([is_positive, ~is_positive]) * rows.shares)

    def rates(self, hits: Mask) -> dict[Rate, Floats]:
        """From (..., rows) to (...)."""
        if not self.rows.goal.sets_threshold or self.rows.n_classes > 2:
            overall = self.overall.means(hits)[..., 0]
            accuracy = self.rows.mean(hits) if self.rows.goal.sets_threshold else overall
            return {"accuracy": accuracy, "overall figure": overall}
        is_alert = hits == (self.rows.labels == self.rows.positive)
        found, false = self.sides @ is_alert.T
        return self.rates_from(found, false)

    def rates_from(self, found: Floats, false: Floats) -> dict[Rate, Floats]:
        """`found` and `false` are the true and the false alerts, as shares of all rows."""
        positives, negatives = np.maximum(self.sides.sum(axis=1), 1e-300)
        ((silent, by_found, by_false),) = self.rows.goal.measure.lines(
            positives, negatives, by_class=False
        )
        return {
            "overall figure": silent + by_found * found + by_false * false,
            "alert rate": found + false,
            "precision": found / np.maximum(found + false, 1e-300),
            "specificity": 1 - false / negatives,
            "sensitivity": found / positives,
            "accuracy": found + negatives - false,
        }

    def shortfalls(self, rates: dict[Rate, Floats], *, with_margin: bool = False) -> list[Floats]:
        """For each limit: 0 where it is met, and below 0 where it is not.

        New rows would pass a limit that is met exactly half the time, hence the margin. It never
        asks for more than the base model gives. Precision always has a margin, since the top few
        rows are often all positive.
        """
        size, rates = self.rows.everyone.effective_sizes[0], dict(rates)
        if "precision" in rates:
            alerts = np.maximum(size * rates["alert rate"], 1e-9)
            counts = np.clip(rates["precision"], 0, 1) * alerts, alerts
            rates["precision"] = wilson(*counts, _PRECISION_MARGIN)[1] * (
                alerts >= min(_FEWEST_ALERTS, size / 10)
            )
        shares = {"alert rate": 1.0, "sensitivity": self.sides[0], "specificity": self.sides[1]}
        for limit in self.rows.goal.limits if with_margin else ():
            if limit.rate in shares:
                count, own = max(size * np.sum(shares[limit.rate]), 1), self.own_rates[limit.rate]
                margin = _MARGIN * np.sqrt(limit.bound * (1 - limit.bound) / count)
                margin = margin if (room := limit.slack(own)) < -_ROUNDING else min(margin, room)
                rates[limit.rate] = rates[limit.rate] + limit.sign * margin
        return [np.minimum(limit.slack(rates[limit.rate]) + _ROUNDING, 0) for limit in self.each]

    def cuts(self, leads: Floats) -> tuple[Floats, dict[Rate, Floats]]:
        """Every threshold that parts the rows, from the highest, and the rates above it."""
        order = np.argsort(-leads)
        ordered = leads[order].astype(np.float64)
        # Rows that differ by rounding alone would fall on either side when the model is served.
        last = np.flatnonzero(-np.diff(ordered) > 4e-7 * np.abs(ordered[1:]))
        found, false = self.sides[:, order].cumsum(axis=1)[:, last]
        return (ordered[last] + ordered[last + 1]) / 2, self.rates_from(found, false)

    def open_cuts(self, leads: Floats) -> tuple[Floats, dict[Rate, Floats]]:
        """Those within the limits or, if there is none, nearest to them."""
        cuts, rates = self.cuts(leads)
        is_open = np.ones(len(cuts), dtype=bool)
        for shortfall in (*self.shortfalls(rates), *self.shortfalls(rates, with_margin=True)):
            is_open &= shortfall == shortfall[is_open].max(initial=-np.inf)
        return cuts[is_open], {name: rate[is_open] for name, rate in rates.items()}


@dataclass(frozen=True)
class Thresholds:
    """`groups` are as the goal counts them. A lead is the positive logit less the other.

    A point of the overall figure is worth `price` points of the worst group's.
    """

    limits: Limits
    groups: Groups
    price: float = 0.0

    @cached_property
    def signs(self) -> Floats:
        """A row's margin times this is its lead, and the reverse."""
        rows = self.limits.rows
        return np.where(rows.labels == rows.positive, 1, -1).astype(np.float32)

    def best(self, leads: Floats) -> float:
        cuts, rates = self.limits.open_cuts(leads)
        if not len(cuts):
            return 0.0
        if (rises := self.limits.rows.goal.measure.rises_with_alerts) is not None:
            return float(cuts[-1] if rises else cuts[0])
        # Close together among the highest scores, where a rare class's threshold lies.
        tried = np.unique((np.linspace(0, 1, _TRIED) ** 1.5 * (len(cuts) - 1)).astype(int))
        cuts, overall = cuts[tried], self.price * rates["overall figure"][tried]
        figures = ndimage.gaussian_filter1d(
            self.figures(leads, cuts), _NEIGHBOURS * len(cuts) / _TRIED, mode="nearest"
        )
        return float(cuts[(figures.min(axis=0) + 1e-3 * figures.mean(axis=0) + overall).argmax()])

    def figures(self, leads: Floats, cuts: Floats) -> Floats:
        """groups × cuts, for falling `cuts`."""
        groups, n_rows = self.groups, len(leads)
        gains = self.signs if groups.error_costs is None else self.signs * groups.error_costs
        entries = gains, (np.arange(n_rows), np.searchsorted(-cuts, -leads, side="right"))
        steps = groups.weighted @ sparse.csr_array(entries, shape=(n_rows, len(cuts) + 1))
        silent = groups.means(groups.credit(self.signs < 0))[:, None]
        return np.asarray(silent + steps.toarray().cumsum(axis=1)[:, :-1] / groups.sizes[:, None])

    def tuned(self, batch: Candidates) -> Candidates:
        cuts = np.array([self.best(margins * self.signs) for margins in batch.margins])
        settings = [
            own | {"logit shift": -cut}
            for own, cut in zip(batch.settings, cuts.tolist(), strict=True)
        ]
        margins = batch.margins - np.outer(cuts, self.signs)
        return Candidates(margins, settings, partial(self._build, batch, cuts))

    def _build(self, batch: Candidates, cuts: Floats, index: int) -> Fitted:
        fitted, rows, cut = batch.build(index), self.limits.rows, cuts[index]
        correction, towards = fitted.correction, 2 * rows.positive - 1
        assert isinstance(correction, Correction)
        if (budget := rows.goal.max_alert_rate) is not None:
            # The model that is kept may have been refitted, and counting alerts needs no labels.
            leads = towards * np.diff(correction.apply(rows.features, rows.logits))[:, 0]
            own, rates = self.limits.cuts(leads)
            within = own[rates["alert rate"] <= budget + _ROUNDING]
            cut = within[-1] if len(within) and rows.mean(leads > cut) > budget + _ROUNDING else cut
        bias = correction.bias + towards * cut * np.array([0.5, -0.5])
        return replace(fitted, correction=replace(correction, bias=bias))
