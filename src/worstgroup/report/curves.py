"""A training run's curves and settings, for its page."""

from collections.abc import Iterator
from typing import Any

from worstgroup.neural.training.records import Plan, StageRecord
from worstgroup.report.figures import as_svg, canvas

# Each chart's title and scale, and the figure of an epoch that each of its lines draws.
_CHARTS = (
    ("Loss", 1, {"training": "loss", "validation": "val_loss"}),
    (
        "Validation accuracy (%)",
        100,
        {"all rows": "val_accuracy", "worst group": "val_worst_group_accuracy"},
    ),
)
_STYLES = (("s-", "#c25700"), ("o-", "#0b62a4"))


def stage_curves(name: str, stage: StageRecord) -> Iterator[str]:
    """The loss in each epoch and, if the 'val' rows chose one, the accuracies, as SVG."""
    epochs: list[Any] = stage["epochs"]
    for number, (title, scale, lines) in enumerate(_CHARTS):
        if not (lines := {label: key for label, key in lines.items() if key in epochs[0]}):
            continue
        axes = canvas("Epoch", title, height=2.4, legend_height=0.5)
        for (label, key), (style, colour) in zip(lines.items(), _STYLES, strict=False):
            values = [scale * epoch[key] for epoch in epochs]
            axes.plot(range(1, len(values) + 1), values, style, c=colour, lw=1, ms=3, label=label)
        axes.axvline(
            stage["best_epoch"],
            color="black",
            linestyle=":",
            linewidth=1,
            label="epoch that was kept",
        )
        axes.locator_params("x", integer=True, min_n_ticks=1)
        yield as_svg(axes, f"{name.replace(' ', '-')}-{number}")


def flat_settings(plan: Plan) -> dict[str, Any]:
    """The settings and the method's options, for a table or a tracker."""
    named = {"model": plan["model"], "method": plan["method"], "selection": plan["selection"]}
    options = {k: v if isinstance(v, int | float) else str(v) for k, v in plan["options"].items()}
    return {k: v for k, v in (named | plan["settings"] | options).items() if v is not None}
