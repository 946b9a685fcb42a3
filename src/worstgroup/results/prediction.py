"""Run a repair on new rows."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from worstgroup.core.correction import Correction, Prototypes
from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.executors import executor_for
from worstgroup.core.notes import warn
from worstgroup.core.types import (
    Floats,
    Ints,
)
from worstgroup.inputs.arrays import as_frame, count_rows, require_aligned
from worstgroup.inputs.stores.store import Dataset
from worstgroup.models.base import BaseSpec, as_inputs, require_same_width, unpacked
from worstgroup.models.scores import are_probabilities
from worstgroup.neural.embedding.raw import as_repaired_features
from worstgroup.results.run import Run

if TYPE_CHECKING:
    pass

_ROWS_FOR_A_RATE = 200


def apply(
    run: Run, finish: Callable[[Floats, Floats], Any], features: Any, logits: Any, executor: Any
) -> NDArray[Any]:
    features, logits = _read_as_fitted(run.base_model.spec, features, logits)
    features = as_repaired_features(run.base_model, features)
    if getattr(features, "ndim", 2) == 1 and not run.base_model.spec.needs_estimator:
        raise InputError("features must be rows × columns. For one row, pass row[None].")
    rows = np.arange(count_rows(features, "features"))
    if not len(rows):
        return np.asarray(finish(*np.zeros((2, 1, len(run.classes))))[:0])
    require_aligned(features=features, logits=logits)
    spec, frame = run.base_model.spec, as_frame(logits)
    if frame is not None and spec.score_columns and set(spec.score_columns) <= set(frame.columns):
        logits = frame.select(list(spec.score_columns)).to_native()
    inputs = as_inputs(features, logits)
    run.base_model.require_same_model(inputs.scores)
    is_unchecked = spec.score_kind == "logits" and spec.score_range is None
    if (
        is_unchecked
        and len(rows) >= 10
        and inputs.scores is not None
        and are_probabilities(inputs.scores)
    ):
        warn("These scores look like probabilities, but the repair takes logits.")
    on_block = partial(_corrected, run.correction, finish)
    with executor_for(executor) as pool:
        blocks = run.base_model.map_blocks(on_block, inputs, rows, executor=pool)
        found, decisions = zip(*blocks, strict=True)
    _check_budget(run, np.sum(decisions, axis=0))
    return np.concatenate(found)


def _check_budget(run: Run, counts: Ints) -> None:
    """Only a warning, since the rows may rightly be the riskiest ones."""
    budget, total = run.selection.goal.max_alert_rate, counts.sum()
    if budget is None or run.risk is None or total < _ROWS_FOR_A_RATE:
        return
    if (rate := counts[run.risk.positive] / total) > 2 * budget + 5 / total:
        warn(
            f"{rate:.0%} of these rows are alerts, on a budget of {100 * budget:.3g}%. Check "
            "that their scores are from the model that was repaired."
        )


def _read_as_fitted(spec: BaseSpec, features: Any, logits: Any) -> tuple[Any, Any]:
    """A store or a frame gives the features and the scores by the names that the run knows."""
    rows = features.rows if isinstance(features, Dataset) else features
    if (frame := as_frame(rows)) is not None:
        present = list(map(str, frame.columns))
        names = [logits] if isinstance(logits, str) else logits
        if logits is None and set(spec.score_columns or ()) <= set(present):
            names = list(spec.score_columns or ())
        if isinstance(names, list) and names and all(isinstance(name, str) for name in names):
            for name in names:
                require_choice("column", name, present)
            logits = frame.select(names).to_native()
    if isinstance(features, Dataset):
        features = rows if features.features is None else features.features
    if spec.vector_column is not None or not (spec.needs_estimator or spec.encoder or spec.columns):
        features = unpacked(features, spec.vector_column)[0]
    return features, logits


def _corrected(
    correction: Correction | Prototypes,
    finish: Callable[[Floats, Floats], Any],
    features: Floats,
    logits: Floats,
    _: Ints,
) -> Any:
    require_same_width(features, correction.width)
    repaired = correction.apply(features, logits)
    return finish(logits, repaired), np.bincount(repaired.argmax(axis=1), minlength=logits.shape[1])


def decisions(_: Floats, repaired: Floats) -> Any:
    return repaired.argmax(axis=1)


def probabilities(_: Floats, repaired: Floats) -> Any:
    return special.softmax(repaired, axis=1)
