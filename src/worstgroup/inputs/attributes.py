"""Read attribute columns from any container, and bin the numeric ones."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from worstgroup.core.columns import Attributes, Column
from worstgroup.core.errors import MAX_GROUPS, InputError, require_at_most, unknown_name
from worstgroup.core.groups import AS_IDENTITIES
from worstgroup.core.notes import Note
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.inputs.arrays import as_column, as_frame, as_numbers, whole_numbers

Bins: TypeAlias = Mapping[str, int | Sequence[float]]
"""For each attribute to bin: a number of equally filled bins, or the edges between bins."""

_MANY_VALUES = 50
_FEW_ROWS_A_VALUE = 5
_BIN = re.compile(r"(?:<|>=) ([-+.\de]+)|\[([-+.\de]+), ([-+.\de]+)\)")


def named_columns(data: Any) -> dict[str, Any]:
    """The columns of a frame, a dict, a matrix, a series or a single array."""
    if data is None:
        return {}
    if isinstance(data, Mapping):
        return {str(name): column for name, column in data.items()}
    if (frame := as_frame(data)) is not None:
        return {str(name): frame.get_column(name).to_native() for name in frame.columns}
    array = np.array(data, dtype=object) if isinstance(data, Sequence) else data
    if getattr(array, "ndim", 1) == 2:
        return {f"attribute_{j}": array[:, j] for j in range(array.shape[1])}
    return {str(getattr(data, "name", None) or "attribute"): array}


def as_attributes(
    data: Any, bins: Bins | None, reference_rows: Ints | None = None
) -> dict[str, Column]:
    """Checked columns. Quantile edges come from `reference_rows`, so test rows can be kept out."""
    attributes = {}
    for name, values in named_columns(data).items():
        column = whole_numbers(as_column(values, f"the attribute {name!r}"))
        if bins and name in bins:
            attributes[name] = _binned(name, column, bins[name], reference_rows)
        else:
            _require_categorical(name, column)
            attributes[name] = with_declared_values(column, values)
    return attributes


def bin_notes(attributes: Attributes, bins: Bins | None) -> list[Note]:
    return [
        Note(
            "tied-bins",
            f"{name} has too many tied values for {asked} equal bins, so it has {count}.",
        )
        for name, asked in (bins or {}).items()
        if isinstance(asked, int | np.integer)
        and name in attributes
        and 0 < (count := len(attributes[name].values)) < asked
    ]


def require_bins_used(bins: Bins | None, names: Sequence[str]) -> None:
    if bins is not None and not isinstance(bins, Mapping):
        raise InputError(
            "The bins must name their attributes, as in `bins={'age': 4}` (--bin age=4), but it is "
            f"{bins!r}."
        )
    for name in bins or {}:
        if name not in names:
            raise unknown_name("attribute to bin named", name, names)


def with_declared_values(column: Column, source: Any) -> Column:
    """A pandas Categorical or a polars Enum promises groups, even those that have no rows."""
    dtype: Any = getattr(source, "dtype", None)
    is_shared = type(dtype).__name__ == "Categorical"  # in polars, all such columns share values
    if is_shared or not hasattr(dtype, "categories"):
        return column
    declared = whole_numbers(as_column(list(dtype.categories), "categories")).values
    position = {value: code for code, value in enumerate(declared)}
    if not position.keys() >= set(column.values):
        return column
    return column.recoded(declared, [position[value] for value in column.values])


def _binned(name: str, column: Column, bins: int | Sequence[float], rows: Ints | None) -> Column:
    words = [v for v in column.values if isinstance(v, str) and v not in ("inf", "-inf")]
    if words:
        raise InputError(f"Only numbers can be binned, but {name!r} holds {words[0]!r}.")
    numbers = np.array([float(value) for value in column.values])
    if not len(numbers):
        return column
    if isinstance(bins, int | np.integer):
        if bins < 2:
            raise InputError(f"Ask for at least 2 bins of {name!r}, or give a list of edges.")
        require_at_most(int(bins), MAX_GROUPS, f"bins of {name!r}", "Ask for fewer.")
        codes = column.codes if rows is None or not column.known[rows].any() else column.codes[rows]
        edges = _quantile_edges(numbers[codes[codes >= 0]], int(bins))
    else:
        edges = as_numbers(bins, f"the bin edges of {name!r}")
        is_list = edges.ndim == 1 and len(edges) > 0
        if not is_list or not np.isfinite(edges).all() or (np.diff(edges) <= 0).any():
            raise InputError(f"The bin edges of {name!r} must be finite and rise, as in [30, 50].")
    digits = next(n for n in range(6, 18) if len({f"{e:.{n}g}" for e in edges}) == len(edges))
    shown = [f"{edge:.{digits}g}" for edge in edges]
    names = (f"< {shown[0]}", *(f"[{a}, {b})" for a, b in pairwise(shown)), f">= {shown[-1]}")
    return column.recoded(names, np.searchsorted(edges, numbers, side="right"))


def edges_of(values: Sequence[Value]) -> list[float] | None:
    """The edges of a binned attribute, from the names of its values. None if it is not binned."""
    found = [_BIN.fullmatch(str(value)) for value in values]
    if not found or not all(found):
        return None
    return sorted({float(edge) for each in found if each for edge in each.groups() if edge})


def _quantile_edges(numbers: Floats, count: int) -> Floats:
    """A value that fills a bin or more, as zero often does, gets a bin of its own."""
    distinct = np.unique(numbers)
    edges = np.quantile(numbers, np.arange(1, count) / count, method="higher")
    places, repeats = np.unique(np.searchsorted(distinct, edges), return_counts=True)
    swallowed = places[(repeats > 1) | (places == 0)]
    chosen = distinct[np.intersect1d([*places, *swallowed + 1], np.arange(1, len(distinct)))]
    chosen = chosen[np.isfinite(chosen)]
    return chosen if len(chosen) else np.nan_to_num(distinct[:2][-1:])


def _require_categorical(name: str, column: Column) -> None:
    distinct = len(column.values)
    if len(texts := Counter(map(str, column.values))) < distinct:
        raise InputError(
            f"The attribute {name!r} holds {texts.most_common(1)[0][0]} both as text and as a "
            "number or a boolean, which would be two groups of one name. Give it one type."
        )
    is_sparse = distinct * _FEW_ROWS_A_VALUE > np.count_nonzero(column.known)
    if distinct <= _MANY_VALUES or not (is_sparse or isinstance(column.values[0], float)):
        return
    advice = (
        "It looks like an id or free text: leave it out, or merge its values into fewer."
        if isinstance(column.values[-1], str)
        else f"Bin it, with `bins={{{name!r}: 4}}` (--bin {name}=4)."
    )
    raise InputError(
        f"The attribute {name!r} has {distinct:,} values, too many for groups. {advice} "
        + AS_IDENTITIES
    )
