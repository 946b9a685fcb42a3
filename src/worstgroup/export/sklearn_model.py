"""Merge a repair into a scikit-learn linear model or MLP, inside any pipelines and searches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.data.validation.inputs import as_array
from worstgroup.export.layer import Layer, LinearRepair


def final_step(model: Any) -> Any:
    if isinstance(model, FrozenEstimator):
        return final_step(model.estimator)
    if hasattr(model, "best_estimator_"):
        return final_step(model.best_estimator_)
    if isinstance(model, Pipeline):
        return final_step(model[-1])
    if not hasattr(model, "classes_"):
        raise InputError(
            f"This {type(model).__name__} is not a fitted scikit-learn classifier. Pass the model "
            "that was repaired."
        )
    return model


def last_layer(final: Any) -> Layer | None:
    names = np.asarray(final.classes_).tolist()
    if isinstance(final, MLPClassifier):
        return Layer(final.coefs_[-1].T, final.intercepts_[-1], names)
    if not hasattr(final, "coef_") or not hasattr(final, "intercept_"):
        return None
    weight = np.atleast_2d(as_array(final.coef_, "coef_"))
    return Layer(weight, np.broadcast_to(final.intercept_, len(weight)), names)


def is_settable(final: Any) -> bool:
    """A kernel machine computes `coef_` on demand, and does not predict from it."""
    return isinstance(final, MLPClassifier) or "coef_" in vars(final)


def merge_final_step(repair: LinearRepair, final: Any, layer: Layer) -> None:
    """Changes `final` in place."""
    weight, bias = repair.merged(layer)
    if isinstance(final, MLPClassifier):
        final.coefs_[-1] = np.ascontiguousarray(weight.T, dtype=layer.weight.dtype)
        final.intercepts_[-1] = bias.astype(layer.weight.dtype)
    else:
        final.coef_ = weight.astype(layer.weight.dtype).reshape(final.coef_.shape)
        final.intercept_ = bias.astype(layer.weight.dtype)


def has_hidden_layers(final: Any, hidden: Sequence[Head]) -> bool:
    own = getattr(final, "coefs_", [])[:-1]
    return len(own) == len(hidden) and all(
        np.array_equal(weight.T, layer.weight) for weight, layer in zip(own, hidden, strict=True)
    )
