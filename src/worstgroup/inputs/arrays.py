"""The one validator: from whatever containers users pass to checked columns and matrices."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, cast

import narwhals as nw
import numpy as np
from scipy import sparse

from worstgroup.core.columns import UNKNOWN, Column, find_values
from worstgroup.core.columns import loose_key as loose_key
from worstgroup.core.correction import Head
from worstgroup.core.errors import MAX_CLASSES, MAX_FEATURES, InputError, listing, require_at_most
from worstgroup.core.notes import Note
from worstgroup.core.types import Floats, Ints, Value

WIDEST_MADE_DENSE = 2048
_LONG_COLUMN, _FEW_FRACTIONS = 10_000, 20
# One column of these is a matrix, such as the logits of an .npz or JSON Lines file.
_VECTORS = (nw.Array, nw.List)
# PyTorch's and transformers' mark for a row that has no label.
_IGNORED = -100
_CHECK_CLASSES = "Check that it is the class column."


def as_frame(data: Any) -> nw.DataFrame[Any] | None:
    """`data` as a narwhals frame, or None if it is no frame."""
    try:
        frame = nw.from_native(data, eager_only=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"Give each column its own name. {error}") from error
    return frame if isinstance(frame, nw.DataFrame) else None


def are_texts(value: Any) -> bool:
    """Whether it is a list or a tuple of strings, as column names are."""
    return isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)


def column_names(data: Any) -> tuple[str, ...] | None:
    """A frame's column names, if they are text."""
    frame = as_frame(data)
    is_named = frame is not None and all(isinstance(name, str) for name in frame.columns)
    return tuple(frame.columns) if frame is not None and is_named else None


