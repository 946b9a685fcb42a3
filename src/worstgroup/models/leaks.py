"""Find the columns that a repair must not read: attributes, and whatever records the outcome."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from worstgroup.core.columns import Column, loose_key
from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.inputs.arrays import (
    as_array,
    as_column,
    as_frame,
    column_names,
    match_classes,
    take_rows,
)
from worstgroup.inputs.data import Data
from worstgroup.inputs.splits import SPLIT_NAMES
from worstgroup.models.base import BaseModel, BaseSpec, Inputs
from worstgroup.models.encoder import table_columns

_ROWS_A_VALUE, _WIDEST = 8, 512
_FEW_VALUES, _BINS, _FEWEST_OF_A_VALUE = 20, 64, 5
_FEWEST_OF_A_CLASS, _MOST_CLASSES = 10, 10
_ROWS_A_CLASS, _SCREENED_ROWS, _SHUFFLED_ROWS = 1500, 200, 500
# Balanced errors. A code that records the outcome may have slips. A measurement must all but
# separate the classes, since a good one comes near that honestly.
_MOST_WRONG_CODES, _MOST_WRONG_NUMBERS = 0.05, 0.012
_PURITY, _FEWEST_MARKED = 0.02, 15  # for a value that one class alone has
_FEWEST_HELD = 100  # rows of a class, none of which has some value
_PROTECTED = re.compile(
    r"\b(sex|gender|(fe)?male|race|racial|ethnic\w*|hispanic|religio\w+|disab(led|ility)|sexual\w*"
    r"|nationality|pregnant)\b",
    re.IGNORECASE,
)
_TIMES_BETTER = 5  # than the base model's own score


@dataclass(frozen=True)
class Withheld:
    """The columns that a repair does not read, by the reason."""

    attributes: list[str] = field(default_factory=list)
    outcomes: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [*self.attributes, *self.outcomes]

    def notes(self) -> Iterator[Note]:
        if self.ignored:
            text = f"The model ignores these columns, as does the repair: {listing(self.ignored)}."
            yield Note("ignored-columns", text)
        if self.attributes:
            yield Note(
                "withheld-columns",
                "These columns are attributes, protected traits or a split, and are not read: "
                f"{listing(self.attributes)}. To read them, pass reads_attributes=True, or name "
                "them in --features.",
            )

    def warnings(self) -> Iterator[Note]:
        if self.outcomes:
            yield Note(
                "outcome-columns",
                f"These columns give the label away or are other labels, and are not read: "
                f"{listing(self.outcomes)}. "
                "If they are known before the outcome is, train the base model on them.",
            )


def withheld_beside(
    data: Data, sample: Ints, spec: BaseSpec | None = None, scores: Floats | None = None
) -> Withheld:
    """Beside a model's `scores`, or no model. A matrix that holds the label is refused."""
    screen, features = _Screen.of(data, spec), data.features
    rows = screen.even_rows(sample)
    logits = None if spec is None or scores is None else spec.logits_of(scores[rows])
    if as_frame(features) is not None:
        table, attributes = take_rows(features, rows), []
        if not data.reads_attributes:
            attributes = screen.attribute_columns(table, rows)
            protected = [] if logits is None else _protected_columns(table)
            attributes += [name for name in protected if name not in attributes]
        outcomes = screen.outcome_columns(table, rows, logits)
        if logits is not None and spec is not None and spec.may_not_answer:
            outcomes += [n for n in screen.grade_columns(table, rows, logits) if n not in outcomes]
        outcomes += [name for name in _other_labels(data, table) if name not in outcomes]
        return Withheld(attributes, [name for name in outcomes if name not in attributes])
    if logits is not None:
        require_no_label(data, spec, features, sample, "features")
    return Withheld()


def _other_labels(data: Data, table: Any) -> list[str]:
    """Where hate is scored by p_hate, a column toxic beside p_toxic is a true label too."""
    labels, outputs = data.roles.names().get("labels", ()), data.values.scores
    outputs = column_names(outputs) or data.roles.names().get("predictions", ())
    affixes = [name.split(label, 1) for label in labels for name in outputs if label in name]
    return [
        name
        for name, values in table_columns(table).items()
        if any(data.table.has(name.join(each)) for each in affixes if any(each))
        and len(as_column(values, name).values) == 2
    ]


