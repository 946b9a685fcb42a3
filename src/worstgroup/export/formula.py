"""A repair as plain data, from raw columns and the base score. SQL and ONNX are written from it.

A class's logit is its bias, plus each column's term, plus `scale` times the base model's logit.
"""

import json
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from worstgroup.core.columns import loose_key
from worstgroup.core.correction import Correction
from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note, warn
from worstgroup.core.review import ReviewRule
from worstgroup.core.types import Floats, Value
from worstgroup.export.spellings import spellings
from worstgroup.methods.fitting.risk import Risk
from worstgroup.models import scores
from worstgroup.models.base import BaseModel, BaseSpec
from worstgroup.models.encoder import EncodedColumn

SCORE, ANSWER = "base_score", "answer"
LARGEST, TINY = sys.float_info.max, sys.float_info.min
# As in `to_logits`: a log-probability below `FLOOR` falls by `TAIL_SLOPE` only.
FLOOR = float(np.log(scores.SMALLEST_PROBABILITY))

_FROM_SCORES = (
    "from the model's probabilities, as `logits=model.predict_proba(X)` (--scores), and the raw "
    "columns"
)


@dataclass(frozen=True)
class Number:
    """A numeric term: `weight` × the standardised value within ±`limit`, or else `missing`.

    Where `missing` is None, a row with no finite value has no decision. Arrays have one entry per
    class.
    """

    name: str
    weight: Floats
    missing: Floats | None = None
    mean: float = 0.0
    deviation: float = 1.0
    limit: float | None = None
    is_boolean: bool = False


@dataclass(frozen=True)
class Category:
    """A categorical term: the row of `weights` that `places` gives the text, or else `missing`.

    Where that is None, the row has no decision. Unless it `is_exact`, case and surrounding spaces
    do not count.
    """

    name: str
    weights: Floats
    places: dict[str, int]
    is_exact: bool
    missing: Floats | None


Term: TypeAlias = Number | Category


@dataclass(frozen=True)
class Score:
    """The base score's columns: one per class, or one for the second of two, as `meaning` says.

    A logit that trails the best by `reach` or more was masked, and trails by `far` instead.
    """

    names: tuple[str, ...]
    is_probability: bool
    meaning: str
    scale: float
    reach: float
    far: float


@dataclass(frozen=True)
class Formula:
    """A repair as a sum of terms.

    `score` is None where the base model is itself linear, and is merged into the terms. With a
    `band`, a row is reviewed if the margin of its top logit is less than that formula's second
    logit. Its terms are of the same columns. A `risk` comes with the base model's formula.
    """

    classes: tuple[Value, ...]
    terms: tuple[Term, ...]
    bias: Floats
    score: Score | None
    band: "Formula | None" = None
    risk: "tuple[Risk, Formula] | None" = None

    @property
    def columns(self) -> list[str]:
        return [
            *dict.fromkeys(term.name for term in self.terms),
            *(self.score.names if self.score else ()),
        ]

    def describe_score(self) -> list[str]:
        """One line of ASCII a column, whatever its name and the classes hold."""
        if self.score is None:
            return []
        names, meaning = self.score.names, self.score.meaning
        return [
            f"{json.dumps(name)} is the base model's {meaning} for the class {json.dumps(value)}."
            for name, value in zip(names, self.classes[-len(names) :], strict=True)
        ]


def formula_of(
    correction: Correction, base: BaseModel, review: ReviewRule | None = None
) -> Formula:
    """Refuses a repair that does not act on the raw columns."""
    spec = base.spec
    _require_raw_columns(base)
    band = None
    if review is not None:
        by_column = _terms(spec, np.outer([0, 1], review.weight))
        band = Formula((False, True), tuple(by_column), np.array([0, review.bias]), None)
    if base.head is not None:
        weight, bias = correction.merge(base.head)
        return Formula(spec.classes, tuple(_terms(spec, weight)), bias.astype(float), None, band)
    terms, bias = tuple(_terms(spec, correction.weight)), correction.bias.astype(float)
    if spec.reads == "answers":
        return Formula(spec.classes, (*terms, answer_term(spec, correction)), bias, None, band)
    if spec.own_rule is not None and spec.own_rule.cut:
        bias += correction.scale * spec.own_rule.cut * np.array([0.5, -0.5])
    return Formula(spec.classes, terms, bias, score_of(spec, correction.scale, terms), band)


def answer_term(spec: BaseSpec, correction: Correction) -> Category:
    """What a judge's answer adds to the logits. No answer leaves a tie, as in `BaseSpec.decide`."""
    count = len(spec.classes)
    decides = spec.unanswered_share and (correction.weight.any() or np.ptp(correction.bias))
    weights = correction.scale * spec.logits_of(np.eye(count) - 1)
    return _of_answer(spec, weights, np.zeros(count) if decides else None)


def mark_term(spec: BaseSpec, weight: Floats) -> Category:
    """The feature that marks a row with no answer, times its `weight`."""
    return _of_answer(
        spec, np.zeros((len(spec.classes), len(weight))), spec.unanswered_mark * weight
    )


