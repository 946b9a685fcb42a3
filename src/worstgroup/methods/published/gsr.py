"""GSR: group-robust sample reweighting (Qiao et al. 2025).

Each round fits a ridge head to the weighted `adapt` rows, raises the weights ρ of the groups that
err on a *target* half of `val`, and moves each row's weight along its influence

    sᵢ = (Σ_g ρ_g ∇L_g)ᵀ H⁻¹ ∇CEᵢ.

The other half of `val` selects the round. Unlike in the authors' code, ρ is updated from the target
half, so that the selection half stays independent. H⁻¹ is applied by conjugate gradients.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import special
from scipy.sparse.linalg import LinearOperator, cg

from worstgroup.core.groups import Groups
from worstgroup.core.loss import Design
from worstgroup.core.options import PositiveGrid, as_grid
from worstgroup.core.solver import SEARCH_TOLERANCE, solve
from worstgroup.core.types import Floats
from worstgroup.methods.contract import Candidates, Job, Method, Search, Supervision
from worstgroup.methods.fitting.adapt_fit import AdaptFit
from worstgroup.methods.fitting.weights import fitting_groups

ROUNDS, ROUNDS_A_STEP_SIZE = 60, 20


def influence(
    design: Design, weights: Floats, ridge: Floats, head: Floats, target_gradient: Floats
) -> Floats:
    """Minus the derivative of the target loss by each row's weight, at the fitted `head`."""
    free, probabilities = np.isfinite(ridge[0]), design.probabilities(head)
    linear = replace(design, offset=np.zeros_like(design.offset))

    def times_hessian(vector: Floats) -> Floats:
        change = linear.class_logits(vector[None].astype(head.dtype))
        response = probabilities * (change - (probabilities * change).sum(axis=1, keepdims=True))
        penalty = 2 * np.where(free, ridge[0], 1) * vector
        return np.asarray(linear.pull_back_classes(response * weights)[0] + penalty)

    hessian = LinearOperator((len(free), len(free)), times_hessian, dtype=np.float64)
    direction = cg(hessian, target_gradient[0] * free, rtol=1e-3, maxiter=50)[0]
    change = linear.logits(direction[None].astype(head.dtype))
    return np.asarray((design.fit_of(head)[1] * change).sum(axis=1)[0])


@dataclass(frozen=True)
class GSR(Method):
    """Learn row weights that help the worst groups.

    Parameters
    ----------
    penalty : float or sequence of float
        The ridge penalty, as a share of the features' variance. By default, several are
        searched.

    Examples
    --------
    >>> method = GSR(penalty=0.01)  # for wg.repair(..., method=method)
    """

    supervision: ClassVar[Supervision] = "groups"
    penalty: PositiveGrid = (3e-3, 3e-4)

    def search(self, job: Job) -> Search:
        rows, fits = job.rows, AdaptFit.of(job)
        groups = fitting_groups(rows)
        target, selection = rows.splitter(groups.strata(), job.rng).part(rows.val_rows, 0.5)
        fits = replace(fits, judged=fits.space.design.take(selection))
        targets = fits.space.design.take(target), groups.take(target).usable()
        penalties = as_grid(self.penalty).tolist()
        rounds = (batch for penalty in penalties for batch in _rounds(fits, *targets, penalty))
        return Search(rounds, np.union1d(rows.adapt_rows, target), selection)


def _rounds(fits: AdaptFit, target: Design, groups: Groups, penalty: float) -> Iterator[Candidates]:
    design, ridge, size = fits.fitting, fits.ridge(penalty), len(fits.adapt)
    weights, log_shares, head = fits.adapt.shares, np.zeros(len(groups)), design.zeros(1)
    for done in range(ROUNDS if len(groups) else 0):
        head = solve(design, weights[None], ridge, head, SEARCH_TOLERANCE)
        yield fits.candidates(head, [{"penalty": penalty, "rounds": done}])
        log_shares = special.log_softmax(log_shares + groups.means(target.margins(head)[0] <= 0))
        on_target = groups.to_rows(np.exp(log_shares) / groups.sizes)[None].astype(np.float32)
        _, target_gradient = target.loss_and_gradient(head, on_target)
        pull = influence(design, weights, ridge, head, target_gradient) / size
        step = 0.1 ** (done // ROUNDS_A_STEP_SIZE) / max(float(np.linalg.norm(pull)), 1)
        moved = np.maximum(weights + step * pull, 0)
        weights = moved / moved.sum() if moved.any() else weights
