"""scikit-learn classifiers that fit a base model and repair it. See docs/scikit-learn.md."""

from collections.abc import Sequence
from typing import Any

from worstgroup.core.groups import GroupingKind
from worstgroup.data.attributes import Bins
from worstgroup.estimators.repairing import RepairingClassifier
from worstgroup.estimators.rows import HELD_OUT_SIZE
from worstgroup.methods.base import Method
from worstgroup.methods.group_dro import GroupDRO
from worstgroup.methods.marla import MARLA
from worstgroup.methods.pseudo_labels import CONFIDENCE, ThresholdKind
from worstgroup.methods.registry import make_method
from worstgroup.methods.selection import SelectionRule
from worstgroup.methods.ssa import SSA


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

    def __init__(
        self,
        estimator: Any = None,
        *,
        method: str | Method = "auto",
        held_out_size: float = HELD_OUT_SIZE,
        test_size: float = 0.0,
        selection: str | SelectionRule | None = None,
        max_accuracy_drop: float | None = None,
        grouping: GroupingKind = "crossed",
        by_class: bool = True,
        bins: Bins | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.held_out_size = held_out_size
        self.test_size = test_size
        self.selection = selection
        self.max_accuracy_drop = max_accuracy_drop
        self.grouping = grouping
        self.by_class = by_class
        self.bins = bins
        self.random_state = random_state

    def _method(self) -> Method:
        return make_method(self.method)


class MARLAClassifier(RepairingClassifier):
    """A classifier repaired by MARLA, which needs no attributes; any given serve selection.

    `gamma`, `rank` and `class_balanced` are those of `worstgroup.methods.MARLA`. The other
    parameters and the fitted attributes are those of `WorstGroupClassifier`.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        gamma: float | Sequence[float] | None = None,
        rank: int | Sequence[int] | None = None,
        class_balanced: bool = False,
        held_out_size: float = HELD_OUT_SIZE,
        test_size: float = 0.0,
        selection: str | SelectionRule | None = None,
        max_accuracy_drop: float | None = None,
        grouping: GroupingKind = "crossed",
        by_class: bool = True,
        bins: Bins | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.gamma = gamma
        self.rank = rank
        self.class_balanced = class_balanced
        self.held_out_size = held_out_size
        self.test_size = test_size
        self.selection = selection
        self.max_accuracy_drop = max_accuracy_drop
        self.grouping = grouping
        self.by_class = by_class
        self.bins = bins
        self.random_state = random_state

    def _method(self) -> Method:
        return MARLA(gamma=self.gamma, rank=self.rank, class_balanced=self.class_balanced)


class SSAClassifier(RepairingClassifier):
    """A classifier repaired by SSA, for attributes that are known on only a few rows.

    `then`, `thresholds`, `confidence` and `soft` are those of `worstgroup.methods.SSA`. The other
    parameters and the fitted attributes are those of `WorstGroupClassifier`.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        then: str | Method = "group-dro",
        thresholds: ThresholdKind = "adaptive",
        confidence: float = CONFIDENCE,
        soft: bool = False,
        held_out_size: float = HELD_OUT_SIZE,
        test_size: float = 0.0,
        selection: str | SelectionRule | None = None,
        max_accuracy_drop: float | None = None,
        grouping: GroupingKind = "crossed",
        by_class: bool = True,
        bins: Bins | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.then = then
        self.thresholds = thresholds
        self.confidence = confidence
        self.soft = soft
        self.held_out_size = held_out_size
        self.test_size = test_size
        self.selection = selection
        self.max_accuracy_drop = max_accuracy_drop
        self.grouping = grouping
        self.by_class = by_class
        self.bins = bins
        self.random_state = random_state

    def _method(self) -> Method:
        return SSA(
            then=self.then, thresholds=self.thresholds, confidence=self.confidence, soft=self.soft
        )


class GroupDROClassifier(RepairingClassifier):
    """A classifier repaired by Group DRO, for attributes that are known on most rows.

    `adjustment` and `penalty` are those of `worstgroup.methods.GroupDRO`; None searches. The other
    parameters and the fitted attributes are those of `WorstGroupClassifier`.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        adjustment: float | Sequence[float] | None = None,
        penalty: float | Sequence[float] | None = None,
        held_out_size: float = HELD_OUT_SIZE,
        test_size: float = 0.0,
        selection: str | SelectionRule | None = None,
        max_accuracy_drop: float | None = None,
        grouping: GroupingKind = "crossed",
        by_class: bool = True,
        bins: Bins | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.adjustment = adjustment
        self.penalty = penalty
        self.held_out_size = held_out_size
        self.test_size = test_size
        self.selection = selection
        self.max_accuracy_drop = max_accuracy_drop
        self.grouping = grouping
        self.by_class = by_class
        self.bins = bins
        self.random_state = random_state

    def _method(self) -> Method:
        given = {"adjustment": self.adjustment, "penalty": self.penalty}
        return GroupDRO(**{name: value for name, value in given.items() if value is not None})
