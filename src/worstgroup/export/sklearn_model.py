"""Merge a repair into a scikit-learn linear model or MLP, inside any pipelines and searches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neural_network import MLPClassifier

from worstgroup.core.columns import find_values
from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.core.types import Value
from worstgroup.export.layer import Layer, LinearRepair
from worstgroup.inputs.arrays import as_array
from worstgroup.models.estimators import unwrap
from worstgroup.models.rule import Threshold


def merge_estimator(repair: LinearRepair, model: Any, hidden: Sequence[Head]) -> bool:
    """Changes `model` in place. False if it has no layer that can be set.

    `hidden` are the earlier layers of the network that was repaired.
    """
    _, final = unwrap(model)
    if not hasattr(final, "classes_"):
        raise InputError(
            f"This {type(final).__name__} is not a fitted scikit-learn classifier. Pass the model "
            "that was repaired."
        )
    if repair.head is None:
        return False
    layer = _last_layer(final)
    if (
        layer is None
        or not repair.fits(layer)
        or (hidden and not _has_hidden_layers(final, hidden))
    ):
        raise repair.mismatch()
    # A kernel machine computes `coef_` on demand, and does not predict from it.
    if not isinstance(final, MLPClassifier) and "coef_" not in vars(final):
        return False
    weight, bias = (part.astype(layer.weight.dtype) for part in repair.merged(layer))
    if isinstance(final, MLPClassifier):
        final.coefs_[-1], final.intercepts_[-1] = np.ascontiguousarray(weight.T), bias
    else:
        final.coef_, final.intercept_ = weight.reshape(final.coef_.shape), bias
    return True


def with_own_threshold(model: Any, threshold: Threshold, classes: Sequence[Value]) -> Any:
    """The model, with a `predict` that decides at the user's threshold."""
    (place,) = find_values([classes[threshold.positive]], np.asarray(model.classes_).tolist())
    method, value = "decision_function", (2 * threshold.positive - 1) * threshold.margin
    if threshold.is_probability and hasattr(model, "predict_proba"):
        method, value = "predict_proba", threshold.value
    return FixedThresholdClassifier(
        FrozenEstimator(model),
        threshold=value,
        pos_label=model.classes_[place],
        response_method=method,
    )


def _last_layer(final: Any) -> Layer | None:
    names = np.asarray(final.classes_).tolist()
    if isinstance(final, MLPClassifier):
        return Layer(final.coefs_[-1].T, final.intercepts_[-1], names)
    if not hasattr(final, "coef_") or not hasattr(final, "intercept_"):
        return None
    weight = np.atleast_2d(as_array(final.coef_, "coef_"))
    return Layer(weight, np.broadcast_to(final.intercept_, len(weight)), names)


def _has_hidden_layers(final: Any, hidden: Sequence[Head]) -> bool:
    own = getattr(final, "coefs_", [])[:-1]
    return len(own) == len(hidden) and all(
        np.array_equal(weight.T, layer.weight) for weight, layer in zip(own, hidden, strict=True)
    )
