"""Risks for a repaired two-class model, which are apart from the scores that it decides by.

A repair moves some groups' scores on purpose, so no curve through its score alone is calibrated
in each group. The risk's log odds are the sum of broken lines in the base and the repaired margin.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import special

from worstgroup.core.loss import Design
from worstgroup.core.solver import solve
from worstgroup.core.types import Floats, Mask

_KNOTS = (0.02, 0.2, 0.5, 0.8, 0.95)
_SLOPE_ROWS, _BEND_ROWS = 0.02, 0.5  # ridge penalties, in rows


@dataclass(frozen=True)
class Risk:
    """Each line joins its `knots` and `heights`, and is level beyond the margins that were seen."""

    knots: tuple[tuple[float, ...], ...]
    heights: tuple[tuple[float, ...], ...]
    positive: int

    @classmethod
    def fit(cls, margins: Floats, is_positive: Mask, weights: Floats, positive: int) -> "Risk":
        """`margins` (2 × rows) must come from fits that did not see those rows."""
        knots = [np.unique(np.quantile(np.unique(margin), [0, *_KNOTS, 1])) for margin in margins]
        deviations = [margin.std() or 1.0 for margin in margins]

        def terms(values: Floats, line: int) -> Floats:
            hinges = np.maximum(values - knots[line][1:-1, None], 0)
            # A bend in the lower half moves the low end, and leaves the middle where it is.
            is_low = knots[line][1:-1, None] < np.median(knots[line])
            hinges -= is_low * (values - knots[line][1:-1, None])
            return np.asarray(np.vstack([values - margins[line].mean(), hinges]) / deviations[line])

        parts = [terms(margin, line) for line, margin in enumerate(margins)]
        columns = np.vstack([*parts, np.ones(len(weights))])
        penalties = [[_SLOPE_ROWS, *[_BEND_ROWS] * (len(part) - 1)] for part in parts]
        # Neighbouring hinges are nearly alike. On these axes, loss and penalty are both diagonal.
        shares = weights / weights.sum()
        units = np.diag(np.concatenate([*penalties, [1e-6]]) ** -0.5)
        axes = units @ np.linalg.eigh(units @ (columns * shares) @ columns.T @ units)[1]
        design = Design(axes.T @ columns, np.zeros((1, len(weights))), is_positive.astype(np.int32))
        ridge = design.ridge(np.full((1, len(axes)), 2 / len(weights)))
        found = axes @ solve(design, shares[None], ridge)[0, :-1]
        *slopes, (constant,) = np.split(found, np.cumsum([len(part) for part in parts]))
        heights = (
            own @ terms(knots[j], j) + constant / len(margins) for j, own in enumerate(slopes)
        )
        return cls(_plain(knots), _plain(heights), positive)

    def segments(self, line: int) -> list[tuple[float, float, float]]:
        """Each piece's start, end and slope: what the margin adds for each unit within it."""
        knots, heights = self.knots[line], self.heights[line]
        return list(
            zip(knots, knots[1:], (np.diff(heights) / np.diff(knots)).tolist(), strict=False)
        )

    @property
    def lowest(self) -> float:
        """The log odds where both margins are below their first knots."""
        return sum(heights[0] for heights in self.heights)

    def __call__(self, base_logits: Floats, repaired_logits: Floats) -> Floats:
        """The probability of the positive class."""
        lines = zip((base_logits, repaired_logits), self.knots, self.heights, strict=True)
        odds = sum(np.interp(np.diff(logits)[:, 0], at, heights) for logits, at, heights in lines)
        return np.asarray(special.expit(odds))


def _plain(arrays: Iterable[Floats]) -> tuple[tuple[float, ...], ...]:
    return tuple(tuple(array.tolist()) for array in arrays)
