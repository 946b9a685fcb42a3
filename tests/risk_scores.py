"""A risk model whose old patients are likelier positive, so that one threshold misses the young."""

from types import SimpleNamespace

import numpy as np
from scipy import special


def clinic(size=6000, seed=0):
    rng = np.random.default_rng(seed)
    is_old, signs = rng.random(size) < 0.3, rng.normal(size=(size, 3))
    odds = -2.8 + 1.8 * is_old + signs @ [1.0, 0.7, 0]
    labels = (rng.random(size) < special.expit(odds)).astype(int)
    return SimpleNamespace(
        features=np.column_stack([is_old + 0.15 * rng.normal(size=size), signs]),
        labels=labels,
        risk=special.expit(odds),
        age=np.where(is_old, "old", "young"),
        split=np.array(["adapt", "val", "test"])[np.arange(size) % 3],
    )
