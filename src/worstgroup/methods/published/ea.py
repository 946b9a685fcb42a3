"""EA: evidential alignment (Ye et al. 2025, arXiv 2506.11347).

Stage 1 retrains the head as a Dirichlet model, α = 1 + sigmoid(logits), whose uncertainty is
u = C / Σα. Stage 2 refits the base head with weight 1 on the rows that stage 1 gets wrong and u on
the rest, times the class balance.

Those weights are unconfirmed: the authors' code applies the class balance alone. Since u varies by
less than a factor of 2, the two differ little. The KL term has its full weight from the start.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from worstgroup.core.loss import Design
from worstgroup.core.solver import minimise
from worstgroup.core.types import Floats
from worstgroup.methods.contract import Candidates
from worstgroup.methods.fitting.adapt_fit import AdaptFit, AdaptMethod

DECAY, STEPS = 1e-4, 50


def evidential_loss(design: Design, parameters: Floats) -> tuple[Floats, Floats]:
    """The mean expected squared error plus KL(Dir(α without the true class) ‖ Dir(1))."""
    evidence = special.expit(design.class_logits(parameters)[0])
    is_true = np.arange(len(evidence))[:, None] == design.labels
    total = (1 + evidence).sum(axis=0)
    p = (1 + evidence) / total
    variance = (p * (1 - p)).sum(axis=0)
    error = ((is_true - p) ** 2).sum(axis=0) + variance / (total + 1)
    by_p = 2 * (p - is_true) + (1 - 2 * p) / (total + 1)
    by_alpha = (by_p - (by_p * p).sum(axis=0)) / total - variance / (total + 1) ** 2

    wrong = np.where(is_true, 0, evidence)
    mass = len(evidence) + wrong.sum(axis=0)
    expected_log = special.digamma(1 + wrong) - special.digamma(mass)
    per_class = wrong * expected_log - special.gammaln(1 + wrong)
    divergence = special.gammaln(mass) - special.gammaln(len(evidence)) + per_class.sum(axis=0)
    by_mass = wrong.sum(axis=0) * special.polygamma(1, mass)
    by_wrong = wrong * special.polygamma(1, 1 + wrong) - by_mass

    by_logit = (by_alpha + by_wrong * ~is_true) * evidence * (1 - evidence) / len(total)
    return np.mean(error + divergence, keepdims=True), design.pull_back_classes(by_logit[None])


@dataclass(frozen=True)
class EA(AdaptMethod):
    """Refit the head with more weight on errors and on uncertain rows. It has no options.

    Examples
    --------
    >>> method = EA()  # for wg.repair(..., method=method)
    """

    def candidates(self, fits: AdaptFit) -> Iterator[Candidates]:
        design, start = fits.fitting, fits.fitting.zeros(1)
        loss, ridge = partial(evidential_loss, design), fits.ridge(DECAY)
        curvature = design.curvature(start, design.equal_weights)
        evidential = minimise(loss, start, ridge, curvature, max_steps=STEPS, stops_early=True)
        uncertainty = 1 / (1 + special.expit(design.class_logits(evidential))).mean(axis=1)
        weights = np.where(design.margins(evidential) > 0, uncertainty, 1)
        return fits.weighted(weights * fits.adapt.shares / fits.adapt.class_shares, [{}])
