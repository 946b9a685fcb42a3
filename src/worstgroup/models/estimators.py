"""Take a fitted scikit-learn classifier apart into a base model, or fit one if there is none."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl
from scipy import special
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline

from worstgroup.core.columns import Column
from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError, listing
from worstgroup.core.types import Floats
from worstgroup.inputs.arrays import (
    as_array,
    as_features,
    as_frame,
    as_head,
    as_labels,
    column_names,
    is_wide_and_sparse,
)
from worstgroup.inputs.subjects import is_named_as_id
from worstgroup.inputs.tables.files import columns_holding
from worstgroup.models.base import BaseModel, BaseSpec, Estimator, Inputs, OwnRule
from worstgroup.models.decisions import (
    decisions,
    own_logits,
    own_rule,
    require_agreement,
    scores_of,
)
from worstgroup.models.encoder import TableEncoder
from worstgroup.models.probe import Probe

# Below this many rows a network has too little to learn from, and to stop early on.
_NETWORK_ROWS = 2000


def from_estimator(model: Any, sample: Any, *, own_decisions: bool = True) -> BaseModel:
    """Linear models and MLPs give their own features and head; others give encoded columns.

    The logits make the model's own decisions on `sample`, or it is refused. Without
    `own_decisions` they give its probabilities instead, for a threshold to cut.
    """
    transformers, final = _steps(model)
    classes = as_labels(final.classes_, "the model's classes").to_list()
    spec = BaseSpec(
        tuple(value for value in classes if value is not None),
        columns=_input_columns(model, sample),
        needs_estimator=True,
        text_columns=columns_holding(sample, "text"),
        number_columns=columns_holding(sample, "numbers"),
    )
    estimator = wrap_estimator(model)
    transformed = BaseModel(spec, estimator=estimator).transform(sample)
    base = _own_layers(final, replace(spec, needs_estimator=bool(transformers)), estimator)
    if base is None or not _layers_agree(base, final, transformed, own_decisions):
        rule = own_rule(final, transformed) if own_decisions else None
        encoder = None if is_wide_and_sparse(transformed) else TableEncoder.fit(transformed)
        spec = replace(spec, encoder=encoder, own_rule=rule)
        if all(isinstance(step, AsPandas) for step in transformers):
            usual = OwnRule("predict_proba" if gives_probabilities(final) else "decision_function")
            spec = replace(spec, raw_source=(rule or usual).source)
        base = BaseModel(spec, estimator=wrap_estimator(model, rule))
    rows = BaseModel(replace(spec, needs_estimator=False)).transform(sample)
    if base.spec.needs_estimator and base.estimator is not None:
        probe = None if reads_texts(model) else Probe.of(rows, base.raw_scores, is_raw=True)
        probe = probe or Probe.of(transformed, base.estimator.logits, is_raw=False)
        base = replace(base, spec=replace(base.spec, probe=probe))
    if own_decisions and model is not final:
        first = [step for step in transformers[:1] if isinstance(step, AsPandas)]
        whole = decisions(
            model, _transform(first, reads_by_position(model), _as_texts(transformers, rows))
        )
        require_agreement(whole == decisions(final, transformed), model, allowed=0)
    return base


def wrap_estimator(model: Any, rule: OwnRule | None = None) -> Estimator:
    transformers, final = _steps(model)
    transform = partial(_transform, transformers, reads_by_position(model))
    logits = partial(_logits, final) if rule is None else partial(own_logits, final, rule)
    return Estimator(transform, logits, model)


def hides_a_pipeline(model: Any) -> bool:
    """Whether its last step wraps a Pipeline, which may drop any column unseen."""
    parameters: dict[str, Any] = getattr(unwrap(model)[1], "get_params", dict)()
    parts = (unwrap(each)[0] for each in parameters.values())
    return any(parts)


def gives_probabilities(model: Any) -> bool:
    return hasattr(_steps(model)[1], "predict_proba")


def reads_by_position(model: Any) -> bool:
    """Whether the model was fitted on a matrix, and so cannot pick its columns from a table."""
    return hasattr(model, "n_features_in_") and _fitted_names(model) is None


def fit_base_model(
    data: Any, labels: Column, encoder: TableEncoder | None, seed: int, weights: Floats | None
) -> tuple[BaseModel, str]:
    """A small network for a large table, and logistic regression otherwise. Also names it."""
    missing = [value for value, n in zip(labels.values, labels.counts(), strict=True) if n == 0]
    if missing:
        raise InputError(
            f"No training row has the class {listing(missing)}. Add rows, or drop the class."
        )
    if encoder is not None and not encoder.columns:
        raise InputError(
            "There is no base model, and no column to fit one on. Pass the model's scores."
        )
    features = as_features(data) if encoder is None else encoder.transform(data)
    if encoder is not None and len(labels) >= _NETWORK_ROWS and labels.counts().min() > 1:
        name = "a network with 64 hidden units"
        model = MLPClassifier(
            (64,), alpha=1e-3, early_stopping=True, n_iter_no_change=5, random_state=seed
        )
    else:
        name, model = "a logistic regression", LogisticRegression(max_iter=300)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(features, labels.codes, None if weights is None else weights / weights.mean())
    fitted = _own_layers(model, BaseSpec(labels.values, encoder=encoder), None)
    assert fitted is not None
    return fitted, name


def unwrap(model: Any) -> tuple[list[Any], Any]:
    """The transformers and the final step, from inside any searches and pipelines."""
    if isinstance(model, FrozenEstimator):
        return unwrap(model.estimator)
    if hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_)
    if not isinstance(model, Pipeline):
        return [], model
    inner, final = unwrap(model[-1])
    return [step for _, step in model.steps[:-1] if hasattr(step, "transform")] + inner, final


def _steps(whole: Any) -> tuple[list[Any], Any]:
    transformers, model = unwrap(whole)
    has_scores = hasattr(model, "predict_proba") or hasattr(model, "decision_function")
    if not hasattr(model, "classes_") or not has_scores:
        raise InputError(
            f"model must be a fitted scikit-learn classifier with scores, and this "
            f"{type(model).__name__} is not. Fit it first, or pass its logits= or head= instead."
        )
    return [*transformers, *AsPandas.steps_for(model)], model


def _transform(transformers: list[Any], by_position: bool, data: Any) -> Any:
    if by_position and column_names(data):
        data = as_array(data, "features")
    data = _as_texts(transformers, data)
    try:
        for transformer in transformers:
            data = transformer.transform(data)
    except (ValueError, KeyError) as error:
        raise InputError(
            f"The model cannot read these rows; pass what it was fitted on. {error}"
        ) from error
    return data


def reads_texts(model: Any) -> bool:
    return _takes_texts(unwrap(model)[0])


def _takes_texts(transformers: list[Any]) -> bool:
    """Whether the first step is a vectoriser, or a union of such."""
    if not transformers or isinstance(first := transformers[0], AsPandas):
        return False
    if isinstance(first, Pipeline):
        return _takes_texts([first[0]])
    parts = (part for _, part in getattr(first, "transformer_list", ()))
    return hasattr(first, "build_analyzer") or any(_takes_texts([part]) for part in parts)


def _as_texts(transformers: list[Any], data: Any) -> Any:
    """A vectoriser would take a frame's column names for its documents."""
    if not _takes_texts(transformers) or (frame := as_frame(data)) is None:
        return data
    return frame.get_column(_text_column(frame.to_native())).fill_null("").to_list()


