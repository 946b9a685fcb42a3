"""Several labels per row: a column of 0 and 1 for each, in which a missing value is unknown."""

from dataclasses import replace
from typing import Any

import numpy as np

from worstgroup.core.columns import UNKNOWN, Column, find_values
from worstgroup.core.errors import InputError, listing, require_at_most
from worstgroup.core.types import Mask
from worstgroup.inputs.arrays import are_texts, as_array, as_frame, read_labels
from worstgroup.inputs.roles import Roles
from worstgroup.inputs.table import Table

CLASSES = (0, 1)
MOST_LABELS = 1000
_FEWEST_TO_TELL = 30  # rows, by which one class per row is no coincidence


def with_label_columns(roles: Roles, table: Table) -> Roles:
    """Several labels are a list of names, a frame or a matrix. They get a role of their own."""
    roles = replace(
        roles, labels=_listed(roles.labels, table), predictions=_listed(roles.predictions, table)
    )
    given = roles.labels
    if are_texts(given) and given:
        is_each_rows = len(given) == len(table) and not all(map(table.has, given))
        is_several = not is_each_rows and any(map(table.has, given))
    else:
        is_several = width_of(given) > 1
    return replace(roles, labels=None, label_columns=given) if is_several else roles


def _listed(given: Any, table: Table) -> Any:
    """The command line gives several names as one text, and a name may itself hold a comma."""
    if isinstance(given, str) and "," in given and table.names and not table.has(given):
        return [name.strip() for name in given.split(",")]
    return given


def width_of(values: Any) -> int:
    """The columns of a frame or a matrix. Anything else has one."""
    if isinstance(values, list | tuple):
        return len(values[0]) if values and isinstance(values[0], list | tuple | np.ndarray) else 1
    shape: Any = getattr(values, "shape", ())
    return int(shape[1]) if len(shape) == 2 else 1


def columns_of(values: Any, name: str) -> list[Any]:
    if (frame := as_frame(values)) is not None:
        return [column.to_native() for column in frame.iter_columns()]
    array = as_array(values, name)
    return list(array.reshape(len(array), -1).T)


def read_label_columns(values: Any) -> dict[str, Column]:
    """Under a frame's names, or a matrix's column numbers."""
    columns, frame = columns_of(values, "labels"), as_frame(values)
    require_at_most(len(columns), MOST_LABELS, "columns in labels", "Pass fewer at a time.")
    names = map(str, range(len(columns)) if frame is None else frame.columns)
    found = {name: _binary(name, column) for name, column in zip(names, columns, strict=True)}
    codes = np.array([column.codes for column in found.values()])
    if len(codes) > 1 and codes.shape[1] >= _FEWEST_TO_TELL and (codes.sum(axis=0) == 1).all():
        raise InputError(
            "Every row has exactly one of the labels, so they are classes in one-hot form. Pass "
            "one column with each row's class, such as labels.argmax(axis=1)."
        )
    return found


def _binary(name: str, values: Any) -> Column:
    try:
        column = read_labels(values)
    except InputError as error:
        raise _not_binary(name, "many different values") from error
    codes = find_values(column.values, CLASSES)
    if others := [value for value, code in zip(column.values, codes, strict=True) if code < 0]:
        raise _not_binary(name, listing(others, 5))
    return column.recoded(CLASSES, codes)


def _not_binary(name: str, found: str) -> InputError:
    return InputError(
        f"With several labels per row, each is one column of 0 and 1, and {name!r} holds {found}. "
        "Recode it: a share of annotators usually counts as 1 from 0.5 up."
    )


def strata_of(columns: dict[str, Column], deciding: Mask | None) -> Column:
    """Each row's rarest label among the `deciding` rows, so that a split deals those out evenly."""
    codes = np.array([column.codes for column in columns.values()])
    counts = (codes == 1)[:, slice(None) if deciding is None else deciding].sum(axis=1)
    has_label = np.vstack([codes[np.argsort(counts, kind="stable")] == 1, np.ones(codes.shape[1])])
    strata = np.where((codes >= 0).any(axis=0), has_label.argmax(axis=0), UNKNOWN)
    return Column(tuple(range(len(has_label))), strata)
