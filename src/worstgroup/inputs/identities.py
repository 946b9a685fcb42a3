"""Overlapping identities as yes-or-no columns, from lists or from annotators' fractions."""

import ast
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import narwhals as nw
import numpy as np

from worstgroup.core.columns import UNKNOWN, Attributes, Column, Flag, loose_key
from worstgroup.core.errors import InputError, listing, require_at_most
from worstgroup.core.groups import AS_IDENTITIES, is_yes_or_no
from worstgroup.core.notes import Note, warn
from worstgroup.core.types import Value
from worstgroup.inputs.arrays import as_column

_MOST_IDENTITIES, _MANY_CROSSED = 500, 4
_LISTS = list, tuple, set, np.ndarray
_QUOTED = re.compile(r""" "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' """, re.VERBOSE)
_WRITTEN_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED.pattern})[\s,]*)*\]", re.VERBOSE)
_SEPARATOR = re.compile("[,;|]")
_FRACTIONS = Note(
    "identity-fractions",
    "A row has an identity if its fraction is 0.5 or more. A missing value means not annotated.",
)


def with_identities(columns: Mapping[str, Any], *, is_membership: bool) -> dict[str, Any]:
    """A column of lists becomes a column for each identity. Other columns keep their values.

    Fractions, and names between separators, could be plain values, so they need `is_membership`.
    """
    found: dict[str, Any] = {}
    for name, values in columns.items():
        cells, text = _lists(name, values, is_membership)
        # Text is coded only once. Categories stay as they are, since they may declare more values.
        has_categories = hasattr(getattr(values, "dtype", None), "categories")
        own: dict[str, Any] = {name: values if text is None or has_categories else text}
        if cells is not None:
            own = _of_lists(name, cells, f"{name}: " * (len(columns) > 1))
        elif is_membership and _are_fractions((column := as_column(values, name)).values):
            flags = column.recoded((False, True), [int(float(v) >= 0.5) for v in column.values])
            own = {name: Flag(flags.values, flags.codes, _FRACTIONS)}
        found |= own
    return found


def identity_notes(attributes: Attributes, grouping: str) -> Iterator[Note]:
    """How identities were read, and which columns look like them and were not read so."""
    yield from dict.fromkeys(c.note for c in attributes.values() if isinstance(c, Flag))
    plain = {name: c.values for name, c in attributes.items() if not isinstance(c, Flag)}
    flags = [name for name, values in plain.items() if is_yes_or_no(values)]
    names = [n for n, values in plain.items() if _are_fractions(values) or _are_joined(values)]
    names += flags if grouping == "crossed" and len(flags) >= _MANY_CROSSED else []
    if names:
        text = f"Each value or combination of values of {listing(names, 3)} is a group of its own."
        warn(note := Note("possible-identities", f"{text} {AS_IDENTITIES}"))
        yield note


def _are_fractions(values: Sequence[Value]) -> bool:
    keys = map(loose_key, values)
    is_within = all(isinstance(key, float) and 0 <= key <= 1 for key in keys)
    return is_within and any(loose_key(value) not in (0, 1) for value in values)


def _are_joined(values: Collection[Value]) -> bool:
    """Whether some value, such as 'a;b', holds another."""
    texts = {value.strip("[]{}") for value in values if isinstance(value, str)}
    return any(_SEPARATOR.search(text) and _SEPARATOR.split(text)[0] in texts for text in texts)


def _lists(name: str, values: Any, is_membership: bool) -> tuple[list[Any] | None, Column | None]:
    """Each row's list or None, if it is a column of lists, and its codes, if it is text."""
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        cells = series.to_list() if series.dtype in (nw.List, nw.Object) else []
        is_text = series.dtype in (nw.String, nw.Categorical, nw.Enum, nw.Object)
    else:
        kind = values.dtype.kind if isinstance(values, np.ndarray) else ""
        cells = values if kind == "O" or isinstance(values, Sequence) else []
        is_text = kind == "U" or len(cells) > 0
    if any(isinstance(cell, _LISTS) for cell in cells):
        is_matrix = all(isinstance(cell, _LISTS) and len(cell) == 1 for cell in cells)
        return None if is_matrix and not isinstance(series, nw.Series) else list(cells), None
    if not is_text:
        return None, None
    column = as_column(values, f"the attribute {name!r}")
    written = _written(name, list(map(str, column.values)), is_membership)
    return written and [written[code] for code in column.codes.tolist()], column


def _written(name: str, texts: list[str], is_membership: bool) -> list[Any] | None:
    """The list that each text spells, and then the one that a missing value stands for."""
    quoted = {text: _QUOTED.findall(text) for text in filter(_WRITTEN_LIST.fullmatch, texts)}
    if any(quoted.values()):
        return [*([*map(_unquoted, quoted[t])] if t in quoted else t for t in texts), None]
    if not is_membership or not texts:
        return None
    if all(text[0] + text[-1] in ("[]", "{}") for text in texts):  # as databases write them
        return [*(_split(text[1:-1], ",") for text in texts), None]
    marks = sorted(set(_SEPARATOR.findall("".join(filter(re.compile(r"[^\W\d]").search, texts)))))
    if len(marks) > 1:
        raise InputError(
            f"The column {name!r} has the separators {listing(marks)}. Use one of them, or write "
            'lists like ["a", "b"].'
        )
    # Such text has no way to write an empty list but an empty cell.
    return [*(_split(text, marks[0]) for text in texts), []] if marks else None


def _split(text: str, mark: str) -> list[str]:
    return [part.strip().strip('"') for part in text.split(mark)]


def _unquoted(item: str) -> str:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return str(parse(item))
    return item[1:-1]


def _of_lists(name: str, cells: list[Any], prefix: str) -> dict[str, Flag]:
    others = as_column([None if isinstance(cell, _LISTS) else cell for cell in cells], name)
    if others.values:
        raise InputError(
            f"The column {name!r} holds lists, and also {listing(others.values, 3)}. Write a list "
            "in every row, or leave the cell empty in a row that was not annotated."
        )
    is_known = np.array([isinstance(cell, _LISTS) for cell in cells])
    pairs = [(row, item) for row in np.flatnonzero(is_known).tolist() for item in cells[row]]
    items = as_column(np.fromiter((item for _, item in pairs), object), f"each list of {name!r}")
    are_names = all(isinstance(value, str | int) for value in items.values)
    if not are_names or set(items.values) <= {0, 1}:
        raise InputError(
            f"The lists of {name!r} name no identities: they are empty, or vectors. List each "
            "row's identities by name, or give each identity its own column."
        )
    require_at_most(len(items.values), _MOST_IDENTITIES, f"identities in {name!r}", "Merge some.")
    codes = np.tile(np.where(is_known, 0, UNKNOWN).astype(np.int32), (len(items.values), 1))
    codes[items.codes[items.known], np.array([row for row, _ in pairs])[items.known]] = 1
    text = f"The column {name!r} lists overlapping identities ({listing(items.values, 3)})."
    blanks = (
        "Every row counts as annotated."
        if is_known.all()
        else "A missing value means not annotated."
    )
    note = Note("identity-lists", f"{text} {blanks}")
    return {
        f"{prefix}{value}": Flag((False, True), own, note)
        for value, own in zip(items.values, codes, strict=True)
    }
