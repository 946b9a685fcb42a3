"""Hand the repairs of several labels to the user's own stack, with every output kept."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from worstgroup.core.correction import Correction, Head
from worstgroup.core.errors import (
    InputError,
    listing,
    require_choice,
    require_torch,
)
from worstgroup.core.notes import Note
from worstgroup.core.types import FilePath
from worstgroup.evaluation.comparison import Verdict
from worstgroup.export import files, sql
from worstgroup.export.formula import formula_of, score_of
from worstgroup.export.layer import LinearRepair
from worstgroup.export.multilabel import LabelRepairs, stacked
from worstgroup.models.multilabel import binary_estimators
from worstgroup.results import export as single
from worstgroup.results.multilabel.run import MultilabelRun
from worstgroup.results.repair import RepairResult
from worstgroup.storage.files import write_file


def merge_into(run: MultilabelRun, model: Any, *, allow_worse: bool = False) -> Any:
    """See `MultilabelRepair.merge_into`."""
    _require_servable(run, allow_worse)
    if not single.is_module(model):
        return _merged_estimator(run, model)
    if len(run.outputs) == 1:
        return single.merge_into(_first(run), model, allow_worse=True)
    from worstgroup.neural.export.module import merge_module

    return merge_module(label_repairs(run), model, _first(run).base_model.spec.network)


def export(
    run: MultilabelRun,
    path: FilePath,
    to: str,
    model: Any = None,
    *,
    allow_pickle: bool = False,
    allow_worse: bool = False,
    overwrite: bool = False,
) -> list[str]:
    """See `MultilabelRepair.export`. Returns what its user must know to serve the export."""
    require_choice("export format", to, get_args(single.Target))
    _require_servable(run, allow_worse)
    path, spec = Path(path), _first(run).base_model.spec
    given = {k: t.value for k, each in run.items() if (t := each.base_model.spec.threshold)}
    told = ", ".join(f"{value:g} for {label!r}" for label, value in given.items())
    notes: list[str] = [Note("thresholds", f"Keep your thresholds: {told}.")] * bool(given)
    if to == "transformers":
        return [*_to_transformers(run, path, model, allow_pickle, overwrite), *notes]
    single.require_writable(to, model)
    if to == "sklearn":
        content = files.as_pickle(_merged_estimator(run, model))
    elif to == "sql" or (to == "onnx" and spec.encoder is not None):
        content, notes = _of_columns(run, to)
    else:
        content = _of_features(run, to)
    write_file(path, content, overwrite=overwrite)
    return notes


def label_repairs(run: MultilabelRun) -> LabelRepairs:
    single.require_own_features(_first(run))
    parts = {run.outputs.index(label): _linear(each) for label, each in run._served.items()}
    heads, head = [part.head for _, part in sorted(parts.items()) if part.head], run.base_head
    if head is None and len(heads) == len(run.outputs) and not _first(run).base_model.hidden:
        head = stacked(heads)
    thresholds = [run.thresholds.get(name, 0.5) for name in run.outputs]
    return LabelRepairs.of(parts, run.outputs, head, thresholds)


def _header(run: MultilabelRun) -> dict[str, str]:
    return {"method": _first(run).method} | run._provenance()


def _first(run: MultilabelRun) -> RepairResult:
    return run._served[run.labels[0]]


def _linear(result: RepairResult) -> LinearRepair:
    """A label that was left as it was keeps its weights exactly."""
    repair = single.linear_repair(result, allow_worse=True)
    if result.selection.chosen.source != "original":
        return repair
    return replace(repair, correction=Correction.zero(2, repair.correction.width))


def _require_servable(run: MultilabelRun, allow_worse: bool) -> None:
    for each in run.values():
        single.require_servable(each, "model")
    worse = [
        label
        for label, each in run._served.items()
        if each.verdict is Verdict.WORSE and not (each.before and each.before.broken_limits)
    ]
    if worse and not allow_worse:
        raise InputError(
            f"The repair made {listing(worse)} worse on the test rows. Leave that as it was with "
            "only() (--confirmed-only) or, to serve it, pass allow_worse=True (--allow-worse)."
        )


def _to_transformers(
    run: MultilabelRun, path: Path, model: Any, allow_pickle: bool, overwrite: bool
) -> list[str]:
    options = {
        "allow_pickle": allow_pickle or _first(run).base_model.allows_pickle,
        "overwrite": overwrite,
    }
    if len(run.outputs) == 1:
        return single.export(_first(run), path, "transformers", model, allow_worse=True, **options)
    require_torch("Exporting a transformers model")
    from worstgroup.neural.export.folder import export_transformers

    files.EXPORT.require_place(path, overwrite=overwrite)
    about = {
        **_header(run),
        "verdicts": {label: str(each.verdict) for label, each in run._served.items()},
        "labels": run.outputs,
        "thresholds": run.thresholds,
    }
    network = _first(run).base_model.spec.network
    return [*export_transformers(label_repairs(run), network, model, path, about, **options)]


def _merged_estimator(run: MultilabelRun, model: Any) -> Any:
    """Whatever the model's kind, a MultiOutputClassifier can decide at each label's threshold."""
    from sklearn.multioutput import MultiOutputClassifier  # scikit-learn is slow to import
    from sklearn.pipeline import make_pipeline

    from worstgroup.export.sklearn_model import merge_estimator, with_own_threshold
    from worstgroup.models.estimators import unwrap

    if _first(run).base_model.spec.score_kind is not None:
        raise InputError(
            "The repair was made from scores, which a scikit-learn classifier cannot take. Export "
            "to sql or onnx, serve worstgroup.load(run).predict, or repair again with model=."
        )
    if model is None:
        parts = [single.wrapped(each, None) for each in run._served.values()]
        (whole := MultiOutputClassifier(parts[0])).estimators_ = parts
        return whole
    run._opened(model)  # which refuses another model
    own, (steps, final) = binary_estimators(model), unwrap(deepcopy(model))
    (whole := MultiOutputClassifier(final.estimator)).estimators_ = list(final.estimators_)
    for label, each in run._served.items():
        base, place = each.base_model, run.outputs.index(label)
        if not merge_estimator(_linear(each), part := whole.estimators_[place], base.hidden):
            break
        if base.spec.threshold is not None:
            whole.estimators_[place] = with_own_threshold(part, base.spec.threshold, each.classes)
    else:
        return make_pipeline(*steps, whole) if steps else whole
    # A wrapper takes the model's own input, so each label keeps the steps before it.
    served = (run._served.get(name) for name in run.outputs)
    whole.estimators_ = [
        deepcopy(part) if each is None else single.merge_into(each, part, allow_worse=True)
        for each, part in zip(served, own, strict=True)
    ]
    return whole


def _corrections(run: MultilabelRun) -> list[Correction]:
    """As `predict` applies them."""
    for each in run._served.values():
        _linear(each)  # which refuses one that is not linear
    found = (each.correction for each in run._served.values())
    return [each for each in found if isinstance(each, Correction)]


def _of_columns(run: MultilabelRun, to: str) -> tuple[bytes, list[str]]:
    pairs = zip(run._served.items(), _corrections(run), strict=True)
    formulas = {
        label: formula_of(correction, each.base_model) for (label, each), correction in pairs
    }
    notes = [line for each in formulas.values() for line in each.describe_score()]
    if to == "sql":
        return sql.label_columns(formulas, _header(run)).encode(), notes
    from worstgroup.export.onnx_graphs import labels_of_table

    return labels_of_table(formulas, run._offsets(run.labels), _header(run)), notes


def _of_features(run: MultilabelRun, to: str) -> bytes:
    repair, base = label_repairs(run), _first(run).base_model
    dtype = np.float64 if base.spec.needs_double else np.float32
    merged = None if repair.head is None else repair.correction.merge(repair.head)
    if base.hidden or base.spec.needs_estimator:
        raise InputError("Each label's model has steps before its last layer. Export to sklearn.")
    if to == "head":
        if merged is None:
            raise InputError(
                "The repair knows no whole head to merge into. Export to onnx, merge it into the "
                "model itself, or repair again with head=."
            )
        return files.as_safetensors(merged, run.outputs, dtype, _header(run), "labels")
    from worstgroup.export.onnx_graphs import labels_of_matrix

    if merged is not None:
        offsets = run._offsets(run.outputs)
        return labels_of_matrix(
            Head(merged.weight, merged.bias - offsets),
            (),
            run.outputs,
            offsets,
            dtype,
            _header(run),
        )
    corrections, bases = _corrections(run), [each.base_model for each in run.values()]
    pairs = list(zip(corrections, bases, strict=True))
    heads = [c.merge(b.head) if b.head else Head(c.weight, c.bias) for c, b in pairs]
    scores = [score_of(b.spec, c.scale) for c, b in pairs if b.head is None]
    return labels_of_matrix(
        stacked(heads), scores, run.labels, run._offsets(run.labels), dtype, _header(run)
    )
