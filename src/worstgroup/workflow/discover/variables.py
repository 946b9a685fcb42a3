"""Read a table's columns, or blocks of features, for discovery."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import narwhals as nw
import numpy as np
import polars as pl
from scipy import special

from worstgroup.core.columns import Column
from worstgroup.core.errors import InputError, unknown_name
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.data.io.column_types import with_iso_dates
from worstgroup.data.validation.attributes import named_columns
from worstgroup.data.validation.inputs import as_column, as_features, loose_key, take_rows
from worstgroup.data.validation.subjects import is_named_as_id
from worstgroup.evaluation.slices.conditions import Condition, Variable
from worstgroup.evaluation.slices.rules import Rule
from worstgroup.models.base import require_same_width
from worstgroup.workflow.discover.clusters import Cluster

_FEW_NUMBERS = 5
_MOST_CODES = 50  # a column named store_id with a few values is an attribute
_COMPARED_ROWS, _SAME_ORDER = 2000, 0.99
_SCORE_NAME = re.compile(
    r"(pred(icted)?_)?(proba?|probability|logit|confidence)([ _.].*|\d+)?", re.I
)
_ERROR_NAME = re.compile("correct|right|wrong|err|miss|mistake|hit|match|loss|resid|acc", re.I)
_ISO_TIME = re.compile(r"(\d{4}-\d\d-\d\d(?:[T ]\d\d(?::\d\d){0,2})?)(?:\.\d+)?(?:Z|[+-][\d:]+)?$")
_BLOCK_CELLS = 1 << 22


def read_variables(columns: Mapping[str, Any], rows: Ints) -> dict[str, Variable]:
    """Numbers and times with more than a few values are ordered; anything else is categories."""
    variables: dict[str, Variable] = {}
    for name, values in columns.items():
        part = take_rows(values, rows)
        numbers = _plain_numbers(part)
        if numbers is None or len(np.unique(numbers)) <= _FEW_NUMBERS + 1:
            column = as_column(part, f"the column {name!r}")
            if len(column.values) > _FEW_NUMBERS and (times := _times(column, name)) is not None:
                variables[name] = times
                continue
            is_numeric = all(type(value) in (int, float) for value in column.values)
            if not is_numeric or len(column.values) <= _FEW_NUMBERS:
                variables[name] = _whole(column)
                continue
            numbers = _numbers(column, name)
        variables[name] = numbers
    return variables


def is_searchable(name: str, variable: Variable) -> bool:
    """Ids and free text are not: none of their values is shared by enough rows."""
    if not isinstance(variable, Column):
        distinct = np.unique(variable)
        if variable.dtype.kind == "M" or len(distinct) <= _MOST_CODES:
            return True
        counts_rows = len(distinct) == len(variable) and np.array_equal(variable, distinct.round())
        return not (is_named_as_id(name) or (counts_rows and np.median(np.diff(distinct)) <= 2))
    return not variable.known.all() or len(variable.values) <= max(len(variable) / 2, 10)


def copies_predictions(variable: Variable, predicted: Column) -> bool:
    """The predictions again, or a score that they are a cut of. A rule on it says nothing."""
    if isinstance(variable, Column):
        codes = {loose_key(value): code for code, value in enumerate(predicted.values)}
        same = np.array([*(codes.get(loose_key(value), -1) for value in variable.values), -1])
        return bool((same[variable.codes] == predicted.codes).all())
    if variable.dtype.kind == "M":
        return False
    if np.array_equal(variable, _numbers(predicted)):
        return True
    sides = [variable[predicted.codes == code] for code in np.flatnonzero(predicted.counts())]
    return len(sides) == 2 and bool(
        sides[0].max() <= sides[1].min() or sides[1].max() <= sides[0].min()
    )


def tells_errors(name: str, variable: Variable, wrong: Mask) -> bool:
    """A column such as `correct`. By its values alone, it could be the whole cause of failure."""
    if not _ERROR_NAME.search(name) or wrong.all() or not wrong.any():
        return False
    if isinstance(variable, Column):
        return not np.isin(variable.codes[wrong], variable.codes[~wrong]).any()
    return copies_predictions(variable, Column((False, True), wrong.astype(np.int32)))


def follows_scores(name: str, variable: Variable, logits: Floats | None, labels: Ints) -> bool:
    """A class's score, the confidence or the loss, on any scale. Any model errs where unsure."""
    from scipy import stats  # slow to import

    if isinstance(variable, Column) or variable.dtype.kind == "M":
        return False
    if logits is None:
        return bool(_SCORE_NAME.fullmatch(name))
    rows = np.flatnonzero(np.isfinite(variable))[:_COMPARED_ROWS]
    if len(np.unique(variable[rows])) <= _FEW_NUMBERS:
        return False
    some = logits[rows]
    chances = special.log_softmax(some, axis=1)
    columns = [some[:, :_MOST_CODES], chances[:, :_MOST_CODES], chances.max(axis=1, keepdims=True)]
    columns.append(np.take_along_axis(chances, labels[rows, None], axis=1))
    ranks = stats.rankdata(np.column_stack([variable[rows], *columns]), axis=0)
    ranks -= ranks.mean(axis=0)
    ranks /= np.linalg.norm(ranks, axis=0) + 1e-12
    return bool(
        _SCORE_NAME.fullmatch(name) or np.abs(ranks[:, 0] @ ranks[:, 1:]).max() > _SAME_ORDER
    )


