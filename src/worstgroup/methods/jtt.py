"""JTT: just train twice (Liu, Haghgoo, Chen, Raghunathan, Koh, Sagawa, Liang and Finn 2021).

The rows that a first model gets wrong count 1 + λ times when the second is trained.

The paper's first model is stopped early on the training rows, and its second starts afresh. On
frozen features the first is the base model, on held-out rows, and the second changes its head.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from worstgroup.core.types import Floats, Mask
from worstgroup.methods.base import Job, Method, Search, as_grid, require_grid
from worstgroup.methods.hold_out import HoldOut


def upweighted(is_wrong: Mask, copies: float) -> Floats:
    return np.asarray(1.0 + copies * is_wrong)


@dataclass(frozen=True)
class JTT(Method):
    """Refit the head with λ extra `copies` of each error."""

    copies: float | Sequence[float] = (2, 4, 6, 20, 50, 100)

    def __post_init__(self) -> None:
        require_grid("copies", self.copies, 0)

    def search(self, job: Job) -> Search:
        fits, grid = HoldOut.of(job), as_grid(self.copies).tolist()
        weights = np.stack([upweighted(fits.adapt.base_margins <= 0, copies) for copies in grid])
        return fits.search(fits.weighted(weights, [{"copies": copies} for copies in grid]))
