"""The rows that discovery may use, checked and coded."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.errors import InputError, listing, warn
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.data.inputs import as_labels, take_rows
from worstgroup.data.scores import ScoreKind, class_order_warning
from worstgroup.data.splits import read_split
from worstgroup.evaluation.discovery_conditions import Variable, take
from worstgroup.evaluation.discovery_rules import SMALLEST_SLICE
from worstgroup.workflow.audit import read_predictions
from worstgroup.workflow.discovery_inputs import copies_predictions, is_searchable, read_variables

_FEWEST_ERRORS = 3


@dataclass(frozen=True)
class Rows:
    """`numbers` are the rows' positions in the user's input."""

    numbers: Ints
    labels: Column
    predicted: Ints
    logits: Floats | None
    table: Mapping[str, Variable]

    @property
    def wrong(self) -> Mask:
        return np.asarray(self.predicted != self.labels.codes)

    def take(self, rows: Ints) -> "Rows":
        return Rows(
            self.numbers[rows],
            Column(self.labels.values, self.labels.codes[rows]),
            self.predicted[rows],
            None if self.logits is None else self.logits[rows],
            {name: take(variable, rows) for name, variable in self.table.items()},
        )

    def failing_classes(self) -> Iterator[tuple[int, Ints]]:
        """The classes that have enough rows and errors to search, each with its rows."""
        for label in np.flatnonzero(np.bincount(self.labels.codes[self.wrong]) >= _FEWEST_ERRORS):
            rows = np.flatnonzero(self.labels.codes == label)
            if len(rows) >= 2 * SMALLEST_SLICE:
                yield int(label), rows

    def with_usable_columns(self, searched: Ints) -> tuple["Rows", list[str]]:
        """Less ids and copies of the model's output, with a note on each kind."""
        part = self.take(searched)
        predicted = Column(self.labels.values, part.predicted)
        # With no errors, the predictions are the labels, and a column like them is no copy.
        has_errors = part.wrong.any()
        reasons = {
            "are ids or free text": [n for n, v in self.table.items() if not is_searchable(v)],
            "repeat the model's output": [
                n for n, v in part.table.items() if has_errors and copies_predictions(v, predicted)
            ],
        }
        left_out = {name for names in reasons.values() for name in names}
        notes = [
            f"These columns {reason}, and are not used: {listing(names)}."
            for reason, names in reasons.items()
            if names
        ]
        return replace(
            self, table={n: v for n, v in self.table.items() if n not in left_out}
        ), notes


def read_rows(
    labels: Any,
    predictions: Any,
    columns: Mapping[str, Any],
    split: Any,
    classes: Any,
    score_kind: ScoreKind | None,
) -> Rows:
    truth = as_labels(labels)
    numbers: Ints = np.arange(len(truth))
    name = "predictions"
    if split is not None:
        numbers = read_split(split).held_out
        if not len(numbers):
            raise InputError(
                "split marks no row 'adapt' or 'val', and discovery leaves 'train' and 'test' rows "
                "alone. Mark some, or pass only rows that the model has not seen and no split."
            )
        predictions, name = take_rows(predictions, numbers), "the held-out part of predictions"
    truth, predicted, chances = read_predictions(truth, predictions, classes, score_kind, name)
    truth = Column(truth.values, truth.codes[numbers])
    if chances is not None and (swap := class_order_warning(truth, predicted)):
        warn(swap)
    logits = None if chances is None else np.log(np.maximum(chances, 1e-30))
    return Rows(numbers, truth, predicted, logits, read_variables(columns, numbers))
