"""How often a two-class model predicts its positive class, and by what rule."""

from dataclasses import dataclass

import numpy as np

from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Mask, Value
from worstgroup.evaluation.intervals import wilson

_RARE, _ALMOST_NEVER = 0.3, 0.25
_EVEN_LABELLING = 0.8  # the least ratio between two decisions' shares of labelled rows


@dataclass(frozen=True)
class RuleRecord:
    """The positive class, and the threshold on the user's own scale if scores decide.

    Either is assumed if the user did not give it. If `is_below`, low scores are the positive ones.
    """

    positive: Value
    threshold: float | None = None
    is_positive_assumed: bool = False
    is_threshold_assumed: bool = False
    negative: Value | None = None
    is_below: bool = False


@dataclass(frozen=True)
class Alerts:
    """A model's alerts on the labelled rows: `count` of them `found` so many positive `cases`.

    The three shares follow the rows' weights.
    """

    count: int
    cases: int
    found: int
    prevalence: float
    precision: float | None
    sensitivity: float | None
    misses_rare_class: bool  # it almost never gives that class, be it the positive one or not
    is_weighted: bool

    @classmethod
    def of(cls, rows: Rows, is_alert: Mask) -> "Alerts":
        is_case = rows.labels == rows.positive
        sides = is_alert, is_case, is_alert & is_case
        alerts, cases, found = (float(rows.mean(side)) for side in sides)
        count, n_cases, n_found = map(rows.count, sides)
        given, true = (alerts, cases) if cases < 0.5 else (1 - alerts, 1 - cases)
        return cls(
            count,
            n_cases,
            n_found,
            prevalence=cases,
            precision=found / alerts if alerts else None,
            sensitivity=found / cases if cases else None,
            misses_rare_class=true < _RARE and given < _ALMOST_NEVER * true,
            is_weighted=rows.weights is not None,
        )


def labels_follow_decisions(
    is_labelled: Mask, is_alert: Mask, counts: Floats | None = None
) -> bool:
    """Whether one decision clearly leaves more rows with no outcome, as a declined loan does."""
    sizes = np.bincount(is_alert, counts, 2).astype(float)
    if not sizes.all():
        return False
    labelled = np.bincount(is_alert, is_labelled if counts is None else is_labelled * counts)
    shares, lows, highs = wilson(labelled.astype(float), sizes, 3)
    return bool(shares.min() < _EVEN_LABELLING * shares.max() and highs.min() < lows.max())
