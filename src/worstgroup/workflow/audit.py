"""`audit`: how a model's accuracy differs between groups."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

import polars as pl

from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.goal import Goal, as_goal
from worstgroup.core.groups import Grouping, GroupingKind
from worstgroup.core.types import (
    ArrayLike,
    AttributesLike,
    FilePath,
    Frame,
    Value,
)
from worstgroup.data.answers import Book
from worstgroup.data.validation.attributes import (
    Bins,
)
from worstgroup.evaluation.audit import AuditRecord
from worstgroup.models.reading import Stated
from worstgroup.models.scores import ScoreKind
from worstgroup.report.gate import Gate, Requirements
from worstgroup.report.pages import audit_page, framed, write_page
from worstgroup.report.summary import summarise_audit
from worstgroup.report.tables import GAP_COLUMNS, gap_line, worst_first
from worstgroup.report.units import Units
from worstgroup.workflow.audit_rows import AuditInput
from worstgroup.workflow.files.names import Data, takes_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLOTTED_GROUPS = 30


@dataclass(frozen=True, repr=False)
class AuditResult(AuditRecord):
    """One model's accuracy by group.

    Figures are shares from 0 to 1, and intervals are (low, high) at 95%. Under another `goal`, a
    group's "accuracy" is that goal's figure. For cost it is 1 less the mean cost over the higher
    of the two costs, so that higher is always better.

    Attributes
    ----------
    worst_group, worst_group_accuracy, worst_group_interval : str, float, tuple
        The lowest group. Beside larger groups, one of one or two rows is never it.
    size, accuracy, accuracy_interval : int, float, tuple
        All the rows that were judged.
    worst_class_accuracy, group_balanced_accuracy : float
        The lowest recall, and the mean over groups.
    train_weighted_accuracy : float or None
        Groups weighted by their share of the 'train' rows, if a split marks any.
    groups : tuple
        Each has `name`, `label`, `attributes`, `size`, `correct`, `accuracy`, `interval`,
        `counted`, `unseen`, `set_aside` and, under that goal, `cost`. A group that is empty, too
        small or of rows with a blank is listed but not counted.
    score_metrics : tuple
        Given scores: `auroc`, `auprc`, `sensitivity`, `specificity`, `balanced_accuracy` and
        `calibration_error` with its curve, `calibration`, overall and for each attribute value.
    gaps, four_fifths : tuple
        For two classes: each attribute value against the reference, as in `to_frame('gaps')`, and
        each attribute's lowest selection rate over its highest, as `ratio` and `interval`.
    alert_rate : float or None
        For two classes, the share of all rows that are given the positive one.
    goal, limits : Goal, tuple
        Each limit has its `rate`, `bound`, `figure`, `interval` and `is_broken`.
    against, change, verdict : AuditResult, Comparison, Verdict
        Given an earlier model: its audit, and the rest as in `RepairResult`. Otherwise None.
    has_known_groups : bool
        False if attributes were given but no judged row has them, so the classes stand in.
    rows_in_no_group : int
        Under the grouping 'membership', the rows with no flag. They are a group of their own.
    other_rows : tuple
        As `groups`: the rows that have a blank or are in too small a group, pooled for a gate.
    rule, alerts : DecisionRule, Alerts
        For two classes: the `positive` class and the `threshold`, and the alerts' `count`,
        `precision` and `sensitivity`, with the `cases` and how many were `found`. Otherwise None.
    invalid_answers : int
        The predictions that are no label's class.
    has_labels, has_selective_labels : bool
        Whether any row has a label, and whether having one depends on the model's decision. With
        no label, every accuracy is NaN.
    notes : tuple of str
        How the input was read, and what was left out.

    Examples
    --------
    >>> import worstgroup as wg
    >>> result = wg.audit([0, 0, 1, 1], [0, 0, 1, 0], attributes={"site": ["a", "b", "a", "b"]})
    >>> result
    <AuditResult: Right on 75.0% of all 4 rows, and the groups are too small to rank>
    """

    @classmethod
    def of(cls, record: AuditRecord) -> Self:
        return cls(**vars(record))

    def gate(
        self,
        minimum: float | None = None,
        *,
        max_cost: float | None = None,
        four_fifths: bool = False,
        min_ratio: Mapping[str, float] | None = None,
        max_difference: Mapping[str, float] | None = None,
        max_drop: float | None = None,
        favourable: Value | None = None,
    ) -> Gate:
        """Decide whether the audit shows that some requirements are all met.

        Any gate also checks the goal's limits and, given an earlier model, that no group clearly
        got worse and none can have lost 10 points. For those alone, pass nothing.

        Parameters
        ----------
        minimum : float, optional
            The figure that every group must reach: a share from 0 to 1.
        max_cost : float, optional
            Under the goal 'cost': the mean cost that no group may pass.
        four_fifths : bool, default False
            Whether each attribute's lowest selection rate must be 0.8 of its highest.
        min_ratio, max_difference : dict, optional
            How far a figure may be from the reference value's, either way, as in
            {'sensitivity': 0.1}. The keys are the metrics of `gaps`.
        max_drop : float, optional
            Given an earlier model: the most that any group may be found to lose, such as 0.02.
        favourable : label, optional
            For `four_fifths`: the class that counts as selected. By default, the positive one.

        Returns
        -------
        Gate
            True only if it passed. Its `outcome` is 'pass', 'fail' or 'too little evidence', and
            its `reason` says why.

        Examples
        --------
        >>> str(audit([0, 1], [0, 1]).gate(0.8).outcome)
        'too little evidence'
        >>> bool(audit([0, 1] * 50, [0, 1] * 50).gate(0.8))
        True
        >>> str(audit([0, 1] * 50, [0, 0] * 50, against=[0, 1] * 50).gate().outcome)
        'fail'
        """
        required = Requirements(
            minimum, max_cost, four_fifths, min_ratio, max_difference, max_drop, favourable
        )
        return required.decide(self)

    def save_report(
        self, path: FilePath, *, gate: Gate | None = None, overwrite: bool = False
    ) -> None:
        """Write one self-contained HTML page.

        Parameters
        ----------
        path : path
            The file.
        gate : Gate, optional
            Its outcome heads the page.
        overwrite : bool, default False
            Replace even what is no earlier report.

        Examples
        --------
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     audit([0, 1], [0, 1]).save_report(f"{folder}/audit.html")
        """
        write_page(audit_page(self, gate), path, overwrite=overwrite)

    def to_frame(self, table: Literal["groups", "gaps"] = "groups") -> pl.DataFrame:
        """The groups as a table, the worst first, or the gaps between attribute values.

        Parameters
        ----------
        table : {'groups', 'gaps'}
            Which.

        Returns
        -------
        polars.DataFrame
            For groups: group, size, the goal's metric, low, high and counted. For gaps: attribute,
            metric, value, reference, size, then figure, difference and ratio, each with its low
            and high.

        Examples
        --------
        >>> audit([0, 0, 1, 1], [0, 0, 1, 0]).to_frame()["accuracy"].to_list()
        [0.5, 1.0]
        """
        require_choice("table", table, ("groups", "gaps"))
        if table == "gaps":
            return pl.DataFrame(map(gap_line, self.gaps), GAP_COLUMNS, orient="row")
        units = Units(self.goal)
        lines = (
            (g.name, g.size, units.value(g.accuracy), *units.ends(g.interval), g.counted)
            for g in worst_first(self.groups)
        )
        figures = dict.fromkeys((self.goal.metric, "low", "high"), float)
        return pl.DataFrame(
            lines, {"group": str, "size": int, **figures, "counted": bool}, orient="row"
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the accuracy of the lowest 30 groups, with intervals.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The chart.

        Examples
        --------
        >>> audit([0, 0, 1, 1], [0, 0, 1, 0]).plot().get_xlabel()
        'Accuracy (%)'
        """
        both = {"Earlier model": self.against, "New model": self} if self.against else None
        return plot_groups(both or {"Model": self}, ax)

    def _repr_html_(self) -> str:
        return framed(audit_page(self))

    def __repr__(self) -> str:
        return f"<AuditResult: {summarise_audit(self).brief}>"


