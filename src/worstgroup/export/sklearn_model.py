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


def merge_estimator(repair: LinearRepair, model: Any, hidden: Sequence[Head]) -> bool:
    """Changes `model` in place. False if it has no layer that can be set.

    `hidden` are the earlier layers of the network that was repaired.
    """
    final = _final_step(model)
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


def _final_step(model: Any) -> Any:
    if isinstance(model, FrozenEstimator):
        return _final_step(model.estimator)
    if hasattr(model, "best_estimator_"):
        return _final_step(model.best_estimator_)
    if isinstance(model, Pipeline):
        return _final_step(model[-1])
    if not hasattr(model, "classes_"):
        raise InputError(
            f"This {type(model).__name__} is not a fitted scikit-learn classifier. Pass the model "
            "that was repaired."
        )
    return model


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
