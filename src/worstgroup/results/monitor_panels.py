"""The small charts of a monitor's page: one for each group, all on the same scale."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from worstgroup.core.metric import Metric
from worstgroup.results.monitor_record import MonitorRecord, Timeline
from worstgroup.results.monitor_summary import named

_MOST_PANELS = 200


class Panel(NamedTuple):
    """Places are percentages of the chart: across from its left, and down from its top."""

    title: str
    status: str
    observed: list[tuple[float, float, float, float, str]]  # across, down, interval, and words
    estimates: list[tuple[float, float, str]]
    alarms: list[float]
    baseline: float | None
    baseline_width: float
    ticks: list[tuple[float, str]]


def panels(
    record: MonitorRecord, lines: Sequence[Timeline], metric: Metric, kind: str
) -> list[Panel]:
    lines, count = lines[:_MOST_PANELS], len(record.periods)
    values = [
        v
        for line in lines
        for p in line.points
        for v in (p.observed, p.estimate, line.baseline)
        if v is not None
    ]
    flagged = {alarm.group for alarm in record.alarms}
    values += [
        v for line in lines if line.group in flagged for p in line.points for v in p.interval or ()
    ]
    step = metric.scale / 20
    low = max(np.floor(min(values, default=0) / step - 0.5) * step, 0)
    high = min(np.ceil(max(values, default=0) / step + 0.5) * step, metric.scale)

    def down(value: float) -> float:
        return round(float(np.clip(100 * (high - value) / (high - low), 0, 100)), 1)

    across = {period: round(100 * (j + 0.5) / count, 1) for j, period in enumerate(record.periods)}
    ticks = [(down(each), metric.format(each)) for each in (low, (low + high) / 2, high)]

    def panel(line: Timeline) -> Panel:
        points = list(zip(record.periods, line.points, strict=True))
        alarms = [a for a in record.alarms if (a.kind, a.group) == (kind, line.group)]
        status = "suspicion" * any(
            s.group == line.group and s.kind == kind for s in record.suspicions
        )
        for alarm in alarms:
            status = f"alarm in {named(alarm.period)}" + ", recovered" * (
                alarm.recovered is not None
            )
        observed = [
            (
                across[name],
                down(p.observed),
                *map(down, p.interval),
                f"{name}: {metric.format(p.observed)}",
            )
            for name, p in points
            if p.observed is not None and p.interval is not None
        ]
        estimates = [
            (across[name], down(p.estimate), f"{name}: an estimated {metric.format(p.estimate)}")
            for name, p in points
            if p.estimate is not None
        ]
        baseline = None if line.baseline is None else down(line.baseline)
        raised, width = [across[alarm.period] for alarm in alarms], 100 * record.n_baseline / count
        return Panel(line.group, status, observed, estimates, raised, baseline, width, ticks)  # type: ignore[arg-type]

    return list(map(panel, lines))
