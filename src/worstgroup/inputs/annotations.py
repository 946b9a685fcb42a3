"""Answers about one attribute, with the rows that they are tied to and how those were drawn."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec
import numpy as np

from worstgroup.core.columns import MODEL_LABELLED, UNKNOWN, Column, find_values, loose_key
from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note
from worstgroup.core.splits import Split
from worstgroup.core.subsample import Subsample
from worstgroup.core.types import Ints, Mask, Value, dense
from worstgroup.inputs.arrays import (
    as_array,
    as_column,
    as_frame,
    take_rows,
    whole_numbers,
)
from worstgroup.inputs.attributes import named_columns
from worstgroup.inputs.order import Orders, is_reordered
from worstgroup.inputs.responses import Agreement, Response, decided

Purpose: TypeAlias = Literal["repair", "audit"]

AnyAnnotations = TypeVar("AnyAnnotations", bound="Annotations")

CANNOT_TELL = "?"
_IN_WORDS = (CANNOT_TELL, "can't tell", "can’t tell", "cannot tell")
# The columns that have a meaning in a file of answers.
ROW_ID, ANSWER, LABELLER, TIME = "row_id", "answer", "labeller", "answered_at"
FOLDER_KEY, TAKEN_IN, DISAGREEMENT = "folder_key", "taken_in", "disagreement"
RESERVED = (ROW_ID, ANSWER, LABELLER, TIME, FOLDER_KEY, TAKEN_IN, DISAGREEMENT)
_PROBED_ROWS, _PROBED_NUMBERS = 32, 16
_ENOUGH_TO_CORRECT, _ENOUGH_TO_STOP = 20, 30


@dataclass(frozen=True)
class Answer:
    """One drawn row and its value, if any. `by` names a model, or is None for a person."""

    row: int
    purpose: Purpose
    round: int
    by: str | None = None
    is_given: bool = False
    value: Value | None = None


@dataclass(frozen=True)
class Identity:
    """A fingerprint of a table's rows, which survives saving the table in another format.

    It has digests of the classes, and of some rows of a table's columns or a matrix's first ones.
    An audit has no features, so `orders` tell it the same rows in another order.
    """

    size: int
    labels: str
    columns: dict[str, str]
    numbers: tuple[float, ...]
    orders: Orders = field(default_factory=dict)

    @classmethod
    def of(cls, labels: Column, features: Any = None, orders: Orders | None = None) -> "Identity":
        _, first, codes = np.unique(labels.codes, return_index=True, return_inverse=True)
        pattern = first[codes].astype("<i8").tobytes()  # the same however classes are spelled
        rows = np.unique(np.linspace(0, len(labels) - 1, _PROBED_ROWS).astype(int))
        some = None if features is None else take_rows(features, rows)
        columns, numbers = {}, []
        if as_frame(some) is not None:
            for name, values in named_columns(some).items():
                keys = [v if v is None else loose_key(v) for v in as_column(values, name).to_list()]
                cells = [f"{key:.4g}" if isinstance(key, float) else key for key in keys]
                columns[name.strip().casefold()] = digest(repr(cells).encode())
        elif (
            some is not None and (matrix := as_array(dense(some), "features")).dtype.kind in "biuf"
        ):
            probed = matrix.reshape(len(rows), -1)[:, :_PROBED_NUMBERS].astype(np.float64)
            numbers = np.nan_to_num(probed, posinf=0, neginf=0).ravel().tolist()
        return cls(len(labels), digest(pattern), columns, tuple(numbers), orders or {})

    def require(self, other: "Identity") -> None:
        shared = [own == other.columns[n] for n, own in self.columns.items() if n in other.columns]
        is_same = self.labels == other.labels and 2 * sum(shared) >= len(shared)
        if self.numbers and other.numbers:
            slack = 0.01 * np.abs(self.numbers).max()
            is_alike = len(self.numbers) == len(other.numbers)
            is_same &= is_alike and np.allclose(self.numbers, other.numbers, rtol=0, atol=slack)
        if not is_same or is_reordered(self.orders, other.orders):
            raise InputError(
                f"These answers are for other rows: a table of {self.size:,}. Pass the store or "
                "table that they were drawn from, in the same order, or label again."
            )


@dataclass(frozen=True)
class Display:
    """The columns that show and name the rows, and those that a labeller must not see."""

    text: str | None = None
    image: str | None = None
    ids: str | None = None
    hidden: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Annotations:
    """All the answers about one attribute, with the record of how their rows were drawn.

    An audit's rows are the first of each of `strata` in one random order, which `seed` gives. So
    any stratum's are a simple random sample, and a person's rows are among a model's. A row that an
    audit cannot draw has the stratum −1. `is_refined` says that a guess of the attribute has split
    the strata. A second split leaves too few rows in each.
    """

    attribute: str
    values: tuple[Value, ...]
    has_declared_values: bool
    answers: tuple[Answer, ...]
    identity: Identity
    seed: int
    is_refined: bool
    split: Split
    strata: Ints
    classes: Ints  # each row's, and whether the base model has it right: for the audit's rows
    is_right: Mask
    postponed: int = 0  # the budget's rows that are drawn once no row is waiting
    responses: tuple[Response, ...] = ()  # all that people ever said, which decides their `answers`
    key: str = ""  # tells this draw's downloads from those of another with the same rows
    display: Display = Display()
    ids: dict[int, str] = field(default_factory=dict)  # the user's own, of the drawn rows


def row_id(annotations: Annotations, row: int) -> str:
    """It survives sorting and a spreadsheet's guesses at numbers, and fits no other rows."""
    rows = annotations.identity
    about = (rows.labels, rows.numbers, rows.columns, annotations.attribute, row)
    return f"r{row}-{digest(msgspec.json.encode(about, order='sorted'))[:8]}"


