"""Semi-supervised classification under class imbalance (section 5.4 of the SSA paper)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from worstgroup.core.columns import UNKNOWN, Column
from worstgroup.core.errors import (
    MAX_CLASSES,
    InputError,
    as_input_error,
    require_at_most,
    require_choice,
)
from worstgroup.core.options import Confidence, Positive, check_options, require_option
from worstgroup.core.types import ArrayLike, Floats
from worstgroup.inputs.arrays import as_column, require_aligned
from worstgroup.methods.fitting.cross_fit import principal_basis
from worstgroup.methods.semi_supervised.baselines import crest, darp
from worstgroup.methods.semi_supervised.self_training import by_thresholds, self_train
from worstgroup.methods.ssa.pseudo_labels import CONFIDENCE
from worstgroup.storage.pickles import PortableEstimator

_LABELLERS = {
    "adaptive": by_thresholds("adaptive"),
    "fixed": by_thresholds("fixed"),
    "none": by_thresholds("none"),
    "darp": darp,
    "crest": crest,
}


@dataclass(repr=False, eq=False)
class SemiSupervisedClassifier(PortableEstimator, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A linear classifier that also learns from rows whose label is −1 or missing.

    Parameters
    ----------
    pseudo_labels : {'adaptive', 'fixed', 'none', 'darp', 'crest'}
        'adaptive' sets a threshold for each class so that all classes end with as many rows as the
        rarest; 'fixed' uses one threshold; 'none' uses the labelled rows alone. 'darp' and 'crest'
        are baselines that assume that the unlabelled rows are as imbalanced as the labelled rows.
    confidence : float, default 0.95
        The rarest class's threshold, or every class's when they are fixed.
    penalty : float, default 1e-5
        The ridge penalty, as a share of the features' variance.

    Attributes
    ----------
    classes_, coef_, intercept_ : ndarray
        As in other linear classifiers, with one row per class.
    accepted_counts_, thresholds_ : ndarray
        Each class's pseudo-labels in the last round, and the lowest confidence among them (NaN if
        there were none).

    Examples
    --------
    >>> model = SemiSupervisedClassifier().fit([[0.0], [0.2], [0.9], [1.0]], [0, -1, -1, 1])
    >>> model.predict([[0.1], [0.8]])
    array([0, 1])
    """

    pseudo_labels: str = "adaptive"
    confidence: Confidence = CONFIDENCE
    penalty: Positive = 1e-5

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from the labelled rows, then from the others by their pseudo-labels.

        `X` holds numbers, and `y` has −1 or a missing value where a row has no class.
        """
        require_choice("kind of pseudo-labels", self.pseudo_labels, _LABELLERS)
        check_options(self)
        require_option(
            self.pseudo_labels != "none" or self.confidence == CONFIDENCE,
            "confidence has no effect without pseudo-labels. Leave it out.",
        )
        features, labels = self._read(X, dtype=np.float32), _read_labels(y)
        # Only pandas objects have an index to compare; the rest may not even have a length.
        require_aligned(
            X=X if hasattr(X, "iloc") else features, y=y if hasattr(y, "iloc") else labels
        )
        classes = labels.values

        basis, no_logits = principal_basis(features), np.zeros((len(labels), len(classes)))
        design = basis.design(features, no_logits, np.maximum(labels.codes, 0))
        labeller = _LABELLERS[self.pseudo_labels]
        learnt = self_train(design, labels.known, labeller, self.confidence, self.penalty)
        head = basis.correction(learnt.parameters[0], len(classes))
        self.classes_, self.coef_, self.intercept_ = np.array(classes), head.weight, head.bias
        self.accepted_counts_ = np.bincount(learnt.pseudo_labels, minlength=len(classes))
        self.thresholds_ = np.full(len(classes), np.nan)
        np.fmin.at(self.thresholds_, learnt.pseudo_labels, learnt.confidence)
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Probabilities, with a column for each of `classes_`, as if all were equally common."""
        check_is_fitted(self)
        logits = self._read(X, reset=False) @ self.coef_.T + self.intercept_
        return np.asarray(special.softmax(logits, axis=1))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The likeliest classes."""
        codes = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[codes])

    def _read(self, X: Any, **options: Any) -> Floats:
        with as_input_error():
            return np.asarray(validate_data(self, X, **options))


def _read_labels(y: Any) -> Column:
    """The classes, with −1 read as missing."""
    if y is None:
        raise InputError(
            "fit requires y to be passed, but the target y is None. Mark unlabelled rows with -1."
        )
    labels = as_column(y, "y")
    if any(isinstance(value, float) and not value.is_integer() for value in labels.values):
        raise InputError("y is continuous, but this is a classifier. Bin y into classes.")
    is_class = np.array([value not in (-1, "-1") for value in labels.values], dtype=bool)
    classes = tuple(value for value, keep in zip(labels.values, is_class, strict=True) if keep)
    if len(classes) < 2:
        raise InputError("The labelled rows hold at most one class. Label rows of two or more.")
    require_at_most(len(classes), MAX_CLASSES, "classes in y", "Check that it is the class column.")
    return labels.recoded(classes, np.where(is_class, np.cumsum(is_class) - 1, UNKNOWN))
