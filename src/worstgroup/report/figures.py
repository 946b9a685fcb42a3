"""The charts. A page's are inline SVG, drawn without pyplot so that no plot setting changes.

Marks differ in shape as well as colour, for grey print and for colour-blind readers.
"""

from __future__ import annotations  # Matplotlib is slow to import, and most jobs draw nothing

import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, cast

import numpy as np

from worstgroup.core.metric import Metric
from worstgroup.evaluation.score_metrics import ScoreMetrics
from worstgroup.methods.details import Subspace
from worstgroup.methods.selection.choice import Point, Selection
from worstgroup.report.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_INK, _GREY, _GRID, _BLUE, _ORANGE = "#1b2430", "#66707d", "#e3e7ec", "#0b62a4", "#c25700"
_MARKS = (("s", _GREY), ("o", _BLUE), ("^", _ORANGE), ("D", _INK), ("v", "#2e7d4f"))
_MOST_PANELS = 12
_ID = re.compile(r'(\bid="|href="#|url\(#)([^")]+)')

Dot: TypeAlias = tuple[float | None, float | None, float | None]
"""A figure, then the ends of its interval. None draws nothing."""


class Chart(NamedTuple):
    """A dot chart: a line for each of `names`, from the top, with a dot for each series."""

    names: Sequence[str]
    series: Mapping[str, Sequence[Dot]]
    label: str
    as_percent: bool = True

    def draw(self, ax: Axes | None) -> Axes:
        names, series, label, as_percent = self
        if ax is None:
            from matplotlib import pyplot  # so that the chart shows as the user's others do

            height = 1.3 + 0.3 * len(names) * max(len(series) / 2, 1)
            _, ax = pyplot.subplots(figsize=(7.4, height), layout="constrained")
        for number, (title, dots) in enumerate(series.items()):
            marker, colour = _MARKS[(number + (len(series) == 1)) % len(_MARKS)]
            values, lows, highs = np.array(dots, float).reshape(-1, 3).T * (
                100 if as_percent else 1
            )
            places = np.arange(len(names)) + 0.6 * ((number + 0.5) / len(series) - 0.5)
            ax.hlines(places, lows, highs, color=colour, linewidth=1.2)
            ax.plot(values, places, marker, color=colour, label=title)
        ax.set_yticks(range(len(names)), map(printable, names), parse_math=False, usetex=False)
        label += " (%)" if as_percent else ""
        ax.set(xlabel=label, ylim=(max(len(names), 1) - 0.5, -0.5), axisbelow=True)
        ax.grid(axis="x", color=_GRID)
        if len(series) > 1:
            ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=len(series), frameon=False)
        return ax


def frontier(selection: Selection) -> str:
    """The worst group, or a goal's ratio, against overall accuracy. Each point has its number."""
    goal, ratio = selection.goal, selection.goal.ratio_limit
    up = ratio.rate.capitalize() if ratio else _worst_group_label(goal.measure)
    axes = canvas("Overall accuracy (%)", up, height=3.2)

    def place(point: Point) -> tuple[float, float]:
        height = point.limited[0] if ratio and point.limited else _height(point, goal.measure)
        return 100 * point.accuracy, height

    _draw_line(axes, list(map(place, selection.frontier)), "Frontier", ".-", _GREY)
    for number, point in enumerate(selection.frontier):
        axes.annotate(str(number), place(point), xytext=(6, 6), textcoords="offset points")
    _mark_candidates(axes, selection, place)
    if ratio:
        axes.axhline(ratio.bound, color=_INK, linestyle="--", linewidth=1, label="Ratio to meet")
    if (drop := goal.accuracy_drop) is not None or (
        goal.measure.costs_accuracy and (drop := selection.max_overall_drop) is not None
    ):
        floor = 100 * (selection.original.accuracy - drop)
        axes.axvline(floor, color=_INK, linestyle=":", linewidth=1, label="Accuracy limit")
    return as_svg(axes, "frontier")


def thresholds(selection: Selection) -> str:
    """The worst group against the rate of the goal's first limit, as the threshold moves."""
    metric, limit = selection.goal.measure, selection.goal.limits[0]
    axes = canvas(f"{limit.rate.capitalize()} (%)", _worst_group_label(metric), height=3.2)

    def place(point: Point) -> tuple[float, float]:
        assert point.limited
        return 100 * point.limited[0], _height(point, metric)

    marked = selection.original, selection.threshold, selection.chosen
    # Far past a budget of alerts, the curves would only squeeze the part that matters.
    reach = 2 * max(place(p)[0] for p in marked) if limit.rate == "alert rate" else 100
    for label, points, style, colour in (
        ("Base model, at other thresholds", selection.shifted, "--", _ORANGE),
        ("Chosen, at other thresholds", selection.curve, ".-", _GREY),
    ):
        _draw_line(axes, [xy for xy in map(place, points) if xy[0] <= reach], label, style, colour)
    _mark_candidates(axes, selection, place)
    axes.axvline(100 * limit.bound, color=_INK, linestyle=":", linewidth=1, label="Limit")
    return as_svg(axes, "limit-curve")


