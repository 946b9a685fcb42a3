"""AFR: automatic feature reweighting (Qiu, Potapczynski, Izmailov and Wilson 2023).

    μᵢ ∝ exp(−γ pᵢ) / n of row i's class;     min Σᵢ μᵢ CEᵢ + λ(‖W − W₀‖² + ‖b − b₀‖²)

The paper's useful γ spans five orders of magnitude, so it is searched by effective sample size.
Each λ is solved to convergence on principal components, where the paper stops descent early.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from worstgroup.core.options import Grid, as_grid
from worstgroup.methods.contract import Candidates
from worstgroup.methods.fitting.adapt_fit import AdaptFit, AdaptMethod
from worstgroup.methods.fitting.weights import error_weights, gamma_candidates


@dataclass(frozen=True)
class AFR(AdaptMethod):
    """Refit the head with more weight on its hard rows.

    Parameters
    ----------
    gamma : float or sequence of float, optional
        How sharply hard rows are weighted. By default, searched by effective sample size.

    Examples
    --------
    >>> method = AFR(gamma=4)  # for wg.repair(..., method=method)
    """

    gamma: Grid | None = None

    def candidates(self, fits: AdaptFit) -> Iterator[Candidates]:
        gammas = as_grid([0, *gamma_candidates(fits.adapt)] if self.gamma is None else self.gamma)
        weights = np.stack([error_weights(fits.adapt, g, class_balanced=True) for g in gammas])
        return fits.weighted(weights, [{"gamma": gamma} for gamma in gammas.tolist()])
