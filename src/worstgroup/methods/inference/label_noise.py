"""Tell swapped labels from a hard group."""

import numpy as np
from scipy import special

from worstgroup.core.types import Floats

_SLOPES = np.geomspace(0.5, 16, 16)
_RATES = np.linspace(0, 0.25, 26) + 1e-4
# A lower rate does no harm. A higher one cannot be told from a task that is simply hard.
_CREDIBLE_RATES = (0.05, 0.2)


def chance_label_is_right(margins: Floats, n_classes: int) -> Floats | None:
    """For each row, or None if there is no sign of label noise.

    `margins` are out of fold, from a head that does not use the suspected shortcut. Errors from
    difficulty die away as its confidence grows, and swapped labels do not. So this fits
    P(label) = (1 − ε) q + ε (1 − q) / (C − 1), with q = sigmoid(slope · margin).
    """
    scaled = margins.astype(np.float64) / (np.abs(margins).mean() + 1e-12)
    best, rate, chance = -np.inf, 0.0, None
    for slope in _SLOPES:
        right = special.expit(slope * scaled)
        kept = np.outer(1 - _RATES, right)
        either = kept + np.outer(_RATES, 1 - right) / (n_classes - 1)
        likelihoods = np.log(either).sum(axis=1)
        if likelihoods[index := int(likelihoods.argmax())] > best:
            best, rate, chance = likelihoods[index], _RATES[index], kept[index] / either[index]
    return chance if _CREDIBLE_RATES[0] < rate < _CREDIBLE_RATES[1] else None
