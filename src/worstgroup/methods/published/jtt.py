"""JTT: just train twice (Liu, Haghgoo, Chen, Raghunathan, Koh, Sagawa, Liang and Finn 2021).

The rows that a first model gets wrong count 1 + λ times when the second is trained.

The paper's first model is stopped early on the training rows, and its second starts afresh. On
frozen features the first is the base model, on held-out rows, and the second changes its head.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from worstgroup.core.options import Grid, as_grid
from worstgroup.core.types import Floats, Mask
from worstgroup.methods.contract import Candidates
from worstgroup.methods.fitting.adapt_fit import AdaptFit, AdaptMethod


def upweighted(is_wrong: Mask, copies: float) -> Floats:
    return np.asarray(1.0 + copies * is_wrong)


@dataclass(frozen=True)
class JTT(AdaptMethod):
    """Refit the head with extra copies of each error.

    Parameters
    ----------
    copies : float or sequence of float
        λ, the number of extra copies. By default, searched from 2 to 100.

    Examples
    --------
    >>> method = JTT(copies=[2, 20])  # for wg.repair(..., method=method)
    """

    copies: Grid = (2, 4, 6, 20, 50, 100)

    def candidates(self, fits: AdaptFit) -> Iterator[Candidates]:
        grid = as_grid(self.copies).tolist()
        weights = np.stack([upweighted(fits.adapt.base_margins <= 0, copies) for copies in grid])
        return fits.weighted(weights * fits.adapt.shares, [{"copies": copies} for copies in grid])
