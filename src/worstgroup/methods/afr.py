"""AFR: automatic feature reweighting (Qiu, Potapczynski, Izmailov and Wilson 2023).

    μᵢ ∝ exp(−γ pᵢ) / n of row i's class;     min Σᵢ μᵢ CEᵢ + λ(‖W − W₀‖² + ‖b − b₀‖²)

The paper's useful γ spans five orders of magnitude, so it is searched by effective sample size.
Each λ is solved to convergence on principal components, where the paper stops descent early.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from worstgroup.methods.base import Job, Method, Search, as_grid, require_grid
from worstgroup.methods.error_weights import error_weights, gamma_candidates
from worstgroup.methods.hold_out import HoldOut


@dataclass(frozen=True)
class AFR(Method):
    """Refit the head with more weight on its hard rows. `gamma` is searched by default."""

    gamma: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.gamma is not None:
            require_grid("gamma", self.gamma, 0)

    def search(self, job: Job) -> Search:
        fits = HoldOut.of(job)
        gammas = as_grid([0, *gamma_candidates(fits.adapt)] if self.gamma is None else self.gamma)
        weights = np.stack([error_weights(fits.adapt, g, class_balanced=True) for g in gammas])
        return fits.search(fits.weighted(weights, [{"gamma": gamma} for gamma in gammas.tolist()]))
