"""Two published ways to choose pseudo-labels when classes are imbalanced."""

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
    """DARP: distribution-aligning refinery of pseudo-labels (Kim et al. 2020).

    It moves the pool's probabilities as little as possible, sparing confident rows most, until each
    class's total matches a target. The target here is the labelled rows' class mix; the paper's
    estimate for a pool of another mix is not implemented. A wrong target is forced on the labels.
    """
    refined = refine(probabilities, len(probabilities) * counts / counts.sum())
    return refined.argmax(axis=1), refined.max(axis=1) >= confidence


def crest(probabilities: Floats, counts: Ints, confidence: float) -> tuple[Ints, Mask]:
    """CReST: class-rebalancing self-training (Wei et al. 2021).

    With classes sorted so that N₁ ≥ … ≥ N_C, each generation adds the most confident share
    (N_{C+1−c} / N₁)^⅓ of the rows predicted as class c to the original labelled rows. It assumes
    that the pool is skewed like those. Here each generation is one supervised fit, with no FixMatch
    inside, and only rows at or above the confidence option are added.
    """
    guesses, certainty = probabilities.argmax(axis=1), probabilities.max(axis=1)
    by_size = np.argsort(-counts, kind="stable")
    is_used = np.zeros(len(guesses), dtype=bool)
    for label, mirror in zip(by_size, by_size[::-1], strict=True):
        rows = np.flatnonzero(guesses == label)
        share = (counts[mirror] / counts.max()) ** (1 / 3)
        by_certainty = rows[np.argsort(-certainty[rows], kind="stable")]
        is_used[by_certainty[: round(share * len(rows))]] = True
    return guesses, is_used & (certainty >= confidence)
