"""DARP: distribution-aligning refinery of pseudo-labels (Kim et al. 2020).

It moves the pool's probabilities as little as possible, sparing confident rows most, until each
class's total matches a target. The target here is the labelled rows' class mix; the paper's
estimate for a pool of another mix is not implemented. A wrong target is forced on the labels.
"""

import numpy as np
from scipy import special

from worstgroup.core.types import Floats, Ints, Mask

KEPT_MULTIPLE, ROUNDS = 2, 100


def refine(probabilities: Floats, totals: Floats) -> Floats:
    """Q_ic ∝ Q⁰_ic exp(−ν_c · entropy_i), with rows that sum to 1 and columns to `totals`."""
    places = np.argsort(np.argsort(-probabilities, axis=0), axis=0)
    kept = np.where(places < np.ceil(KEPT_MULTIPLE * totals), probabilities, 0)
    start = kept * totals / (kept.sum(axis=0) + 1e-300) + 1e-6
    start /= start.sum(axis=1, keepdims=True)
    entropy, prices = special.entr(start).sum(axis=1, keepdims=True), np.zeros(len(totals))
    for _ in range(ROUNDS):
        refined = special.softmax(np.log(start) - entropy * prices, axis=1)
        slope = (refined * (1 - refined) * entropy).sum(axis=0)
        # Damped Newton steps, since all classes move at once.
        prices += np.clip(0.5 * (refined.sum(axis=0) - totals) / (slope + 1e-12), -20, 20)
    return np.asarray(refined)


def darp(probabilities: Floats, counts: Ints, confidence: float) -> tuple[Ints, Mask]:
    refined = refine(probabilities, len(probabilities) * counts / counts.sum())
    return refined.argmax(axis=1), refined.max(axis=1) >= confidence