def id_column(annotations: Annotations) -> str:
    """Where files have the user's own ids."""
    name = annotations.display.ids or "id"
    return f"your_{name}" if name.strip().casefold() in (*RESERVED, "text", "image") else name


def drawn(annotations: Annotations, purpose: Purpose, *, by_model: bool) -> list[Answer]:
    return [
        a for a in annotations.answers if a.purpose == purpose and (a.by is not None) == by_model
    ]


def given(annotations: Annotations, purpose: Purpose, *, by_model: bool) -> list[Answer]:
    return [each for each in drawn(annotations, purpose, by_model=by_model) if each.is_given]


def waiting(annotations: Annotations) -> list[Answer]:
    """The rows that were drawn for a person, and have no answer yet."""
    return [each for each in annotations.answers if each.by is None and not each.is_given]


def audit_answers(annotations: Annotations) -> list[Answer]:
    """A person's, once there are enough to take the place of a model's.

    The first few answers of a round do not count: they would miss whole strata and groups.
    """
    own, guessed = (given(annotations, "audit", by_model=flag) for flag in (False, True))
    left = sum(each.purpose == "audit" for each in waiting(annotations))
    fewest = max(min(len(guessed), _ENOUGH_TO_CORRECT), min(left, _ENOUGH_TO_STOP))
    return own if len(own) >= fewest else guessed


def codes_of(annotations: Annotations, answers: Iterable[Answer]) -> Ints:
    """Each row's place among the values. Of two answers for a row, the later counts."""
    codes, places = (
        np.full(annotations.identity.size, UNKNOWN),
        {v: j for j, v in enumerate(annotations.values)},
    )
    for each in answers:
        codes[each.row] = UNKNOWN if each.value is None else places[each.value]
    return codes


def answered(
    annotations: AnyAnnotations, found: Mapping[int, Any], by: str | None = None
) -> AnyAnnotations:
    """`found` has some waiting rows' answers, as a function or a model gave them."""
    annotations, values = with_values(annotations, list(found.values()))
    if by is None:
        return with_responses(annotations, list(map(Response, found, values)))
    return _with_given(annotations, dict(zip(found, values, strict=True)), by)


def with_values(
    annotations: AnyAnnotations, written: Sequence[Any]
) -> tuple[AnyAnnotations, list[Value | None]]:
    """The value that each answer stands for. Where none were declared, a new one is added."""
    unknown = set(_IN_WORDS) - set(map(loose_key, annotations.values))
    written = [None if isinstance(v, str) and loose_key(v) in unknown else v for v in written]
    column, values = whole_numbers(as_column(written, "the answers")), annotations.values
    if not annotations.has_declared_values:
        values += tuple(compress(column.values, np.less(find_values(column.values, values), 0)))
    places = find_values(column.values, values)
    if strangers := list(compress(column.values, np.less(places, 0))):
        raise InputError(
            f"The answers hold {listing(strangers, 5)}. Each must be one of {listing(values)}, or "
            f"{CANNOT_TELL} for can't tell."
        )
    return replace(annotations, values=values), column.recoded(values, places).to_list()


