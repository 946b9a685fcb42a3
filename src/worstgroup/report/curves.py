"""Training as a page: each stage's curves, and the mean over seeds.

A `Record` is what `training.json` holds, so that a run can be drawn without its model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import mean, stdev
from typing import Any, TypeAlias

from worstgroup.evaluation.audit import AuditRecord
from worstgroup.evaluation.formatting import percent
from worstgroup.report.pages import render
from worstgroup.report.summary import Summary, summarise_audit

Record: TypeAlias = Mapping[str, Any]

_FIGURES = {
    "worst_group_accuracy": "Worst group",
    "accuracy": "Plain accuracy",
    "group_balanced_accuracy": "Group-balanced",
}


@dataclass(frozen=True)
class Chart:
    """Lines by name, with a value for each epoch. `ticks` span them all."""

    title: str
    lines: dict[str, list[float]]
    ticks: list[float]
    kept: int


def training_page(record: Record, test: AuditRecord | None) -> str:
    stages = record["stages"]
    summary = summarise_audit(test) if test else Summary("No test rows, so no audit", {})
    answers = {"What was trained": _trained(record), "What was kept": _kept(record)}
    return render(
        "training.html",
        summary=Summary(summary.headline, answers | summary.answers, record["notes"]),
        test=test,
        seeds=None,
        # The model that was kept comes first.
        charts={name: _charts(stages[name]) for name in sorted(stages, key="model".__ne__)},
        settings=settings_of(record),
    )


def seeds_page(records: Sequence[Record]) -> str:
    seeds, first = summarise_seeds(records), records[0]
    answers = {"What was trained": _trained(first)} | seeds_words(seeds).answers
    return render(
        "training.html",
        summary=Summary(seeds_words(seeds).headline, answers),
        test=None,
        seeds=seeds_table(seeds),
        charts={f"seed {r['settings']['seed']}": _charts(r["stages"]["model"]) for r in records},
        settings=settings_of(first) | {"seed": ", ".join(str(r["seed"]) for r in seeds["runs"])},
    )


def summarise_seeds(records: Sequence[Record]) -> dict[str, Any]:
    """Test figures, which are None with no test rows. One seed has no deviation."""
    runs = [
        {"seed": record["settings"]["seed"], "best_epoch": record["stages"]["model"]["best_epoch"]}
        | {name: record["test"] and record["test"][name] for name in _FIGURES}
        for record in records
    ]
    known = {name: [run[name] for run in runs if run[name] is not None] for name in _FIGURES}
    return {
        "runs": runs,
        "mean": {name: mean(each) if each else None for name, each in known.items()},
        "deviation": {name: stdev(each) if len(each) > 1 else None for name, each in known.items()},
    }


def seeds_table(seeds: Record) -> list[list[str]]:
    """The headings, a line for each seed, and the mean."""
    lines = [
        [str(run["seed"]), str(run["best_epoch"]), *(percent(run[name]) for name in _FIGURES)]
        for run in seeds["runs"]
    ]
    means = ["Mean ± deviation", "", *(_with_deviation(seeds, name) for name in _FIGURES)]
    return [["Seed", "Epoch kept", *_FIGURES.values()], *lines, means]


def seeds_words(seeds: Record) -> Summary:
    if seeds["mean"]["accuracy"] is None:
        return Summary("No test rows, so no audit", {})
    count = len(seeds["runs"])
    return Summary(
        f"Over {count} seed{'s' * (count > 1)}, right on {_with_deviation(seeds, 'accuracy')} of "
        f"all rows, and on {_with_deviation(seeds, 'worst_group_accuracy')} of the worst group",
        {
            "Take care": "The deviation is over seeds, and is no interval for new rows. Each "
            "seed's own report has those."
        },
    )


def settings_of(record: Record) -> dict[str, Any]:
    """Flat, for a table or a tracker."""
    named = {name: record[name] for name in ("model", "method", "selection")}
    options = {
        name: v if isinstance(v, int | float) else str(v) for name, v in record["options"].items()
    }
    return {k: v for k, v in (named | record["settings"] | options).items() if v is not None}


def _with_deviation(seeds: Record, name: str) -> str:
    deviation = seeds["deviation"][name]
    return percent(seeds["mean"][name]) + ("" if deviation is None else f" ± {100 * deviation:.1f}")


def _trained(record: Record) -> str:
    return f"{record['model']}, by {record['method']}, on {record['rows']['train']:,} rows."


def _kept(record: Record) -> str:
    stage = record["stages"]["model"]
    chosen = f" with {stage['chosen']}" if "chosen" in stage else ""
    return (
        f"Epoch {stage['best_epoch']} of {len(stage['epochs'])}{chosen}, the best by "
        f"{record['selection']} on {record['rows']['val']:,} 'val' rows."
    )


def _charts(stage: Record) -> list[Chart]:
    from matplotlib.ticker import MaxNLocator  # slow to import

    charts = []
    for title, scale, keys in (
        ("Loss", 1, {"training": "loss", "val": "val_loss"}),
        ("Accuracy on the 'val' rows (%)", 100, {"all rows": "accuracy", "worst group": "merit"}),
    ):
        lines = {
            name: [scale * epoch[key] for epoch in stage["epochs"]]
            for name, key in keys.items()
            if all(key in epoch for epoch in stage["epochs"])
        }
        if values := [value for line in lines.values() for value in line]:
            room = 0.002 * scale  # so that a flat line has an axis too
            low, high = max(min(values) - room, 0), max(values) + room
            high = min(high, 100) if scale == 100 else high
            ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
            charts.append(Chart(title, lines, list(map(float, ticks)), stage["best_epoch"]))
    return charts