def _of_answer(spec: BaseSpec, weights: Floats, missing: Floats | None) -> Category:
    keys, texts = tuple(map(loose_key, spec.classes)), tuple(map(str, spec.classes))
    is_exact = len(set(keys)) < len(keys)
    seen = (*texts, *spec.answer_spellings)
    column = EncodedColumn("", texts if is_exact else keys, spellings=seen, is_exact=is_exact)
    places = {
        text + end: place
        for end in (".\n", "\n", ".", "")
        for text, place in spellings(column).items()
    }
    taken = [each.name for each in spec.encoder.columns] if spec.encoder else ["features"]
    name = unused_name((spec.score_columns or (ANSWER,))[0], taken)
    return Category(name, weights, places, is_exact, missing)


def score_of(spec: BaseSpec, scale: float, terms: Sequence[Term] = ()) -> Score:
    """Under names that no feature column has. Beside a matrix of features, it needs none."""
    taken = [term.name for term in terms]
    taken += [*(spec.columns or ()), *(spec.encoder.left_out if spec.encoder else ())]
    names = _score_names(spec, taken) if terms or spec.encoder else ()
    is_probability = spec.score_kind == "probabilities" or spec.raw_source == "predict_proba"
    meaning: str = spec.raw_source or ("probability" if is_probability else "score")
    if meaning == "score" and len(names) == 1:
        meaning = "score (or, of two logits, the margin)"
    typical = spec.typical_lead
    reach = min(scores.masked_gap(typical, spec.floor_gap), LARGEST)
    far = max(-FLOOR, 4.0 * (typical or 0))
    return Score(names, is_probability, meaning, float(scale), reach, far)


def unused_name(name: str, taken: Collection[str]) -> str:
    """SQLite and DuckDB ignore the case of names."""
    folded = {other.lower() for other in taken}
    while name.lower() in folded:
        name += "_"
    return name


def _require_raw_columns(base: BaseModel) -> None:
    spec = base.spec
    if base.hidden:
        raise InputError(
            "This repair acts on a network's hidden layer, not on the raw columns. Export to "
            f"sklearn, or repair again {_FROM_SCORES}."
        )
    if spec.needs_estimator and spec.raw_source is None:
        raise InputError(
            "This repair acts on what a Pipeline's transformers make, not on the raw columns, or "
            "its run is too old to tell. Export to sklearn, or repair again "
            f"{_FROM_SCORES}."
        )
    if spec.own_rule is not None and spec.own_rule.is_overruled:
        raise InputError(
            "This model's predict can overrule its scores, as an SVC's votes do, and an export "
            f"has only the scores. Export to sklearn, or repair again {_FROM_SCORES}."
        )
    columns = spec.encoder.columns if spec.encoder else ()
    if old := [c.name for c in columns if c.categories and not (c.spellings or c.is_exact)]:
        raise InputError(
            f"This run is from an earlier release, which did not keep how {listing(old, 5)} "
            "spelled their categories. Repair again, or export to sklearn."
        )


def _terms(spec: BaseSpec, weight: Floats) -> Iterator[Term]:
    by_feature = weight.T.astype(float)
    if spec.unanswered_mark:
        yield mark_term(spec, by_feature[-1])
        by_feature = by_feature[:-1]
    if spec.encoder is None:
        names = spec.columns or [str(j) for j in range(len(by_feature))]
        for name, row in zip(names, by_feature, strict=True):
            yield Number(name, row, is_boolean=name in spec.boolean_columns)
        return
    start, columns = 0, spec.encoder.columns
    for name, column in zip(_raw_names(columns, spec.columns), columns, strict=True):
        rows, start = by_feature[start : start + column.width], start + column.width
        if column.categories:
            yield Category(name, rows, spellings(column), column.is_exact, np.zeros_like(rows[0]))
        else:
            missing = rows[1] if column.flags_blanks else np.zeros_like(rows[0])
            scaling = column.mean, column.deviation, column.limit
            yield Number(name, rows[0], missing, *scaling, name in spec.boolean_columns)


def _raw_names(columns: Sequence[EncodedColumn], given: Sequence[str] | None) -> list[str]:
    """A model that was fitted on a matrix shows the encoder its columns' places, not names."""
    names = [column.name for column in columns]
    if given is None or list(filter(set(names).__contains__, given)) == names:
        return names
    return [given[int(name)] for name in names]


def _score_names(spec: BaseSpec, taken: list[str]) -> tuple[str, ...]:
    count, own = len(spec.classes), spec.score_columns or ()
    if len(own) != count and (len(own), count) != (1, 2):
        own = ()  # none, or one column of vectors
    if own and all(unused_name(name, taken) == name for name in own):
        return own
    is_single = len(own) == 1 or (not own and count == 2)
    usual = (SCORE,) if is_single else tuple(f"{SCORE}_{k}" for k in range(count))
    names = tuple(unused_name(name, taken) for name in usual)
    if own or names != usual:
        text = (
            f"A feature column has the name of the base score ({listing(own or usual, 5)}), so "
            f"the export reads the score from {listing(names, 5)}."
        )
        warn(Note("score-renamed", text))
    return names
