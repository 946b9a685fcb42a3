"""Find the columns that a repair must not read: attributes, and whatever records the outcome."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note
from worstgroup.core.types import Floats, Ints
from worstgroup.inputs.arrays import (
    as_array,
    as_column,
    as_frame,
    column_names,
    match_classes,
    take_rows,
)
from worstgroup.inputs.data import Data
from worstgroup.models.base import BaseModel, BaseSpec, Inputs
from worstgroup.models.encoder import table_columns
from worstgroup.models.giveaways import (
    MOST_WRONG_CODES,
    ROWS_A_VALUE,
    Guess,
    holds,
    is_indicator,
    is_recoding,
    is_split,
    marks,
    tells,
)

_WIDEST = 512
_FEWEST_OF_A_CLASS, _MOST_CLASSES = 10, 10
_ROWS_A_CLASS, _SHUFFLED_ROWS = 1500, 500
_PROTECTED = re.compile(
    r"\b(sex|gender|(fe)?male|race|racial|ethnic\w*|hispanic|religio\w+|disab(led|ility)|sexual\w*"
    r"|nationality|pregnant|age (group|band|bracket|over|under|\d\w*))\b",
    re.IGNORECASE,
)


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
                f"{listing(self.attributes)}. To read them, name them in columns= (--features) "
                "or, in Python, pass reads_attributes=True.",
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
    """The labels and attributes that columns are screened against. `others` have a role."""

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
            or any(is_recoding(values, name, attribute) for attribute in given.values())
            or is_indicator(values, name, given)
            or is_split(values, name)
        ]

    def label_columns(self, table: Any, rows: Ints) -> list[str]:
        labels = Column(self.labels.values, self.labels.codes[rows])
        if len(rows) < ROWS_A_VALUE * len(labels.values):
            return []
        return [n for n, values in table_columns(table).items() if is_recoding(values, n, labels)]

    def grade_columns(self, table: Any, rows: Ints, logits: Floats) -> list[str]:
        """Those that say whether an answer is right, which beside that answer is the label."""
        is_answered = np.ptp(logits, axis=1) > 0
        is_right = logits.argmax(axis=1) == self.labels.codes[rows]
        if np.bincount(is_right[is_answered], minlength=2).min() < _FEWEST_OF_A_CLASS:
            return []
        columns = table_columns(take_rows(table, np.flatnonzero(is_answered))).items()
        errors = {n: Guess.of(values, n, is_right[is_answered]).error for n, values in columns}
        return [name for name, error in errors.items() if error <= MOST_WRONG_CODES]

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
                own = Guess.of(margins.astype(float), "", is_class)
                found |= {n for n, each in columns.items() if marks(each, n, is_class, margins)}
                found |= {n for n, each in columns.items() if holds(each, n, is_class, margins)}
            found |= {n for n, each in columns.items() if tells(each, n, is_class, own)}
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
