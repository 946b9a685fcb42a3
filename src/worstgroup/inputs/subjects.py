"""Find rows that are not independent: copies of one row, and rows that share an id."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from worstgroup.core.types import Floats, Ints
from worstgroup.inputs.arrays import as_array, as_column, as_frame, take_rows
from worstgroup.inputs.attributes import named_columns

FEWEST_SUBJECTS, _MOST_ROWS_AN_ID = 20, 30
# Rows of a coarse table match by chance. Unlike copies, they then often differ in their label.
_MOST_WITH_MIXED_LABELS = 0.2
_BLOCK_CELLS, _SCREENED_CELLS, _SCREENED_ROWS, _FIRST_COLUMNS = 1 << 18, 1 << 26, 20_000, 8
_ID_NAME = re.compile(
    r"(.*[ _.-])?(id|uuid|mrn|nbr)|index|idx|row([ _.]?(number|num|no))?|unnamed: \d+|",
    re.IGNORECASE,
)
_REPEAT_NAME = re.compile(r"(.*\.)?(epoch|repeat|repetition)([ _]?(index|number))?", re.IGNORECASE)
_FEWEST_COPIED = 5
_FINE_VALUE = re.compile(r"\d[.,]\d\d|.{25}")
_CAMEL_ID = re.compile(r".*[a-z](Id|ID)")


@dataclass(frozen=True)
class Repeats:
    """Keys of repeated rows. Rows with one `content` are identical, and a missing id is below 0."""

    content: Ints
    labels: Ints
    ids: Ints | None

    @classmethod
    def find(cls, data: Any, scores: Floats | None, labels: Ints, ids: Any = None) -> "Repeats":
        codes = _own_ids(data) if ids is None else as_column(ids, "ids").codes
        if scores is not None:  # a model run in batches gives a copy other last digits
            fractions, powers = np.frexp(scores[:, :_FIRST_COLUMNS])
            scores = np.ldexp(np.round(fractions, 4), powers)
        rows = np.arange(len(labels))
        if len(rows) > _SCREENED_ROWS and np.prod(getattr(data, "shape", 0)) > _SCREENED_CELLS:
            # If copies are common enough to matter, some pair of them falls in a sample.
            sample = np.sort(np.random.default_rng(0).choice(rows, _SCREENED_ROWS, replace=False))
            if np.array_equal(_first_identical(data, scores, sample), sample):
                return cls(rows, labels, codes)
        return cls(_first_identical(data, scores, rows), labels, codes)

    def subjects(self, *parts: Ints, stated: Ints | None = None) -> Ints | None:
        """Each row's subject, worked out within each part alone. None if no rows share one.

        Those that the user `stated` always hold, however few they are.
        """
        subjects = np.arange(len(self.labels))
        for rows in filter(len, parts):
            keys = [key for key in (self._copies(rows), self._shared_ids(rows)) if key is not None]
            keys = keys if keys and _joined(keys).max() + 1 >= FEWEST_SUBJECTS else []
            if stated is not None:
                own = np.unique(stated[rows], return_inverse=True)[1]
                # Chance matches between subjects must not chain them into a few.
                is_chained = keys and 2 * _joined([*keys, own]).max() < min(
                    own.max(), *map(np.max, keys)
                )
                keys = [own] if is_chained else [*keys, own]
            if keys:
                joined = _joined(keys)
                subjects[rows] = rows[np.unique(joined, return_index=True)[1]][joined]
        return None if (subjects == np.arange(len(subjects))).all() else subjects

    def has_too_few_ids(self) -> bool:
        known = np.zeros(0) if self.ids is None else self.ids[self.ids >= 0]
        return len(np.unique(known)) < min(FEWEST_SUBJECTS, len(known))

    def _copies(self, rows: Ints) -> Ints | None:
        content = self.content[rows]
        sizes = np.bincount(content)[content]
        if sizes.max() == 1:
            return None
        with_label = content * (int(self.labels.max()) + 2) + self.labels[rows] + 1
        _, copies, counts = np.unique(with_label, return_inverse=True, return_counts=True)
        is_mixed = counts[copies] < sizes
        return None if is_mixed[sizes > 1].mean() > _MOST_WITH_MIXED_LABELS else copies

    def _shared_ids(self, rows: Ints) -> Ints | None:
        if self.ids is None:
            return None
        ids = self.ids[rows]
        distinct, codes = np.unique(np.where(ids < 0, -1 - rows, ids), return_inverse=True)
        return codes if FEWEST_SUBJECTS <= len(distinct) < len(rows) else None


def audited_subjects(table: Any, scores: Floats | None, outcomes: Ints, rows: Ints) -> Ints | None:
    """Each row's subject, found among `rows` from other columns or else from their `scores`.

    `outcomes` pair each row's label with whether it is wrong, in the last bit. Unlike a split, an
    audit can use however few subjects there are, if they are beyond doubt.
    """
    subjects, own = np.arange(len(outcomes)), outcomes[rows]
    if table is not None:
        repeats = Repeats.find(table, None, outcomes)
        if (found := repeats.subjects(rows)) is not None:
            return found
        keys = [key[rows] for key in _telling_keys(table, repeats.content)]
    else:
        keys = []
    if scores is not None and len(wrong := np.flatnonzero(own % 2)):
        # Scores also match by rounding, but then an error shares its score with other outcomes.
        first = _first_identical(scores, None, np.arange(len(rows)))
        keys += [first] if (np.bincount(first)[first[wrong]] > 1).mean() > 0.5 else []
    for key in keys:
        _, first, same = np.unique(key, return_index=True, return_inverse=True)
        if _FEWEST_COPIED <= len(first) < len(rows) and np.array_equal(own[first][same], own):
            subjects[rows] = rows[first][same]
            return subjects
    return None


def _telling_keys(table: Any, content: Ints) -> Iterator[Ints]:
    """Ids, and whole rows if they hold a measurement or a text, which no two share by chance."""
    if (frame := as_frame(table)) is None:
        yield content
        return
    for series in frame.iter_columns():
        is_id = is_named_as_id(str(series.name)) and not series.dtype.is_nested()
        if is_id and series.n_unique() < len(series):
            codes = as_column(series.to_native(), str(series.name)).codes
            yield np.where(codes < 0, -1 - np.arange(len(codes)), codes)
    if any(_FINE_VALUE.search(str(cell)) for row in frame.head(5).iter_rows() for cell in row):
        yield content


def is_named_as_id(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name.strip()) or _CAMEL_ID.fullmatch(name))


def _own_ids(data: Any) -> Ints | None:
    name = shared_id_column(data)
    return None if name is None else as_column(named_columns(data)[name], name).codes


def shared_id_column(data: Any) -> str | None:
    """Such as patient_id. One with many rows a value, such as store_id, is a site."""
    frame = as_frame(data)
    for series in () if frame is None else frame.iter_columns():
        if is_named_as_id(str(series.name)) and not series.dtype.is_nested():
            count = series.n_unique()
            if max(FEWEST_SUBJECTS, len(series) / _MOST_ROWS_AN_ID) <= count < len(series):
                return str(series.name)
    return None


def subject_columns(data: Any) -> list[str]:
    """The columns in which a subject's rows agree: its id, or else all in which copies do."""
    if (frame := as_frame(data)) is None:
        return []
    if name := shared_id_column(data):
        return [name]
    return [str(series.name) for series in frame.iter_columns() if not _numbers_rows(series)]


