"""Worst-group accuracy as a scikit-learn scorer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRequest

from worstgroup.core.errors import InputError, require_choice, unknown_name
from worstgroup.core.goal import PLAIN, Goal, as_goal, require_no_review
from worstgroup.core.groups import GroupingKind
from worstgroup.core.types import ArrayLike, AttributesLike, Classifier, Value
from worstgroup.inputs.arrays import as_column, as_frame
from worstgroup.inputs.attributes import Bins, named_columns
from worstgroup.jobs.audit.job import audit
from worstgroup.storage.pickles import reduction


@dataclass(frozen=True)
class WorstGroupScorer:
    columns: tuple[str, ...]
    grouping: GroupingKind
    by_class: bool
    bins: Bins | None
    goal: Goal = PLAIN
    classes_only: bool = False
    positive: Value | None = None

    def __call__(
        self,
        estimator: Classifier,
        X: ArrayLike,
        y: ArrayLike,
        attributes: AttributesLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        if self.columns:
            attributes = self._columns_of(X)
        predicted = estimator.predict(X)
        # A fold may lack a class that is predicted, which is then no sign of another coding.
        classes = list(
            dict.fromkeys([*as_column(y, "y").values, *as_column(predicted, "y").values])
        )
        groups: dict[str, Any] = {
            "grouping": self.grouping,
            "by_class": self.by_class,
            "bins": self.bins,
        }
        if self.classes_only:
            attributes, groups = None, {}
        elif not named_columns(attributes):
            raise InputError(_without_attributes())
        found = audit(
            y,
            predicted,
            attributes,
            classes=classes,
            goal=self.goal,
            positive=self.positive,
            sample_weight=sample_weight,
            **groups,
        )
        if not (self.classes_only or found.has_known_groups):
            raise InputError(
                "No row of this fold has a known attribute, so its worst group cannot be scored. "
                "Use fewer folds, or set classes_only for the worst class."
            )
        if found.ratio is not None:
            slack = float(found.ratio.limit.slack(found.ratio.figure or 0))
            return found.accuracy if slack >= 0 else slack
        measure = self.goal.measure
        share = measure.score(found.worst_group_value)
        if missed := [each for each in found.limits if each.is_broken or each.figure is None]:
            share = sum(float(each.limit.slack(each.figure or 0)) for each in missed)
        return float(measure.value(share)) * (1 if measure.higher_is_better else -1)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduction(worst_group_scorer, vars(self))

    def get_metadata_routing(self) -> Any:
        request = MetadataRequest(owner="worst_group_scorer")
        request.score.add_request(param="attributes", alias=not self.columns)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def _columns_of(self, X: Any) -> dict[str, Any]:
        if as_frame(X) is None:
            raise InputError(
                "The scorer reads its attributes from columns of X, which is not a frame. Pass a "
                "frame, or leave columns out and route attributes."
            )
        found = named_columns(X)
        for name in self.columns:
            if name not in found:
                raise unknown_name("column of X named", name, found)
        return {name: found[name] for name in self.columns}


def worst_group_scorer(
    *,
    columns: str | Sequence[str] = (),
    grouping: GroupingKind = "crossed",
    by_class: bool = True,
    bins: Bins | None = None,
    goal: Goal | str | None = None,
    classes_only: bool = False,
    positive: Value | None = None,
) -> WorstGroupScorer:
    """Make a scorer of worst-group accuracy, for `scoring=worst_group_scorer()`.

    With metadata routing on, it receives each fold's `attributes` and `sample_weight`. With routing
    off, scikit-learn hands it no attributes: it then raises an error, unless `columns` is set.

    Parameters
    ----------
    columns : str or sequence of str, optional
        Read the attributes from these columns of X instead. This needs no routing.
    grouping, by_class, bins, positive
        As in `worstgroup.audit`.
    goal : Goal or str, optional
        The figure to score in place of accuracy; a cost or a false positive rate is negated. A
        model that clearly exceeds one of its limits scores less than any that is not. Under
        'selection_rate', a model that reaches the ratio scores its accuracy, and any other below 0.
    classes_only : bool, default False
        Score the worst class, which needs no attributes.

    Returns
    -------
    callable
        Takes an estimator, X, y and perhaps attributes, and gives the lowest accuracy of any group.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> X, y = [[0]] * 4, [0, 0, 0, 1]
    >>> model = DummyClassifier().fit(X, y)
    >>> worst_group_scorer(by_class=False)(model, X, y, attributes=["a", "a", "b", "b"])
    0.5
    """
    require_choice("grouping", grouping, get_args(GroupingKind))
    names = (columns,) if isinstance(columns, str) else tuple(map(str, columns))
    goal = require_no_review(as_goal(goal), "A scorer")
    return WorstGroupScorer(names, grouping, by_class, bins, goal, classes_only, positive)


def _without_attributes() -> str:
    if get_config()["enable_metadata_routing"]:
        advice = "Pass attributes=... to the search's fit, or in cross_validate's params."
    else:
        advice = (
            "Metadata routing is off, so scikit-learn hands scorers none. Call "
            "sklearn.set_config(enable_metadata_routing=True), or name columns of X with "
            "worst_group_scorer(columns=[...])."
        )
    return f"The scorer was given no attributes. {advice} For the worst class, set classes_only."
