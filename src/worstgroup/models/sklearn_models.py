"""Make a base model of a user's fitted classifier, or fit one if there is none."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note
from worstgroup.core.splits import Splitter
from worstgroup.core.types import Ints
from worstgroup.inputs.arrays import (
    WIDEST_MADE_DENSE,
    as_array,
    as_features,
    as_frame,
    as_head,
    column_names,
    is_wide_and_sparse,
    match_classes,
    take_rows,
    thinned,
)
from worstgroup.inputs.data import Data
from worstgroup.inputs.table import Table
from worstgroup.inputs.tables.files import columns_holding
from worstgroup.models.base import BaseModel, BaseSpec, FromEstimator, FromLayers, Inputs
from worstgroup.models.decisions import decisions, own_rule, require_agreement
from worstgroup.models.encoder import TableEncoder
from worstgroup.models.estimators import Estimator, text_column
from worstgroup.models.probe import Probe

# Below this many rows a network has too little to learn from, and to stop early on.
_NETWORK_ROWS = 2000
_TRAINING_CELLS = 1 << 26


def from_estimator(estimator: Estimator, sample: Any, *, own_decisions: bool) -> BaseModel:
    """Linear models and MLPs give their own features and head; others give encoded columns.

    The logits make the model's own decisions on `sample`, or it is refused. Without
    `own_decisions` they give its probabilities instead, for a threshold to decide on.
    """
    columns = column_names(sample) if estimator.names or estimator.width else None
    if estimator.names and as_frame(sample) is None:
        columns = tuple(estimator.names)
    if estimator.reads_texts and column_names(sample):
        sample = Table.open(sample).select(columns := (text_column(sample),))
    spec = BaseSpec(
        estimator.classes,
        columns,
        text_columns=columns_holding(sample, "text"),
        number_columns=columns_holding(sample, "numbers"),
    )
    final, transformed = estimator.final, estimator.transform(sample)
    layered = _own_layers(final, spec)
    base: BaseModel
    if layered is not None and _layers_agree(layered, final, transformed, own_decisions):
        base = layered
        spec = replace(layered.spec, needs_estimator=bool(estimator.transformers))
    else:
        estimator = replace(estimator, rule=own_rule(final, transformed) if own_decisions else None)
        encoder = None if is_wide_and_sparse(transformed) else TableEncoder.fit(transformed)
        source = None if estimator.transformers else (estimator.rule or estimator.usual_rule).source
        spec = replace(
            spec, needs_estimator=True, encoder=encoder, own_rule=estimator.rule, raw_source=source
        )
        base = FromEstimator(spec)
    if spec.needs_estimator:
        score = estimator.scorer(is_raw=True)
        probe = None if estimator.reads_texts else Probe.of(sample, score, is_raw=True)
        spec = replace(spec, probe=probe or Probe.of(transformed, estimator.logits, is_raw=False))
    if own_decisions and estimator.model is not final:
        agrees = estimator.decide(sample) == decisions(final, transformed)
        require_agreement(agrees, estimator.model, allowed=0)
    return replace(base, spec=spec, estimator=estimator)


def fit_base_model(
    data: Data, withheld: list[str], rng: np.random.Generator
) -> tuple[BaseModel, Data]:
    """A small network for a large table, and logistic regression otherwise.

    It is fitted in memory, so very many training rows are replaced by a sample of them.
    """
    split, weights = data.parts, data.sampling.weights
    if len(classes := data.labels.take(split.outside_test).values) < 2:
        raise InputError(f"The labels hold one class, {classes[0]!r}. A model needs two or more.")
    encoder, width = _encoder(data.features, split.train, withheld)
    if len(split.train) > (most := _TRAINING_CELLS // width):
        kept = Splitter(data.labels.codes[split.train], rng).sample(most)
        split = split._replace(train=split.train[kept])
    labels, seed = match_classes(data.labels.take(split.train), classes), int(rng.integers(2**31))
    if missing := [value for value, n in zip(classes, labels.counts(), strict=True) if n == 0]:
        raise InputError(
            f"No training row has the class {listing(missing)}. Add rows, or drop the class."
        )
    if encoder is not None and len(labels) >= _NETWORK_ROWS and labels.counts().min() > 1:
        name = "a network with 64 hidden units"
        model = MLPClassifier(
            (64,), alpha=1e-3, early_stopping=True, n_iter_no_change=5, random_state=seed
        )
    else:
        name, model = "a logistic regression", LogisticRegression(max_iter=300)
    rows = take_rows(data.features, split.train)
    features = as_features(rows) if encoder is None else encoder.transform(rows)
    weights = None if weights is None else weights[split.train] / weights[split.train].mean()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(features, labels.codes, weights)
    fitted = _own_layers(model, BaseSpec(classes, encoder=encoder))
    assert fitted is not None
    text = f"No base model was given, so {name} was fitted on {len(labels):,} training rows."
    return fitted, replace(data, split=split).noting(Note("fitted-base-model", text))


def _encoder(features: Any, rows: Ints, withheld: list[str]) -> tuple[TableEncoder | None, int]:
    """Of a table, and the width of what is fitted on."""
    encoder, width = None, np.shape(take_rows(features, rows[:1]))[-1]
    if as_frame(features) is not None:
        some = thinned(rows, _TRAINING_CELLS // width)
        encoder = TableEncoder.fit(take_rows(features, some), withheld)
        width = encoder.width if encoder.columns else 0
    if not width:
        raise InputError(
            "There is no base model, and no column to fit one on. Pass the model's scores."
        )
    return encoder, min(width, WIDEST_MADE_DENSE) if sparse.issparse(features) else width


def _own_layers(final: Any, spec: BaseSpec) -> FromLayers | None:
    if isinstance(final, MLPClassifier):
        layers = zip(final.coefs_, final.intercepts_, strict=True)
        *hidden, last = (Head(np.ascontiguousarray(w.T), bias.copy()) for w, bias in layers)
        return FromLayers(replace(spec, activation=final.activation), (*hidden, as_head(last)))
    if not hasattr(final, "coef_") or not hasattr(final, "intercept_"):
        return None
    weight = np.atleast_2d(as_array(final.coef_, "coef_"))
    return FromLayers(spec, (as_head((weight, np.broadcast_to(final.intercept_, len(weight)))),))


def _layers_agree(base: FromLayers, final: Any, sample: Any, own_decisions: bool) -> bool:
    """Whether the model's coefficients reproduce its decisions, or its probabilities."""
    features = as_features(sample)
    if (len(base.head.bias), base.layers[0].weight.shape[1]) != (
        len(final.classes_),
        features.shape[1],
    ):
        return False
    _, logits = base.read(Inputs(features))
    if not own_decisions and hasattr(final, "predict_proba"):
        return np.allclose(special.softmax(logits, axis=1), final.predict_proba(sample), atol=1e-4)
    own = logits[np.arange(len(logits)), decisions(final, sample)]
    return np.allclose(own, logits.max(axis=1), atol=1e-5)
