"""`Proxy`: an attribute that the user has as probabilities, and how those are read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import compress, takewhile
from typing import Any, Self

import numpy as np

from worstgroup.core.columns import UNKNOWN, Column, find_values, loose_key
from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note, warn
from worstgroup.core.proxy import ProxyColumn
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.inputs.annotations import Annotations
from worstgroup.inputs.arrays import are_texts, as_column, as_numbers, column_names, column_numbers
from worstgroup.inputs.attributes import named_columns
from worstgroup.inputs.table import Table
from worstgroup.inputs.tables.column_types import as_number

_ROUNDING = 0.005  # of each probability, as when they are published in whole percent


@dataclass(frozen=True, eq=False)
class Proxy:
    """An attribute that is known as probabilities, for `audit` and `repair`.

    It may stand alone, in a list of column names or in a dict of attributes.

    Parameters
    ----------
    probabilities : array-like of shape (n, n_values) or (n,), frame, or column names
        A column for each value. A single column is the probability of the second of two values,
        or of the one in its name. A row of missing values is given the other rows' mean.
    name : str, optional
        The attribute's name. By default, that of `known`.
    known : array-like of shape (n,), str or Labels, optional
        True values on a random sample of the rows, and missing elsewhere. They make the figures
        unbiased, whatever the probabilities' faults. Without them, each figure is a range.
    values : sequence, optional
        The value that each column is the probability of. By default, the columns' names without
        what they share, as in p_black and p_white. With no names, the values of `known` in sorted
        order.

    Examples
    --------
    >>> import worstgroup as wg
    >>> rng = np.random.default_rng(0)
    >>> p = rng.beta(0.3, 0.6, size=5000)
    >>> is_member = rng.random(5000) < p
    >>> approved = rng.random(5000) < np.where(is_member, 0.3, 0.6)
    >>> known = np.where(rng.random(5000) < 0.1, is_member, np.nan)
    >>> audit = wg.audit(None, approved, wg.Proxy(p, name="minority", known=known))
    >>> round(audit.four_fifths[0].ratio, 1)
    0.5
    """

    probabilities: Any
    _: KW_ONLY
    name: str = ""
    known: Any = None
    values: Sequence[Value] | None = None

    def __post_init__(self) -> None:
        if not self.name:
            own = getattr(self.known, "attribute" if self._has_answers else "name", self.known)
            object.__setattr__(self, "name", own if isinstance(own, str) and own else "attribute")

    @property
    def _has_answers(self) -> bool:
        return isinstance(self.known, Annotations)

    @property
    def _listed(self) -> list[str]:
        """The probabilities' columns, if they were given by name."""
        given = [self.probabilities] if isinstance(self.probabilities, str) else self.probabilities
        return list(given) if are_texts(given) else []

    @property
    def _headings(self) -> list[str]:
        given = self.probabilities
        own = self._listed or (given if isinstance(given, Mapping) else column_names(given))
        names = list(map(str, own)) if own else [getattr(given, "name", None)]
        return [name for name in names if isinstance(name, str) and name]

    def names(self, *, by_value: bool) -> list[str]:
        """Its columns. One that is passed by value, as frame['race'], has a name too."""
        known = getattr(self.known, "name", self.known) if by_value else self.known
        return (self._headings if by_value else self._listed) + [known] * isinstance(known, str)

    def arrays(self) -> dict[str, Any]:
        """What must have one entry per row."""
        given = {"probabilities": None if self._listed else self.probabilities}
        given["known"] = None if self._has_answers or isinstance(self.known, str) else self.known
        return {f"the proxy's {name}": each for name, each in given.items() if each is not None}

    def found_in(self, table: Table) -> Self:
        """With its columns spelled as the table spells them."""
        if self.probabilities is None:
            raise InputError("A proxy needs probabilities. Pass a column for each value.")
        if self.names(by_value=False) and not table.names:
            raise InputError(
                "The proxy names columns, but there is no table. Pass a frame or a file first, or "
                "give the proxy the values themselves."
            )
        return replace(
            self,
            probabilities=list(map(table.find, self._listed)) or self.probabilities,
            known=table.find(self.known) if isinstance(self.known, str) else self.known,
        )

    def copies_in(self, table: Table) -> list[str]:
        """The columns that hold its probabilities, though those were passed as a bare array."""
        if self._headings or not table.names:
            return []
        own = self._matrix(table).T
        return [
            name
            for name in table.names
            if (numbers := column_numbers(table.column(name))) is not None
            and any(np.allclose(numbers, each, atol=1e-6, equal_nan=True) for each in own)
        ]

    def column(self, table: Table, known: Column | None, rows: Ints | None) -> ProxyColumn:
        """Rows with no probabilities get the mean of `rows`, so that test rows can be kept out."""
        probabilities = _checked(self._matrix(table), self.name)
        if (is_missing := np.isnan(probabilities[:, 0])).any():
            some = probabilities if rows is None or is_missing[rows].all() else probabilities[rows]
            probabilities[is_missing] = np.nanmean(some, axis=0)
            text = (
                f"{is_missing.sum():,} rows have no probabilities of {self.name}, and get the mean "
                "of the others."
            )
            warn(Note("blank-probabilities", text))
        known = known or Column((), np.full(len(probabilities), UNKNOWN))
        values = self._values(probabilities.shape[1], known.values)
        places = find_values(known.values, values)
        if strangers := list(compress(known.values, np.less(places, 0) & (known.counts() > 0))):
            raise InputError(
                f"The true values of {self.name} include {listing(strangers, 5)}, but the columns "
                f"of probabilities are of {listing(values)}. Name each column's value with values= "
                "(--proxy-values), and leave a true value missing where it is not known."
            )
        spelled = dict(zip(places, known.values, strict=True))
        values = tuple(spelled.get(place, value) for place, value in enumerate(values))
        return ProxyColumn.of(known.recoded(values, places), probabilities)

    def _matrix(self, table: Table) -> Floats:
        given = table.select(self._listed, as_number) if self._listed else self.probabilities
        columns = [
            as_numbers(each, f"The probabilities of {self.name}") if numbers is None else numbers
            for each in named_columns(given).values()
            for numbers in [column_numbers(each)]
        ]
        matrix = np.column_stack(columns).astype(np.float64) if columns else np.zeros(0)
        if matrix.ndim != 2:
            raise InputError(f"The probabilities of {self.name} must be rows × values.")
        return np.column_stack([1 - matrix, matrix]) if matrix.shape[1] == 1 else matrix

    def _values(self, count: int, known: tuple[Value, ...]) -> tuple[Value, ...]:
        if self.values is not None:
            listed = [] if isinstance(self.values, str) else list(self.values)
            values = [v for v in as_column(listed, "values").to_list() if v is not None]
            if not count == len(listed) == len(set(map(loose_key, values))):
                raise InputError(
                    f"values= (--proxy-values) must list {count} different values of {self.name}, "
                    "one for each column of probabilities. For a single column, list two: the "
                    "column is the probability of the second."
                )
            return tuple(values)
        if len(names := self._headings) == count:
            is_matched = known and min(find_values(known, names)) >= 0
            return tuple(names if is_matched else _without_shared_words(names))
        if len(known) != count:
            return tuple(range(count))
        values = sorted(known, key=lambda value: (isinstance(value, str), value))
        words = re.split(r"[\W_]+", " ".join(names))
        is_named = [place >= 0 for place in find_values(values, words)]
        return tuple(values[::-1] if is_named == [True, False] else values)