def plot_groups(audits: Mapping[str, AuditRecord], ax: "Axes | None") -> "Axes":
    """Audits of the same rows, on the groups that are lowest in any of them."""
    from worstgroup.report.figures import dots  # Matplotlib is slow to import

    if not all(audit.has_labels for audit in audits.values()):
        raise InputError("With no labels there is no accuracy to plot. See to_frame('gaps').")
    units = Units(next(iter(audits.values())).goal)
    lines = [
        line for line in zip(*(a.groups for a in audits.values()), strict=True) if line[0].counted
    ]
    lines = sorted(lines, key=lambda line: min(g.accuracy or 0 for g in line))[:_PLOTTED_GROUPS]
    series = {
        title: [(units.value(line[j].accuracy), *units.ends(line[j].interval)) for line in lines]
        for j, title in enumerate(audits)
    }
    return dots(
        [line[0].name for line in lines],
        series,
        units.name.capitalize(),
        ax,
        as_percent=not units.is_cost,
    )


@takes_names
def audit(
    labels: ArrayLike | Data | None,
    predictions: ArrayLike | None = None,
    attributes: AttributesLike | Book | None = None,
    *,
    scores: ArrayLike | None = None,
    threshold: float | None = None,
    positive: Value | None = None,
    grouping: GroupingKind = "crossed",
    by_class: bool = True,
    bins: Bins | None = None,
    split: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    score_kind: ScoreKind | None = None,
    goal: Goal | str | None = None,
    sample_weight: ArrayLike | None = None,
    subjects: ArrayLike | None = None,
    min_group_size: int = 1,
    reference: Mapping[str, Value] | None = None,
    against: ArrayLike | None = None,
    against_threshold: float | None = None,
    table: ArrayLike | Frame | None = None,
) -> AuditResult:
    """Measure a model's accuracy on each group, with intervals.

    A store or a frame may come first, as in `audit(frame, "y", scores="p", attributes="sex")`. Any
    argument with one entry a row may then name its columns. A store's head gives the scores, and a
    column named 'split' the split, unless `split="none"`.

    Parameters
    ----------
    labels : array-like of shape (n,), or None
        The true class of each row. A row with a blank counts in the selection rates alone. With
        None, the audit has nothing but those.
    predictions : array-like, optional
        n predicted labels, or scores as below. One that is no label's class is a wrong answer.
    attributes : array-like, frame, dict or Labels, optional
        What defines the groups. A blank is unknown. With none, the groups are the classes.
    scores : array-like of shape (n, n_classes) or (n,), optional
        The model's scores. With `predictions` too, those decide and these are only ranked.
    threshold : float, optional
        A score at or above it is positive. It is on the scale of a single score, such as 7 for
        deciles. With a column for each of two classes, it is a probability.
    positive : label, optional
        The class that a single score rises with, and that sensitivity is of. By default, the class
        in the score's name, or the last in sorted order.
    grouping : {'crossed', 'separate', 'membership'}
        The intersections of the attributes; each attribute's values on their own; or yes-or-no
        columns of overlapping groups.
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
        The person, case or cluster that each row is of. The intervals allow for it.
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
    AuditResult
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
        raise InputError("against_threshold has no effect without against. Leave it out.")
    stated = Stated(classes, score_kind, threshold, positive)
    given = AuditInput(
        labels, predictions, scores, against, attributes, split, sample_weight, subjects, table
    )
    judged = given.read(stated, Grouping(grouping, by_class, min_group_size), as_goal(goal), bins)
    if against is None:
        return AuditResult.of(judged.measure(reference))
    found = judged.compare(judged.read_earlier(against, stated, against_threshold), reference)
    return replace(AuditResult.of(found), against=found.against and AuditResult.of(found.against))