def column_numbers(data: Any) -> Floats | None:
    """A numeric column as floats, with NaN for a missing value. None for any other column."""
    series = nw.from_native(data, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        is_numeric = isinstance(data, np.ndarray) and data.ndim == 1 and data.dtype.kind in "iuf"
        return data.astype(float) if is_numeric else None
    if series.dtype.is_numeric():
        return np.asarray(series.cast(nw.Float64).to_numpy(), dtype=float)
    # pandas keeps a database's decimals as objects.
    first = series.drop_nulls().head(1).to_list() if series.dtype == nw.Object else []
    if first and isinstance(first[0], Decimal):
        with suppress(TypeError, ValueError):
            return np.where(series.is_null(), np.nan, series.to_numpy()).astype(float)
    return None


def as_array(data: Any, name: str) -> Any:
    if isinstance(data, Mapping):
        raise InputError(f"{name} must be an array or a frame, not a dict. Convert it first.")
    if hasattr(data, "detach"):  # a torch tensor, which NumPy cannot read from a GPU or in bfloat16
        data = data.detach().cpu()
        data = data.float() if data.is_floating_point() else data
    frame = as_frame(data)
    try:
        if frame is not None and frame.shape[1] == 1 and frame.schema.dtypes()[0] in _VECTORS:
            return np.stack(list(frame.get_column(frame.columns[0]).to_numpy()))
        return data.toarray() if sparse.issparse(data) else np.asarray(data)
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length. Pass a regular array.") from error


def as_rows(data: Any) -> Any:
    """Features that can be indexed by row. A store's stay on disk, and a frame stays a frame."""
    is_readable = isinstance(data, list) or (hasattr(data, "shape") and not hasattr(data, "detach"))
    return data if is_readable else as_array(data, "features")


def count_rows(data: Any, name: str) -> int:
    try:
        return int(data.shape[0]) if hasattr(data, "shape") else len(data)
    except (TypeError, IndexError) as error:
        raise InputError(
            f"{name} must have one entry per row, but it is a single {type(data).__name__}."
        ) from error


def require_aligned(**inputs: Any) -> None:
    """Refuse inputs that differ in length, or pandas objects that differ in index."""
    parts: dict[str, Any] = {}
    for name, data in inputs.items():
        if isinstance(data, str):
            raise InputError(f"Pass the values of {name}, one a row, not the name {data!r}.")
        if isinstance(data, Mapping):
            parts |= {f"{name}[{key!r}]": column for key, column in data.items()}
        elif data is not None:
            parts[name] = data
    (first, size), *others = [(name, count_rows(data, name)) for name, data in parts.items()]
    for name, other in others:
        if other != size:
            raise InputError(
                f"{first} has {size} rows but {name} has {other}. Pass one entry per row in each."
            )
    if size == 0:
        raise InputError(f"{first} has no rows. Pass the rows to be judged.")
    indexes = {name: data.index for name, data in parts.items() if hasattr(data, "iloc")}
    for name, index in indexes.items():
        leader = next(iter(indexes))
        if not index.equals(indexes[leader]):
            raise InputError(
                f"{leader} and {name} have different pandas indexes, so their rows may not match. "
                f"Align them with .loc[{leader}.index], or pass .to_numpy() to match by position."
            )


def as_column(data: Any, name: str) -> Column:
    """Code a column's values in sorted order. None, NaN, NA and empty text are all missing."""
    if isinstance(data, Column):
        return data
    series = nw.from_native(data, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return _code_series(series, name)
    # A list stays as objects, or NumPy would turn a NaN among strings into the text "nan".
    array = np.array(data, dtype=object) if isinstance(data, Sequence) else as_array(data, name)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} must be one column, but its shape is {array.shape}.")
    return _code_array(array, name)


def as_labels(data: Any, name: str = "labels") -> Column:
    column = as_column(data, name)
    missing = np.flatnonzero(~column.known)
    if len(missing):
        raise InputError(
            f"{name} is missing in {len(missing):,} rows, first in row {missing[0]} (counting from "
            "0). Fill in or drop those rows."
        )
    require_at_most(len(column.values), MAX_CLASSES, f"classes in {name}", _CHECK_CLASSES)
    return column


def read_labels(data: Any) -> Column:
    """Missing labels stay in place, as unknown. So does -100 among class numbers."""
    column = as_column(data, "labels")
    fractions = sum(isinstance(value, float) and not value.is_integer() for value in column.values)
    if fractions > max(_FEW_FRACTIONS, len(column) / 100):
        raise InputError(
            f"labels holds {len(column.values):,} different numbers, so it is continuous, as in a "
            "regression. This package is for classifiers: pass classes, such as labels > 100."
        )
    require_at_most(len(column.values), MAX_CLASSES, "classes in labels", _CHECK_CLASSES)
    values = column.values if column.known.all() else whole_numbers(column).values
    others = values[1:]
    is_numbered = all(isinstance(value, int | float) and value >= 0 for value in others)
    if others and values[0] == _IGNORED and is_numbered and (100 not in others or 99 in others):
        return column.recoded(others, [UNKNOWN, *range(len(others))])
    return Column(values, column.codes)


def missing_labels_notes(
    labels: Column, rows: Ints, most_missing: float, counts: Floats | None = None
) -> list[Note]:
    """Counts the missing labels among `rows`. Refuses them if they may stand for a class."""
    missing = rows[~labels.known[rows]]
    if not len(missing):
        return []
    some, every = (len(r) if counts is None else round(counts[r].sum()) for r in (missing, rows))
    first = f", first in row {missing[0]} (counting from 0)" * (counts is None)
    found = f"The label is missing or -100 in {some:,} of {every:,} rows{first}."
    if len(missing) > most_missing * len(rows) or np.count_nonzero(labels.counts()) < 2:
        raise InputError(
            f"{found} If a missing label stands for a class, fill it in. If not, drop those rows."
        )
    return [Note("missing-labels", f"{found} They are left out.")]


def whole_numbers(column: Column) -> Column:
    """Turns back the whole numbers that a missing value made pandas hold as floats."""
    if all(isinstance(value, float) and value.is_integer() for value in column.values):
        return Column(tuple(int(value) for value in column.values), column.codes)
    return column


def match_classes(column: Column, classes: Sequence[Value], name: str = "labels") -> Column:
    """Recode `column` to the model's classes. 1, 1.0 and "1" name the same class."""
    codes = find_values(column.values, classes)
    strangers = [value for value, code in zip(column.values, codes, strict=True) if code < 0]
    if strangers:
        raise InputError(
            f"{name} holds {listing(strangers)}, which the model lacks: its classes are "
            f"{listing(classes)}. Drop those rows, or state the model's classes with classes= "
            "(--classes)."
        )
    return column.recoded(tuple(classes), codes)


def as_matrix(data: Any, name: str = "features") -> Floats:
    """Finite numbers, rows × columns, in single precision or better."""
    array = as_numbers(data, name)
    if array.ndim != 2 or array.shape[1] == 0:
        raise InputError(f"{name} must be rows × columns, but its shape is {array.shape}.")
    require_width(array.shape[1])
    if not np.isfinite(array).all():
        column = int(np.flatnonzero(~np.isfinite(array).all(axis=0))[0])
        raise InputError(
            f"{name} holds NaN or infinity, first in column {column}. Fill in or drop those rows."
        )
    return array


def as_features(data: Any) -> Floats:
    """Like `as_matrix`, but wide sparse features stay sparse."""
    if not is_wide_and_sparse(data):
        return as_matrix(data)
    require_width(data.shape[1])
    matrix = sparse.csr_array(data, dtype=np.float32 if data.dtype == np.float32 else np.float64)
    if not np.isfinite(matrix.data).all():
        raise InputError("features holds NaN or infinity. Fill in or drop those rows.")
    return cast(Floats, matrix)


def is_wide_and_sparse(data: Any) -> bool:
    return bool(sparse.issparse(data) and data.shape[-1] > WIDEST_MADE_DENSE)


def as_numbers(data: Any, name: str) -> Floats:
    array = as_array(data, name)
    try:
        precision = np.float32 if array.dtype in (np.float16, np.float32) else np.float64
        return np.asarray(array, dtype=precision)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold only numbers: {error}.") from error


def require_width(width: int) -> None:
    require_at_most(width, MAX_FEATURES, "features", "Reduce them first, for example by an SVD.")


def as_head(head: Any) -> Head:
    """A (weight, bias) pair. One output is read as the second class's margin over the first."""
    if not isinstance(head, Sequence) or len(head) != 2:
        raise InputError("head must be a pair (weight, bias), with weight classes × features.")
    weight = as_matrix(np.atleast_2d(as_array(head[0], "head")), "the head's weight")
    bias = np.zeros(len(weight)) if head[1] is None else as_numbers(head[1], "head").ravel()
    if len(bias) != len(weight) or not np.isfinite(bias).all():
        raise InputError(
            f"The head's weight is {weight.shape} and its bias has {len(bias)} entries. Pass a "
            "classes × features weight and one finite bias per class."
        )
    if len(weight) == 1:
        weight, bias = np.vstack([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
    return Head(weight.copy(), bias.copy())


def take_rows(data: Any, rows: Ints) -> Any:
    """Some rows of a frame, a series, an array or a list, in the same kind of container."""
    wrapped = nw.from_native(data, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.DataFrame | nw.Series):
        return wrapped[rows].to_native()
    if isinstance(data, Column):
        return data.take(rows)
    if isinstance(data, Sequence):
        return [data[row] for row in rows]
    return data.tocsr()[rows] if sparse.issparse(data) else data[rows]


def thinned(rows: Any, most: int) -> Any:
    """At most that many of an array's rows, evenly spaced."""
    return rows[:: max(-(-len(rows) // most), 1)]


def _code_series(series: nw.Series[Any], name: str) -> Column:
    if series.dtype == nw.Array:
        raise InputError(f"{name} must hold single values, not vectors. Give each its own column.")
    is_known = ~series.is_null().to_numpy()
    present = series if is_known.all() else series.drop_nulls()
    is_text = series.dtype in (nw.String, nw.Categorical, nw.Enum)
    if is_text and len(series) > _LONG_COLUMN and not series.implementation.is_pyarrow():
        # The frame's own hashing is far faster than making a Python string of every row.
        native = present.to_native()
        if hasattr(native, "factorize"):
            positions, distinct = native.factorize()
        else:
            distinct = present.unique().to_list()
            coded = present.cast(nw.String).cast(nw.Enum(distinct))
            positions = coded.to_native().to_physical().to_numpy()
        levels = _code_array(np.array(list(distinct), dtype=object), name)
        known = Column(levels.values, levels.codes[positions])
    elif getattr(series.dtype, "time_zone", None):  # NumPy would move them to UTC
        times = [time.isoformat() for time in present.to_list()]
        known = _code_array(np.array(times, dtype=object), name)
    else:
        known = _code_array(present.to_numpy(), name)
    if present is series:
        return known
    codes = np.full(len(series), UNKNOWN, dtype=np.int32)
    codes[is_known] = known.codes
    return Column(known.values, codes)


def _code_array(array: Any, name: str) -> Column:
    if array.dtype.kind == "M":  # as Python values, dates in nanoseconds are bare integers
        array = np.where(np.isnat(array), "", np.datetime_as_string(array, unit="auto"))
    if array.dtype.kind in "biu" and len(array) and 0 <= array.min() <= array.max() < _LONG_COLUMN:
        # Small whole numbers need no sorting.
        is_present = np.bincount(places := array.astype(np.intp, copy=False)) > 0
        raw = np.flatnonzero(is_present).astype(array.dtype).tolist()
        return Column(tuple(raw), (np.cumsum(is_present, dtype=np.int32) - 1)[places])
    if array.dtype.kind in "biuf":
        distinct, codes = np.unique(array, return_inverse=True)
        raw = distinct.tolist()
        if np.can_cast(array.dtype, float) and not np.isinf(distinct).any():
            # They are plain and in order already, with any NaN last.
            count = np.count_nonzero(~np.isnan(distinct))
            return Column(
                tuple(raw[:count]), np.where(codes < count, codes, UNKNOWN).astype(np.int32)
            )
    else:
        items = array.tolist()
        try:
            positions = {item: code for code, item in enumerate(dict.fromkeys(items))}
        except TypeError as error:
            raise InputError(
                f"{name} must hold single values, not lists or records. Give each its own column."
            ) from error
        codes = np.fromiter(map(positions.__getitem__, items), dtype=np.int32, count=len(items))
        raw = list(positions)
    plain = [_plain(item) for item in raw]
    present = {value for value in plain if value is not None}
    values = tuple(sorted(present, key=lambda value: (isinstance(value, str), value)))
    order = {value: code for code, value in enumerate(values)}
    table = np.array([UNKNOWN if v is None else order[v] for v in plain], dtype=np.int32)
    return Column(values, table[codes])


def _plain(item: Any) -> Value | None:
    """A value that JSON can hold, or None for any kind of missing value."""
    item = item.item() if isinstance(item, np.generic) else item
    item = float(item) if isinstance(item, Decimal) else item
    if isinstance(item, str):
        return item if item.strip() else None
    if isinstance(item, float):
        return None if math.isnan(item) else item if math.isfinite(item) else str(item)
    if isinstance(item, int):
        return item
    return None if item is None or str(item) in ("<NA>", "NaT") else str(item)
