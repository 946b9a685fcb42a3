"""Several labels: one split, and then the usual repair of each."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from worstgroup.core.errors import InputError, naming
from worstgroup.core.executors import in_order
from worstgroup.core.goal import Goal, as_goal
from worstgroup.core.notes import Note
from worstgroup.core.splits import Splitter, seeded
from worstgroup.core.types import Progress
from worstgroup.inputs.data import Data
from worstgroup.jobs.repair.judge import Contender, judge
from worstgroup.jobs.repair.prepare import Task
from worstgroup.methods.details import Details
from worstgroup.methods.selection.choice import Point, Selection
from worstgroup.models.multilabel import (
    binary_problems,
    checked_rows,
    per_label,
    require_label_order,
    whole_head,
)
from worstgroup.models.spec import ModelSpec
from worstgroup.results.multilabel.repair import MultilabelRepair
from worstgroup.results.repair import RepairResult
from worstgroup.results.repair_record import Seen

_FEWEST_ROWS = 10  # held out, both with a label and without it

Prepare = Callable[[Data, ModelSpec, Goal, np.random.Generator], Task]
Fit = Callable[[Task, np.random.Generator], RepairResult]


def repair_labels(
    data: Data, arguments: Mapping[str, Any], prepare: Prepare, fit: Fit, progress: Progress
) -> MultilabelRepair:
    """`arguments` are those of `repair`. Every label is checked before any is fitted."""
    labels = list(data.label_columns)
    spec = ModelSpec.of({**arguments, "threshold": None}).for_data(data)
    goals = per_label(arguments["goal"], labels, "goal")
    for_split, for_method = seeded(arguments["random_state"]).spawn(2)
    draw = partial(Splitter.for_repair, needs_training=not spec.is_given(data))
    data, tasks = data.with_split(draw, for_split, None), dict[str, Task]()
    problems = zip(
        binary_problems(data, arguments).items(), for_split.spawn(len(labels)), strict=True
    )
    for (label, problem), rng in problems:
        progress("Reading each label's model", len(tasks), len(labels))
        with naming(label):
            goal = as_goal(goals[label], arguments["max_accuracy_drop"])
            if goal.max_review_rate is not None:
                raise InputError(
                    "max_review_rate= (--max-review-rate) is for one label. Name that one alone."
                )
            tasks[label] = prepare(*problem, goal, rng)
    if spec.model is not None and spec.classes is None:
        rows = checked_rows(data)
        outputs = [np.diff(task.base.logits(task.inputs, rows)) for task in tasks.values()]
        require_label_order(data, rows, np.hstack(outputs))

    results, refusals = dict[str, RepairResult](), list[InputError]()
    jobs = zip(tasks.values(), for_method.spawn(len(labels)), strict=True)
    # One label's products are too small to share among cores, so the labels share them.
    with threadpool_limits(1, "blas"), warnings.catch_warnings():
        for label, found in zip(labels, in_order(None, partial(_tried, fit), jobs), strict=True):
            if isinstance(found, InputError):  # one rare label must not stop the others
                refusals.append(found)
                found = _unrepaired(tasks[label], found)
            results[label] = found
            progress("Repairing each label", len(results), len(labels))
    if len(refusals) == len(labels):
        raise refusals[0]
    return MultilabelRepair(results, None if spec.head is None else whole_head(spec.head))


def _tried(fit: Fit, job: tuple[Task, np.random.Generator]) -> RepairResult | InputError:
    try:
        _require_rows(job[0])
        return fit(*job)
    except InputError as error:
        return error


def _require_rows(task: Task) -> None:
    counts = np.bincount(task.rows.labels[task.split.held_out], minlength=2)
    if counts.min() < _FEWEST_ROWS:
        raise InputError(
            f"Of the held-out rows, {counts[1]:,} have the label and {counts[0]:,} do not. A "
            f"repair needs {_FEWEST_ROWS} of each."
        )


def _unrepaired(task: Task, cause: InputError) -> RepairResult:
    """The base model as it is, with its audit."""
    rows, goal = task.split.held_out, task.rows.goal
    same = task.base.spec.unchanged(task.base.features_of(task.inputs, rows[0]).shape[1])
    accuracy = float(np.mean(task.decisions(rows) == task.rows.labels[rows]))
    point = Point("original", accuracy, accuracy, {})
    return RepairResult(
        method="none",
        knowledge=task.knowledge,
        selection=Selection("accuracy", 1, point, point, point, (), goal),
        details=Details(),
        correction=same,
        risk=None,
        frontier_models=(),
        base_model=task.base,
        **vars(judge(task, goal, Contender("original", same, None, same))),
        notes=task.data.notes,
        warnings=(Note("label-not-repaired", f"It was left as it was. {cause.message}"),),
        rows={"audit": task.split.test},
        seen={"audit": Seen({"test": len(task.split.test)}, tuple(task.audited.attributes))},
        columns=(),
        assumes_unseen_rows=task.data.given_split is None and not task.is_fitted_here,
        attribute_share=None,
        heaviest_rows=(),
        spread_attributes={},
    )
