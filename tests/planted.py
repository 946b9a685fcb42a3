"""A table with a planted shortcut, for the tests of end-to-end training."""

import numpy as np
import polars as pl

QUICK = {"label": "y", "attributes": "a", "epochs": 4, "batch_size": 128}


def planted_table():
    """The attribute is easy to see, and is the class in 95% of the training rows."""
    rng = np.random.default_rng(0)
    split = np.repeat(["train", "val", "test"], [2000, 400, 1200])
    y = rng.integers(2, size=len(split))
    a = np.where(rng.random(len(y)) < np.where(split == "train", 0.95, 0.5), y, 1 - y)
    core, shortcut = rng.normal(2 * y - 1, 1.0), rng.normal(2 * a - 1, 0.2)
    return pl.DataFrame({"core": core, "shortcut": shortcut, "y": y, "a": a, "split": split})
