"""Notes on how the base model was read: its rows with no answer, and the columns in use."""

from collections.abc import Iterator

from worstgroup.core.errors import listing
from worstgroup.core.notes import Note
from worstgroup.core.types import Mask
from worstgroup.models.base import BaseSpec
from worstgroup.models.leaks import Withheld

_LISTED = 50


def answer_notes(spec: BaseSpec, is_unanswered: Mask) -> Iterator[Note]:
    if is_unanswered.any():
        after = (
            "None of them is held out, so the repair has not learnt to classify them, and gives no "
            "answer either."
        )
        if spec.unanswered_share:
            after = "Any change to the model gives them a class too, which is part of its gain."
        text = f"{is_unanswered.sum():,} rows have no answer, and count as wrong before the repair."
        yield Note("unanswered", f"{text} {after}")


def column_notes(spec: BaseSpec, withheld: Withheld) -> Iterator[Note]:
    if spec.vector_column is not None:
        text = f"The features are the vectors in {spec.vector_column!r}, and no other column."
        yield Note("vectors", text)
    elif (names := spec.feature_names) is not None:
        names = [name for name in names if name not in withheld.ignored]
        if len(names) > _LISTED:  # a long run of numbered columns would hide the few that matter
            names.sort(key=lambda name: name[-1:].isdigit())
        read = listing(names, _LISTED) or "none"
        whose = "these" if spec.columns is None else "the model's own"
        yield Note("columns", f"The repair may use {whose} columns: {read}.")
    yield from withheld.notes()
    # Behind a pipeline's steps, the encoder's columns are none of the user's.
    unused = () if spec.encoder is None else spec.encoder.left_out
    if left_out := listing(name for name in unused if name in (spec.columns or unused)):
        text = f"These columns are ids, free text or constant, and are not used: {left_out}."
        yield Note("unusable-columns", text)
