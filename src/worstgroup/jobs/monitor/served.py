"""What a monitor takes from a run: its groups, its baseline, and its decisions on the log."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.core.goal import Goal
from worstgroup.core.groups import IN_NO_GROUP
from worstgroup.core.types import Floats, Mask
from worstgroup.evaluation.audit import AuditRecord
from worstgroup.evaluation.intervals import Interval
from worstgroup.inputs.arrays import as_numbers
from worstgroup.inputs.attributes import edges_of
from worstgroup.jobs.predict import predict
from worstgroup.models.new_rows import new_table, scores_in
from worstgroup.models.scores import ROUNDING
from worstgroup.results.loading import load
from worstgroup.results.multilabel.repair import MultilabelRepair
from worstgroup.results.repair import RepairResult

Counts = dict[str, tuple[float, float]]
"""The hits and the size of each group, by its name."""

_PREFIX = "\0served "


def as_run(run: Any, labels: Any) -> RepairResult:
    """A monitor reports a broken score, so the run must not refuse one."""
    run = load(run) if isinstance(run, str | PathLike) else run
    if isinstance(run, MultilabelRepair) and isinstance(labels, str) and labels in run.labels:
        run = run._served[labels]
    if not isinstance(run, RepairResult):
        raise InputError(
            "run= (--run) must be the repair of one label, or its folder. Name that label."
        )
    return replace(run, base_model=replace(run.base_model, checks_scores=False))


def defaults_of(run: RepairResult | None, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that watch a run as it was judged."""
    if run is None:
        return {}
    own = run.base_model.spec.threshold
    if arguments["threshold"] not in (None, own and own.value):
        raise InputError(
            "The run decides at its own threshold. Leave out threshold= (--threshold)."
        )
    goal = replace(run.selection.goal, max_review_rate=None, reviewer_accuracy=None)
    found: dict[str, Any] = {"goal": goal}
    if (audit := run.after) is None:
        return found
    values: dict[str, list[Any]] = {}
    for group in audit.groups:
        for name, value in group.attributes.items():
            values.setdefault(name, []).extend([value] * (value is not None))
    is_apart = len(values) > 1 and all(len(group.attributes) == 1 for group in audit.groups)
    is_membership = any(each.is_identity for each in audit.aucs)
    is_membership |= any(IN_NO_GROUP in group.name for group in audit.groups)
    named = arguments["attributes"]
    named = list(values) if named is None else [named] if isinstance(named, str) else named
    edges = {n: edges_of(values[n]) for n in values if isinstance(named, list) and n in named}
    return found | {
        "attributes": list(values) or None,
        "grouping": "membership" if is_membership else "separate" if is_apart else "crossed",
        "by_class": any(group.label is not None for group in audit.groups),
        "bins": {name: each for name, each in edges.items() if each} or None,
        "positive": audit.rule and audit.rule.positive,
    }


def outputs(run: RepairResult, rows: Any, scores: Any) -> pl.DataFrame:
    """The repair's decisions and scores on some rows, and its base model's decisions."""
    spec, has_risk = run.base_model.spec, run.risk is not None
    given = {"predictions" if spec.reads == "answers" else "scores": scores}
    is_usable = np.ones(1, bool)
    original = replace(run, correction=spec.unchanged(run.correction.width), review_rule=None)
    try:
        with warnings.catch_warnings(action="ignore"):  # of what the checks of the inputs will say
            if spec.score_kind and spec.reads == "scores":
                table = new_table(run.base_model, rows, scores)
                if (values := scores_in(spec, table, scores)) is not None:
                    values = as_numbers(values, "scores").reshape(len(table), -1)
                    is_usable = are_usable(values, spec.score_kind == "probabilities")
                    given = {"scores": np.where(is_usable[:, None], values, 0.5)}
            new, old = predict(run, rows, risk=has_risk, **given), predict(original, rows, **given)
    except InputError as error:
        raise InputError(
            f"The run cannot decide the log's rows. {error.message} If the log has the decisions "
            "that were served, name them with predictions= (--predictions)."
        ) from error
    own = pl.col("risk") if has_risk else pl.selectors.starts_with("p_")
    own = (
        pl.when(pl.Series(np.broadcast_to(is_usable, len(new))))
        .then(own.fill_null(0.5))
        .name.keep()
    )
    found: pl.DataFrame = new.select("prediction", own, against=old["prediction"])
    return found.rename(lambda name: _PREFIX + name)


def are_usable(scores: Floats, is_probability: bool) -> Mask:
    """For each row of a matrix."""
    is_within = np.abs(scores - 0.5) <= 0.5 + ROUNDING if is_probability else scores < np.inf
    return np.asarray(is_within.all(axis=1))


def roles_of(run: RepairResult, columns: list[str]) -> dict[str, Any]:
    """The arguments that read those `outputs`."""
    first, *scores, last = (name for name in columns if name.startswith(_PREFIX))
    classes = run.classes[::-1] if run.risk and not run.risk.positive else run.classes
    reading = {"classes": classes, "score_kind": "probabilities", "threshold": None}
    return {"predictions": first, "scores": scores, "against": last, **reading}


def baseline_of(run: RepairResult, goal: Goal) -> tuple[Counts, Counts]:
    """The goal's figures on the run's test rows, and their selection rates."""
    if (audit := run.after) is None or goal.measure != audit.goal.measure:
        why = "has no test rows" if audit is None else f"was judged by {audit.goal.name}"
        raise InputError(
            f"The run {why}, so it is no baseline. Name one, with baseline= (--baseline)."
        )
    return _figures(audit), {
        gap.name: (gap.figure * gap.effective_size, gap.effective_size)
        for gap in audit.gaps
        if gap.metric == "selection_rate" and gap.figure is not None and gap.effective_size
    } | _overall_rate(audit)


def _figures(audit: AuditRecord) -> Counts:
    score = audit.goal.measure.score
    found = {
        group.name: _counts(score(group.value), (*map(score, group.interval),), group.size)
        for group in audit.groups
        if group.value is not None
    }
    if audit.goal.measure.is_per_class:
        found["all rows"] = _counts(audit.accuracy, audit.accuracy_interval, audit.size)
    return found


def _overall_rate(audit: AuditRecord) -> Counts:
    size = _counts(audit.accuracy, audit.accuracy_interval, audit.size)[1]
    return {} if audit.alert_rate is None else {"all rows": (audit.alert_rate * size, size)}


def _counts(share: float, interval: Interval | Any, most: int) -> tuple[float, float]:
    """Of a plain sample whose interval would be as wide, which allows for weights and subjects."""
    middle, half = sum(interval) / 2, abs(interval[1] - interval[0]) / 2
    size = min(most, 4 * middle * (1 - middle) / max(half, 1e-9) ** 2)
    return share * size, size