def _worst_group_label(metric: Metric) -> str:
    return f"Worst-group {metric.name}" + (" (%)" if metric.is_percent else "")


def _height(point: Point, metric: Metric) -> float:
    return point.worst_group_value * (100 if metric.is_percent else 1)


def _draw_line(
    axes: Axes, line: Sequence[tuple[float, float]], label: str, style: str, colour: str
) -> None:
    if line:
        axes.plot(*np.transpose(line), style, color=colour, linewidth=1, markersize=4, label=label)


def _mark_candidates(
    axes: Axes, selection: Selection, place: Callable[[Point], tuple[float, float]]
) -> None:
    """The choice is a ring, so that it hides nothing when it is one of the other two."""
    for label, point, marker, size, edge, fill in (
        ("Base model", selection.original, "s", 7, _INK, _INK),
        ("Threshold shift", selection.threshold, "^", 7, _ORANGE, _ORANGE),
        ("Chosen", selection.chosen, "o", 15, _BLUE, "none"),
    ):
        axes.plot(
            *place(point), marker, label=label,
            markersize=size, markeredgecolor=edge, markerfacecolor=fill, markeredgewidth=2,
        )  # fmt: skip
    axes.margins(0.1)


def spectrum(subspace: Subspace) -> str:
    """Each leading direction's share of the weighted variance."""
    axes = canvas("Direction", "Share of weighted variance (%)", height=2.7, legend_height=0.3)
    bars = [(number, 100 * share) for number, share in enumerate(subspace.shares, start=1)]
    for label, part, edge, fill in (
        ("Used", bars[: subspace.rank], _BLUE, _BLUE),
        ("Not used", bars[subspace.rank :], _GREY, "white"),
    ):
        if part:
            numbers, shares = zip(*part, strict=True)
            axes.bar(numbers, shares, 0.7, color=fill, edgecolor=edge, linewidth=0.7, label=label)
    axes.set_xlim(0.3, len(bars) + 0.7)
    axes.locator_params("x", integer=True, min_n_ticks=1, nbins=10)
    axes.xaxis.grid(False)
    return as_svg(axes, "spectrum")


def calibration(models: Mapping[str, Sequence[ScoreMetrics]]) -> Iterator[tuple[str, str]]:
    """A titled panel for all rows and each common attribute value, with a curve for each model.

    The colours are those of the page's keys, in the same order.
    """
    styles = (("o", _GREY, "white"), ("s", _ORANGE, "white"), ("o", _BLUE, _BLUE))[-len(models) :]
    panels = list(zip(*models.values(), strict=True))
    for place in sorted(
        sorted(range(len(panels)), key=lambda j: -panels[j][0].size)[:_MOST_PANELS]
    ):
        axes = canvas("Stated risk (%)", "Observed (%)", height=2.6, width=2.7, legend_height=0)
        curves = [[(p.risk, p.observed) for p in part.calibration] for part in panels[place]]
        for curve, (marker, edge, fill) in zip(curves, styles, strict=True):
            points = 100 * np.transpose(curve)
            axes.plot(*points, f"{marker}-", color=edge, mfc=fill, lw=1, ms=4, clip_on=False)
        top = min(105 * max(map(np.max, curves)) + 0.5, 100)
        axes.axline((0, 0), slope=1, color=_INK, linestyle=":", linewidth=1)
        axes.set(xlim=(0, top), ylim=(0, top))
        yield panels[place][0].name, as_svg(axes, f"calibration-{place}")


def canvas(
    x_label: str, y_label: str, height: float, width: float = 4.6, legend_height: float = 0.75
) -> Axes:
    """Empty axes in the pages' style. Sizes are in inches, so that a phone shows its text whole."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, whole := height + legend_height), facecolor="white")
    figure.set_layout_engine("none")
    box = 0.65 / width, (0.5 + legend_height) / whole, 1 - 0.85 / width, (height - 0.6) / whole
    axes = figure.add_axes(box, facecolor="white", xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.grid(color=_GRID, linewidth=0.8)
    axes.tick_params(length=0, labelsize=9, labelcolor=_INK)
    axes.ticklabel_format(useOffset=False)
    axes.spines[:].set_visible(False)
    return axes


def as_svg(axes: Axes, name: str) -> str:
    """The chart as an element of a page, on which `name` must be its alone."""
    from matplotlib.text import Text

    if axes.get_legend_handles_labels()[0]:
        axes.figure.legend(loc="lower center", ncols=2, frameon=False, fontsize=9, markerscale=0.7)
    for text in axes.figure.findobj(Text):
        text.set(parse_math=False, usetex=False, color=_INK, fontsize=9)
    figure, drawn = cast("Figure", axes.figure), io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(drawn, format="svg", metadata=no_metadata, facecolor="white")
    svg, numbers = "<svg" + drawn.getvalue().partition("<svg")[2], dict[str, int]()
    # Matplotlib's ids are random unless a global setting salts them, and clash between charts.
    return _ID.sub(lambda m: f"{m[1]}{name}-{numbers.setdefault(m[2], len(numbers))}", svg)
