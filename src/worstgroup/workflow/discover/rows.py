"""The rows that discovery may use, checked and coded."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.errors import InputError, listing
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.data.validation.inputs import blank_labels_notes, read_labels
from worstgroup.data.validation.splits import read_split
from worstgroup.evaluation.score_metrics import Scores
from worstgroup.evaluation.slices.conditions import Variable, take
from worstgroup.evaluation.slices.rules import SMALLEST_SLICE
from worstgroup.models.outputs import read_output
from worstgroup.models.reading import Stated
from worstgroup.models.scores import to_logits, typical_lead
from worstgroup.workflow.discover.variables import (
    copies_predictions,
    follows_scores,
    is_searchable,
    read_variables,
    tells_errors,
)

_FEWEST_ERRORS = 3


@dataclass(frozen=True)
class SearchRows:
    """`numbers` are the rows' positions in the user's input."""

    numbers: Ints
    labels: Column
    predicted: Ints
    logits: Floats | None
    table: Mapping[str, Variable]

    @property
    def wrong(self) -> Mask:
        return np.asarray(self.predicted != self.labels.codes)

    def take(self, rows: Ints) -> "SearchRows":
        return SearchRows(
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

    def with_usable_columns(self, searched: Ints) -> tuple["SearchRows", list[str]]:
        """Less ids and copies of the model's output, with a note on each kind."""
        part = self.take(searched)
        predicted = Column(self.labels.values, part.predicted)
        # With no errors, the predictions are the labels, and a column like them is no copy.
        has_errors = part.wrong.any()
        reasons = {
            "are ids or free text": [n for n, v in self.table.items() if not is_searchable(n, v)],
            "repeat the model's output": [
                n
                for n, v in part.table.items()
                if (has_errors and copies_predictions(v, predicted))
                or follows_scores(n, v, part.logits, part.labels.codes)
                or tells_errors(n, v, part.wrong)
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
    scores: Any,
    columns: Mapping[str, Any],
    split: Any,
    stated: Stated,
) -> tuple[SearchRows, list[str]]:
    truth = read_labels(labels)
    numbers = np.arange(len(truth)) if split is None else read_split(split).held_out
    if not len(numbers):
        raise InputError(
            "split marks no row 'adapt' or 'val', and discovery leaves 'train' and 'test' rows "
            "alone. Mark some, or pass only rows that the model has not seen and no split."
        )
    notes = blank_labels_notes(truth, numbers)
    numbers = numbers[truth.known[numbers]]
    part = "labelled" if split is None else "held-out"
    output = read_output(truth, numbers, predictions, scores, stated, part)
    truth = Column(output.labels.values, output.labels.codes[numbers])
    logits = None if output.scores is None else _logits(output.scores)
    rows = SearchRows(numbers, truth, output.predicted, logits, read_variables(columns, numbers))
    return rows, [*notes, *output.notes]


def _logits(scores: Scores) -> Floats:
    values = scores.values
    if scores.kind == "probabilities":
        return to_logits(values, "probabilities")
    logits = to_logits(values, "logits", typical_lead(values))
    if scores.kind == "points":
        logits = (logits - logits.mean(axis=0)) / (logits[:, 1].std() or 1)
    return logits
