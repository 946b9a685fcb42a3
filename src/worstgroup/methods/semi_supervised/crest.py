"""CReST: class-rebalancing self-training (Wei et al. 2021).

With classes sorted so that N₁ ≥ … ≥ N_C, each generation adds the most confident share
(N_{C+1−c} / N₁)^⅓ of the rows predicted as class c to the original labelled rows. It assumes that
the pool is skewed like those. Here each generation is one supervised fit, with no FixMatch inside,
and only rows at or above the confidence option are added.
"""

import numpy as np

from worstgroup.core.types import Floats, Ints, Mask


def crest(probabilities: Floats, counts: Ints, confidence: float) -> tuple[Ints, Mask]:
    guesses, certainty = probabilities.argmax(axis=1), probabilities.max(axis=1)
    by_size = np.argsort(-counts, kind="stable")
    is_used = np.zeros(len(guesses), dtype=bool)
    for label, mirror in zip(by_size, by_size[::-1], strict=True):
        rows = np.flatnonzero(guesses == label)
        share = (counts[mirror] / counts.max()) ** (1 / 3)
        by_certainty = rows[np.argsort(-certainty[rows], kind="stable")]
        is_used[by_certainty[: round(share * len(rows))]] = True
    return guesses, is_used & (certainty >= confidence)
