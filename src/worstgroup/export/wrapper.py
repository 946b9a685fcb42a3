"""The scikit-learn wrapper for a repair that has no linear head to merge into."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin

from worstgroup.core.errors import InputError
from worstgroup.core.types import ArrayLike, Classifier, Floats, Frame, Ints
from worstgroup.inputs.arrays import as_frame
from worstgroup.models.scores import ScoreKind, as_scores, to_logits
from worstgroup.storage.pickles import PortableEstimator


@dataclass(repr=False, eq=False)
class RepairedClassifier(PortableEstimator, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A model with its repair, already fitted. Loading it needs this package.

    `merge_into` and `export` give one for a model that has no linear head.

    Parameters
    ----------
    repair : RepairResult
        The repair, which predicts.
    scored_by : classifier, optional
        For a repair made from scores, the classifier that gives them.
    score_kind : {'logits', 'probabilities'}, optional
        The kind of those scores.
    score_order : ndarray of shape (n_classes,), optional
        That classifier's column for each of `classes_`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class of each column of `predict_proba`.

    Examples
    --------
    >>> import worstgroup as wg
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(200, random_state=0)
    >>> model = wg.RepairedClassifier(wg.repair(X, y, method="threshold"))
    >>> model.classes_.tolist()
    [0, 1]
    """

    repair: Any
    scored_by: Classifier | None = None
    score_kind: ScoreKind | None = None
    score_order: Ints | None = None

    @property
    def classes_(self) -> NDArray[Any]:
        classes = self.repair.classes
        return np.array(classes, dtype=object if len(set(map(type, classes))) > 1 else None)

    def fit(self, X: ArrayLike | Frame, y: ArrayLike) -> Self:
        """Do nothing, as in `FrozenEstimator`."""
        return self

    def predict_proba(self, X: ArrayLike | Frame, logits: ArrayLike | None = None) -> Floats:
        """The repaired probabilities, to be read at the threshold that the repair was given.

        `X` is as the repair took it. For a repair made from scores, `logits` are these rows'. By
        default, `scored_by` gives them.
        """
        probabilities = np.asarray(self.repair.predict_proba(X, self._logits(X, logits)))
        threshold = self.repair.base_model.spec.threshold
        if threshold is None or not threshold.is_probability:
            return probabilities
        moved = probabilities * np.exp(threshold.offsets)
        return np.asarray(moved / moved.sum(axis=1, keepdims=True))

    def predict(self, X: ArrayLike | Frame, logits: ArrayLike | None = None) -> NDArray[Any]:
        """The repaired decisions. The arguments are those of `predict_proba`."""
        return np.asarray(self.repair.predict(X, self._logits(X, logits)))

    def needs_review(
        self, X: ArrayLike | Frame, logits: ArrayLike | None = None
    ) -> NDArray[np.bool_]:
        """Whether to send each row to a person, under a goal with `max_review_rate`."""
        return np.asarray(self.repair.needs_review(X, self._logits(X, logits)))

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def _logits(self, X: Any, given: Any) -> Any:
        is_scored = given is None and self.scored_by is not None
        return self._scores(X)[:, self.score_order] if is_scored else given

    def _scores(self, X: Any) -> Floats:
        model: Any = self.scored_by
        names, frame = getattr(model, "feature_names_in_", ()), as_frame(X)
        if frame is not None and len(names) and {*names} <= {*frame.columns}:
            X = frame.select(list(names)).to_native()  # the repair may read more than the model
        if self.score_kind == "logits" and hasattr(model, "decision_function"):
            return to_logits(as_scores(model.decision_function(X), "scores"), "logits")
        if not hasattr(model, "predict_proba"):
            raise InputError("The model gives no probabilities. Pass its scores as logits=.")
        scores = as_scores(model.predict_proba(X), "scores")
        return to_logits(scores, "probabilities") if self.score_kind == "logits" else scores