def with_responses(annotations: AnyAnnotations, new: Sequence[Response]) -> AnyAnnotations:
    responses = (*annotations.responses, *new)
    return _with_given(replace(annotations, responses=responses), decided(responses), None)


def _with_given(
    annotations: AnyAnnotations, values: Mapping[int, Value | None], by: str | None
) -> AnyAnnotations:
    answers = (
        replace(each, is_given=True, value=values[each.row])
        if each.row in values and each.by == by
        else each
        for each in annotations.answers
    )
    return replace(annotations, answers=tuple(answers))


def for_fitting(annotations: Annotations) -> dict[str, Any]:
    """A repair's answers alone: an audit's never reach fitting. A person's overrule a model's."""
    guessed, own = (given(annotations, "repair", by_model=flag) for flag in (True, False))
    if not (guessed or own):
        return {}
    column = Column(annotations.values, codes_of(annotations, [*guessed, *own]))
    is_guessed = {each.row for each in guessed} - {each.row for each in own}
    name = annotations.attribute + (MODEL_LABELLED if is_guessed else "")
    return {name: np.array(column.to_list(), dtype=object)}


def for_audit(annotations: Annotations) -> dict[str, Column]:
    if not (answers := audit_answers(annotations)):
        return {}
    name = annotations.attribute + ("" if answers[0].by is None else MODEL_LABELLED)
    return {name: Column(annotations.values, codes_of(annotations, answers))}


def subsample_of(
    annotations: Annotations, labels: Column, judged: Ints
) -> tuple[Subsample | None, list[Note]]:
    """With notes. It must be possible for every `judged` row to have been drawn."""
    if not (answers := audit_answers(annotations)):
        text = "Too few rows have been labelled for an audit, so only the classes are judged."
        return None, [*waiting_notes(annotations), Note("no-audit-answers", text)]
    if outside := np.count_nonzero(annotations.strata[judged] < 0):
        raise InputError(
            f"{outside:,} of the test rows could not have been drawn for labelling. Use the split "
            "that the rows were drawn under, or none."
        )
    is_asked = np.isin(np.arange(len(labels)), [each.row for each in answers])
    note = Note(
        "subsample",
        f"The groups' figures are estimated from {np.count_nonzero(is_asked[judged]):,} labelled "
        f"rows of {len(judged):,}, weighted by each row's probability of being drawn. Sizes count "
        "those rows.",
    )
    notes = [*waiting_notes(annotations), note, *model_notes(annotations)]
    if agreement := Agreement.of(annotations.responses):
        notes.append(Note("labellers", str(agreement)))
    return Subsample.of(labels, annotations.strata, is_asked), notes


def waiting_notes(annotations: Annotations) -> Iterator[Note]:
    if count := len(waiting(annotations)):
        later = f", and {annotations.postponed:,} more follow" if annotations.postponed else ""
        yield Note(
            "rows-waiting",
            f"{count:,} {'row is' if count == 1 else 'rows are'} waiting for an answer{later}. "
            "Answer in label.html or answers.csv, import the answers with `label`, and run this "
            "again.",
        )
    elif annotations.postponed:
        yield Note(
            "rows-waiting",
            f"The audit's last {annotations.postponed:,} rows are waiting to be drawn. Run `label` "
            "again, answer for them, and then run this again.",
        )


def model_notes(annotations: Annotations) -> Iterator[Note]:
    names = dict.fromkeys(each.by for each in annotations.answers if each.by and each.is_given)
    if not names:
        return
    own, guessed = (
        codes_of(
            annotations,
            (a for a in annotations.answers if a.is_given and (a.by is not None) == flag),
        )
        for flag in (False, True)
    )
    note = (
        f"{np.count_nonzero(guessed >= 0):,} answers are model-labelled, by {' and '.join(names)}."
    )
    if not (both := (own >= 0) & (guessed >= 0)).any():
        unchecked = "No person has checked them, so how often they are wrong is not known."
        yield Note("model-labelled", f"{note} {unchecked}")
        return
    is_corrected = (answers := audit_answers(annotations)) and answers[0].by is None
    yield Note(
        "model-labelled",
        f"{note} A person gave another answer for "
        f"{np.count_nonzero(own[both] != guessed[both]):,} of the {np.count_nonzero(both):,} rows "
        "that both answered, among which the base model's mistakes are "
        f"overrepresented.{' The audit uses the human answers.' if is_corrected else ''}",
    )


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
