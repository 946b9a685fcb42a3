"""What `audit` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Literal

import polars as pl

from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.types import FilePath, Value
from worstgroup.evaluation.audit import AuditRecord
from worstgroup.evaluation.gaps import Gap
from worstgroup.evaluation.gate import Gate, Requirements
from worstgroup.evaluation.identity_aucs import AUC_HEADINGS, IdentityAucs
from worstgroup.report.figures import Chart
from worstgroup.report.metrics import Metrics, audit_metrics
from worstgroup.report.pages import render
from worstgroup.report.summary import Summary, predicted, summarise_audit
from worstgroup.report.tables import (
    Audits,
    Table,
    aucs_table,
    changes_table,
    gaps_tables,
    groups_table,
    overall_table,
    scores_table,
)
from worstgroup.results.base import Result
from worstgroup.storage.files import write_report

_PLOTTED_GROUPS = 30


@dataclass(frozen=True, repr=False, kw_only=True)
class AuditResult(Result, AuditRecord):
    """One model's accuracy by group.

    A `value` is the goal's figure, which by default is accuracy. Figures are shares from 0 to 1 or,
    under the goal 'cost', the mean cost of a row. Intervals are (low, high) at 95%. `plot` draws
    the worst 30 groups.

    Attributes
    ----------
    worst_group, worst_group_value, worst_group_interval : str, float, tuple
        The worst group. Beside larger groups, one of one or two rows is never it.
    has_ranges, worst_group_range : bool, tuple or None
        Whether a `Proxy` has no true values. Each group, gap and ratio then has a `range` too.
    group_balanced_value, train_weighted_value : float, float or None
        The mean over groups, and the mean by their shares of the 'train' rows, if there are any.
    worst_group_accuracy, group_balanced_accuracy, train_weighted_accuracy : float or None
        The same three values, or None under a goal for which lower is better.
    size, accuracy, accuracy_interval, worst_class_accuracy : int, float, tuple, float
        Of all the rows that were judged, whatever the goal. The last is the lowest recall.
    groups : tuple of GroupResult
        A group that is empty, too small or of rows with a missing attribute is not `counted`.
    score_metrics : tuple
        Given scores: `auroc`, `auprc`, `sensitivity`, `specificity`, `balanced_accuracy` and
        `calibration_error` with its curve, `calibration`, overall and for each attribute value.
    gaps, four_fifths : tuple
        For two classes: each attribute value against the reference, as in `to_frame('gaps')`, and
        each attribute's lowest selection rate over its highest, as `ratio` and `interval`.
    aucs : tuple
        Given scores of two classes: the `subgroup`, `bpsn` and `bnsp` AUC of each identity or
        attribute value, as in `to_frame('aucs')`.
    alert_rate : float or None
        For two classes, the share of all rows that are given the positive one.
    goal, limits : Goal, tuple
        Each limit has its `rate`, `bound`, `figure`, `interval` and `is_broken`.
    ratio : LimitCheck or None
        Under the goal 'selection_rate': that one of `limits`. It has `is_shown_met` too.
    against, change, verdict : AuditResult, Comparison, Verdict
        Given an earlier model: its audit, and the rest as in `RepairResult`. Otherwise None.
    has_known_groups : bool
        False if attributes were given but no judged row has them, so the classes stand in.
    rows_in_no_group : int
        Under the grouping 'membership', the rows with no flag. They are a group of their own.
    other_rows : tuple
        As `groups`: the rows that lack an attribute or are in too small a group, pooled for a gate.
    rule, alerts : RuleRecord, Alerts
        For two classes: the `positive` class and the `threshold`, and the alerts' `count`,
        `precision` and `sensitivity`, with the `cases` and how many were `found`. Otherwise None.
    invalid_answers : int
        The predictions that are missing, or are not one of the classes. Each group has its
        `no_answer_rate`.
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

    against: "AuditResult | None" = None
    label: str | None = field(default=None, compare=False)  # the column's name, for the page

    def gate(
        self,
        minimum: float | None = None,
        *,
        maximum: float | None = None,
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
        maximum : float, optional
            Where lower is better, as for 'false_positive_rate': the figure that none may exceed.
        max_cost : float, optional
            Under the goal 'cost': the mean cost that no group may exceed.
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
            minimum, max_cost, four_fifths, min_ratio, max_difference, max_drop, favourable, maximum
        )
        return required.decide(self)

    def save_report(
        self, path: FilePath, *, gate: Gate | None = None, overwrite: bool = False
    ) -> None:
        """Write one self-contained HTML page, headed by the outcome of any `gate`.

        To replace any file but a report, `overwrite`.
        """
        write_report(Path(path), self._page(gate), overwrite=overwrite)

    def to_frame(self, table: Literal["groups", "gaps", "aucs"] = "groups") -> pl.DataFrame:
        """The groups as a table, the worst first, or the gaps or the AUCs of attribute values.

        The columns of 'groups' are group, size, the goal's metric, low, high and counted. Those of
        'gaps' are attribute, metric, value, reference and size, then figure, difference and ratio,
        each with its low and high. If `has_ranges`, each figure has a range too. With any
        `invalid_answers`, the groups have their no_answer_rate. Those of 'aucs' are attribute,
        value and size, then subgroup, bpsn and bnsp, each with its low and high.
        """
        require_choice("table", table, ("groups", "gaps", "aucs"))
        if table == "aucs":
            return _aucs_frame(self.aucs)
        if table == "gaps":
            ranges = ("range", "difference_range", "ratio_range") * self.has_ranges
            return _gaps_frame(self.gaps).with_columns(_range_columns(self.gaps, ranges))
        groups = sorted(self.groups, key=self.worst_first)
        rows = [(g.name, g.size, g.value, *g.interval, g.counted) for g in groups]
        figures = dict.fromkeys((self.goal.metric, "low", "high"), float)
        schema = {"group": str, "size": int, **figures, "counted": bool}
        own = list(_range_columns(groups, ["range"] * self.has_ranges))
        if self.invalid_answers:
            own.append(pl.Series("no_answer_rate", [group.no_answer_rate for group in groups]))
        return pl.DataFrame(rows, schema, orient="row").with_columns(own)

    def summary(self) -> Summary:
        return summarise_audit(self)

    def tables(self) -> list[Table]:
        groups = changes_table(self._audits, self.change) if self.change else groups_table(self)
        aucs, overall = aucs_table(self._audits), overall_table(self._audits)
        is_by_identity = any(each.is_identity for each in self.aucs)
        of_labels = [groups, *([aucs, overall] if is_by_identity else [overall, aucs])]
        of_labels = of_labels if self.has_labels else []
        own = {"Model": self}  # a terminal is too narrow for two models' gaps
        return [table for table in (*of_labels, *gaps_tables(own), scores_table(own)) if table.rows]

    @property
    def _audits(self) -> Audits:
        return {"Earlier": self.against, "New": self} if self.against else {"Model": self}

    def _metrics(self) -> Metrics:
        return audit_metrics(self)

    def _chart(self) -> Chart:
        both = self.against and {"Earlier model": self.against, "New model": self}
        return groups_chart(both or self._audits)

    def _page(self, gate: Gate | None = None) -> str:
        shown = {"audit": self, "audits": self._audits, "predicted": predicted(self.label, self)}
        return render("audit.html", summary=self.summary(), gate=gate, **shown)

    def _findings(self) -> object:
        return replace(self, label=None)  # the same rows give the same findings, however named


