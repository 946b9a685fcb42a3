"""Make one base model, with its decision rule, of whatever the user gave for it."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import narwhals as nw
import numpy as np
from scipy import sparse

from worstgroup.core.columns import Column
from worstgroup.core.errors import InputError, listing
from worstgroup.core.splits import Splitter
from worstgroup.core.types import Floats, Ints
from worstgroup.inputs.arrays import (
    as_frame,
    as_head,
    column_names,
    match_classes,
    take_rows,
    thinned,
)
from worstgroup.inputs.data import Data
from worstgroup.inputs.logs import log_of
from worstgroup.inputs.roles import Names
from worstgroup.inputs.stores.shards import StoredFeatures
from worstgroup.inputs.table import Typer
from worstgroup.inputs.tables.column_types import as_number
from worstgroup.models.answers import (
    answer_codes,
    answer_margin,
    answer_scores,
    as_answers,
    require_answers,
)
from worstgroup.models.base import (
    BaseModel,
    BaseSpec,
    FromLayers,
    FromScores,
    Inputs,
    require_same_width,
)
from worstgroup.models.boosters import count_classes, is_native
from worstgroup.models.classes import (
    model_classes,
    predicted_classes,
    require_class_order,
    score_names,
    stated_classes,
)
from worstgroup.models.encoder import TableEncoder
from worstgroup.models.leaks import Withheld, ignored_by, withheld_beside
from worstgroup.models.notes import answer_notes, column_notes
from worstgroup.models.outputs import are_scores
from worstgroup.models.rule import DecisionRule
from worstgroup.models.score_profile import Centres, ScoreRange
from worstgroup.models.scores import ScoreKind, as_scores, floor_gap, typical_margin, unanswered
from worstgroup.models.spec import LabelOutput, ModelSpec
from worstgroup.models.tokens import holds_tokens, token_classes, token_scores

if TYPE_CHECKING:
    from worstgroup.models.estimators import Estimator

_SAMPLE_ROWS, _CHECKED_ROWS, _COMPARED_ROWS, _AVERAGED_ROWS = 50_000, 10_000, 2000, 500
_FLOOR_CELLS, _WIDEST_LAYER = 1 << 20, 4096
_MOST_NEAR_TIES = 0.001
_SINGLE_WHOLE, _SINGLE_RANGES = 2**24, 2000  # what single precision holds, with digits to spare


class Resolved(NamedTuple):
    """A base model with its inputs and rule. `data` has its whole split and the notes on both."""

    data: Data
    inputs: Inputs
    base: BaseModel
    rule: DecisionRule
    withheld: Withheld
    is_fitted_here: bool = False


def resolve(data: Data, spec: ModelSpec, rng: np.random.Generator) -> Resolved:
    """From scores, a head or an estimator, or by fitting one. No test row has a say in it."""
    spec, given = spec.for_data(data), data.values.scores
    _require_one_way(given, answers := data.values.predictions, spec)
    # A judge's output differs between repeats of an item, so it has no part in finding copies.
    is_judge = answers is not None or holds_tokens(given)
    scores = None if given is None or is_judge else as_scores(given, "logits")
    is_missing = not is_judge and scores is None and spec.head is None and spec.model is None
    data = data.with_split(partial(Splitter.for_repair, needs_training=is_missing), rng, scores)
    sample = thinned(data.parts.held_out, _SAMPLE_ROWS)
    if answers is not None:
        found = _from_answers(data, spec, sample)
    elif is_judge:
        spec = spec.for_tokens(token_classes(given, data.labels, spec.classes))
        found = _from_scores(data, spec, token_scores(given, spec.classes), sample, "tokens")
    elif scores is not None:
        found = _from_scores(data, spec, scores, sample)
    elif spec.head is not None:
        found = _from_head(data, spec)
    elif spec.model is not None:
        found = _from_estimator(data, spec, sample)
    else:
        found = _fitted(data, spec, sample, rng)
    is_assumed = spec.classes is None and not is_missing and not is_judge
    if is_assumed and (spec.model is None or is_native(spec.model)):
        _require_class_order(found)
    return _completed(found, sample, spec.output)


def _require_one_way(scores: Any, answers: Any, spec: ModelSpec) -> None:
    ways = {"logits": scores, "predictions": answers, "head": spec.head, "model": spec.model}
    if len(given := [name for name, way in ways.items() if way is not None]) > 1:
        raise InputError(f"Give the base model one way, not as both {given[0]} and {given[1]}.")
    if spec.score_kind is not None and scores is None:
        raise InputError("score_kind= (--score-kind) has no effect without scores. Leave it out.")
    if spec.classes is not None and given in ([], ["model"]) and not is_native(spec.model):
        raise InputError(
            "classes= (--classes) has no effect without scores or a head. Leave it out."
        )


def _from_answers(data: Data, spec: ModelSpec, sample: Ints) -> Resolved:
    given, labels, rows = data.values.predictions, data.labels, data.parts.held_out
    if are_scores(take_rows(given, rows), labels, spec):
        raise InputError(
            "predictions= (--predictions) are a model's answers, one class per row, and have no "
            "threshold. Pass scores or log-probabilities as logits= (--scores)."
        )
    answers = as_answers(given, labels.values)
    for part in (rows, data.parts.test):
        require_answers(answers.take(part), "predictions")
    if spec.classes is None:
        classes = predicted_classes(labels, answers.take(rows), rows)
    else:
        classes = stated_classes(labels, spec.classes)
    codes = answer_codes(answers, classes)[sample]
    stored = BaseSpec(
        classes,
        score_columns=score_names(given) or None,
        score_kind="logits",
        typical_lead=answer_margin(
            codes, match_classes(labels, classes).codes[sample], len(classes)
        ),
        reads="answers",
        answer_spellings=tuple(map(str, answers.take(sample[codes >= 0]).values)),
    )
    rule = DecisionRule.of_classes(classes, spec, scores_decide=False)
    return _with_features(data, stored, rule, answer_scores(answers, classes), sample)


def _from_scores(
    data: Data,
    spec: ModelSpec,
    scores: Floats,
    sample: Ints,
    reads: Literal["scores", "tokens"] = "scores",
) -> Resolved:
    source = data.values.scores
    rule = DecisionRule.of_scores(data.labels, scores[data.parts.held_out], source, spec)
    stored = replace(_scores_spec(scores[sample], rule, source), reads=reads)
    if reads == "tokens":
        stored = replace(stored, score_columns=score_names(source) or None)
    return _with_features(data, stored, rule, scores, sample)


def _with_features(
    data: Data, stored: BaseSpec, rule: DecisionRule, scores: Floats, sample: Ints
) -> Resolved:
    """For a model that is known by its output, beside which the repair reads any features."""
    inputs = Inputs(features := data.features, scores)
    if (share := float(inputs.unanswered(data.parts.held_out).mean())) == 1:
        raise InputError(
            "No held-out row has an answer that is a class. Check how they are spelled."
        )
    stored, averaged = replace(stored, unanswered_share=share), thinned(sample, _AVERAGED_ROWS)
    withheld = withheld_beside(data, sample, stored, scores)
    is_empty = isinstance(features, np.ndarray) and features.shape[1:] in ((0,), (1,))
    if as_frame(features) is not None or (is_empty and not features[sample].any()):
        encoder = TableEncoder.fit(take_rows(features, sample), withheld.names)
        if (subjects := data.sampling.subjects) is not None and (
            stored.may_not_answer or log_of(data.table)
        ):
            # An item's text recurs with each repeat, but is no category, and must not be stored.
            once = sample[np.unique(subjects[sample], return_index=True)[1]]
            texts = TableEncoder.fit(take_rows(features, once), withheld.names).left_out
            encoder = replace(
                encoder.without(texts), left_out=tuple(dict.fromkeys(encoder.left_out + texts))
            )
        stored = replace(stored, encoder=encoder)
    elif not stored.may_not_answer:
        some, logits = FromScores(stored).read(inputs.take(averaged))
        if not sparse.issparse(some) and some.shape[1] <= _WIDEST_LAYER:
            stored = replace(stored, centres=Centres.of(some, logits))
    if share:
        mark = spread_of(FromScores(stored).read(inputs.take(averaged))[0])
        stored = replace(stored, unanswered_mark=mark)
    return Resolved(data, inputs, FromScores(stored), rule, withheld)


def spread_of(features: Any) -> float:
    """A row's typical distance from the mean, or 1 if there is none."""
    features = features.astype(np.float64)
    variances = (features**2).mean(axis=0) - features.mean(axis=0) ** 2
    return float(np.sqrt(max(variances.sum(), 0))) or 1.0