def rule_members(rules: Iterable[Rule], table: Any) -> list[Mask]:
    """Apply rules to any table, whose columns may be typed or spelled a little differently."""
    columns = named_columns(table)

    def holds(condition: Condition) -> Mask:
        name = condition.column
        if name not in columns:
            raise unknown_name("column", name, columns)
        if condition.is_range and (numbers := _plain_numbers(columns[name])) is not None:
            return condition.holds(numbers)
        column = as_column(columns[name], f"the column {name!r}")
        if condition.is_time:
            if (times := _times(column, name)) is None:
                raise InputError(f"The column {name!r} must hold dates, written as in 2025-01-31.")
            return condition.holds(times)
        if condition.is_range:
            return condition.holds(_numbers(column, name))
        if condition.value is None or condition.value in column.values:
            return condition.holds(column)
        wanted = loose_key(condition.value)
        return np.isin(
            column.codes, np.flatnonzero([loose_key(v) == wanted for v in column.values])
        )

    return [np.all([holds(c) for c in rule.conditions], axis=0) for rule in rules]


def cluster_members(clusters: Sequence[Cluster], features: Any, rows: Ints) -> list[Mask]:
    """A few rows at a time, so that a store need not fit in memory."""
    if not clusters:
        return []
    width = clusters[0].partition.weight.shape[1]
    step, blocks = max(_BLOCK_CELLS // width, 64), []
    for start in range(0, len(rows), step):
        block = as_features(take_rows(features, rows[start : start + step]))
        require_same_width(block, width)
        blocks.append([cluster.holds(block) for cluster in clusters])
    return list(np.hstack(blocks))


def _plain_numbers(values: Any) -> Floats | None:
    """The quick way for numeric containers, which skips coding each distinct value."""
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and series.dtype.is_numeric():
        return np.asarray(series.cast(nw.Float64).to_numpy(), dtype=float)
    is_numeric = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iuf"
    return values.astype(float) if is_numeric else None


def _numbers(column: Column, required_of: str | None = None) -> Floats:
    keys = [loose_key(value) for value in column.values]
    if required_of is not None and (words := [key for key in keys if isinstance(key, str)]):
        raise InputError(
            f"The column {required_of!r} held numbers when the slices were found, but here it "
            f"holds {words[0]!r}. Convert it to numbers."
        )
    numbers = [np.nan if isinstance(key, str) else key for key in keys]
    return np.asarray(np.array([*numbers, np.nan])[column.codes])


def _times(column: Column, name: str) -> Floats | None:
    """Dates and times of any container are coded as ISO text. A time zone is dropped."""
    texts = pl.Series(name, list(map(str, column.values)), pl.String)
    texts = with_iso_dates(texts, texts.is_not_null())
    matches = [_ISO_TIME.match(text) for text in texts[:1]]
    matches += [_ISO_TIME.match(text) for text in texts[1:] if matches[0]]
    try:
        times = np.array([*(match[1] if match else "?" for match in matches), "NaT"], "M8[s]")
    except ValueError:
        return None
    return cast(Floats, times[column.codes])


def _whole(column: Column) -> Column:
    """A blank turns whole numbers into floats in pandas; the rule should still read `= 3`."""
    values = (int(v) if isinstance(v, float) and v.is_integer() else v for v in column.values)
    return Column(tuple(values), column.codes)