def groups_chart(audits: Audits) -> Chart:
    """The groups that are worst in any of the audits."""
    first = next(iter(audits.values()))
    if not first.has_labels:
        raise InputError("With no labels there is no accuracy to plot. See to_frame('gaps').")
    lines = zip(*(audit.counted_groups for audit in audits.values()), strict=True)
    worst = sorted(lines, key=lambda line: min(map(first.worst_first, line)))[:_PLOTTED_GROUPS]
    series = {
        title: [(line[j].value, *line[j].interval) for line in worst]
        for j, title in enumerate(audits)
    }
    metric = first.goal.measure
    return Chart(
        [line[0].name for line in worst], series, metric.name.capitalize(), metric.is_percent
    )


def _range_columns(records: Sequence[object], names: Sequence[str]) -> list[pl.Series]:
    return [
        pl.Series(
            f"{name}_{end}", [(getattr(r, name) or [None] * 2)[j] for r in records], pl.Float64
        )
        for name in names
        for j, end in enumerate(("low", "high"))
    ]


def _aucs_frame(aucs: Sequence[IdentityAucs]) -> pl.DataFrame:
    rows = []
    for each in aucs:
        cells = [(x, *(ends or (None, None))) for x, ends in map(each.figure, AUC_HEADINGS)]
        rows.append((each.attribute, str(each.value), each.size, *chain(*cells)))
    figures = {kind + end: float for kind in AUC_HEADINGS for end in ("", "_low", "_high")}
    return pl.DataFrame(
        rows, {"attribute": str, "value": str, "size": int, **figures}, orient="row"
    )


def _gaps_frame(gaps: Sequence[Gap]) -> pl.DataFrame:
    unknown = None, None
    rows = [
        (
            *(gap.attribute, gap.metric, str(gap.value), str(gap.reference), gap.size),
            *(gap.figure, *(gap.interval or unknown)),
            *(gap.difference, *(gap.difference_interval or unknown)),
            *(gap.ratio, *(gap.ratio_interval or unknown)),
        )
        for gap in gaps
    ]
    names = dict.fromkeys(("attribute", "metric", "value", "reference"), str)
    figures = {
        x + end: float for x in ("figure", "difference", "ratio") for end in ("", "_low", "_high")
    }
    return pl.DataFrame(rows, {**names, "size": int, **figures}, orient="row")
