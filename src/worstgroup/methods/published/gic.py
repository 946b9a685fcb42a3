"""GIC: group inference via data comparison (Han and Zou 2024, arXiv 2404.13815).

    min  CE(ŝ, y) on one set  −  γ · KL(P(y | ŝ) on that set ‖ P(y | ŝ) on a comparison set)

A spurious attribute ŝ predicts the class, yet its link to the class differs between the sets. The
groups are class × whether ŝ agrees with it, and a group-balanced refit follows.

The sets are the `adapt` and the `val` rows. If their group mixes are alike, the second term has no
signal and ŝ merely copies the class. The KL comes from a plug-in table, where the authors train
critics. The steps follow an early copy of their code, and are unconfirmed for the final one.
"""

from dataclasses import dataclass

import numpy as np

from worstgroup.core.loss import Design
from worstgroup.core.options import NonNegative
from worstgroup.core.solver import SEARCH_TOLERANCE, minimise, solve
from worstgroup.core.types import Floats, Mask
from worstgroup.methods.contract import Job, Method, Search
from worstgroup.methods.fitting.cross_fit import HeadSpace, balanced_search, head_ridge
from worstgroup.methods.group_inference.hyperplanes import flag_groups

PENALTY = 1e-2


def shift_divergence(sets: tuple[Design, Design], parameters: Floats) -> tuple[float, Floats]:
    """KL(P(y | ŝ) on the first set ‖ on the second), and its gradient."""
    predicted = [design.probabilities(parameters)[0] for design in sets]
    hot = [np.eye(len(predicted[0]))[design.labels] / len(design.labels) for design in sets]
    own, other = (p @ classes + 1e-4 for p, classes in zip(predicted, hot, strict=True))
    own_share, other_share = own.sum(axis=1, keepdims=True), other.sum(axis=1, keepdims=True)
    log_ratio = np.log(own / own_share) - np.log(other / other_share)
    gradient = np.zeros_like(parameters)
    by_table = (log_ratio, own_share / other_share - own / other)
    for design, p, classes, by_cell in zip(sets, predicted, hot, by_table, strict=True):
        by_p = by_cell @ classes.T
        gradient += design.pull_back_classes((p * (by_p - (by_p * p).sum(axis=0)))[None])
    return float((own * log_ratio).sum()), gradient


def minority_rows(space: HeadSpace, gamma: float) -> Mask:
    rows, design = space.rows, space.from_scratch
    own, other = design.take(rows.adapt_rows), design.take(rows.val_rows)
    weights = own.equal_weights

    def loss(parameters: Floats) -> tuple[Floats, Floats]:
        value, gradient = own.loss_and_gradient(parameters, weights)
        divergence, by_divergence = shift_divergence((own, other), parameters)
        return value - gamma * divergence, gradient - gamma * by_divergence

    ridge = head_ridge(design, PENALTY)
    start = solve(own, weights, ridge)
    predictor = minimise(loss, start, ridge, own.curvature(start, weights), SEARCH_TOLERANCE)
    return np.asarray(design.margins(predictor)[0] <= 0)


@dataclass(frozen=True)
class GIC(Method):
    """Infer groups from how the 'adapt' and 'val' rows differ, and balance them.

    Parameters
    ----------
    gamma : float, default 10
        The weight of the divergence between the two.

    Examples
    --------
    >>> method = GIC(gamma=5)  # for wg.repair(..., method=method)
    """

    gamma: NonNegative = 10.0

    def search(self, job: Job) -> Search:
        space = HeadSpace.of(job.rows)
        groups = flag_groups(job.rows, minority_rows(space, self.gamma))
        return balanced_search(job, space, groups)
