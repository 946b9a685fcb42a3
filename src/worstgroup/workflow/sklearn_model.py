"""Take a fitted scikit-learn classifier apart into a base model, or fit one if there is none."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline

from worstgroup.core.columns import Column
from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError, listing
from worstgroup.core.types import Floats
from worstgroup.data.encoder import TableEncoder
from worstgroup.data.frames import columns_holding
from worstgroup.data.inputs import as_array, as_frame, as_head, as_labels, as_matrix, column_names
from worstgroup.data.scores import as_scores, to_logits
from worstgroup.workflow.base_model import BaseModel, BaseSpec, Estimator

# Below this many rows a network has too little to learn from, and to stop early on.
_NETWORK_ROWS = 2000


def from_estimator(model: Any, sample: Any) -> BaseModel:
    """Linear models and MLPs give their own features and head; others give encoded columns."""
    transformers, final = _steps(model)
    classes = as_labels(final.classes_, "the model's classes").to_list()
    names = getattr(model, "feature_names_in_", None)
    if reads_by_position(model):
        names = column_names(sample)
    spec = BaseSpec(
        tuple(value for value in classes if value is not None),
        columns=None if names is None else tuple(names),
        needs_estimator=bool(transformers),
        text_columns=columns_holding(sample, "text"),
        number_columns=columns_holding(sample, "numbers"),
    )
    estimator = wrap_estimator(model)
    transformed = BaseModel(replace(spec, needs_estimator=True), estimator=estimator).transform(
        sample
    )
    if isinstance(final, MLPClassifier):
        layers = zip(final.coefs_, final.intercepts_, strict=True)
        *hidden, last = (
            Head(np.ascontiguousarray(weight.T), bias.copy()) for weight, bias in layers
        )
        spec = replace(spec, activation=final.activation)
        return BaseModel(spec, as_head(last), tuple(hidden), estimator)
    if (head := _linear_head(final, transformed)) is not None:
        return BaseModel(spec, head, estimator=estimator)
    spec = replace(spec, needs_estimator=True, encoder=TableEncoder.fit(transformed))
    return BaseModel(spec, estimator=estimator)


def wrap_estimator(model: Any) -> Estimator:
    transformers, final = _steps(model)
    transform = partial(_transform, transformers, reads_by_position(model))
    return Estimator(transform, partial(_logits, final))


def reads_by_position(model: Any) -> bool:
    """Whether the model was fitted on a matrix, and so cannot pick its columns from a table."""
    return hasattr(model, "n_features_in_") and not hasattr(model, "feature_names_in_")


def fit_base_model(data: Any, labels: Column, seed: int) -> tuple[BaseModel, str]:
    """A small network for a large table, and logistic regression otherwise. Also names it."""
    missing = [value for value, n in zip(labels.values, labels.counts(), strict=True) if n == 0]
    if missing:
        raise InputError(
            f"No training row has the class {listing(missing)}. Add rows, or drop the class."
        )
    encoder = None if as_frame(data) is None else TableEncoder.fit(data)
    if encoder is not None and not encoder.columns:
        raise InputError(
            "There is no base model, and no column to fit one on. Pass the model's scores."
        )
    features = as_matrix(data) if encoder is None else encoder.transform(data)
    if encoder is not None and len(labels) >= _NETWORK_ROWS and labels.counts().min() > 1:
        name = "a network with 64 hidden units"
        model = MLPClassifier(
            (64,), alpha=1e-3, early_stopping=True, n_iter_no_change=5, random_state=seed
        )
    else:
        name, model = "a logistic regression", LogisticRegression(max_iter=300)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(features, labels.codes)
    fitted = from_estimator(model, features[:100])
    spec = replace(fitted.spec, classes=labels.values, encoder=encoder)
    return replace(fitted, spec=spec, estimator=None), name


def _steps(model: Any) -> tuple[list[Any], Any]:
    """The transformers and the final classifier, from inside any searches and pipelines."""
    if isinstance(model, FrozenEstimator):
        return _steps(model.estimator)
    if hasattr(model, "best_estimator_"):
        return _steps(model.best_estimator_)
    if isinstance(model, Pipeline):
        inner, final = _steps(model[-1])
        outer = [step for _, step in model.steps[:-1] if hasattr(step, "transform")]
        return outer + inner, final
    has_scores = hasattr(model, "predict_proba") or hasattr(model, "decision_function")
    if not hasattr(model, "classes_") or not has_scores:
        raise InputError(
            f"model must be a fitted scikit-learn classifier with scores, and this "
            f"{type(model).__name__} is not. Fit it first, or pass its logits= or head= instead."
        )
    return [], model


def _transform(transformers: list[Any], by_position: bool, data: Any) -> Any:
    if by_position and column_names(data):
        data = as_array(data, "features")
    try:
        for transformer in transformers:
            data = transformer.transform(data)
    except (ValueError, KeyError) as error:
        raise InputError(
            f"The model cannot read these rows; pass what it was fitted on. {error}"
        ) from error
    return data


def _logits(final: Any, data: Any) -> Floats:
    try:
        if hasattr(final, "predict_proba"):
            return to_logits(as_scores(final.predict_proba(data), "scores"), "probabilities")
        return to_logits(as_scores(final.decision_function(data), "scores"), "logits")
    except ValueError as error:
        raise InputError(
            f"The model cannot score these rows; pass what it was fitted on. {error}"
        ) from error


def _linear_head(final: Any, sample: Any) -> Head | None:
    """The model's own coefficients, if they reproduce its predictions."""
    if not hasattr(final, "coef_") or not hasattr(final, "intercept_"):
        return None
    weight = np.atleast_2d(as_array(final.coef_, "coef_"))
    head = as_head((weight, np.broadcast_to(final.intercept_, len(weight))))
    features = as_matrix(sample)
    if head.weight.shape != (len(final.classes_), features.shape[1]):
        return None
    agreement = np.mean(final.classes_[head(features).argmax(axis=1)] == final.predict(sample))
    return head if agreement > 0.99 else None
