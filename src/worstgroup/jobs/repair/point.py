"""Take another point of a finished repair's frontier, and judge it. Nothing is fitted."""

from dataclasses import replace

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.goal import LIMIT_OPTIONS, PLAIN, Goal
from worstgroup.core.notes import Note
from worstgroup.evaluation.audit import AuditRecord
from worstgroup.jobs.repair.findings import on_limits
from worstgroup.jobs.repair.judge import Contender, judge
from worstgroup.jobs.repair.prepare import Task
from worstgroup.models.base import require_same_width
from worstgroup.results.repair import FrontierPoint, RepairResult

_AGAIN = (
    "Repeat the repair's own arguments, with its random_state= (--seed), and change only the "
    "method."
)
_ROUNDING = 1e-3  # on another machine, a few rows at the boundary may fall the other way
_TAKEN = Note(
    "taken-point",
    "The test rows judged another point of this frontier first. If you chose between the two by "
    "their test figures, these figures are too optimistic.",
)


def goal_of(point: FrontierPoint, given: Goal) -> Goal:
    """The run's goal. One that is given again must agree, but may leave limits out."""
    own = point.result.selection.goal
    left_out = {name: None for name in LIMIT_OPTIONS if getattr(given, name) is None}
    if given not in (PLAIN, replace(own, **left_out)):  # type: ignore[arg-type]
        raise InputError(
            f"The point comes from a repair for another goal ({own}), or another limit on cost. "
            "Leave the goal out: a point has its own cost."
        )
    return own


def take_point(task: Task, point: FrontierPoint) -> RepairResult:
    """The run with that point as its model. What it found of the held-out rows still holds."""
    run, number = point.result, point.number
    selection = replace(
        run.selection,
        chosen=run.selection.frontier[number],
        taken=number,
        unmet=None,
        max_overall_drop=None,
        without_limit=None,
        curve=(),
    )
    correction, risk = run.frontier_models[number].correction, run.frontier_models[number].risk()
    test = task.data.table.in_source(task.split.test)
    if task.rule.classes != run.classes or not np.array_equal(test, run.rows["audit"]):
        raise InputError(f"These are not the test rows and classes of that repair. {_AGAIN}")
    require_same_width(task.base.features_of(task.inputs, task.split.held_out[0]), correction.width)
    # The run's own model stands in for the shift, whose audit is known, to be judged as a check.
    contender = Contender(selection.chosen.source, correction, risk, run.correction)
    judged = judge(task, selection.goal, contender)
    again = judged.before if run.selection.chosen.source == "original" else judged.threshold_shift
    if not (_agree(judged.before, run.before) and _agree(again, run.after)):
        raise InputError(f"These rows, groups or scores are not those of that repair. {_AGAIN}")
    judged = replace(judged, threshold_shift=run.threshold_shift)
    others = (note for note in run.warnings if note not in [*on_limits(run.selection, run.after)])
    return replace(
        run,
        **vars(judged),
        selection=selection,
        correction=correction,
        risk=risk,
        details=replace(run.details, subspace=None),
        notes=tuple(dict.fromkeys([*run.notes, *([_TAKEN] if judged.after else [])])),
        warnings=(*on_limits(selection, judged.after), *others),
        base_model=task.base if judged.after else run.base_model,
    )


def _agree(found: AuditRecord | None, stored: AuditRecord | None) -> bool:
    if found is None or stored is None:
        return found is stored
    ours, theirs = ([(g.name, g.size) for g in audit.groups] for audit in (found, stored))
    moved = sum(
        abs(a.correct - b.correct) for a, b in zip(found.groups, stored.groups, strict=False)
    )
    is_near = max(moved / found.size, abs(found.accuracy - stored.accuracy)) <= _ROUNDING
    return ours == theirs and is_near