def _scores_spec(scores: Floats, rule: DecisionRule, source: Any) -> BaseSpec:
    kind: ScoreKind = "probabilities" if rule.kind == "probabilities" else "logits"
    spec = BaseSpec(rule.classes, score_columns=column_names(source), score_kind=kind)
    some = thinned(scores, _COMPARED_ROWS)
    seen = scores if scores.size <= _FLOOR_CELLS else some
    if rule.kind == "logits" and not (rule.is_single and rule.threshold):
        floor = floor_gap(seen)
        spec = replace(spec, typical_lead=typical_margin(some, floor), floor_gap=floor)
    return replace(spec, score_range=ScoreRange.of(spec.logits_of(seen)))


def _from_head(data: Data, spec: ModelSpec) -> Resolved:
    head = as_head(spec.head)
    features = _by_position(data, head.weight.shape[1], as_number)
    classes = model_classes(data.labels, len(head.bias), spec.classes)
    base = FromLayers(BaseSpec(classes, columns=column_names(features)), (head,))
    return Resolved(
        data, Inputs(features), base, DecisionRule.of_classes(classes, spec), Withheld()
    )


def _from_estimator(data: Data, spec: ModelSpec, sample: Ints) -> Resolved:
    from worstgroup.models.estimators import Estimator  # scikit-learn is slow to import
    from worstgroup.models.sklearn_models import from_estimator

    numbered = count_classes(spec.model) if is_native(spec.model) else 0
    classes = model_classes(data.labels, numbered, spec.classes) if numbered else ()
    estimator = Estimator.of(spec.model, classes)
    inputs = Inputs(_read_by(estimator, data))
    rows = take_rows(inputs.data, sample)
    base = from_estimator(estimator, rows, own_decisions=spec.threshold is None)
    ignored = ignored_by(base, inputs, data, sample)
    if base.spec.encoder is not None:
        base = replace(base, spec=replace(base.spec, encoder=base.spec.encoder.without(ignored)))
    rule = DecisionRule.of_classes(base.spec.classes, spec, own=base.spec.own_rule)
    if spec.threshold is not None and not estimator.gives_probabilities:
        rule = replace(rule, kind="points", is_single=True)  # of its decision function
    return Resolved(data, inputs, base, rule, Withheld(ignored=ignored))


