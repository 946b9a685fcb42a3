"""From a guessed attribute to groups."""

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.groups import Groups, cross
from worstgroup.core.types import Mask
from worstgroup.methods.held_out import HeldOut

SMALLEST_CELL = 10


def cells(rows: HeldOut, flag: Mask) -> Groups:
    """Class × flag. A class stays whole if either part would be too small to learn from."""
    flagged = np.bincount(rows.labels, flag, rows.n_classes)
    smaller = np.minimum(flagged, np.bincount(rows.labels, minlength=rows.n_classes) - flagged)
    codes = (flag & (smaller >= SMALLEST_CELL)[rows.labels]).astype(np.int32)
    return cross(rows.label_column, {"inferred": Column((False, True), codes)}).usable()
