"""Hand a repair to the user's own stack: merged into their model, or as a file."""

import sys
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from worstgroup.core.columns import find_values
from worstgroup.core.correction import Correction, Head
from worstgroup.core.errors import (
    InputError,
    MissingExtraError,
    listing,
    require_choice,
    require_torch,
)
from worstgroup.core.notes import Note, warn
from worstgroup.core.types import FilePath, Floats, Ints, Value
from worstgroup.evaluation.comparison import Verdict
from worstgroup.export import files, sql
from worstgroup.export.formula import Category, Score, answer_term, formula_of, mark_term, score_of
from worstgroup.export.layer import LinearRepair, at_threshold
from worstgroup.export.multilabel import LabelRepairs
from worstgroup.methods.fitting.risk import Risk
from worstgroup.models.boosters import is_native
from worstgroup.results.prediction import risks_of
from worstgroup.results.provenance import facts
from worstgroup.results.repair_advice import advises_against, lacks_threshold
from worstgroup.results.run import Run
from worstgroup.storage.files import write_file

Target: TypeAlias = Literal["transformers", "sklearn", "onnx", "sql", "head"]


def merge_into(result: Run, model: Any, *, allow_worse: bool = False) -> Any:
    """See `RepairResult.merge_into`."""
    require_servable(result, "model")
    repair = linear_repair(result, allow_worse)
    if not is_module(model):
        return _merge_estimator(result, repair, model, allow_worse)
    from worstgroup.neural.export.module import merge_module

    require_own_features(result)
    _without_review(result, allow_worse)
    return merge_module(_among_outputs(result, repair), model, result.base_model.spec.network)


def export(
    result: Run,
    path: FilePath,
    to: str,
    model: Any = None,
    *,
    allow_pickle: bool = False,
    allow_worse: bool = False,
    risk: bool = False,
    overwrite: bool = False,
) -> list[str]:
    """See `RepairResult.export`. Returns what its user must know to serve the export."""
    require_choice("export format", to, get_args(Target))
    require_servable(result, to if model is None else "model")
    repair, path = linear_repair(result, allow_worse), Path(path)
    notes = _threshold_notes(result)
    if risk and to not in ("sql", "onnx"):
        raise InputError(
            f"An export to {to} holds the decisions alone. For risks, export to sql or onnx, or "
            "use the run's predict_risk."
        )
    risks = risks_of(result) if risk else None
    if to in ("transformers", "head"):
        _without_review(result, allow_worse)
    if to == "transformers":
        return [*_export_transformers(result, repair, path, model, allow_pickle, overwrite), *notes]
    require_writable(to, model)
    if to == "sklearn":
        copy = (
            wrapped(result, None)
            if model is None
            else _merge_estimator(result, repair, model, allow_worse)
        )
        content = files.as_pickle(copy)
    elif to == "sql" or (to == "onnx" and result.base_model.spec.encoder is not None):
        content, notes = _of_columns(result, to, risks)
    else:
        content = _of_features(result, repair, to, risks)
        if result.base_model.spec.needs_double:
            notes.append("Pass the features as float64: float32 cannot tell their values apart.")
    write_file(path, content, overwrite=overwrite)
    return notes


def header(result: Run) -> dict[str, str]:
    """What every export says of the run that it came from."""
    about = {"method": result.method, "verdict": str(result.verdict)}
    return about | {"goal": str(result.selection.goal)} | facts(result.provenance)


def is_module(model: Any) -> bool:
    """Without importing torch: whoever holds one of its models has done so."""
    return "torch.nn" in sys.modules and isinstance(model, sys.modules["torch.nn"].Module)


def require_writable(to: str, model: Any) -> None:
    """For a format that is one file."""
    if model is not None and to != "sklearn":
        raise InputError(f"The model has no effect on an export to {to}. Leave it out.")
    if to == "onnx" and not find_spec("onnx"):
        raise MissingExtraError("onnx", "Exporting to ONNX")


def require_servable(result: Run, to: str) -> None:
    """A judge has no layer to merge into, and only this package reads its top tokens."""
    if result.uses_extra_features:
        raise InputError(
            "This repair reads a second embedding, which no merged model or export has. Serve it "
            "with worstgroup.load(run).predict, or repair again without extra_features."
        )
    spec = result.base_model.spec
    formats = ("sklearn", "sql", "onnx") if spec.reads == "answers" else ("sklearn",)
    if spec.may_not_answer and to not in formats:
        raise InputError(
            "This repair reads a judge's output, and knows what to do with no answer, which such "
            "an export cannot. Serve it with worstgroup.load(run).predict or, for one label, "
            f"export to {' or '.join(formats)} with no model."
        )


