"""The held-out rows that the base model finds least likely, named by the user's ids."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.types import Ints, Value
from worstgroup.data.inputs import as_column, take_rows
from worstgroup.methods.held_out import HeldOut
from worstgroup.report.record import HeavyRow

_LISTED = 15


def require_ids(ids: Any) -> None:
    """Refuse now what could not be read once the fitting is done."""
    if isinstance(ids, Mapping | set | frozenset):
        raise InputError(f"ids is a {type(ids).__name__}. Pass one column, with one id a row.")
    _ids_of(np.arange(1), ids)


def heaviest_rows(rows: HeldOut, numbers: Ints, ids: Any) -> tuple[HeavyRow, ...]:
    """The most confident mistakes. `numbers` says where `rows` stand in the input."""
    probabilities, predicted = rows.true_class_probability, rows.logits.argmax(axis=1)
    wrong = np.flatnonzero(predicted != rows.labels)
    if not len(wrong):
        return ()
    listed = wrong[np.argsort(probabilities[wrong], kind="stable")[:_LISTED]]
    return tuple(
        HeavyRow(
            name,
            rows.classes[rows.labels[row]],
            rows.classes[predicted[row]],
            float(probabilities[row]),
        )
        for row, name in zip(listed, _ids_of(numbers[listed], ids), strict=True)
    )


def _ids_of(numbers: Ints, ids: Any) -> list[Value | None]:
    return as_column(numbers if ids is None else take_rows(ids, numbers), "ids").to_list()