def _fitted(data: Data, spec: ModelSpec, sample: Ints, rng: np.random.Generator) -> Resolved:
    from worstgroup.models.sklearn_models import fit_base_model

    inputs, withheld = Inputs(data.features), withheld_beside(data, sample)
    base, data = fit_base_model(data, withheld.names, rng)
    rule = DecisionRule.of_classes(base.spec.classes, spec)
    return Resolved(data, inputs, base, rule, withheld, is_fitted_here=True)


def _read_by(estimator: "Estimator", data: Data) -> Any:
    """The part of the data that a user's classifier takes, with the values that it learnt."""
    table, typer = data.table, estimator.learnt.typed
    if estimator.width and not (estimator.width == 1 and table.features is None):
        return _by_position(data, estimator.width, typer)
    if table.features is not None:
        return data.features
    if estimator.names is None:
        is_narrowed = estimator.reads_texts or estimator.width or data.roles.columns
        return data.select(data.free_columns if is_narrowed else data.unnamed_columns, typer)
    if data.roles.columns or data.roles.ignore:
        raise InputError(
            "The model picks its own columns, so columns= (--features) and ignore= (--ignore) have "
            "no effect."
        )
    if column_names(table.whole) is None:
        return table.whole
    # LightGBM turns spaces into underscores.
    spelled = {name.replace(" ", "_"): name for name in table.names if " " in name}
    return data.select((n if table.has(n) else spelled.get(n, n) for n in estimator.names), typer)


