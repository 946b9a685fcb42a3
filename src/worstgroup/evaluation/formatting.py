"""Figures and intervals as text. A goal's own figure is shown by its `Metric`."""

from worstgroup.core.metric import Metric
from worstgroup.evaluation.intervals import Interval

SHARE = Metric()  # of rows, such as overall accuracy or a recall
percent = SHARE.format


def span(interval: Interval, metric: Metric = SHARE) -> str:
    return " to ".join(metric.format(end, unit=False) for end in interval)


def signed_span(interval: Interval, metric: Metric = SHARE) -> str:
    return " to ".join(metric.format_difference(end, unit=False) for end in interval)


def ratio_span(interval: tuple[float, float | None]) -> str:
    low, high = interval
    return f"{low:.2f} or more" if high is None or high > 1e6 else f"{low:.2f} to {high:.2f}"