def _threshold_notes(result: Run) -> list[str]:
    if (threshold := result.base_model.spec.threshold) is None:
        return []
    unit = "probability" if threshold.is_probability else "score"
    return [
        f"Keep your threshold: a {unit} of {threshold.value:g} or more is "
        f"{result.classes[threshold.positive]!r}."
    ]


def linear_repair(result: Run, allow_worse: bool) -> LinearRepair:
    correction: object = result.correction
    if not isinstance(correction, Correction):
        raise InputError(
            f"This repair by {result.method} is not a linear head, so it cannot merge into a "
            "model. The run still saves and predicts: serve it with worstgroup.load(run).predict, "
            "or repair with another method."
        )
    is_excused = allow_worse or (result.before and result.before.broken_limits)
    if result.verdict is Verdict.WORSE and not is_excused:
        raise InputError(
            "This repair made the worst group worse on the test rows. Keep the original model or, "
            "to serve it all the same, pass allow_worse=True (--allow-worse)."
        )
    if advice := advises_against(result):
        text = f"This repair's own report advises against serving it: {advice}"
        # Whoever names the method threshold asks for their own model, at another threshold.
        if not allow_worse and result.method != "threshold":
            raise InputError(
                f"{text} To serve it all the same, pass allow_worse=True (--allow-worse)."
            )
        if not allow_worse or lacks_threshold(result):
            warn(Note("needs-threshold" if lacks_threshold(result) else "advice-against", text))
    base = result.base_model
    served = at_threshold(correction, base.spec.threshold)
    return LinearRepair(served, result.classes, base.head, base.spec.centres)


def _among_outputs(result: Run, repair: LinearRepair) -> LinearRepair:
    """The repair of one label of a multi-label network leaves the others as they are."""
    output = result.base_model.spec.output
    if output is None or len(output.names) == 1:
        return repair
    return LabelRepairs.of({output.place: repair}, output.names)


def _without_review(result: Run, allow_worse: bool) -> None:
    """For a merge or a format that holds the model's decisions alone."""
    if result.review_rule is None:
        return
    advice = "Ask the run's needs_review for those rows, or export to onnx or sql, which mark them."
    if result.change and result.change.verdict is Verdict.WORSE and not allow_worse:
        raise InputError(
            "A merged model or a head cannot say which rows to review, and without reviewers this "
            f"repair made the worst group worse. {advice} To serve it all the same, pass "
            "allow_worse=True (--allow-worse)."
        )
    text = "The result gives the repair's decisions, but cannot say which rows to review, and the "
    warn(Note("review-left-out", f"{text}verdict holds only with reviewers. {advice}"))


def _merge_estimator(result: Run, repair: LinearRepair, model: Any, allow_worse: bool) -> Any:
    from worstgroup.export.sklearn_model import merge_estimator, with_own_threshold

    copy, base = deepcopy(model), result.base_model
    if (is_native(model) and base.spec.needs_estimator) or not merge_estimator(
        repair, copy, base.hidden
    ):
        return wrapped(result, copy)
    if base.spec.probe is not None:
        base.with_model(model)  # which refuses another
    _without_review(result, allow_worse)
    threshold = base.spec.threshold
    return copy if threshold is None else with_own_threshold(copy, threshold, result.classes)


def wrapped(result: Run, model: Any) -> Any:
    from worstgroup.export.wrapper import RepairedClassifier

    base, scored_by, order = result.base_model, None, None
    cause, usage = "This model has no linear head to merge into", "what the model takes"
    if base.spec.reads == "answers":
        cause, usage = "A judge has no model to merge into", "the features and then its answers"
    elif base.spec.score_kind is not None:
        cause = "The repair was made from scores and knows no linear head to merge into"
        usage = "the features and logits=" if model is None else "the repair's features"
        if model is not None:
            scored_by, order = model, _score_order(result.classes, model)
    elif model is not None:
        base = base.with_model(model)
    elif base.spec.needs_estimator and base.estimator is None:
        raise InputError(
            "This repair needs its scikit-learn model, which a run does not store. Pass it as "
            "model= (--model)."
        )
    else:
        cause, usage = "There is no model to merge into", "the repair's features"
    text = f"{cause}, so the result is a wrapper. It needs worstgroup installed, and takes {usage}."
    warn(Note("wrapper", text))
    # Nothing about single rows should travel with a deployed model.
    suspected = tuple(replace(group, rows=None) for group in result.suspected)
    bare = replace(result, rows={}, spread_attributes={}, heaviest_rows=(), suspected=suspected)
    return RepairedClassifier(
        replace(bare, base_model=base), scored_by, base.spec.score_kind, order
    )