def _numbers_rows(series: Any) -> bool:
    """A copy often has a row number or a time of its own, or the number of its repeat."""
    if is_named_as_id(str(series.name)) or _REPEAT_NAME.fullmatch(str(series.name)):
        return True
    is_counter = series.dtype.is_integer() or series.dtype.is_temporal()
    return bool(is_counter and series.n_unique() == len(series))


def _joined(keys: list[Ints]) -> Ints:
    """Rows belong together if a chain of shared keys links them."""
    if len(keys) == 1:
        return keys[0]
    first, second = keys[0], keys[1] + keys[0].max() + 1
    size = second.max() + 1
    links = sparse.coo_array((np.ones(len(first)), (first, second)), shape=(size, size))
    return _joined([connected_components(links, directed=False)[1][first], *keys[2:]])


def _first_identical(data: Any, scores: Floats | None, rows: Ints) -> Ints:
    """For each of `rows`, the first that equals it. Most are told apart by a few columns."""
    first, left, sets = rows.copy(), np.arange(len(rows)), np.zeros(len(rows), np.int64)
    for keys_of in [*_parts(data), *([] if scores is None else _parts(scores))]:
        hashes = pl.DataFrame({"set": sets, "key": keys_of(rows[left])}).hash_rows()
        is_shared = hashes.is_duplicated().to_numpy()
        left, sets = left[is_shared], hashes.to_numpy()[is_shared]
        if not len(left):
            break
    _, starts, sets = np.unique(sets, return_index=True, return_inverse=True)
    first[left] = rows[left[starts[sets]]]
    return first


