"""The rows that discovery may use, and their table's columns, checked and coded."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import polars as pl
from scipy import special

from worstgroup.core.columns import Column, loose_key
from worstgroup.core.errors import InputError, listing, unknown_name
from worstgroup.core.notes import Note
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.score_metrics import Scores
from worstgroup.evaluation.slices.rules import SMALLEST_SLICE, Condition, Rule, Variable
from worstgroup.inputs.arrays import as_column, as_features, column_numbers, take_rows
from worstgroup.inputs.attributes import named_columns
from worstgroup.inputs.data import Data, subject_notes
from worstgroup.inputs.subjects import is_named_as_id
from worstgroup.inputs.tables.column_types import with_iso_dates
from worstgroup.models.outputs import Output
from worstgroup.models.scores import floor_gap, to_logits, typical_margin

_INVALID = "(invalid)"
_FEWEST_ERRORS = 3
_FEW_NUMBERS = 5
_MOST_CODES = 50  # a column named store_id with a few values is an attribute
_COMPARED_ROWS, _SAME_ORDER = 2000, 0.99
_SCORE_NAME = re.compile(
    r"(pred(icted)?_)?(proba?|probability|logit|confidence)([ _.].*|\d+)?", re.I
)
_ERROR_NAME = re.compile("correct|right|wrong|err|miss|mistake|hit|match|loss|resid|acc", re.I)
_ISO_TIME = re.compile(r"(\d{4}-\d\d-\d\d(?:[T ]\d\d(?::\d\d){0,2})?)(?:\.\d+)?(?:Z|[+-][\d:]+)?$")


@dataclass(frozen=True, kw_only=True)
class SearchRows(Rows):
    """Rows with the model's decisions, and what is searched. `logits` is empty without scores.

    `numbers` are their positions in the user's input. `all_features` and `all_ids` stay as they
    were given and are read by those numbers, since a store need not fit in memory.
    """

    numbers: Ints
    predicted: Ints
    table: Mapping[str, Variable]
    all_features: Any = None
    all_ids: Any = None

    @classmethod
    def of_data(
        cls, data: Data, numbers: Ints, output: Output, *, has_features: bool
    ) -> tuple["SearchRows", Data]:
        """The rows at `numbers`, where the model gave `output`. The data gains a note on copies."""
        features, columns = data.matrix[0] if has_features else None, named_columns(data.searched)
        if features is None and not columns:
            raise InputError("There is nothing to search. Pass a table of columns, or features.")
        classes, predicted = output.labels.values, output.predicted
        if (predicted < 0).any():  # so that a slice can be named by it
            classes, predicted = (
                (*classes, _INVALID),
                np.where(predicted < 0, len(classes), predicted),
            )
        labels, weights, subjects = (
            output.labels.codes,
            data.sampling.weights,
            data.sampling.subjects,
        )
        if subjects is None:
            # Rows of a coarse table that match by chance differ in their class, or in being wrong.
            outcomes = 2 * labels.astype(np.int64)
            outcomes[numbers] += predicted != labels[numbers]
            scores = None
            if output.scores is not None and features is None:
                (scores := np.zeros((len(data), 1)))[numbers] = output.scores.values[:, -1:]
            repeats = data.repeats(outcomes, scores)
            data = data.noting(*subject_notes(repeats, subjects := repeats.subjects(numbers)))
        rows = cls(
            labels[numbers],
            classes,
            logits=np.zeros((0, 0)) if output.scores is None else _logits(output.scores),
            weights=None if weights is None else weights[numbers],
            subjects=None if subjects is None else subjects[numbers],
            numbers=numbers,
            predicted=predicted,
            table=_read_variables(columns, numbers),
            all_features=features,
            all_ids=data.values.ids,
        )
        return rows, data

    @property
    def wrong(self) -> Mask:
        return np.asarray(self.predicted != self.labels)

    @property
    def unanswered(self) -> Mask:
        return np.asarray((self.predicted == self.n_classes - 1) & (self.classes[-1] == _INVALID))

    def take(self, rows: Ints, *, keep_values: bool = False) -> "SearchRows":
        part = cast(SearchRows, super().take(rows, keep_values=keep_values))
        table = {
            name: Column(each.values, each.codes[rows]) if isinstance(each, Column) else each[rows]
            for name, each in self.table.items()
        }
        return replace(
            part, numbers=self.numbers[rows], predicted=self.predicted[rows], table=table
        )

    def search_weights(self, rows: Ints) -> Floats | None:
        """Scaled to sum to the rows' effective number, since the search's scores count evidence."""
        weights = None if self.weights is None else self.weights[rows]
        return None if weights is None else weights * weights.sum() / (weights @ weights)

    def read_features(self, rows: Ints) -> Any:
        return as_features(take_rows(self.all_features, self.numbers[rows]))

    def failing_classes(self) -> Iterator[tuple[int, Ints]]:
        """The classes that have enough rows and errors to search, each with its rows."""
        for label in np.flatnonzero(np.bincount(self.labels[self.wrong]) >= _FEWEST_ERRORS):
            rows = np.flatnonzero(self.labels == label)
            if len(rows) >= 2 * SMALLEST_SLICE:
                yield int(label), rows

    def with_usable_columns(self, searched: Ints) -> tuple["SearchRows", list[Note]]:
        """Less ids and copies of the model's output, with a note on each kind."""
        part = self.take(searched)
        predicted = Column(self.classes, part.predicted)
        # With no errors, the predictions are the labels, and a column like them is no copy.
        has_errors = part.wrong.any()
        reasons = {
            "are ids or free text": [n for n, v in self.table.items() if not _is_searchable(n, v)],
            "repeat the model's output": [
                n
                for n, v in part.table.items()
                if (has_errors and _copies_predictions(v, predicted))
                or _follows_scores(n, v, part)
                or _tells_errors(n, v, part.wrong)
            ],
        }
        left_out = {name for names in reasons.values() for name in names}
        notes = [
            Note(
                "unusable-columns",
                f"These columns {reason}, so no rule uses them: {listing(names)}.",
            )
            for reason, names in reasons.items()
            if names
        ]
        kept = {name: each for name, each in self.table.items() if name not in left_out}
        return replace(self, table=kept), notes


