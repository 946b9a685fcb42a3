"""CVaR DRO (Levy, Carmon, Duchi and Sidford 2020): minimise the mean of the worst α of the losses.

That bounds the loss of every group whose share is at least α, and of no smaller one. A small α
chases label noise and tends to a uniform prediction. The whole batch is used, so the estimate has
none of the minibatch form's bias.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from worstgroup.core.options import ShareGrid, as_grid
from worstgroup.core.solver import SEARCH_TOLERANCE, minimise
from worstgroup.core.types import Floats
from worstgroup.methods.contract import Candidates, grid_settings
from worstgroup.methods.fitting.adapt_fit import PENALTIES, AdaptFit, AdaptMethod


def tail_weights(losses: Floats, alphas: Floats, shares: Floats) -> Floats:
    """The worst case among weights of at most share / α. `losses` is batch × rows, one α each."""
    order, weights = np.argsort(-losses, axis=1), np.empty_like(losses)
    most = shares[order] / alphas[:, None]
    np.put_along_axis(weights, order, np.clip(1 - (most.cumsum(axis=1) - most), 0, most), axis=1)
    return weights


@dataclass(frozen=True)
class CVaRDRO(AdaptMethod):
    """Refit the head on its own hardest rows.

    Parameters
    ----------
    alpha : float or sequence of float, default (0.1, 0.2, 0.5)
        Their share of all rows.

    Examples
    --------
    >>> method = CVaRDRO(alpha=0.5)  # for wg.repair(..., method=method)
    """

    alpha: ShareGrid = (0.1, 0.2, 0.5)

    def candidates(self, fits: AdaptFit) -> Iterator[Candidates]:
        design, alphas = fits.fitting, as_grid(self.alpha)

        def weights(parameters: Floats) -> Floats:
            return tail_weights(design.losses(parameters), alphas, fits.adapt.shares)

        def loss(parameters: Floats) -> tuple[Floats, Floats]:
            return design.loss_and_gradient(parameters, weights(parameters))

        parameters = design.zeros(len(alphas))
        for penalty in PENALTIES.tolist():
            ridge = fits.ridge(penalty)
            curvature = design.curvature(parameters, weights(parameters))
            parameters = minimise(loss, parameters, ridge, curvature, SEARCH_TOLERANCE)
            yield fits.candidates(parameters, grid_settings("alpha", alphas, penalty=penalty))
