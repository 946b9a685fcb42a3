"""The limit on what a repair costs over all rows, and milder versions of one that exceeds it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from worstgroup.core.correction import Correction
from worstgroup.core.goal import DEFAULT_DROP, Limit
from worstgroup.core.metric import Rate
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats
from worstgroup.evaluation.intervals import Estimate
from worstgroup.methods.contract import Candidates, Fitted, Settings
from worstgroup.methods.selection.limits import Limits
from worstgroup.methods.selection.threshold import shifts

_PRICE = 0.5
_CHANGED = 3  # about how many decisions a repair changes for each one that it loses on balance


@dataclass(frozen=True)
class CostLimit:
    """A floor under the overall metric. Above it, one point is worth `price` worst-group points.

    `room` is how far the floor lies below the figure that the cost is measured against.
    """

    limit: Limit
    price: float
    room: float

    @classmethod
    def of(cls, rows: Rows) -> "CostLimit | None":
        """None if the limit is lifted. The floor has a standard error to spare, for new rows."""
        if (drop := rows.goal.overall_drop) is None:
            return None
        limits, is_stated = Limits(rows), drop == rows.goal.accuracy_drop
        own = float(limits.own_rates["overall figure"])
        if not rows.goal.measure.costs_accuracy:
            reference = _with_one_threshold(limits)
        elif not rows.goal.sets_threshold or is_stated or rows.goal.ratio_limit:
            reference = own
        else:  # meeting the other limits may cost accuracy, which is not the repair's doing
            reference = min(own, _with_one_threshold(limits))
        size = Estimate(limits.overall, rows.base_margins > 0, rows.subjects).sizes[0]
        margin = min(float(np.sqrt(_CHANGED * drop / max(size, 1))), drop / 2)
        room = (drop - margin) * point_size(rows)
        rate: Rate = "accuracy" if rows.goal.measure.costs_accuracy else "overall figure"
        # Whoever states a limit, or a ratio to meet, has said what the worst group is worth.
        is_default = not is_stated and rows.goal.max_overall_drop in (None, DEFAULT_DROP)
        price = _PRICE if is_default and not rows.goal.ratio_limit else 0.0
        return cls(Limit(rate, reference - room), price, room)


def point_size(rows: Rows) -> float:
    prevalence = float(rows.mean(rows.is_positive))
    return rows.goal.measure.point_size(prevalence, 1 - prevalence)


def blends_with_original(
    rows: Rows, margins: Floats, settings: Settings, build: Callable[[], Fitted], count: int = 10
) -> Candidates:
    """Blends of a linear candidate with the original model, at one scale.

    With more than two classes, their true margins are at least the blended ones.
    """
    old, new = (np.sqrt(np.mean(each**2)) + 1e-12 for each in (rows.base_margins, margins))
    strengths = np.linspace(1 / count, 1, count)
    shares = strengths * old / (strengths * old + (1 - strengths) * new)
    blended = np.outer(1 - shares, rows.base_margins) + np.outer(shares, margins)
    listed = [settings | {"blend": share} for share in strengths.round(3).tolist()]
    return Candidates(blended.astype(np.float32), listed, partial(_blend, build, shares))


def _blend(build: Callable[[], Fitted], shares: Floats, index: int) -> Fitted:
    fitted, share = build(), shares[index]
    ends = Correction.zero(*fitted.linear.weight.shape), fitted.linear
    return replace(fitted, correction=Correction.average(ends, [1 - share, share]))


def _with_one_threshold(limits: Limits) -> float:
    """The best overall figure that the base model reaches within the limits."""
    rows, own = limits.rows, limits.own_rates["overall figure"]
    if rows.n_classes > 2:
        shifted = (limits.rates(batch.margins > 0)["overall figure"] for batch in shifts(rows))
        return float(max(own, *(figures.max() for figures in shifted)))
    figures = limits.allowed_thresholds(rows.log_odds(rows.logits))[1]["overall figure"]
    return float(figures.max() if len(figures) else own)
