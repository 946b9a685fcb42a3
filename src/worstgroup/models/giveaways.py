"""Tests of whether one column leaks the class, an attribute or the split."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from worstgroup.core.columns import Column, loose_key
from worstgroup.core.types import Floats, Mask
from worstgroup.inputs.arrays import as_column, take_rows
from worstgroup.inputs.splits import SPLIT_NAMES

ROWS_A_VALUE, _SCREENED_ROWS = 8, 200
_FEW_VALUES, _BINS, _FEWEST_OF_A_VALUE = 20, 64, 5
# Balanced errors. A code that records the outcome may have slips. A measurement must all but
# separate the classes, since a good one comes near that honestly.
MOST_WRONG_CODES, _MOST_WRONG_NUMBERS = 0.05, 0.012
_PURITY, _FEWEST_MARKED = 0.02, 15  # for a value that one class alone has
_FEWEST_HELD = 100  # rows of a class, none of which has some value
_TIMES_BETTER = 5  # than the base model's own score


def tells(values: Any, name: str, is_class: Mask, model: "Guess | None") -> bool:
    first = np.arange(min(len(is_class), _SCREENED_ROWS))
    rough = Guess.of(take_rows(values, first), name, is_class[first])
    if rough.error > 3 * MOST_WRONG_CODES:
        return False
    guess = Guess.of(values, name, is_class)
    if model is None:
        return not guess.error and not guess.is_binned
    most_wrong = _MOST_WRONG_NUMBERS if guess.is_binned else MOST_WRONG_CODES
    return guess.error <= most_wrong and _TIMES_BETTER * guess.error < model.error


def marks(values: Any, name: str, is_class: Mask, margins: Floats) -> bool:
    """Whether it is filled in for one class alone, in rows that the model's `margins` don't mark.

    An honest measurement has a pure tail too, but no value that the other class always has.
    """
    if _is_number(values):
        cells = np.nan_to_num(values, nan=np.inf)
    else:
        cells = as_column(values, name).codes
    is_marked = cells != np.median(cells[~is_class])
    own, others = is_marked[is_class], is_marked[~is_class]
    if own.sum() < _FEWEST_MARKED or others.mean() > _PURITY * own.mean():
        return False
    highest = np.quantile(margins[~is_class], 1 - _PURITY)
    return bool(np.mean(margins[is_marked & is_class] > highest) < 0.5)


def holds(values: Any, name: str, is_class: Mask, margins: Floats) -> bool:
    """Whether it is a wider label, as toxic is of hateful.

    It is on in all of the class's rows, and off in many that the model takes for them. A model
    would have learnt an honest column of that kind.
    """
    if _is_number(values) and len(np.unique(values)) > 3:
        return False
    if len((column := as_column(values, name)).values) != 2:
        return False
    own = np.bincount(column.codes[is_class & column.known], minlength=2)
    alike = column.codes[~is_class & column.known & (margins > np.median(margins[is_class]))]
    off = np.count_nonzero(alike != own.argmax())
    return bool(
        own.max() >= _FEWEST_HELD and not own.min() and off >= max(_FEWEST_MARKED, len(alike) / 4)
    )


class Guess(NamedTuple):
    """A guess of a class from one column's values or bins, with its balanced `error`."""

    error: float
    is_binned: bool

    @classmethod
    def of(cls, values: Any, name: str, is_class: Mask) -> "Guess":
        weights = 1 / np.bincount(is_class)[is_class.astype(int)]
        if is_binned := _is_number(values) and len(np.unique(values)) > _FEW_VALUES:
            known, shares = ~np.isnan(values), np.linspace(0, 1, min(_BINS, len(values) // 20) + 2)
            edges = np.quantile(
                values[known], shares, weights=weights[known], method="inverted_cdf"
            )
            edges, repeats = np.unique(edges, return_counts=True)
            # A common value, such as 0, gets a bin of its own.
            codes = 2 * np.searchsorted(edges, values) + np.isin(values, edges[repeats > 1])
            codes = np.where(known, codes + 1, 0)
        else:
            codes = as_column(values, name).codes + 1
            codes = np.where(np.bincount(codes)[codes] < _FEWEST_OF_A_VALUE, codes.max() + 1, codes)
        own, others = (np.bincount(codes, weights * side) for side in (is_class, ~is_class))
        return cls(float(np.minimum(own, others).sum() / 2), is_binned)


def is_recoding(values: Any, name: str, other: Column) -> bool:
    """Whether the two pair off value for value, as sex and is_female do."""
    first = slice(_SCREENED_ROWS)
    if (
        _is_number(values)
        and len(np.unique(values[first][other.codes[first] >= 0])) > len(other.values) + 1
    ):
        return False  # the usual case, settled by the first rows
    given = other.codes[other.known]
    if (count := len(np.unique(given))) < 2:
        return False
    if _is_number(values) and len(np.unique(values[other.known])) != count:
        return False
    own = as_column(values, name).codes[other.known]
    if len(np.unique(own)) != count:
        return False
    is_by_chance = len(given) < ROWS_A_VALUE * count  # any two columns of unique values pair off
    pairs = np.unique(np.column_stack([own, given]), axis=0)
    return np.array_equal(own, given) or (len(pairs) == count and not is_by_chance)


def is_indicator(values: Any, name: str, attributes: Mapping[str, Column]) -> bool:
    """Whether it flags one value of an attribute or, like religion_hindu, a part of one."""
    if not attributes or (_is_number(values) and len(np.unique(values)) > 3):
        return False
    if len((column := as_column(values, name)).values) != 2:
        return False
    for attribute, given in attributes.items():
        is_known = given.known & column.known
        is_on, codes = column.codes[is_known] == 1, given.codes[is_known]
        if len(flagged := np.unique(codes[is_on])) == 1 and len(np.unique(codes)) > 1:
            is_whole = is_on.sum() >= ROWS_A_VALUE and not np.any(codes[~is_on] == flagged[0])
            if is_whole or re.match(rf"{re.escape(attribute)}[\W_]", name, re.IGNORECASE):
                return True
    return False


def is_split(values: Any, name: str) -> bool:
    """Such as the split that the base model was trained by, which no new row will have."""
    if _is_number(values):
        return False
    words = {loose_key(value) for value in as_column(values, name).values}
    return len(words) > 1 and words <= SPLIT_NAMES.keys()


def _is_number(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "f"
