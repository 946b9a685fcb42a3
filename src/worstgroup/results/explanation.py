"""Why one row got its decision. For a linear correction, the terms add up to it exactly."""

from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.correction import Correction
from worstgroup.core.errors import InputError
from worstgroup.core.options import Whole, check_option
from worstgroup.core.types import Floats, dense
from worstgroup.inputs.arrays import count_rows
from worstgroup.results.prediction import inputs_of
from worstgroup.results.run import Run

BASE, CONSTANT = "(the base model)", "(intercept)"


def explain(run: Run, features: Any, logits: Any, extra: Any, row: int) -> pl.DataFrame:
    """See `RepairResult.explain`."""
    correction, base = run.correction, run.base_model
    if not isinstance(correction, Correction):
        raise InputError(f"A repair by {run.method} is not linear, so no terms add up to it.")
    inputs = inputs_of(run, features, logits, extra)
    if check_option("row", row, Whole) >= (size := count_rows(inputs.data, "features")):
        raise InputError(f"There are {size:,} rows. Name one from 0 to {size - 1}.")
    base.require_same_model(inputs.scores)
    ((values, old),) = base.map_blocks(_both, inputs, np.array([row]))
    own, new = (
        each.apply(values, old)[0] for each in (base.spec.unchanged(correction.width), correction)
    )
    decided, rival = np.argsort(-new, kind="stable")[:2]
    rival = rival if own.argmax() == decided else own.argmax()
    centre = 0 if run.feature_means is None else run.feature_means
    parts = (correction.weight[decided] - correction.weight[rival]) * (dense(values)[0] - centre)
    columns = base.feature_columns(correction.width)
    terms = {name: float(parts[places].sum()) for name, places in columns.items()}
    named = max((places.stop for places in columns.values()), default=0)
    terms |= {f"feature {j}": float(parts[j]) for j in range(named, len(parts)) if parts[j]}
    terms = {name: size for name, size in terms.items() if size or correction.weight.any()}
    first = float(correction.scale * (own[decided] - own[rival]))
    rest = float(new[decided] - new[rival]) - first - sum(terms.values())
    lines = [
        (BASE, first),
        *sorted(terms.items(), key=lambda each: -abs(each[1])),
        (CONSTANT, rest),
    ]
    return pl.DataFrame(lines, {"column": str, "contribution": float}, orient="row").with_columns(
        decision=pl.lit(run.classes[decided]), instead_of=pl.lit(run.classes[rival])
    )


def _both(features: Floats, logits: Floats, _: object) -> tuple[Floats, Floats]:
    return features, logits
