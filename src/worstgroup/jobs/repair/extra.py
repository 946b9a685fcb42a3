"""A second embedding beside the model's own features, kept only if it gains on held-out rows."""

from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from worstgroup.core import group_scores
from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note
from worstgroup.inputs.arrays import as_matrix, thinned
from worstgroup.inputs.roles import Names
from worstgroup.jobs.repair.prepare import Task
from worstgroup.jobs.repair.sample import Sample
from worstgroup.methods.contract import Method, SelectionRule
from worstgroup.methods.selection.choice import Choice, choose
from worstgroup.methods.selection.cost import point_size
from worstgroup.models.base import Extra
from worstgroup.models.leaks import require_no_label
from worstgroup.models.new_rows import extra_rows
from worstgroup.models.resolve import spread_of

_LEAST_GAIN = 0.005  # a second model to serve is not worth less
_AVERAGED_ROWS = 500


class _Trial(NamedTuple):
    choice: Choice
    score: float  # in points of the goal, on the selection rows


def with_extra(task: Task) -> Task:
    """The second embedding is scaled to the variance of the first, so that both have a say."""
    given, held_out = task.data.roles.extra_features, task.split.held_out
    if given is None:
        raise InputError(
            "The point comes from a repair that reads extra_features= (--extra-features). Pass "
            "them again."
        )
    column = given[0] if isinstance(given, Names) else None
    inputs = replace(task.inputs, extra=extra_rows(task.data.table, column or given))
    require_no_label(task.data, task.base.spec, inputs.extra, held_out, "extra_features")
    some = inputs.take(thinned(held_out, _AVERAGED_ROWS))
    scale = spread_of(task.base.read(some)[0]) / spread_of(
        more := as_matrix(some.extra, "extra_features")
    )
    extra = Extra(more.shape[1], scale, column)
    base = replace(task.base, spec=replace(task.base.spec, extra=extra))
    return replace(task, inputs=inputs, base=base)


def with_extra_if_it_gains(
    task: Task, method: Method, rng: np.random.Generator, rule: SelectionRule | None
) -> Task:
    """Both fits draw what the repair's own fit then draws, and no test row has a say."""
    wider = with_extra(task)
    own, both = (_trial(each, method, deepcopy(rng), rule) for each in (task, wider))
    gain, selection = both.score - own.score, both.choice.selection
    is_sound = selection.unmet is None or own.choice.selection.unmet is not None
    found = (
        "On held-out rows, extra_features= (--extra-features) changed the goal by "
        f"{100 * gain:+.1f} points"
    )
    if gain > _LEAST_GAIN and is_sound and selection.chosen.source == "method":
        text = f"{found}, so they are kept. Pass them to predict too."
        return replace(wider, data=task.data.noting(Note("extra-features-kept", text)))
    text = f"{found}{'' if is_sound else ' and missed a limit'}, so they are not used."
    return replace(task, data=task.data.noting(Note("extra-features-unused", text)))


def _trial(
    task: Task, method: Method, rng: np.random.Generator, rule: SelectionRule | None
) -> _Trial:
    """Scored on the user's groups or else the classes: the two fits would infer different ones."""
    sample = Sample.of(task, method, rng)
    job = sample.job(rng)
    choice = choose(method, job, rule)
    rows = sample.rows.take(choice.search.selection_rows)
    if rows.goal.ratio_limit:  # then the most accurate repair that meets it is the best
        return _Trial(choice, choice.selection.chosen.accuracy)
    groups = choice.scorer.groups if choice.scorer.attributes else rows.counted(rows.class_groups)
    scores, softness = group_scores.by_group(choice.margins, groups), group_scores.noise(groups)
    # A soft minimum, since any group within noise of the worst may be it.
    worst = np.average(scores, weights=np.exp((scores.min() - scores) / np.median(softness)))
    return _Trial(choice, float(worst) / point_size(rows))
