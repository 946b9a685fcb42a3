"""Calibration: whether stated probabilities match observed frequencies."""

from dataclasses import dataclass

import numpy as np

from worstgroup.core.types import Floats, Mask

_EQUAL_WIDTH_BINS = 15
_MOST_POINTS, _ROWS_A_POINT = 10, 50


@dataclass(frozen=True)
class CurvePoint:
    """A point of a calibration curve: some rows' mean risk, and the share that are positive."""

    risk: float
    observed: float
    size: int


def calibration_error(stated: Floats, happened: Mask, weights: Floats | None) -> float:
    """The expected calibration error, over bins of equal width."""
    bins = np.clip((stated * _EQUAL_WIDTH_BINS).astype(int), 0, _EQUAL_WIDTH_BINS - 1)
    errors = (happened - stated) * (1 if weights is None else weights / weights.mean())
    return float(np.abs(np.bincount(bins, errors)).sum() / len(bins))


def calibration_curve(
    risks: Floats, happened: Mask, weights: Floats | None, total: int
) -> tuple[CurvePoint, ...]:
    """Over equally filled bins, since a rare event's risks all lie near 0.

    If the rows stand for a `total` of more, their weights say for how many.
    """
    count = np.clip(total // _ROWS_A_POINT, 1, _MOST_POINTS)
    shares, counts = np.arange(1, count) / count, None
    if weights is None or total == len(risks):
        edges = np.quantile(risks, shares)
    else:
        counts = weights * total / weights.sum()
        edges = np.quantile(risks, shares, method="inverted_cdf", weights=counts)
    bins = np.searchsorted(edges, risks)
    weights = np.ones(len(risks)) if weights is None else weights
    sizes, totals, stated, seen = (
        np.bincount(bins, each).tolist()
        for each in (counts, weights, weights * risks, weights * happened)
    )
    return tuple(
        CurvePoint(stated[j] / totals[j], seen[j] / totals[j], round(size))
        for j, size in enumerate(sizes)
        if size
    )
