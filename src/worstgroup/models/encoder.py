"""Turn a table's columns into standardised numbers, in a form that JSON can store."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from worstgroup.core.errors import InputError, unknown_name
from worstgroup.core.types import Floats, Ints
from worstgroup.inputs.arrays import (
    WIDEST_MADE_DENSE,
    as_array,
    as_column,
    as_features,
    as_frame,
    as_numbers,
    column_numbers,
    count_rows,
    loose_key,
    require_width,
)
from worstgroup.inputs.subjects import is_named_as_id

_MAX_CATEGORIES = 100
_MIN_CATEGORY_ROWS = 2
MAX_DEVIATIONS = 10.0
_SENTINEL_DISTANCES = 1e4
_LARGEST_NUMBER = 1e100
_FEW_CODES = 50  # a column named as an id that has no more values is a kind, such as ward_id
_COUNTER_STEP = 50  # rows may have been filtered out since they were numbered
_PERSONAL = re.compile(
    r"^((first|last|full|given|family|sur|customer|client|patient|user)[ _.]?)?name$"
    r"|e-?mail$|phone([ _.]?(number|no))?$|address$|^ssn$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class EncodedColumn:
    """One column's encoding: an indicator for each of `categories`, or a standardised number.

    `spellings` are the categories as the rows wrote them, for exports that match text exactly.
    Case and notation are ignored, unless they told categories apart: the column `is_exact` then.
    A number is held within `limit` deviations, so that a later year's rows are not extrapolated.
    """

    name: str
    categories: tuple[str | float, ...] = ()
    mean: float = 0.0
    deviation: float = 1.0
    flags_blanks: bool = False
    spellings: tuple[str, ...] = ()
    limit: float = MAX_DEVIATIONS
    is_exact: bool = False

    @property
    def width(self) -> int:
        return len(self.categories) or 1 + self.flags_blanks

    def encode(self, values: Any) -> tuple[Ints, Floats]:
        """A row has at most one entry that is not zero: its place, and its value."""
        if self.categories:
            column = as_column(values, self.name)
            position = {category: j for j, category in enumerate(self.categories)}
            keys = map(str if self.is_exact else loose_key, column.values)
            found = [position.get(key, -1) for key in keys]
            codes = np.array([*found, -1])[column.codes]
            return np.maximum(codes, 0), (codes >= 0).astype(np.float32)
        numbers = as_numbers(values, f"the column {self.name!r}")
        is_missing = ~np.isfinite(numbers)
        standard = np.where(is_missing, self.flags_blanks, (numbers - self.mean) / self.deviation)
        places = (is_missing & self.flags_blanks).astype(np.intp)
        return places, np.clip(standard, -self.limit, self.limit)


@dataclass(frozen=True)
class TableEncoder:
    """Encodes a table as numbers. `left_out` names the ids, free text and constant columns."""

    columns: tuple[EncodedColumn, ...]
    left_out: tuple[str, ...] = ()

    @classmethod
    def fit(cls, table: Any, without: Collection[str] = ()) -> "TableEncoder":
        present = table_columns(table).items()
        read = {name: values for name, values in present if name not in without}
        fitted = {name: _fit_column(name, values) for name, values in read.items()}
        counters = {name: None for name, values in read.items() if _is_counter(values)}
        if any((fitted | counters).values()):  # a table's only feature is no counter
            fitted |= counters
        columns = tuple(column for column in fitted.values() if column is not None)
        require_width(sum(len(column.categories) or 1 for column in columns))
        return cls(columns, tuple(name for name, column in fitted.items() if column is None))

    def without(self, names: Collection[str]) -> "TableEncoder":
        return replace(self, columns=tuple(c for c in self.columns if c.name not in names))

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns) or 1

    def transform(self, table: Any) -> Floats:
        """Sparse if it is wide and mostly indicators."""
        present = table_columns(table)
        shape = (len(self.columns), size := count_rows(table, "features"))
        places, entries = np.empty(shape, np.int32), np.empty(shape, np.float32)
        start = 0
        for j, column in enumerate(self.columns):
            if column.name not in present:
                raise unknown_name("feature column", column.name, present)
            places[j], entries[j] = column.encode(present[column.name])
            places[j] += start
            start += column.width
        if self.width > max(WIDEST_MADE_DENSE, 4 * len(self.columns)):
            starts = np.arange(size + 1) * len(self.columns)
            parts = (entries.T.ravel(), places.T.ravel(), starts)
            return as_features(sparse.csr_array(parts, shape=(size, self.width)))
        dense = np.zeros((size, self.width), dtype=np.float32)
        np.put_along_axis(dense, places.T, entries.T, axis=1)
        return dense


def table_columns(table: Any) -> dict[str, Any]:
    """Numeric columns as float arrays; the others as they came."""
    frame = as_frame(table)
    if frame is None:
        array = as_array(table, "features")
        if array.ndim != 2:
            raise InputError(f"features must be rows × columns, but its shape is {array.shape}.")
        numeric = array.dtype.kind in "biuf"
        return {str(j): c.astype(float) if numeric else c for j, c in enumerate(array.T)}
    columns = {}
    for series in frame.iter_columns():
        if series.dtype in (nw.List, nw.Array, nw.Struct):
            raise InputError(
                f"The column {series.name!r} holds lists or records. Give each number its own "
                "column, or save the vectors as a feature store."
            )
        numbers = column_numbers(series)
        columns[str(series.name)] = series.to_native() if numbers is None else numbers
    return columns


def _fit_column(name: str, values: Any) -> EncodedColumn | None:
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        known = values[np.isfinite(values)]
        is_id = _is_identifying(name) and len(np.unique(known)) > min(_FEW_CODES, len(values) - 1)
        if is_id or not len(known) or (np.ptp(known) == 0 and len(known) == len(values)):
            return None
        if np.abs(known).max() > _LARGEST_NUMBER:
            raise InputError(f"The column {name!r} holds numbers beyond ±1e100. Rescale it.")
        usual = _without_sentinels(known)
        deviation = float(usual.std()) or 1.0
        limit = float(np.clip(np.abs(usual - usual.mean()).max() / deviation, 1, MAX_DEVIATIONS))
        has_missing = len(known) < len(values)
        return EncodedColumn(name, (), float(usual.mean()), deviation, has_missing, limit=limit)
    column = as_column(values, name)
    counts = column.counts()
    common = np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]
    kept = [column.values[j] for j in common if counts[j] >= _MIN_CATEGORY_ROWS]
    keys = set(map(loose_key, kept))
    # The commonest of a great many values are a few people's names, which must not be stored.
    is_id = len(counts) > max(len(column) / 2, 10) or 2 * counts[common].sum() < counts.sum()
    if len(counts) > _FEW_CODES:
        is_id |= _is_identifying(name) or "@" in str(column.values[common[0]])
    if not keys or is_id or counts.max() == len(column):
        return None
    if len(keys) < len(set(map(str, kept))):  # such as the genotypes AA, Aa and aa
        return EncodedColumn(name, tuple(sorted(set(map(str, kept)))), is_exact=True)
    spellings = tuple(str(value) for value in column.values if loose_key(value) in keys)
    return EncodedColumn(name, tuple(sorted(keys, key=str)), spellings=spellings)


def _is_identifying(name: str) -> bool:
    return is_named_as_id(name) or bool(_PERSONAL.search(name))


def _is_counter(values: Any) -> bool:
    """Whether a column numbers the rows or their subjects, in the file's order."""
    if not isinstance(values, np.ndarray) or values.dtype.kind != "f":
        return False
    if not np.isin(np.diff(values), range(_COUNTER_STEP + 1)).all():
        return False
    # A table that is sorted by age has a hundred ages at most, however long it is.
    return len(np.unique(values)) > max(_FEW_CODES, len(values) / 10, min(len(values) - 1, 120))


def _without_sentinels(numbers: Floats) -> Floats:
    """A few values such as 1e30 would scale all the others to one point. They are clipped later."""
    distances = np.abs(numbers - np.median(numbers))
    typical = np.median(distances[distances > 0]) if distances.any() else 0
    return numbers[distances <= _SENTINEL_DISTANCES * typical]
