"""Read the split that a user marks."""

from typing import Any

import numpy as np

from worstgroup.core.errors import InputError, listing
from worstgroup.core.splits import Split
from worstgroup.inputs.arrays import as_column, loose_key

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    "adapt": "adapt",
}
# A column may also say these, which as names of folders may well be classes.
_IN_COLUMNS = {0.0: "train", 1.0: "val", 2.0: "test", "adaptation": "adapt", "unused": "unused"}
_SPELLINGS = SPLIT_NAMES | _IN_COLUMNS


def read_split(data: Any) -> Split:
    """Rows that are missing or marked `unused` are in no part."""
    column = as_column(data, "split")
    strangers = [value for value in column.values if loose_key(value) not in _SPELLINGS]
    if strangers or any(isinstance(value, bool) for value in column.values):
        raise InputError(
            f"split holds {listing(strangers or column.values)}. Mark each row 'train' (the base "
            "model saw it), 'adapt', 'val', 'test' or 'unused'."
        )
    parts = np.array([*(_SPELLINGS[loose_key(value)] for value in column.values), "unused"])
    return Split(*(np.flatnonzero((parts == name)[column.codes]) for name in Split._fields))


def is_the_split(column: Any) -> bool:
    """Whether a column that is merely named 'split' holds one. Numbers might be folds."""
    keys = {loose_key(value) for value in as_column(column, "split").values}
    if keys and keys <= {0.0, 1.0, 2.0}:
        raise InputError(
            f"The column {column.name!r} holds numbers, which may be folds, or 0 for train, 1 for "
            "val and 2 for test. Say whether it is the split, with split='split' (--split split) "
            "or split='none' (--split none)."
        )
    return any(isinstance(key, str) and key in _SPELLINGS for key in keys)
