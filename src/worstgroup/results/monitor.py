"""What `monitor` returns."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from worstgroup import __version__
from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.goal import Bound
from worstgroup.core.metric import Metric, SelectionRate
from worstgroup.core.options import Count, Whole, check_option
from worstgroup.core.splits import seeded
from worstgroup.core.types import FilePath
from worstgroup.evaluation.gate import Gate
from worstgroup.report.figures import Chart
from worstgroup.report.metrics import Metrics
from worstgroup.report.pages import render
from worstgroup.report.summary import Summary
from worstgroup.report.tables import Cell, Table
from worstgroup.results.base import Result
from worstgroup.results.monitor_panels import panels
from worstgroup.results.monitor_record import MonitorRecord, Point, Timeline
from worstgroup.results.monitor_summary import (
    LARGEST_FALL,
    by_urgency,
    decide,
    figure_text,
    named,
    summarise_monitor,
)
from worstgroup.storage.files import write_report

_PLOTTED_GROUPS = 30


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MonitorResult(Result, MonitorRecord):
    """Each group over time, with any alarms. `plot` draws the latest figures beside the baseline.

    Attributes
    ----------
    alarms : tuple of Alarm
        In the order in which they were raised. Each has its `group` and its `period`.
    standing_alarms : list of Alarm
        Those whose figure has not recovered.
    suspicions : tuple of Alarm
        What comes near an alarm in the latest periods, by outcomes or by estimates.
    periods, n_baseline, pending : tuple, int, tuple
        The periods in order, how many are the baseline, and those whose outcomes are not all in.
    groups, selection_rates : tuple
        The rows of `to_frame`, as a `group` with its `baseline` and its `points`.
    against : Contest or None
        The `verdict` and the `change` against the base model, on the last six complete periods.
    should_refit : bool
        Whether the model has got worse, and no broken input explains that.
    columns : tuple of str
        The columns that were checked for a break.
    run : dict
        The provenance of any run, in words.
    notes : tuple of str
        How the input was read.

    Examples
    --------
    >>> import worstgroup as wg
    >>> log = {"month": [1, 1, 2, 2] * 50, "y": [0, 1, 0, None] * 50, "said": [0, 1] * 100}
    >>> watch = wg.monitor(log, "y", predictions="said", period="month", baseline=1)
    >>> watch.alarms, watch.pending, str(watch.gate().outcome)
    ((), (2,), 'too little evidence')
    """

    _priorities: pl.DataFrame

    def gate(self, *, max_fall: float = LARGEST_FALL, lag: int = 0) -> Gate:
        """Decide, for a scheduled job, whether the model may stay.

        It fails while an alarm is active. It passes only if there is no suspicion, and the latest
        period has its outcomes. Otherwise, there is too little evidence.

        Parameters
        ----------
        max_fall : float, default 0.15
            The latest outcomes must rule out a fall of this size, in every group.
        lag : int, default 0
            How many of the latest periods may still be waiting for their outcomes.
        """
        asked = check_option("max_fall", max_fall, Bound), check_option("lag", lag, Whole)
        outcome, reason = decide(self, *asked)
        return Gate(outcome, None, (0.0, 1.0), reason)

    def rows_to_label(self, budget: int = 200, *, random_state: int | None = 0) -> pl.DataFrame:
        """Draw about `budget` pending rows, whose outcomes would settle the latest periods soonest.

        The table has each one's `row` in the log, counting from 0, any `id`, its `period`, the
        `probability` that it was drawn with, and whether it `is_labelled` already. Put their
        outcomes in the log, and give `monitor` the whole table as `drawn`.
        """
        budget, rows = check_option("budget", budget, Count), self._priorities
        if rows.is_empty():
            raise InputError("No period is waiting for a draw, so there is nothing to label.")
        priority, is_pending = rows["priority"].to_numpy(), ~rows["is_labelled"].to_numpy()
        probability = np.minimum(budget * priority / max(priority @ is_pending, 1e-300), 1)
        probability = np.ones(len(rows)) if budget >= is_pending.sum() else probability
        is_drawn = seeded(random_state).random(len(rows)) < probability
        rows = rows.with_columns(priority=pl.col("reach") * probability).filter(is_drawn)
        return rows.rename({"priority": "probability"}).drop("reach")

    def to_frame(
        self, table: Literal["groups", "selection_rates", "alarms"] = "groups"
    ) -> pl.DataFrame:
        """A row for each period and group, or one for each alarm.

        The columns are period, group, rows, labelled, observed with its 95% interval from low to
        high, estimate and baseline. While outcomes are pending, the rows of a class's group are an
        estimate. With no outcomes at all, the groups' figure is their selection rate.
        """
        require_choice("table", table, ("groups", "selection_rates", "alarms"))
        period = pl.Series(self.periods, strict=False).dtype
        if table == "alarms":
            schema = {"kind": str, "group": str, "figure": str, "period": period, "since": period}
            schema |= {"was": float, "now": float, "recovered": period}
            rows = [[getattr(alarm, name) for name in schema] for alarm in self.alarms]
            return pl.DataFrame(rows, schema, orient="row")  # type: ignore[arg-type]
        cells = [
            (
                name,
                line.group,
                p.rows,
                p.labelled,
                p.observed,
                *(p.interval or [None] * 2),
                p.estimate,
                line.baseline,
            )
            for place, name in enumerate(self.periods)
            for line in (table == "groups" and self.groups) or self.selection_rates
            if (p := line.points[place]).rows
        ]
        figures = dict.fromkeys(("observed", "low", "high", "estimate", "baseline"), float)
        names = {"period": period, "group": str, "rows": int, "labelled": int}
        return pl.DataFrame(cells, names | figures, orient="row")  # type: ignore[arg-type]

    def save_report(
        self, path: FilePath, *, gate: Gate | None = None, overwrite: bool = False
    ) -> None:
        """Write one self-contained HTML page, headed by the outcome of any `gate`.

        To replace any file but a report, `overwrite`.
        """
        write_report(Path(path), self._page(gate), overwrite=overwrite)

    def summary(self) -> Summary:
        return summarise_monitor(self)

    def tables(self) -> list[Table]:
        return [table for table in (self._alarms_table(), self._latest_table()) if table.rows]

    @property
    def _lines(self) -> list[Timeline]:
        """The main figure's, with the groups that have an alarm or a suspicion first."""
        flagged = [each.group for each in (*by_urgency(self.alarms), *self.suspicions)]
        lines = self.groups or self.selection_rates
        return sorted(lines, key=lambda line: [*flagged, line.group].index(line.group))

    @property
    def _metric(self) -> Metric:
        return self.goal.measure if self.groups else SelectionRate()

    def _latest(self, line: Timeline) -> tuple[object, Point]:
        """The last period that has a figure, or else the last."""
        pairs = list(zip(self.periods, line.points, strict=True))[::-1]
        return next((each for each in pairs if each[1].observed is not None), pairs[0])

    def _alarms_table(self) -> Table:
        rows: list[list[str | Cell]] = [
            [
                Cell(alarm.group, alarm.figure),
                str(alarm.period),
                *(figure_text(alarm, each, self.goal) for each in (alarm.was, alarm.now)),
                "active" if alarm.recovered is None else f"recovered by {alarm.recovered}",
            ]
            for alarm in sorted(by_urgency(self.alarms), key=lambda a: a.recovered is not None)
        ]
        return Table(
            ["Alarm", "Raised in", "Earlier periods, or the limit", "At the alarm", "Status"], rows
        )

    def _latest_table(self) -> Table:
        show, rows = self._metric.format, list[list[str | Cell]]()
        has_estimates = any(line.points[-1].estimate is not None for line in self._lines)
        for line in self._lines:
            period, point = self._latest(line)
            about = (
                ""
                if point.observed is None
                else f"{named(period)}, {point.labelled if self.groups else point.rows:,} rows"
            )
            estimate = [show(line.points[-1].estimate)] * has_estimates
            rows.append(
                [line.group, show(line.baseline), Cell(show(point.observed), about), *estimate]
            )
        headings = [f"{self._metric.name.capitalize()} by group", "Baseline", "Latest observed"]
        return Table(headings + [f"Estimate for {named(self.periods[-1])}"] * has_estimates, rows)

    def _findings(self) -> object:
        found = {each.name: getattr(self, each.name) for each in fields(MonitorRecord)}
        return found | {"should_refit": self.should_refit}

    def _metrics(self) -> Metrics:
        yield "standing_alarms", len(self.standing_alarms)
        yield "suspicions", len(self.suspicions)
        yield "latest", ((line.group, self._latest(line)[1].observed) for line in self._lines)

    def _chart(self) -> Chart:
        lines = self._lines[:_PLOTTED_GROUPS]
        latest = [self._latest(line)[1] for line in lines]
        series = {
            "Baseline": [(line.baseline, None, None) for line in lines],
            "Latest observed": [(p.observed, *(p.interval or (None, None))) for p in latest],
        }
        name, is_percent = self._metric.name.capitalize(), self._metric.is_percent
        return Chart([line.group for line in lines], series, name, is_percent)

    def _page(self, gate: Gate | None = None) -> str:
        return render(
            "monitor.html",
            summary=self.summary(),
            record=self,
            gate=gate,
            version=__version__,
            alarms=self._alarms_table(),
            latest=self._latest_table(),
            groups=panels(self, self._lines, self._metric, "figure") if self.groups else [],
            rates=panels(self, self.selection_rates, SelectionRate(), "selection-rate"),
        )