def _text_column(table: Any) -> str:
    texts = columns_holding(table, "text")
    if len(texts) > 1 and (frame := as_frame(table)) is not None:
        left_out = TableEncoder.fit(frame.select(texts).to_native()).left_out
        texts = tuple(name for name in left_out if not is_named_as_id(name)) or texts
    if len(texts) != 1:
        raise InputError(
            f"The model reads one column of texts, and the table has {listing(texts) or 'none'}. "
            "Pass that column alone, or name it with --features."
        )
    return texts[0]


def _logits(final: Any, data: Any) -> Floats:
    """Runs of format version 1 have no rule, and their pickles name this function."""
    has_chances = hasattr(final, "predict_proba")
    return scores_of(final, "predict_proba" if has_chances else "decision_function", data)


def _fitted_names(model: Any) -> list[str] | None:
    names = [str(name) for name in getattr(model, "feature_names_in_", ())]
    is_made_up = names == [f"Column_{j}" for j in range(len(names))]  # by LightGBM, for a matrix
    return None if is_made_up else names


def _input_columns(model: Any, sample: Any) -> tuple[str, ...] | None:
    """As the user's frame spells them: LightGBM turns spaces into underscores."""
    present, names = column_names(sample), _fitted_names(model)
    if present and reads_texts(model):
        return (_text_column(sample),)
    if names is None:
        return present if reads_by_position(model) else None
    if as_frame(sample) is not None and present is None:
        return None
    spelled = {name.replace(" ", "_"): name for name in present or ()}
    spelled |= {name: name for name in present or ()}
    return tuple(spelled.get(name, name) for name in names)


