"""Get answers about the drawn rows from a function or a model."""

from collections.abc import Callable

import numpy as np

from worstgroup.core.errors import InputError, require_torch
from worstgroup.core.types import (
    ArrayLike,
    Ints,
    Progress,
)
from worstgroup.inputs.annotations import answered
from worstgroup.inputs.arrays import as_column, count_rows
from worstgroup.inputs.stores.store import Dataset
from worstgroup.results.labels import Labels


def with_answers_of(ask: Callable[[Ints], ArrayLike], labelled: Labels, by: str | None) -> Labels:
    """For the rows that wait for it. `by` names a model."""
    rows = [each.row for each in labelled.answers if each.by == by and not each.is_given]
    if not rows:
        return labelled
    found = ask(np.array(rows))
    if found is None or isinstance(found, str) or count_rows(found, "ask's answer") != len(rows):
        raise InputError(f"ask was given {len(rows):,} rows. It must return one answer for each.")
    answers = as_column(found, "ask's answer").to_list()
    return answered(labelled, dict(zip(rows, answers, strict=True)), by)


def model_asker(
    name: str, labelled: Labels, shown: Dataset | None, allow_pickle: bool, progress: Progress
) -> Callable[[Ints], ArrayLike]:
    if shown is None or (media := shown.media) is None or not labelled.has_declared_values:
        raise InputError(
            "A model answers from pictures or texts, and from descriptions of the values. Give "
            "values= (--values), and either a store that embed wrote or a column with text= "
            "(--text) or image= (--image)."
        )
    require_torch("Asking a model")
    from worstgroup.neural.answers import model_answers

    def answer(rows: Ints) -> ArrayLike:
        places = model_answers(
            name, media, rows, list(map(str, labelled.values)), attribute=labelled.attribute,
            allow_pickle=allow_pickle, progress=progress,
        )  # fmt: skip
        return [None if place < 0 else labelled.values[place] for place in places]

    return answer
