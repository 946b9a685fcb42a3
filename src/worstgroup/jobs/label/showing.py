"""What a person or a model is shown of the rows. A later round shows what the last one did."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.inputs.annotations import Display
from worstgroup.inputs.arrays import as_column, take_rows, thinned, whole_numbers
from worstgroup.inputs.data import Data
from worstgroup.inputs.stores.store import Dataset, with_media
from worstgroup.inputs.tables.column_types import as_written
from worstgroup.inputs.vectors import holds_vectors
from worstgroup.report.preview.blinding import blinded
from worstgroup.report.preview.rows import rows_to_show
from worstgroup.results.labels import Labels

_NOT_SHOWN = ("labels", "scores", "split", "ids", "subjects", "sample_weight")
_COMPARED_ROWS = 2000


def displayed(
    data: Data, earlier: Display, show: Any, text: str | None, image: str | None, *, is_needed: bool
) -> tuple[Dataset | None, Display]:
    """By default the data's pictures or texts, or any columns that do not give the class away."""
    table, named = data.table, data.roles.names()
    ids = earlier.ids if data.roles.ids is None else (*named["ids"], "id")[0]
    hidden = {*earlier.hidden, *(data.roles.ignore or ())}
    hidden |= {name for role in _NOT_SHOWN for name in named.get(role, ())}
    display = replace(earlier, text=text, image=image) if text or image else earlier
    shown: Dataset | None
    if show is None and is_needed and table.names:
        names = [name for name in table.names if not holds_vectors(table.column(name))]
        is_there = table.has(display.text or display.image or "")
        text, image = (display.text, display.image) if is_there else (text, image)
        shown = with_media(table.dataset(names), text=text, image=image, folder=table.folder)
    else:
        text, image = (text, image) if show is None else (display.text, display.image)
        shown = rows_to_show(show, text, image, size=len(data))
    if shown is not None and shown.media is None:
        hidden |= {*_copies_of_labels(shown, data)}
    display = replace(display, ids=ids, hidden=tuple(sorted(hidden)))
    return shown and blinded(shown, hidden), display


def _copies_of_labels(shown: Dataset, data: Data) -> Iterator[str]:
    """Such as the class's name beside its number."""
    rows = thinned(np.flatnonzero(data.labels.known), _COMPARED_ROWS)
    labels = data.labels.codes[rows].tolist()
    for column in shown.rows[rows]:
        with suppress(InputError):  # as for a column of lists
            codes = as_column(column, column.name).codes.tolist()
            if len({*zip(codes, labels, strict=True)}) == len({*codes}) == len({*labels}):
                yield column.name


def with_ids(labelled: Labels, data: Data) -> Labels:
    """With the user's own id for each drawn row, from the column that any round named."""
    ids, name = data.values.ids, labelled.display.ids
    if ids is None and name is not None and data.table.has(name):
        ids = data.table.column(name, as_written)
    if ids is None or not labelled.answers:
        return labelled
    rows = np.unique([each.row for each in labelled.answers])
    found = whole_numbers(as_column(take_rows(ids, rows), "ids")).to_list()
    pairs = zip(rows.tolist(), found, strict=True)
    return replace(labelled, ids={row: str(own) for row, own in pairs if own is not None})
