"""scikit-learn classifiers that fit a base model and repair it. See docs/scikit-learn.md."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, ClassVar, Self, TypedDict, Unpack

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter, validate_data

from worstgroup.core.errors import InputError, as_input_error
from worstgroup.core.goal import AccuracyDrop, Goal
from worstgroup.core.groups import GroupingKind
from worstgroup.core.notes import Note, warn
from worstgroup.core.options import Confidence, Grid, check_option, require_option
from worstgroup.core.splits import Splitter, seeded
from worstgroup.core.types import ArrayLike, AttributesLike, Classifier, Floats, Ints, Value
from worstgroup.inputs.arrays import as_frame, as_labels, take_rows
from worstgroup.inputs.attributes import Bins
from worstgroup.inputs.data import Data
from worstgroup.inputs.read import read
from worstgroup.inputs.roles import Roles
from worstgroup.jobs.repair.job import repair
from worstgroup.methods.contract import Method, SelectionRule
from worstgroup.methods.marla.method import MARLA
from worstgroup.methods.published.group_dro import GroupDRO
from worstgroup.methods.registry import make_method
from worstgroup.methods.ssa.method import SSA
from worstgroup.methods.ssa.pseudo_labels import CONFIDENCE, ThresholdKind
from worstgroup.storage.pickles import PortableEstimator

HELD_OUT_SIZE = 0.4
_TestSize = Annotated[float, Meta(ge=0, lt=1, description="a share of at least 0 and below 1")]


class SamplingOptions(TypedDict, total=False):
    """The sample weights and subjects, which `fit` hands on to `repair` as a meta-estimator does.

    In `fit`'s signature, `sample_weight` would promise scikit-learn that a weight of 2 is two
    copies of a row. Here it is how many people the row stands for, which is no more evidence.
    """

    sample_weight: ArrayLike | None
    subjects: ArrayLike | None


# A dataclass writes the `__init__` from which scikit-learn reads an estimator's parameters.
@dataclass(repr=False, eq=False)
class RepairingClassifier(PortableEstimator, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The base of the repairing classifiers. Subclasses add parameters, and make the method."""

    # Requested from the start: what a search is given under these names has no other use here.
    __metadata_request__fit: ClassVar[dict[str, bool]] = dict.fromkeys(
        ("attributes", *SamplingOptions.__annotations__), True
    )

    estimator: Classifier | None = None
    _: KW_ONLY
    held_out_size: float = HELD_OUT_SIZE
    test_size: float = 0.0
    selection: str | SelectionRule | None = None
    goal: Goal | str | None = None
    max_accuracy_drop: AccuracyDrop = None
    positive: Value | None = None
    grouping: GroupingKind = "crossed"
    by_class: bool = True
    bins: Bins | None = None
    random_state: int | np.random.RandomState | None = 0

    def _method(self) -> Method:
        raise NotImplementedError

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        attributes: AttributesLike | None = None,
        **sampling: Unpack[SamplingOptions],
    ) -> Self:
        """Fit the base model unless it is frozen, and repair it on rows that it has not seen.

        Parameters
        ----------
        X : array-like or frame
            Rows of the kind that the base model takes.
        y : array-like of shape (n,)
            The classes.
        attributes : array-like or frame, optional
            One row for each of X. A missing value is unknown.
        **sampling
            `sample_weight` and `subjects`, as in `worstgroup.repair`. The base model is fitted with
            the weights too, and on no row of a subject that the repair or its verdict uses.
        """
        if unknown := sampling.keys() - SamplingOptions.__annotations__.keys():
            raise TypeError(f"fit() got an unexpected keyword argument {min(unknown)!r}")
        method, is_frozen = self._method(), isinstance(self.estimator, FrozenEstimator)
        require_option(
            not is_frozen or self.held_out_size == HELD_OUT_SIZE,
            "held_out_size has no effect with a frozen estimator. Leave it out.",
        )
        check_option("test_size", self.test_size, _TestSize)
        check_option("held_out_size", self.held_out_size, Confidence)
        X, labels = self._read(X, reset=True), _read_labels(y)
        given: dict[str, Any] = {**self._groups(method, attributes, len(labels)), **sampling}
        # A pandas object goes as it is, so that its index is compared with the others'.
        roles = Roles.of(given, labels=y if hasattr(y, "iloc") else labels, split="none")
        data = read(X, roles).using(np.arange(len(labels)))
        seed = self.random_state
        seed = int(seed.randint(2**31)) if isinstance(seed, np.random.RandomState) else seed
        split = self._split(data, seed, None if is_frozen else self.held_out_size)
        base = None if self.estimator is None else clone(self.estimator)
        if base is not None and not is_frozen:
            _fit_base(base, X, labels, np.flatnonzero(split == "train"), data.sampling.weights)
        self.result_ = repair(
            X,
            labels,
            model=base,
            split=split,
            method=method,
            selection=self.selection,
            goal=self.goal,
            max_accuracy_drop=self.max_accuracy_drop,
            positive=self.positive,
            random_state=seed,
            reads_attributes=base is None,  # X is what the user chose to predict from
            **given,
        )
        self.estimator_ = base.estimator if base is not None and is_frozen else base
        self.classes_ = np.unique(labels) if base is None else np.asarray(base.classes_)
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Probabilities of `classes_`, which reflect the repair's weights and not frequencies."""
        check_is_fitted(self, "result_")
        return self.result_.predict_proba(self._read(X, reset=False))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The repaired model's classes. They need no attribute."""
        codes = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[codes])

    def predict_risk(self, X: ArrayLike) -> Floats:
        """The probability of the positive one of two classes, recalibrated on held-out rows."""
        check_is_fitted(self, "result_")
        return self.result_.predict_risk(self._read(X, reset=False))

    def needs_review(self, X: ArrayLike) -> NDArray[np.bool_]:
        """Whether to send each row to a person, under a goal with `max_review_rate`."""
        check_is_fitted(self, "result_")
        return self.result_.needs_review(self._read(X, reset=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        if self.estimator is not None:
            inner = get_tags(self.estimator).input_tags
            tags.input_tags.sparse, tags.input_tags.allow_nan = inner.sparse, inner.allow_nan
        return tags

    def _groups(self, method: Method, attributes: Any, n_rows: int) -> dict[str, Any]:
        """The arguments of `repair` that define the groups."""
        if getattr(self, "classes_only", False):
            return {"attributes": {"rows": np.full(n_rows, "all")}}
        if attributes is None and method.supervision == "groups":
            raise InputError(
                f"{type(self).__name__} was given no attributes, and its method needs them. Pass "
                "fit(X, y, attributes=...), or STEP__attributes=... to a Pipeline without metadata "
                "routing."
            )
        options = {"grouping": self.grouping, "by_class": self.by_class, "bins": self.bins}
        return {"attributes": attributes, **options}

    def _split(self, data: Data, seed: int | None, held_out: float | None) -> NDArray[np.str_]:
        if np.count_nonzero(data.labels.counts()) < 2:
            raise InputError(
                "y holds one class, rows of sample_weight 0 aside. A classifier needs two or more."
            )
        codes, rows = data.labels.codes, np.arange(len(data))
        subjects = data.repeats(codes, None).subjects(rows, stated=data.sampling.subjects)
        is_known = np.any([rows < 0, *(each.known for each in data.attributes.values())], axis=0)
        if subjects is not None:  # or a subject's other rows would train the base model
            is_known = np.isin(subjects, subjects[is_known])
        splitter = Splitter(codes, seeded(seed), subjects)
        return splitter.for_estimator(self.test_size, held_out, is_known)

    def _read(self, X: Any, *, reset: bool) -> Any:
        """Frames and texts stay as they are: only the base model knows what they should hold."""
        is_frame = as_frame(X) is not None
        if not is_frame and not hasattr(X, "shape") and hasattr(X, "__array__"):
            X = np.asarray(X)
        is_raw = is_frame or (self.estimator is not None and _holds_text(X))
        options: dict[str, Any] = {"accept_sparse": "csr"}
        if self.estimator is not None:
            dtype = None if _is_composite(self.estimator) else "numeric"
            options |= {"dtype": dtype, "ensure_all_finite": False}
            options["allow_nd"] = _is_composite(self.estimator)
        with as_input_error():
            return validate_data(self, X, reset=reset, skip_check_array=is_raw, **options)


def _fit_base(base: Any, X: Any, y: NDArray[Any], rows: Ints, weights: Floats | None) -> None:
    if weights is None:
        base.fit(take_rows(X, rows), y[rows])
        return
    last, prefix, rows = base, "", rows[weights[rows] > 0]
    while isinstance(last, Pipeline):
        prefix, last = f"{prefix}{last.steps[-1][0]}__", last[-1]
    given = {f"{prefix}sample_weight": weights[rows] / weights[rows].mean()}
    if not has_fit_parameter(last, "sample_weight"):
        text = f"{type(last).__name__} takes no sample_weight, so only the repair is weighted."
        warn(Note("unweighted-base-model", text))
        given = {}
    with config_context(enable_metadata_routing=False):
        base.fit(take_rows(X, rows), y[rows], **given)


def _is_composite(estimator: Any) -> bool:
    """Whether it has steps of its own, which may encode what is not a number."""
    inner = estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator
    return any("__" in name for name in inner.get_params())


def _holds_text(X: Any) -> bool:
    """Documents or records, as vectorisers take them."""
    is_flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    return is_flat and isinstance(next(iter(X), None), str | bytes | dict)


def _read_labels(y: Any) -> NDArray[Any]:
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None. Pass the classes.")
    with as_input_error():
        labels = column_or_1d(y, warn=True)
        if labels.dtype.kind == "f" and not np.isfinite(labels).all():
            raise ValueError("y holds NaN or infinity. Fill in or drop those rows.")
        if labels.dtype.kind == "O" and any(isinstance(value, str) for value in labels):
            as_labels(labels, "y")  # names a missing label, on which scikit-learn's sort would trip
        check_classification_targets(labels)
    return np.asarray(labels)


@dataclass(repr=False, eq=False, kw_only=True)
class WorstGroupClassifier(RepairingClassifier):
    """A classifier, repaired for its worst group with whatever attributes `fit` is given.

    Parameters
    ----------
    estimator : classifier, optional
        The base model. It is cloned and fitted on part of the rows, or used as it is if wrapped in
        `FrozenEstimator`. By default, logistic regression; a frame is encoded first, and a large
        one gets a small network.
    method : str or Method, default 'auto'
        A name, or an object from `worstgroup.methods` or of your own.
    held_out_size : float, default 0.4
        The share of the rows, test rows aside, that is kept for the repair.
    test_size : float, default 0
        The share set aside for a verdict. None is needed under cross-validation.
    selection, goal, max_accuracy_drop, positive, grouping, by_class, bins
        As in `worstgroup.repair`.
    random_state : int, RandomState or None, default 0
        Seeds the split, the method and the default base model.

    Attributes
    ----------
    result_ : RepairResult
        The repair.
    estimator_ : classifier or None
        The fitted base model, unrepaired. None for the default one.
    classes_, n_features_in_, feature_names_in_
        As in other classifiers.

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

    It has the parameters of `WorstGroupClassifier`, with these in place of `method`.

    Parameters
    ----------
    gamma, rank, class_balanced
        As in `worstgroup.methods.MARLA`.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(400, weights=[0.85], random_state=0)
    >>> MARLAClassifier(rank=2).fit(X, y).result_.method
    'marla'
    """

    gamma: Grid | None = None
    rank: int | Sequence[int] | None = None
    class_balanced: bool = False

    def _method(self) -> Method:
        return MARLA(gamma=self.gamma, rank=self.rank, class_balanced=self.class_balanced)


@dataclass(repr=False, eq=False, kw_only=True)
class SSAClassifier(RepairingClassifier):
    """A classifier repaired by SSA, for attributes that are known on only a few rows.

    It has the parameters of `WorstGroupClassifier`, with these in place of `method`.

    Parameters
    ----------
    then, thresholds, confidence, soft
        As in `worstgroup.methods.SSA`.
    classes_only : bool, default False
        Take the classes for the groups. Otherwise `fit` needs attributes.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(400, weights=[0.85], random_state=0)
    >>> site = [*(X[:80, 0] > 0), *[None] * 320]
    >>> SSAClassifier().fit(X, y, attributes=site).result_.knowledge
    'few'
    """

    then: str | Method = "group-dro"
    thresholds: ThresholdKind = "adaptive"
    confidence: float = CONFIDENCE
    soft: bool = False
    classes_only: bool = False

    def _method(self) -> Method:
        return SSA(
            then=self.then, thresholds=self.thresholds, confidence=self.confidence, soft=self.soft
        )


@dataclass(repr=False, eq=False, kw_only=True)
class GroupDROClassifier(RepairingClassifier):
    """A classifier repaired by Group DRO, for attributes that are known on most rows.

    It has the parameters of `WorstGroupClassifier`, with these in place of `method`.

    Parameters
    ----------
    adjustment, penalty
        As in `worstgroup.methods.GroupDRO`. None searches.
    classes_only : bool, default False
        Take the classes for the groups. Otherwise `fit` needs attributes.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(400, weights=[0.85], random_state=0)
    >>> GroupDROClassifier().fit(X, y, attributes=X[:, 0] > 0).result_.knowledge
    'complete'
    """

    adjustment: Grid | None = None
    penalty: Grid | None = None
    classes_only: bool = False

    def _method(self) -> Method:
        given = {"adjustment": self.adjustment, "penalty": self.penalty}
        return GroupDRO(**{name: value for name, value in given.items() if value is not None})
