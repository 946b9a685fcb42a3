"""95% intervals for accuracies, for their minimum and for paired changes, all from counts."""

from typing import TypeAlias

import numpy as np
from scipy import special

from worstgroup.core.types import Floats

Interval: TypeAlias = tuple[float, float]

TAIL = 0.025


def exact_bounds(correct: Floats, sizes: Floats, tail: float = TAIL) -> tuple[Floats, Floats]:
    """Clopper–Pearson bounds, each wrong with probability at most `tail`."""
    wrong = sizes - correct
    low = special.betaincinv(np.maximum(correct, 1e-9), wrong + 1, tail)
    high = special.betaincinv(correct + 1, np.maximum(wrong, 1e-9), 1 - tail)
    return np.where(correct > 0, low, 0.0), np.where(wrong > 0, high, 1.0)


def minimum_interval(correct: Floats, sizes: Floats) -> Interval:
    """An interval for the lowest accuracy that holds however groups tie or overlap.

    The lower end fails only if the truly worst group's own bound does, so it needs no correction.
    The upper end fails if any group's bound does, so the groups share its tail.
    """
    low, _ = exact_bounds(correct, sizes)
    _, high = exact_bounds(correct, sizes, TAIL / len(sizes))
    return float(low.min()), float(high.min())


def difference_lower_bound(
    first: tuple[Floats, Floats], second: tuple[Floats, Floats], co_moment: Floats, tail: float
) -> Floats:
    """A lower bound on first − second, each given as (correct, sizes), by Newcombe's method.

    `co_moment` sums, over the rows that the two share, the product of their centred outcomes.
    """
    z = -special.ndtri(tail)
    (share_1, low_1, _), (share_2, _, high_2) = _wilson(*first, z), _wilson(*second, z)
    deviations = np.sqrt(first[0] * (1 - share_1) * second[0] * (1 - share_2))
    # Newcombe's continuity correction keeps a handful of changed rows from looking certain.
    corrected = np.where(co_moment > 0, np.maximum(co_moment - 0.5, 0), co_moment)
    correlation = np.clip(corrected / np.maximum(deviations, 1e-12), -1, 1)
    down, up = share_1 - low_1, high_2 - share_2
    reach = np.sqrt(np.maximum(down**2 + up**2 - 2 * correlation * down * up, 0))
    return np.asarray(share_1 - share_2 - reach)


def _wilson(correct: Floats, sizes: Floats, z: float) -> tuple[Floats, Floats, Floats]:
    share = correct / sizes
    centre = (correct + z**2 / 2) / (sizes + z**2)
    half = z * np.sqrt(correct * (1 - share) + z**2 / 4) / (sizes + z**2)
    return share, centre - half, centre + half