def _by_position(data: Data, width: int, typer: Typer) -> Any:
    """For a model that was fitted on a matrix, which may read an attribute too."""
    if data.table.features is not None or data.roles.vectors is not None:
        if data.matrix[1] is not None:
            require_same_width(data.features, width)
        return data.features
    is_listed = isinstance(data.roles.columns, Names) or len(data.free_columns) == width
    names = data.free_columns if is_listed else data.unnamed_columns
    if len(names) != width:
        raise InputError(
            f"The model takes {width} unnamed columns, but the table gives {len(names)}: "
            f"{listing(names)}. List them in the model's order, with columns= (--features)."
        )
    return data.select(names, typer)


def _require_class_order(found: Resolved) -> None:
    """Where the order of the model's outputs was assumed."""
    data, inputs, base, rule, *_ = found
    rows, subjects = thinned(data.parts.held_out, _CHECKED_ROWS), data.sampling.subjects
    if subjects is not None:  # their rows are not separate evidence
        rows = rows[np.unique(subjects[rows], return_index=True)[1]]
    labels = Column(rule.classes, match_classes(data.labels, rule.classes).codes[rows])
    if inputs.scores is not None:
        rule.require_order(labels, inputs.scores[rows])
    else:
        require_class_order(labels, rule.checked().decide_logits(base.logits(inputs, rows)))


def _completed(found: Resolved, sample: Ints, output: LabelOutput | None) -> Resolved:
    """With the threshold and the features' origin in the stored record, and notes on both."""
    data, inputs, base, rule, withheld, _ = found
    if rule.checked().kind == "points":
        margins = np.diff(base.logits(inputs, sample))
        rule = replace(rule, scale=2 / (float(np.abs(margins - margins.mean()).mean()) or 1.0))
    if inputs.scores is not None and rule.threshold is not None:
        scores = inputs.scores[sample]
        scores = scores[~unanswered(scores)]
        differs = rule.decide_logits(base.spec.logits_of(scores)) != rule.decide(scores)
        if differs.mean() > _MOST_NEAR_TIES and differs.sum() > 1:
            raise InputError(
                "Many scores are too close to the threshold to tell apart from it in floating "
                "point. Pass them on a wider scale, such as their logarithms, with the threshold "
                "on that scale."
            )
    is_table = as_frame(inputs.data) is not None
    spec = replace(
        base.spec,
        threshold=rule.stored_threshold,
        output=output,
        network=inputs.data.network if isinstance(inputs.data, StoredFeatures) else None,
        vector_column=None if is_table else data.matrix[1],
        boolean_columns=_boolean_columns(inputs.data),
        needs_double=base.spec.encoder is None and _needs_double(base, inputs, sample),
    )
    if rule.scores_decide and (inputs.scores is not None or rule.threshold is not None):
        data = data.noting(rule.note())
    data = data.noting(*answer_notes(spec, inputs.unanswered(data.parts.used)))
    data = data.noting(*(column_notes(spec, withheld) if is_table or spec.vector_column else ()))
    data = replace(data, warnings=(*withheld.warnings(), *data.warnings))
    return found._replace(data=data, base=replace(base, spec=spec), rule=rule)


def _boolean_columns(features: Any) -> tuple[str, ...]:
    types = {} if (frame := as_frame(features)) is None else frame.schema
    return tuple(str(name) for name, dtype in types.items() if dtype == nw.Boolean)


def _needs_double(base: BaseModel, inputs: Inputs, sample: Ints) -> bool:
    """Whether a feature is very large, or large beside its range, as 20240101 is."""
    features, _ = base.read(inputs.take(thinned(sample, _AVERAGED_ROWS)))
    if sparse.issparse(features) or features.dtype != np.float64:
        return False
    sizes, ranges = np.abs(features).max(axis=0), np.ptp(features, axis=0)
    return bool(
        ((sizes > _SINGLE_WHOLE) | ((ranges > 0) & (sizes > _SINGLE_RANGES * ranges))).any()
    )
