"""Detect that a table's rows have been reordered, where the classes alone cannot show it."""

from contextlib import suppress
from typing import Any, TypeAlias

import narwhals as nw

from worstgroup.core.errors import InputError
from worstgroup.inputs.arrays import as_array, as_column, as_frame
from worstgroup.storage.digest import digest

Orders: TypeAlias = dict[str, str]
"""From a digest of a column's values in sorted order, to one of the order that they are in."""

_COLUMNS, _PROBED_VALUES = 6, 32


def orders_of(frame: nw.DataFrame[Any], output: Any) -> Orders:
    """Of a table's first columns, and the first of the model's `output`, which may be None."""
    columns = [each.to_native() for each in frame[:, :_COLUMNS].iter_columns()]
    orders = {}
    with suppress(InputError):  # whoever reads the output refuses a bad one
        if (scores := as_frame(output)) is not None:
            columns += [each.to_native() for each in scores[:, :1].iter_columns()]
        elif output is not None and (array := as_array(output, "scores")).ndim in (1, 2):
            columns += list(array.T[:1]) if array.ndim == 2 else [array]
    for values in columns:
        with suppress(InputError):  # as for a column of vectors
            column = as_column(values, "a column")
            # Two columns of zeros and ones can have the same counts by chance.
            if len(column.values) > 2:
                probed = column.values[:: -(-len(column.values) // _PROBED_VALUES)]
                content = digest(repr(probed), column.counts().astype("<i8"))
                orders[content[:16]] = digest(column.codes.astype("<i8"))[:16]
    return orders


def is_reordered(first: Orders, second: Orders) -> bool:
    """A column with other values, such as a new model's scores, shows nothing either way."""
    moved = [order != second[content] for content, order in first.items() if content in second]
    return any(moved) and 2 * sum(moved) >= len(moved)