def take_proxy(attributes: Any) -> tuple[Any, Proxy | None]:
    """The other attributes, and any proxy among them. In a dict, its key is its name."""
    rest, found = attributes, []
    if isinstance(attributes, Proxy):
        rest, found = None, [attributes]
    elif isinstance(attributes, Mapping):
        found = [replace(v, name=str(n)) for n, v in attributes.items() if isinstance(v, Proxy)]
        rest = {n: v for n, v in attributes.items() if not isinstance(v, Proxy)} or None
    elif isinstance(attributes, list | tuple):
        found = [each for each in attributes if isinstance(each, Proxy)]
        rest = [each for each in attributes if not isinstance(each, Proxy)] or None
        if found and not are_texts(rest or ()):
            raise InputError(
                "A list of attributes with a proxy in it can hold only column names. For values, "
                "pass a dict."
            )
    if len(found) > 1:
        raise InputError(
            "Two proxies do not say how their attributes go together. Audit one at a time, or give "
            "one proxy with a column for each pair of values."
        )
    return (rest, found[0]) if found else (attributes, None)


def _checked(matrix: Floats, name: str) -> Floats:
    """With each row's sum made exactly 1."""
    is_missing, totals = np.isnan(matrix), matrix.sum(axis=1)
    faults = {
        "are missing in some columns only. Fill in 0, or leave the whole row empty": (
            is_missing.any(axis=1) & ~is_missing.all(axis=1)
        ),
        "lie outside 0 to 1. Divide percentages by 100, and turn logits into probabilities": (
            (np.abs(matrix - 0.5) > 0.5 + 1e-6).any(axis=1)
        ),
        "do not sum to 1. Give a column for every value, with one for all others if need be": (
            np.abs(totals - 1) > _ROUNDING * matrix.shape[1] + 1e-6
        ),
    }
    for fault, is_faulty in faults.items():
        if len(rows := np.flatnonzero(is_faulty)):
            raise InputError(
                f"In {len(rows):,} rows, first in row {rows[0]} (counting from 0), the "
                f"probabilities of {name} {fault}."
            )
    if is_missing.all():
        raise InputError(
            f"The probabilities of {name} are missing in every row. Check the columns."
        )
    return np.asarray(matrix / totals[:, None])


def _without_shared_words(names: Sequence[str]) -> list[str]:
    """From p_black and p_white, or black_prob and white_prob, to black and white."""
    parts = [re.split(r"([\W_]+)", name) for name in names]
    start, end = (
        len(list(takewhile(lambda words: len(set(words)) == 1, zip(*each, strict=False))))
        for each in (parts, map(reversed, parts))
    )
    short = ["".join(words[start : len(words) - end]) for words in parts]
    return short if all(short) else list(names)
