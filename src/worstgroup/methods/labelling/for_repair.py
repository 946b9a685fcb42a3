"""The order in which held-out rows are worth a label, for a repair."""

import numpy as np

from worstgroup.core.rows import Rows
from worstgroup.core.splits import Splitter
from worstgroup.core.types import Ints

_MISTAKES = 0.4  # of each class's rows


def repair_order(rows: Rows, rng: np.random.Generator) -> Ints:
    """The classes take turns. Most rows are drawn at random, which shows each class's usual mix.

    The rest are mistakes of the base model, among which a rare group that fails is common.
    """
    places = np.full(len(rows), np.inf)
    splitter, mistakes = Splitter(rows.labels, rng), np.flatnonzero(rows.base_margins <= 0)
    for pool, share in ((rows.all_rows, 1 - _MISTAKES), (mistakes, _MISTAKES)):
        order, turns = splitter.turns(pool)
        places[order] = np.minimum(places[order], (turns + 0.5) / share)
    shuffled = rng.permutation(len(rows))
    return shuffled[np.argsort(places[shuffled], kind="stable")]
