"""What `audit` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import polars as pl

from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.types import FilePath, Value
from worstgroup.evaluation.audit import AuditRecord
from worstgroup.report.gate import Gate, Requirements
from worstgroup.report.pages import audit_page, write_page
from worstgroup.report.summary import summarise_audit
from worstgroup.report.tables import GAP_COLUMNS, gap_line, worst_first
from worstgroup.report.units import Units
from worstgroup.results.base import Chart, Result

_PLOTTED_GROUPS = 30


@dataclass(frozen=True, repr=False)
class AuditResult(Result, AuditRecord):
    """One model's accuracy by group.

    Figures are shares from 0 to 1, and intervals are (low, high) at 95%. Under another `goal`, a
    group's "accuracy" is that goal's figure. For cost it is 1 less the mean cost over the higher
    of the two costs, so that higher is always better. `plot` draws the lowest 30 groups.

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
    >>> str(result.gate(0.8).outcome)
    'too little evidence'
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
        """
        required = Requirements(
            minimum, max_cost, four_fifths, min_ratio, max_difference, max_drop, favourable
        )
        return required.decide(self)

    def save_report(
        self, path: FilePath, *, gate: Gate | None = None, overwrite: bool = False
    ) -> None:
        """Write one self-contained HTML page, headed by the outcome of any `gate`.

        To replace any file but a report, `overwrite`.
        """
        write_page(audit_page(self, gate), path, overwrite=overwrite)

    def to_frame(self, table: Literal["groups", "gaps"] = "groups") -> pl.DataFrame:
        """The groups as a table, the worst first, or the gaps between attribute values.

        The columns of 'groups' are group, size, the goal's metric, low, high and counted. Those of
        'gaps' are attribute, metric, value, reference and size, then figure, difference and ratio,
        each with its low and high.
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

    def _summary(self) -> str:
        return summarise_audit(self).brief

    def _chart(self) -> Chart:
        both = {"Earlier model": self.against, "New model": self} if self.against else None
        return groups_chart(both or {"Model": self})

    def _page(self) -> str:
        return audit_page(self)


def groups_chart(audits: Mapping[str, AuditRecord]) -> Chart:
    """Audits of the same rows, on the groups that are lowest in any of them."""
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
    names = [line[0].name for line in lines]
    return Chart(names, series, units.name.capitalize(), not units.is_cost)