def _score_order(classes: Sequence[Value], model: Any) -> Ints:
    order = find_values(classes, np.asarray(model.classes_).tolist())
    if sorted(order) != list(range(len(model.classes_))):
        raise InputError(
            f"The repair is for a model with the classes {listing(classes)}. Pass the model that "
            "was repaired."
        )
    return np.array(order)


def _export_transformers(
    result: Run, repair: LinearRepair, path: Path, model: Any, allow_pickle: bool, overwrite: bool
) -> list[str]:
    require_torch("Exporting a transformers model")
    from worstgroup.neural.export.folder import export_transformers

    files.EXPORT.require_place(path, overwrite=overwrite)
    require_own_features(result)
    allow_pickle = allow_pickle or result.base_model.allows_pickle
    about: dict[str, Any] = {
        **header(result),
        "classes": result.classes,
    }
    if (threshold := result.base_model.spec.threshold) is not None:
        about |= {"threshold": threshold.value, "positive": result.classes[threshold.positive]}
    options = {"allow_pickle": allow_pickle, "overwrite": overwrite}
    network = result.base_model.spec.network
    repair = _among_outputs(result, repair)
    return [*export_transformers(repair, network, model, path, about, **options)]


def _of_columns(result: Run, to: str, risk: Risk | None) -> tuple[bytes, list[str]]:
    """SQL or a graph that reads a table's columns, and what its score columns must hold."""
    assert isinstance(result.correction, Correction)
    formula = formula_of(result.correction, result.base_model, result.review_rule)
    if risk is not None:
        zero = Correction.zero(2, result.correction.width)
        formula = replace(formula, risk=(risk, formula_of(zero, result.base_model)))
    if to == "sql":
        return sql.expression(formula, header(result)).encode(), formula.describe_score()
    from worstgroup.export.onnx_graphs import of_table

    return of_table(formula, _offsets(result), header(result)), formula.describe_score()


def _of_features(result: Run, repair: LinearRepair, to: str, risk: Risk | None) -> bytes:
    """A head or a graph that reads the features as a matrix."""
    require_own_features(result)
    correction, base = result.correction, result.base_model
    assert isinstance(correction, Correction)
    dtype = np.float64 if base.spec.needs_double else np.float32
    if repair.head is not None and (base.hidden or base.spec.needs_estimator):
        text = (
            "The file holds the last layer alone: it takes the output of the model's earlier "
            "steps, not raw rows. For the whole model, export to sklearn."
        )
        warn(Note("last-layer-alone", text))
    if to == "head":
        if repair.head is None:
            raise InputError(
                "The repair was made from scores, so it knows no head to merge into. Export to "
                "onnx, merge it into the model itself, or repair again with head=."
            )
        return files.as_safetensors(
            repair.correction.merge(repair.head), result.classes, dtype, header(result)
        )
    from worstgroup.export.onnx_graphs import Extras, of_matrix

    head, spec = Head(correction.weight, correction.bias), base.spec
    score: Score | Category | None = None
    if repair.head is not None:
        head = correction.merge(repair.head)
    elif spec.reads == "answers":
        score = answer_term(spec, correction)
    else:
        score = score_of(base.spec, correction.scale)
        text = (
            "The repair was made from scores and knows no head to merge into, so the graph is a "
            "wrapper: it takes base_logits, with one column per class, as well as the features."
        )
        warn(Note("wrapper", text))
    mark = mark_term(spec, np.ones(1)) if spec.unanswered_mark else None
    extras = Extras(result.review_rule, mark, risk, repair.head, header(result))
    return of_matrix(head, score, result.classes, _offsets(result), dtype, extras)


def _offsets(result: Run) -> Floats:
    """For a graph's probabilities. A threshold in points has no meaning for those."""
    threshold = result.base_model.spec.threshold
    is_moved = threshold is not None and threshold.is_probability
    return threshold.offsets if threshold and is_moved else np.zeros(len(result.classes))


def require_own_features(result: Run) -> None:
    if result.base_model.spec.encoder is not None:
        raise InputError(
            "This repair reads table columns that worstgroup encodes, so no last layer can serve "
            "it alone. Export to sql or onnx, or to sklearn, which gives a wrapper."
        )
