"""The scikit-learn face of a repair that has no linear head to merge into."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin

from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats, Ints
from worstgroup.models.scores import ScoreKind, as_scores, to_logits


class RepairedClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A model with its repair, already fitted. Loading it needs this package.

    Parameters
    ----------
    repair : a `RepairResult`.
    scored_by : for a repair made from scores, the classifier that gives them.
    score_kind, score_order : their kind, and that classifier's column for each of `classes_`.
    """

    def __init__(
        self,
        repair: Any,
        scored_by: Any = None,
        score_kind: ScoreKind | None = None,
        score_order: Ints | None = None,
    ) -> None:
        self.repair = repair
        self.scored_by = scored_by
        self.score_kind = score_kind
        self.score_order = score_order

    @property
    def classes_(self) -> NDArray[Any]:
        classes = self.repair.classes
        return np.array(classes, dtype=object if len(set(map(type, classes))) > 1 else None)

    def fit(self, X: Any, y: Any) -> Self:
        """Does nothing, as in `FrozenEstimator`."""
        return self

    def predict_proba(self, X: Any, logits: Any = None) -> Floats:
        if logits is None and self.scored_by is not None:
            logits = self._scores(X)[:, self.score_order]
        return np.asarray(self.repair.predict_proba(X, logits))

    def predict(self, X: Any, logits: Any = None) -> NDArray[Any]:
        return np.asarray(self.classes_[self.predict_proba(X, logits).argmax(axis=1)])

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def _scores(self, X: Any) -> Floats:
        model = self.scored_by
        if self.score_kind == "logits" and hasattr(model, "decision_function"):
            return to_logits(as_scores(model.decision_function(X), "scores"), "logits")
        if not hasattr(model, "predict_proba"):
            raise InputError("The model gives no probabilities. Pass its scores as logits=.")
        chances = as_scores(model.predict_proba(X), "scores")
        return to_logits(chances, "probabilities") if self.score_kind == "logits" else chances
