"""LfF: learning from failure (Nam, Cha, Ahn, Lee and Shin 2020).

A biased model minimises the generalised cross-entropy (1 − p^q)/q, which favours easy rows. The
deployed model weights each row by ℓ_B / (ℓ_B + ℓ_D): the two models' moving-average losses, each
divided by the largest in the row's class.

Here both are heads on principal components. The biased one starts at zero and takes full-batch
steps; the deployed one starts at the base head, and is solved again after every few of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from worstgroup.core.options import Share
from worstgroup.core.solver import SEARCH_TOLERANCE, solve
from worstgroup.core.types import Floats, Ints
from worstgroup.methods.contract import Candidates, grid_settings
from worstgroup.methods.fitting.adapt_fit import PENALTIES, AdaptFit, AdaptMethod

ROUNDS, STEPS_A_ROUND, RATE, MEMORY = 15, 10, 2.0, 0.7


def relative_difficulty(biased: Floats, deployed: Floats, labels: Ints) -> Floats:
    """Each row's weight, from losses of shape (..., rows)."""

    def within_class(losses: Floats) -> Floats:
        largest = np.zeros((labels.max() + 1, *losses.shape[:-1]))
        np.maximum.at(largest, labels, losses.T)
        return np.asarray(losses / (largest[labels].T + 1e-12))

    return within_class(biased) / (within_class(biased) + within_class(deployed) + 1e-8)


@dataclass(frozen=True)
class LfF(AdaptMethod):
    """Weight rows by how much harder a deliberately biased head finds them.

    Parameters
    ----------
    q : float, default 0.7
        How far that head favours easy rows: above 0, and at most 1.

    Examples
    --------
    >>> method = LfF(q=0.5)  # for wg.repair(..., method=method)
    """

    q: Share = 0.7

    def candidates(self, fits: AdaptFit) -> Iterator[Candidates]:
        design, penalties = fits.fitting, PENALTIES[3::2]
        scratch = fits.space.from_scratch.take(fits.space.rows.adapt_rows)
        biased, deployed = scratch.zeros(1), design.zeros(len(penalties))
        averages: list[Floats] = []
        for done in range(1, ROUNDS + 1):
            for _ in range(STEPS_A_ROUND):
                ease = np.exp(-self.q * scratch.losses(biased)) / len(design.labels)
                biased = biased - RATE * scratch.loss_and_gradient(biased, ease)[1]
            losses = [scratch.losses(biased), design.losses(deployed)]
            averages = [
                MEMORY * old + (1 - MEMORY) * new
                for old, new in zip(averages or losses, losses, strict=True)
            ]
            weights = relative_difficulty(averages[0], averages[1], design.labels)
            weights *= fits.adapt.shares
            weights /= weights.sum(axis=1, keepdims=True) + 1e-12
            deployed = solve(design, weights, fits.ridge(penalties), deployed, SEARCH_TOLERANCE)
            yield fits.candidates(deployed, grid_settings("penalty", penalties, rounds=done))
