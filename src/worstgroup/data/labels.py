"""True labels, a few of which may be blank."""

from typing import Any

import numpy as np

from worstgroup.core.columns import UNKNOWN, Column
from worstgroup.core.errors import InputError
from worstgroup.core.limits import MAX_CLASSES, require_at_most
from worstgroup.core.types import Ints
from worstgroup.data.inputs import as_column

# PyTorch's and transformers' mark for a row that has no label.
_IGNORED = -100


def read_labels(data: Any) -> Column:
    """Blanks stay in place, as unknown. So does -100 among class numbers."""
    column = as_column(data, "labels")
    require_at_most(
        len(column.values), MAX_CLASSES, "classes in labels", "Check that it is the class column."
    )
    values = column.values
    if not column.known.all() and all(isinstance(v, float) and v.is_integer() for v in values):
        values = tuple(int(value) for value in values)  # in pandas, a blank makes floats of them
    others = values[1:]
    is_numbered = all(isinstance(value, int | float) and value >= 0 for value in others)
    if others and values[0] == _IGNORED and is_numbered and (100 not in others or 99 in others):
        return column.recoded(others, [UNKNOWN, *range(len(others))])
    return Column(values, column.codes)


def blank_labels_notes(labels: Column, rows: Ints) -> list[str]:
    """Counts the blanks among `rows`. Refuses blanks that may stand for a class of their own."""
    blanks = rows[~labels.known[rows]]
    if not len(blanks):
        return []
    found = (
        f"The label is blank or -100 in {len(blanks):,} of {len(rows):,} rows, first in row "
        f"{blanks[0]} (counting from 0)."
    )
    if 2 * len(blanks) > len(rows) or np.count_nonzero(labels.counts()) < 2:
        raise InputError(
            f"{found} If a blank stands for a class, fill it in. If not, drop those rows."
        )
    return [f"{found} They are left out."]
