"""scikit-learn classifiers that fit a base model and repair it. See docs/scikit-learn.md."""

from collections.abc import Sequence
from dataclasses import dataclass

from worstgroup.core.options import Grid
from worstgroup.estimators.repairing import RepairingClassifier
from worstgroup.methods.contract import Method
from worstgroup.methods.marla.method import MARLA
from worstgroup.methods.published.group_dro import GroupDRO
from worstgroup.methods.registry import make_method
from worstgroup.methods.ssa.method import SSA
from worstgroup.methods.ssa.pseudo_labels import CONFIDENCE, ThresholdKind


@dataclass(repr=False, eq=False, kw_only=True)
class WorstGroupClassifier(RepairingClassifier):
    """A classifier, repaired for its worst group with whatever attributes `fit` is given.

    Parameters
    ----------
    estimator : the base model. It is cloned and fitted on part of the rows, or used as it is if
        wrapped in `FrozenEstimator`. Default: logistic regression; for a frame, its columns are
        encoded first, and a large one gets a small network.
    method : a name, or an object from `worstgroup.methods`.
    held_out_size : the share of the rows, test rows aside, that is kept for the repair.
    test_size : the share set aside for a verdict. Default: none, as suits cross-validation.
    selection, max_accuracy_drop, grouping, by_class, bins : as in `worstgroup.repair`.
    random_state : seeds the split, the method and the default base model.

    Attributes
    ----------
    result_ : the `RepairResult`.
    estimator_ : the fitted base model, unrepaired; None for the default one.
    classes_, n_features_in_, feature_names_in_ : as in other classifiers.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(400, weights=[0.85], random_state=0)
    >>> WorstGroupClassifier().fit(X, y).predict(X).shape
    (400,)
    """

    method: str | Method = "auto"

    def _method(self) -> Method:
        return make_method(self.method)


@dataclass(repr=False, eq=False, kw_only=True)
class MARLAClassifier(RepairingClassifier):
    """A classifier repaired by MARLA, which needs no attributes; any given serve selection.

    `gamma`, `rank` and `class_balanced` are those of `worstgroup.methods.MARLA`. The other
    parameters and the fitted attributes are those of `WorstGroupClassifier`.
    """

    gamma: Grid | None = None
    rank: int | Sequence[int] | None = None
    class_balanced: bool = False

    def _method(self) -> Method:
        return MARLA(gamma=self.gamma, rank=self.rank, class_balanced=self.class_balanced)


@dataclass(repr=False, eq=False, kw_only=True)
class SSAClassifier(RepairingClassifier):
    """A classifier repaired by SSA, for attributes that are known on only a few rows.

    `then`, `thresholds`, `confidence` and `soft` are those of `worstgroup.methods.SSA`. The other
    parameters and the fitted attributes are those of `WorstGroupClassifier`.
    """

    then: str | Method = "group-dro"
    thresholds: ThresholdKind = "adaptive"
    confidence: float = CONFIDENCE
    soft: bool = False

    def _method(self) -> Method:
        return SSA(
            then=self.then, thresholds=self.thresholds, confidence=self.confidence, soft=self.soft
        )


@dataclass(repr=False, eq=False, kw_only=True)
class GroupDROClassifier(RepairingClassifier):
    """A classifier repaired by Group DRO, for attributes that are known on most rows.

    `adjustment` and `penalty` are those of `worstgroup.methods.GroupDRO`; None searches. The other
    parameters and the fitted attributes are those of `WorstGroupClassifier`.
    """

    adjustment: Grid | None = None
    penalty: Grid | None = None

    def _method(self) -> Method:
        given = {"adjustment": self.adjustment, "penalty": self.penalty}
        return GroupDRO(**{name: value for name, value in given.items() if value is not None})