def require_no_label(
    data: Data, spec: BaseSpec | None, matrix: Any, sample: Ints, name: str
) -> None:
    is_frame = as_frame(matrix) is not None
    if (
        not (is_frame or (isinstance(matrix, np.ndarray) and matrix.ndim == 2))
        or matrix.shape[1] > _WIDEST
    ):
        return
    rows = (screen := _Screen.of(data, spec)).even_rows(sample)
    if found := screen.label_columns(take_rows(matrix, rows), rows):
        raise InputError(
            f"Column {found[0]} of {name} (counting from 0) is the label, which no new row will "
            "have. Leave it out."
        )


def ignored_by(base: BaseModel, inputs: Inputs, data: Data, sample: Ints) -> list[str]:
    """An estimator may be handed columns that it drops or never uses. The repair follows it."""
    if (encoder := base.spec.encoder) is None:
        return []
    screen, estimator = _Screen.of(data, base.spec), base.fitted_estimator
    rows = screen.even_rows(sample)
    table = base.transform(take_rows(inputs.data, rows))
    table = table if as_frame(table) is not None else as_array(table, "features")
    attributes = screen.attribute_columns(table, rows) + _protected_columns(table)
    suspects = [each.name for each in encoder.columns] if estimator.hides_a_pipeline else []
    suspects += attributes + screen.outcome_columns(table, rows, estimator.logits(table))
    kept = attributes if data.reads_attributes else []
    return _unused(table, [n for n in dict.fromkeys(suspects) if n not in kept], estimator.logits)


@dataclass(frozen=True)
class _Screen:
    """What the columns are compared with. `others` are the names of columns that have a role."""

    labels: Column
    attributes: Mapping[str, Any]
    others: Collection[str]

    @classmethod
    def of(cls, data: Data, spec: BaseSpec | None) -> "_Screen":
        labels = data.labels if spec is None else match_classes(data.labels, spec.classes)
        asked = (each.attribute for each in data.roles.answers())
        return cls(labels, data.unbinned_attributes, {*data.taken, *asked})

    def attribute_columns(self, table: Any, rows: Ints) -> list[str]:
        """Among `table`, which holds `rows`: by name, or as another coding of an attribute."""
        given = {n: as_column(take_rows(each, rows), n) for n, each in self.attributes.items()}
        return [
            name
            for name, values in table_columns(table).items()
            if name in self.attributes
            or name in self.others
            or any(_is_recoding(values, name, attribute) for attribute in given.values())
            or _is_indicator(values, name, given)
            or _is_split(values, name)
        ]

    def label_columns(self, table: Any, rows: Ints) -> list[str]:
        labels = Column(self.labels.values, self.labels.codes[rows])
        if len(rows) < _ROWS_A_VALUE * len(labels.values):
            return []
        return [n for n, values in table_columns(table).items() if _is_recoding(values, n, labels)]

    def grade_columns(self, table: Any, rows: Ints, logits: Floats) -> list[str]:
        """Those that say whether an answer is right, which beside that answer is the label."""
        is_answered = np.ptp(logits, axis=1) > 0
        is_right = logits.argmax(axis=1) == self.labels.codes[rows]
        if np.bincount(is_right[is_answered], minlength=2).min() < _FEWEST_OF_A_CLASS:
            return []
        columns = table_columns(take_rows(table, np.flatnonzero(is_answered))).items()
        errors = {n: _Guess.of(values, n, is_right[is_answered]).error for n, values in columns}
        return [name for name, error in errors.items() if error <= _MOST_WRONG_CODES]

    def even_rows(self, rows: Ints) -> Ints:
        """Some of `rows`, with the classes taking turns, so that a rare one is among the first."""
        labels = self.labels.codes[rows]
        order = np.random.default_rng(0).permutation(len(rows))
        order = order[np.argsort(labels[order], kind="stable")]
        turns = np.arange(len(rows)) - np.searchsorted(labels[order], labels[order])
        first = np.argsort(turns, kind="stable")[: 3 * _ROWS_A_CLASS]
        return rows[order[first[turns[first] < _ROWS_A_CLASS]]]

    def outcome_columns(self, table: Any, rows: Ints, logits: Floats | None) -> list[str]:
        """Those that alone tell a class far better than the model's `logits` do.

        With no model to compare with, only codes that tell it without a slip.
        """
        labels, found = self.labels.codes[rows], set(self.label_columns(table, rows))
        columns = table_columns(table)
        present = np.argsort(np.bincount(self.labels.codes + 1)[1:], kind="stable")
        present = present[np.isin(present, labels)]
        for code in present[: 1 if len(present) == 2 else _MOST_CLASSES]:  # the rarest first
            is_class = labels == code
            if min(is_class.sum(), (~is_class).sum()) < _FEWEST_OF_A_CLASS:
                continue
            own = None
            if logits is not None:
                margins = logits[:, code] - np.delete(logits, code, axis=1).max(axis=1)
                own = _Guess.of(margins.astype(float), "", is_class)
                found |= {n for n, each in columns.items() if _marks(each, n, is_class, margins)}
                found |= {n for n, each in columns.items() if _holds(each, n, is_class, margins)}
            found |= {n for n, each in columns.items() if _tells(each, n, is_class, own)}
        return [name for name in columns if name in found]


