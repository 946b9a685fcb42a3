"""Run a repair on new rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from worstgroup.core.correction import Correction, Prototypes
from worstgroup.core.errors import InputError
from worstgroup.core.executors import executor_for
from worstgroup.core.notes import Note, warn
from worstgroup.core.review import ReviewRule
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.inputs.arrays import count_rows
from worstgroup.inputs.table import Table
from worstgroup.methods.fitting.risk import Risk
from worstgroup.models.base import BaseSpec, Inputs, require_same_width
from worstgroup.models.new_rows import new_inputs, new_table, with_new_extra
from worstgroup.neural.embedding.raw import as_repaired_features
from worstgroup.results.run import Run

_ROWS_FOR_A_RATE = 200
_UNDECIDED = {"i": -1, "f": np.nan, "b": True}  # no class, no probability, and a need for review

Finish = Callable[[Floats, Floats], Any] | ReviewRule
"""From some rows' repaired logits, with their base logits or features, to what is asked for."""


def apply(
    run: Run, finish: Finish, features: Any, logits: Any, extra: Any, executor: Any
) -> NDArray[Any]:
    return apply_to(run, finish, inputs_of(run, features, logits, extra), executor)


def inputs_of(run: Run, features: Any, logits: Any, extra: Any) -> Inputs:
    """From rows as the user passes them. A network's run takes raw images or texts too."""
    base = run.base_model
    is_raw = base.spec.network is not None and not hasattr(features, "shape")
    table = new_table(base, as_repaired_features(base, features) if is_raw else features, logits)
    inputs = new_inputs(base, table, logits, embedded_rows(run, table))
    return with_new_extra(base.spec, inputs, table, extra)


def embedded_rows(run: Run, table: Table) -> Any:
    """The features of a table of texts or image paths, by the run's network. Otherwise None."""
    features = as_repaired_features(run.base_model, table.whole)
    return None if features is table.whole else features


def apply_to(run: Run, finish: Finish, inputs: Inputs, executor: Any) -> NDArray[Any]:
    spec = run.base_model.spec
    if not len(rows := np.arange(count_rows(inputs.data, "features"))):
        one = np.zeros((1, run.correction.width)), np.zeros((1, len(run.classes)))
        return np.asarray(_corrected(run.correction, spec, finish, *one, np.zeros(1, bool))[0][:0])
    run.base_model.require_same_model(inputs.scores)
    on_block = partial(_corrected, run.correction, spec, finish)
    with executor_for(executor) as pool:
        blocks = run.base_model.map_blocks(on_block, inputs, rows, inputs.unanswered(rows), pool)
        found, decisions = zip(*blocks, strict=True)
    _check_budget(run, np.sum(decisions, axis=0))
    if isinstance(finish, ReviewRule):
        _check_reviews(run, np.concatenate(found))
    return np.concatenate(found)


def _check_reviews(run: Run, reviewed: Mask) -> None:
    budget, total = run.selection.goal.max_review_rate or 1, len(reviewed)
    if total >= _ROWS_FOR_A_RATE and reviewed.mean() > 2 * budget + 5 / total:
        text = (
            f"{reviewed.mean():.0%} of these rows need review, on a budget of {100 * budget:.3g}%. "
            "They differ from the rows that the repair learnt from. Repair again on rows like them."
        )
        warn(Note("over-budget", text))


def _check_budget(run: Run, counts: Ints) -> None:
    """Only a warning, since the rows may rightly be the riskiest ones."""
    budget, total = run.selection.goal.max_alert_rate, counts.sum()
    if budget is None or run.risk is None or total < _ROWS_FOR_A_RATE:
        return
    if (rate := counts[run.risk.positive] / total) > 2 * budget + 5 / total:
        text = (
            f"{rate:.0%} of these rows are alerts, on a budget of {100 * budget:.3g}%. Check "
            "that their scores are from the model that was repaired."
        )
        warn(Note("over-budget", text))


def _corrected(
    correction: Correction | Prototypes,
    spec: BaseSpec,
    finish: Finish,
    features: Floats,
    logits: Floats,
    is_unanswered: Any,
) -> Any:
    require_same_width(features, correction.width)
    repaired = correction.apply(features, logits)
    if isinstance(finish, ReviewRule):
        found = finish.apply(features, repaired)
    else:
        found = finish(logits, repaired)
    codes = spec.decide(repaired, is_unanswered)
    found[codes < 0] = _UNDECIDED[found.dtype.kind]
    return found, np.bincount(codes[codes >= 0], minlength=logits.shape[1])


def decisions(_: Floats, repaired: Floats) -> Any:
    return repaired.argmax(axis=1)


def probabilities(_: Floats, repaired: Floats) -> Any:
    return special.softmax(repaired, axis=1)


def reviews_of(run: Run) -> Finish:
    if run.review_rule is None:
        raise InputError(
            "This repair has no budget for review. Repair with `goal=Goal(max_review_rate=0.1)` "
            "(--max-review-rate 0.1), or whatever share of the rows people can take."
        )
    return run.review_rule


def risks_of(run: Run) -> Risk:
    if run.risk is None:
        raise InputError(
            "Risks are for two classes. With more, use predict_proba."
            if len(run.classes) > 2
            else "This run was saved without recalibrated risks. Repair again to get them."
        )
    return run.risk