def _own_layers(final: Any, spec: BaseSpec, estimator: Estimator | None) -> BaseModel | None:
    if isinstance(final, MLPClassifier):
        layers = zip(final.coefs_, final.intercepts_, strict=True)
        *hidden, last = (
            Head(np.ascontiguousarray(weight.T), bias.copy()) for weight, bias in layers
        )
        spec = replace(spec, activation=final.activation)
        return BaseModel(spec, as_head(last), tuple(hidden), estimator)
    if not hasattr(final, "coef_") or not hasattr(final, "intercept_"):
        return None
    weight = np.atleast_2d(as_array(final.coef_, "coef_"))
    head = as_head((weight, np.broadcast_to(final.intercept_, len(weight))))
    return BaseModel(spec, head, estimator=estimator)


def _layers_agree(base: BaseModel, final: Any, sample: Any, own_decisions: bool) -> bool:
    """Whether the model's coefficients reproduce its decisions, or its probabilities."""
    assert base.head is not None
    first, features = (*base.hidden, base.head)[0], as_features(sample)
    if (len(base.head.bias), first.weight.shape[1]) != (len(final.classes_), features.shape[1]):
        return False
    bare = replace(base, spec=replace(base.spec, columns=None, needs_estimator=False))
    _, logits = bare.read(Inputs(features))
    if not own_decisions and hasattr(final, "predict_proba"):
        return np.allclose(special.softmax(logits, axis=1), final.predict_proba(sample), atol=1e-4)
    own = logits[np.arange(len(logits)), decisions(final, sample)]
    return np.allclose(own, logits.max(axis=1), atol=1e-5)


@dataclass(frozen=True)
class AsPandas:
    """A first step for XGBoost and LightGBM, which read a Polars frame wrongly or not at all.

    `categorical` holds the places of the columns of categories.
    """

    categorical: tuple[int, ...]
    knows_categories: bool = True

    @classmethod
    def steps_for(cls, final: Any) -> list["AsPandas"]:
        libraries = {base.__module__.partition(".")[0] for base in type(final).__mro__}
        if "xgboost" in libraries:
            booster = final.get_booster()
            places = [j for j, kind in enumerate(booster.feature_types or ()) if kind == "c"]
            return [cls(tuple(places), knows_categories=hasattr(booster, "get_categories"))]
        if "lightgbm" in libraries:
            booster = final.booster_
            named = booster.params.get("categorical_column") if booster.pandas_categorical else ()
            return [cls(tuple(named or ()))]
        return []

    def transform(self, data: Any) -> Any:
        if not isinstance(data, pl.DataFrame) or {pl.Categorical, pl.Enum} & {*data.dtypes}:
            return data
        if not find_spec("pandas"):
            return data
        if self.categorical and not self.knows_categories:
            raise InputError(
                "This XGBoost does not store its categories, so a file's may be misnumbered. "
                "Pass the pandas frame in Python, or refit with XGBoost 3.1 or later."
            )
        import pandas as pd

        frame = pd.DataFrame({column.name: column.to_numpy() for column in data})
        return frame.astype({data.columns[j]: "category" for j in self.categorical})
