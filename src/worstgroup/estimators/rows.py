"""Divide the rows given to `fit` between the base model, the repair and the test."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worstgroup.core.types import Ints
from worstgroup.data.inputs import as_column
from worstgroup.data.splits import stratified_part
from worstgroup.methods.base import require_option

HELD_OUT_SIZE = 0.4


def mark_rows(
    labels: Ints,
    attributes: dict[str, Any],
    held_out_size: Any,
    test_size: Any,
    rng: np.random.Generator,
    subjects: Ints | None = None,
) -> NDArray[np.str_]:
    """A `split` for `repair`. With `held_out_size` None, no row trains the base model."""
    require_option(
        isinstance(test_size, Real) and 0 <= float(test_size) < 1,
        "test_size must be a share of at least 0 and below 1.",
    )
    split = np.full(len(labels), "adapt")
    test, rest = stratified_part(np.arange(len(labels)), labels, test_size, rng, subjects)
    split[test] = "test"
    if held_out_size is None:
        return split
    require_option(
        isinstance(held_out_size, Real) and 0 < float(held_out_size) < 1,
        "held_out_size must be a share between 0 and 1.",
    )
    wanted, is_labelled = held_out_size * len(rest), np.zeros(len(labels), dtype=bool)
    for name, values in attributes.items():
        is_labelled |= as_column(values, f"the attribute {name!r}").known
    # The base model has no use for attributes, so scarce ones all go to the repair.
    kept = int(is_labelled[rest].sum())
    pool = rest[~is_labelled[rest]] if kept < wanted else rest
    share = (wanted - (len(rest) - len(pool))) / max(len(pool), 1)
    split[stratified_part(pool, labels, share, rng, subjects)[1]] = "train"
    # However rare a class, it needs a row for the base model, then one to fit and one to select.
    for code in np.unique(labels):
        own = rest[labels[rest] == code] if code in labels[rest] else np.flatnonzero(labels == code)
        own = own[np.argsort(split[own] == "train", kind="stable")]
        split[own[:2]], split[own[-1]] = "adapt", "train"
    return split