def _logits(scores: Scores) -> Floats:
    values = scores.values
    if scores.kind == "probabilities":
        return to_logits(values, "probabilities")
    floor = floor_gap(values) if scores.kind == "logits" else None
    logits = to_logits(values, "logits", typical_margin(values, floor), floor)
    if scores.kind == "points":
        logits = (logits - logits.mean(axis=0)) / (logits[:, 1].std() or 1)
    return logits


def _read_variables(columns: Mapping[str, Any], rows: Ints) -> dict[str, Variable]:
    """Numbers and times with more than a few values are ordered; anything else is categories."""
    variables: dict[str, Variable] = {}
    for name, values in columns.items():
        part = take_rows(values, rows)
        numbers = column_numbers(part)
        if numbers is None or _has_at_most(numbers, _FEW_NUMBERS + 1):
            try:
                column = as_column(part, f"the column {name!r}")
            except InputError:  # lists or records, which no rule can name
                column = Column(tuple(range(len(rows))), np.arange(len(rows)).astype(np.int32))
                variables[name] = column
                continue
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


def _has_at_most(numbers: Floats, count: int) -> bool:
    """Distinct values. The first rows usually settle it."""
    return all(len(np.unique(some)) <= count for some in (numbers[:_COMPARED_ROWS], numbers))


def _is_searchable(name: str, variable: Variable) -> bool:
    """Ids and free text are not: none of their values is shared by enough rows."""
    if not isinstance(variable, Column):
        if variable.dtype.kind == "M" or _has_at_most(variable, _MOST_CODES):
            return True
        steps = np.diff(np.sort(variable)) if np.array_equal(variable, variable.round()) else [0]
        return not (is_named_as_id(name) or (np.all(steps) and np.median(steps) <= 2))
    return not variable.known.all() or len(variable.values) <= max(len(variable) / 2, 10)


def _copies_predictions(variable: Variable, predicted: Column) -> bool:
    """Whether it is the predictions again, or the score that they are thresholded from."""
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


def _tells_errors(name: str, variable: Variable, wrong: Mask) -> bool:
    """A column such as `correct`. By its values alone, it could be the whole cause of failure."""
    if not _ERROR_NAME.search(name) or wrong.all() or not wrong.any():
        return False
    if isinstance(variable, Column):
        return not np.isin(variable.codes[wrong], variable.codes[~wrong]).any()
    return _copies_predictions(variable, Column((False, True), wrong.astype(np.int32)))


def _follows_scores(name: str, variable: Variable, rows: Rows) -> bool:
    """A class's score, the confidence or the loss, on any scale. Any model errs where unsure."""
    if isinstance(variable, Column) or variable.dtype.kind == "M":
        return False
    if not len(rows.logits):
        return bool(_SCORE_NAME.fullmatch(name))
    compared = np.flatnonzero(np.isfinite(variable))[:_COMPARED_ROWS]
    if len(np.unique(variable[compared])) <= _FEW_NUMBERS:
        return False
    some = rows.logits[compared]
    log_p = special.log_softmax(some, axis=1)
    columns = [some[:, :_MOST_CODES], log_p[:, :_MOST_CODES], log_p.max(axis=1, keepdims=True)]
    columns.append(np.take_along_axis(log_p, rows.labels[compared, None], axis=1))
    both = pl.DataFrame(np.column_stack([variable[compared], *columns]), orient="row")
    ranks = both.select(pl.all().rank()).to_numpy(writable=True)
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
        if condition.is_range and (numbers := column_numbers(columns[name])) is not None:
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
        alike = [loose_key(value) == wanted for value in column.values]
        return np.isin(column.codes, np.flatnonzero(alike))

    return [np.all([holds(c) for c in rule.conditions], axis=0) for rule in rules]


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
    """With a missing value, pandas holds whole numbers as floats. A rule should read `= 3`."""
    values = (int(v) if isinstance(v, float) and v.is_integer() else v for v in column.values)
    return Column(tuple(values), column.codes)
