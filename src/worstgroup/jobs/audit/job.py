"""`audit`: how a model's accuracy differs between groups."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from worstgroup.core.errors import InputError, naming
from worstgroup.core.goal import Goal, as_goal
from worstgroup.core.groups import Grouping, GroupingKind
from worstgroup.core.types import ArrayLike, AttributesLike, Frame, PerLabel, Value
from worstgroup.inputs.annotations import Annotations
from worstgroup.inputs.attributes import Bins
from worstgroup.inputs.data import Data
from worstgroup.inputs.large import read_counted, without_row_numbers
from worstgroup.inputs.proxy import Proxy
from worstgroup.inputs.roles import Roles
from worstgroup.inputs.table import Source
from worstgroup.jobs.audit.rows import judged_rows
from worstgroup.models.multilabel import binary_problems, per_label
from worstgroup.models.outputs import read_earlier
from worstgroup.models.scores import ScoreKind
from worstgroup.models.spec import ModelSpec
from worstgroup.results.audit import AuditResult
from worstgroup.results.multilabel.audit import MultilabelAudit


def audit(
    *given: Source | ArrayLike | AttributesLike | Annotations | Proxy | None,
    labels: ArrayLike | None = None,
    predictions: ArrayLike | None = None,
    attributes: AttributesLike | Annotations | Proxy | None = None,
    scores: ArrayLike | None = None,
    threshold: PerLabel[float | None] = None,
    positive: Value | None = None,
    grouping: GroupingKind = "crossed",
    by_class: bool = True,
    bins: Bins | None = None,
    split: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    score_kind: ScoreKind | None = None,
    goal: PerLabel[Goal | str | None] = None,
    sample_weight: ArrayLike | None = None,
    subjects: ArrayLike | None = None,
    min_group_size: int = 1,
    reference: Mapping[str, Value] | None = None,
    against: ArrayLike | None = None,
    against_threshold: PerLabel[float | None] = None,
    table: ArrayLike | Frame | None = None,
) -> AuditResult | Any:
    """Measure a model's accuracy on each group, with intervals.

    Parameters
    ----------
    *given
        `labels`, `predictions` and `attributes`, in that order. A store, a frame or the path of
        either may come before them, as in `audit(frame, "y", scores="p", attributes="sex")`. Any
        argument with one entry per row may then name its columns. A store's head gives the scores,
        and a column named 'split' the split, unless `split="none"`.
    labels : array-like of shape (n,), or None
        The true class of each row. A row with a missing label counts in the selection rates alone.
        With None, the audit has nothing but those. For several labels per row, as in `repair`.
    predictions : array-like, optional
        n predicted labels, or scores as below. A prediction that is not one of the labels' classes
        counts as wrong.
    attributes : array-like, frame, dict, Labels or Proxy, optional
        What defines the groups. A missing value is unknown. With none, the groups are the classes.
    scores : array-like of shape (n, n_classes) or (n,), optional
        The model's scores. With `predictions` too, the predictions are the decisions, and the
        scores serve only for ranking metrics.
    threshold : float, optional
        A score at or above it is positive. It is on the scale of a single score, such as 7 for
        deciles. With a column for each of two classes, it is a probability.
    positive : label, optional
        The positive class: a higher single score favours it, and sensitivity is measured on it. By
        default, the class in the score's name, or the last in sorted order.
    grouping : {'crossed', 'separate', 'membership'}
        The intersections of the attributes; each attribute's values on their own; or yes-or-no
        columns of overlapping groups, which may be annotators' fractions. A column of lists is
        read as such groups by default.
    by_class : bool, default True
        Whether groups are also split by class.
    bins : dict, optional
        For each numeric attribute, a number of bins or their edges, as in {"age": [30, 50]}.
    split : array-like, optional
        If given, the 'test' rows are audited and the 'train' rows give training shares.
    classes : array-like, optional
        The class of each score column. By default, by column name, or in sorted order.
    score_kind : {'logits', 'probabilities'}, optional
        By default, detected.
    goal : Goal or str, optional
        The figure to measure in each group, and the limits to check. By default, accuracy.
    sample_weight : array-like, optional
        How many people each row stands for, as in a survey. Only the ratios matter.
    subjects : array-like, optional
        The person, case or cluster that each row belongs to. The intervals allow for it.
    min_group_size : int, default 1
        Groups with fewer rows are listed, but set aside.
    reference : dict, optional
        For an attribute, the value that gaps are measured from. By default, its commonest.
    against : array-like, optional
        An earlier model's predictions or scores on the same rows, read as this model's are.
    against_threshold : float, optional
        Its threshold, if that is not `threshold`.
    table : array-like or frame, optional
        Other columns of the rows, by which copies and shared ids are found. Those count as one
        row in the intervals. By default, the rest of a store or frame that comes first.

    Returns
    -------
    AuditResult or MultilabelAudit
        Each group, the worst one, and the overall figures.

    Examples
    --------
    >>> import worstgroup as wg
    >>> result = wg.audit([0, 0, 1, 1], [0, 0, 1, 0], attributes={"site": ["a", "b", "a", "b"]})
    >>> result.accuracy, result.worst_group
    (0.75, 'class 1, site = b')
    >>> table = {"y": [0, 0, 1, 1], "p": [0.1, 0.2, 0.9, 0.3], "site": ["a", "b", "a", "b"]}
    >>> wg.audit(table, "y", scores="p", attributes="site").worst_group
    'class 1, site = b'
    """
    if against is None and against_threshold is not None:
        raise InputError(
            "against_threshold= (--against-threshold) has no effect without against= (--against). "
            "Leave it out."
        )
    arguments = dict(locals())
    source, roles = Roles.of(arguments, columns=table).with_positional(
        given, "labels", "predictions", "attributes"
    )
    thresholds = threshold, against_threshold
    data = read_counted(source, roles.with_proxies(), thresholds, takes_several_labels=True)
    audit_of = partial(
        _audit, Grouping(grouping, by_class, min_group_size), data.by_attribute(reference)
    )
    if not (names := list(data.label_columns)):
        with without_row_numbers(data):
            return audit_of(data, ModelSpec.of(arguments), goal, against_threshold)
    goals, earlier = (per_label(arguments[n], names, n) for n in ("goal", "against_threshold"))
    results = {}
    for label, problem in binary_problems(data, arguments).items():
        with naming(label):
            results[label] = audit_of(*problem, goals[label], earlier[label])
    return MultilabelAudit(results)


def _audit(
    grouping: Grouping,
    reference: Mapping[str, Value] | None,
    data: Data,
    spec: ModelSpec,
    goal: Any,
    against_threshold: Any,
) -> AuditResult:
    judged = judged_rows(data, spec, grouping, as_goal(goal))
    if data.values.against is None:
        return replace(judged.measure(reference), label=data.label_name)
    earlier = read_earlier(
        judged.output, judged.decided, data.values.against, spec, against_threshold, judged.part
    )
    return replace(judged.compare(earlier, reference), label=data.label_name)