def _protected_columns(table: Any) -> list[str]:
    """A repair must not bring these into a decision that the base model may have made blind."""
    spaced = {
        name: re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]", " ", name) for name in table_columns(table)
    }
    return [name for name, words in spaced.items() if _PROTECTED.search(words)]


def _unused(table: Any, names: Collection[str], score: Callable[[Any], Floats]) -> list[str]:
    """Those of `names` whose shuffling changes none of a model's scores."""
    if not names:
        return []
    table = take_rows(table, np.arange(len(table))[:: len(table) // _SHUFFLED_ROWS + 1])
    order, usual = np.random.default_rng(0).permutation(len(table)), score(table)

    def shuffled(name: str) -> Any:
        if (frame := as_frame(table)) is not None:
            (series,) = (each for each in frame.iter_columns() if str(each.name) == name)
            return frame.with_columns(series[order]).to_native()
        matrix = np.array(table)
        matrix[:, int(name)] = matrix[order, int(name)]
        return matrix

    return [name for name in names if np.allclose(score(shuffled(name)), usual, rtol=0, atol=1e-9)]


def _tells(values: Any, name: str, is_class: Mask, model: "_Guess | None") -> bool:
    first = np.arange(min(len(is_class), _SCREENED_ROWS))
    rough = _Guess.of(take_rows(values, first), name, is_class[first])
    if rough.error > 3 * _MOST_WRONG_CODES:
        return False
    guess = _Guess.of(values, name, is_class)
    if model is None:
        return not guess.error and not guess.is_binned
    most_wrong = _MOST_WRONG_NUMBERS if guess.is_binned else _MOST_WRONG_CODES
    return guess.error <= most_wrong and _TIMES_BETTER * guess.error < model.error


def _marks(values: Any, name: str, is_class: Mask, margins: Floats) -> bool:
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


def _holds(values: Any, name: str, is_class: Mask, margins: Floats) -> bool:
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


class _Guess(NamedTuple):
    """The balanced `error` of telling a class from each value, or each bin of numbers."""

    error: float
    is_binned: bool

    @classmethod
    def of(cls, values: Any, name: str, is_class: Mask) -> "_Guess":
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


def _is_recoding(values: Any, name: str, other: Column) -> bool:
    """Whether the two pair off value for value, as sex and is_female do."""
    given = other.codes[other.known]
    if (count := len(np.unique(given))) < 2:
        return False
    if _is_number(values) and len(np.unique(values[other.known])) != count:
        return False  # the usual case, without coding each number
    own = as_column(values, name).codes[other.known]
    if len(np.unique(own)) != count:
        return False
    is_by_chance = len(given) < _ROWS_A_VALUE * count  # any two columns of unique values pair off
    pairs = np.unique(np.column_stack([own, given]), axis=0)
    return np.array_equal(own, given) or (len(pairs) == count and not is_by_chance)


def _is_indicator(values: Any, name: str, attributes: Mapping[str, Column]) -> bool:
    """Whether it flags one value of an attribute or, like religion_hindu, a part of one."""
    if not attributes or (_is_number(values) and len(np.unique(values)) > 3):
        return False
    if len((column := as_column(values, name)).values) != 2:
        return False
    for attribute, given in attributes.items():
        is_known = given.known & column.known
        is_on, codes = column.codes[is_known] == 1, given.codes[is_known]
        if len(flagged := np.unique(codes[is_on])) == 1 and len(np.unique(codes)) > 1:
            is_whole = is_on.sum() >= _ROWS_A_VALUE and not np.any(codes[~is_on] == flagged[0])
            if is_whole or re.match(rf"{re.escape(attribute)}[\W_]", name, re.IGNORECASE):
                return True
    return False


def _is_split(values: Any, name: str) -> bool:
    """Such as the split that the base model was trained by, which no new row will have."""
    if _is_number(values):
        return False
    words = {loose_key(value) for value in as_column(values, name).values}
    return len(words) > 1 and words <= SPLIT_NAMES.keys()


def _is_number(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "f"