def _parts(data: Any) -> Iterator[Callable[[Ints], Ints]]:
    """Functions that give equal keys to those of some rows that are equal in a few columns."""
    if (frame := as_frame(data)) is not None:
        columns = [series for series in frame.iter_columns() if not _numbers_rows(series)]
        columns.sort(key=lambda series: not series.dtype.is_float())  # these leave the fewest
        yield from (partial(_column_keys, series) for series in columns)
        if not columns:
            yield np.asarray
        return
    if isinstance(data, np.ndarray) and data.ndim == 2 and data.shape[1] > _FIRST_COLUMNS:
        yield partial(_row_keys, data[:, :: data.shape[1] // _FIRST_COLUMNS])
    yield partial(_row_keys, data)


def _column_keys(series: Any, rows: Ints) -> Any:
    part = series[rows]
    return part.to_numpy().astype(float) if part.dtype.is_numeric() else _codes(part.to_native())


def _row_keys(data: Any, rows: Ints) -> Any:
    if sparse.issparse(data):
        mix = np.random.default_rng(0).random(data.shape[1])
        return take_rows(data, rows).sorted_indices() @ mix
    if isinstance(data, list) and not all(isinstance(row, list | np.ndarray) for row in data[:1]):
        return _codes(take_rows(data, rows))
    one = as_array(take_rows(data, rows[:1]), "features")
    if one.dtype.kind not in "biuf":
        return _codes(as_array(take_rows(data, rows), "features").tolist())
    step = max(_BLOCK_CELLS // max(one.size, 1), 1)
    blocks = (take_rows(data, some) for some in np.split(rows, range(step, len(rows), step)))
    if one.size == 1:  # the number is its own key
        return as_array(take_rows(data, rows), "features").ravel() + 0.0
    numbers = (as_array(block, "features") + 0.0 for block in blocks)  # -0.0 becomes 0.0
    return np.concatenate([_hashes(block.reshape(len(block), -1)) for block in numbers])


def _hashes(rows: Floats) -> Ints:
    """Sums of 16-bit words times random numbers, which wrap around."""
    words = np.ascontiguousarray(rows, np.promote_types(rows.dtype, np.float32)).view(np.uint16)
    mix = np.random.default_rng(0).integers(2**63, size=words.shape[1], dtype=np.uint64)
    return np.asarray(np.einsum("ij,j", words, 2 * mix + 1))


def _codes(values: Any) -> Ints:
    try:
        return as_column(values, "features").codes
    except ValueError:  # lists or records, which a pipeline may well take
        return as_column([repr(value) for value in values], "features").codes
