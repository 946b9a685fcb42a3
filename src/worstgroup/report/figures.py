"""The charts. A page's are inline SVG, drawn without pyplot so that no plot setting changes.

Marks differ in shape as well as colour, for grey print and for colour-blind readers.
"""

import io
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from worstgroup.methods.details import Subspace
from worstgroup.methods.selection.choice import Point, Selection
from worstgroup.report.text import printable
from worstgroup.report.units import Units

_INK, _GREY, _GRID, _BLUE, _ORANGE = "#1b2430", "#66707d", "#e3e7ec", "#0b62a4", "#c25700"
_MARKS = (("s", _GREY), ("o", _BLUE), ("^", _ORANGE), ("D", _INK), ("v", "#2e7d4f"))
_ID = re.compile(r'(\bid="|href="#|url\(#)([^")]+)')

Dot: TypeAlias = tuple[float | None, float | None, float | None]
"""A share, then the ends of its interval. None draws nothing."""


def frontier(selection: Selection) -> str:
    """The worst group against what is limited, with the three candidates that matter most."""
    units, limit = Units(selection.goal), next(iter(selection.goal.limits), None)
    across = "Plain accuracy" if limit is None else limit.rate.capitalize()
    up = f"Worst-group {units.name}" + ("" if units.is_cost else " (%)")
    figure, axes = _canvas(f"{across} (%)", up, height=3.2)

    def place(point: Point) -> tuple[float, float]:
        height = (units.value(point.worst_group_accuracy) or 0) * (1 if units.is_cost else 100)
        return 100 * (point.limited[0] if point.limited else point.accuracy), height

    marked = selection.original, selection.threshold, selection.chosen
    # Far past a budget of alerts, the curves would only squeeze the part that matters.
    reach = 2 * max(place(p)[0] for p in marked) if limit and limit.rate == "alert rate" else 100
    for label, points, style, colour in (
        ("Base model, at\nother thresholds", selection.shifted, "--", _ORANGE),
        ("Chosen, at\nother thresholds" if limit else "Frontier", selection.frontier, ".-", _GREY),
    ):
        if line := [xy for xy in map(place, points) if xy[0] <= reach]:
            axes.plot(
                *np.transpose(line), style, color=colour, linewidth=1, markersize=4, label=label
            )
    # The choice is a ring, so that it hides nothing when it is one of the other two.
    for label, point, marker, size, edge, fill in (
        ("Base model", selection.original, "s", 7, _INK, _INK),
        ("Threshold shift", selection.threshold, "^", 7, _ORANGE, _ORANGE),
        ("Chosen", selection.chosen, "o", 15, _BLUE, "none"),
    ):
        axes.plot(
            *place(point), marker, label=label,
            markersize=size, markeredgecolor=edge, markerfacecolor=fill, markeredgewidth=2,
        )  # fmt: skip
    if limit is not None:
        axes.axvline(100 * limit.bound, color=_INK, linestyle=":", linewidth=1, label="Limit")
    elif (drop := selection.max_accuracy_drop) is not None or (
        selection.goal.is_plain and (drop := selection.max_overall_drop) is not None
    ):
        floor = 100 * (selection.original.accuracy - drop)
        axes.axvline(floor, color=_INK, linestyle=":", linewidth=1, label="Accuracy limit")
    axes.margins(0.1)
    return _as_svg(figure, "frontier")


def spectrum(subspace: Subspace) -> str:
    """Each leading direction's share of the weighted variance."""
    figure, axes = _canvas("Direction", "Share of weighted variance (%)", height=2.7)
    bars = [(number, 100 * share) for number, share in enumerate(subspace.shares, start=1)]
    for label, part, edge, fill in (
        ("Used", bars[: subspace.rank], _BLUE, _BLUE),
        ("Not used", bars[subspace.rank :], _GREY, "white"),
    ):
        if part:
            numbers, shares = zip(*part, strict=True)
            axes.bar(numbers, shares, 0.7, color=fill, edgecolor=edge, linewidth=0.7, label=label)
    axes.set_xlim(0.3, len(bars) + 0.7)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.xaxis.grid(False)
    return _as_svg(figure, "spectrum")


def dots(
    names: Sequence[str],
    series: Mapping[str, Sequence[Dot]],
    label: str,
    as_percent: bool,
    ax: Axes | None,
) -> Axes:
    """A line for each name, from the top, with a dot and an interval for each series."""
    if ax is None:
        from matplotlib import pyplot  # so that the chart shows as the user's others do

        height = 1.3 + 0.3 * len(names) * max(len(series) / 2, 1)
        _, ax = pyplot.subplots(figsize=(7.4, height), layout="constrained")
    for number, (title, marks) in enumerate(series.items()):
        marker, colour = _MARKS[(number + (len(series) == 1)) % len(_MARKS)]
        shares, lows, highs = (100 if as_percent else 1) * np.array(marks, dtype=float).reshape(
            -1, 3
        ).T
        places = np.arange(len(names)) + 0.6 * ((number + 0.5) / len(series) - 0.5)
        ax.hlines(places, lows, highs, color=colour, linewidth=1.2)
        ax.plot(shares, places, marker, color=colour, label=title)
    ax.set_yticks(range(len(names)), map(printable, names), parse_math=False, usetex=False)
    ax.set(
        xlabel=f"{label} (%)" if as_percent else label,
        ylim=(max(len(names), 1) - 0.5, -0.5),
        axisbelow=True,
    )
    ax.grid(axis="x", color=_GRID)
    if len(series) > 1:
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=len(series), frameon=False)
    return ax


def _canvas(x_label: str, y_label: str, height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7.4, height), facecolor="white")
    figure.set_layout_engine("none")
    axes = figure.add_axes((0.09, 0.5 / height, 0.68, 1 - 0.6 / height), facecolor="white")
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.grid(color=_GRID, linewidth=0.8)
    axes.tick_params(length=0, labelsize=9, labelcolor=_INK)
    axes.ticklabel_format(useOffset=False)
    axes.spines[:].set_visible(False)
    return figure, axes


def _as_svg(figure: Figure, name: str) -> str:
    figure.legend(loc="upper left", bbox_to_anchor=(0.78, 0.98), frameon=False, labelspacing=1.1)
    for text in figure.findobj(Text):
        text.set(parse_math=False, usetex=False, color=_INK, fontsize=9)
    drawn = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(drawn, format="svg", metadata=no_metadata, facecolor="white")
    svg = drawn.getvalue()
    return _renumbered(svg[svg.index("<svg") :], name)


def _renumbered(svg: str, prefix: str) -> str:
    """Matplotlib's ids are random unless a global setting salts them, and clash between charts."""
    numbers: dict[str, int] = {}
    return _ID.sub(
        lambda found: f"{found[1]}{prefix}-{numbers.setdefault(found[2], len(numbers))}", svg
    )
