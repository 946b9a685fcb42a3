"""Where a reproduction keeps its trials, and how it words and draws them."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cases import spread
from matplotlib.figure import Figure

from worstgroup.storage.files import writing_file

SEEDS = range(3)


@dataclass(frozen=True)
class Study:
    data: Path
    work: Path
    waterbirds: Path

    def once(self, name, trial):
        """A finished trial is read back. Delete WORK/trials to run them all again."""
        path = self.work / "trials" / (re.sub(r"[^\w.]+", "-", name) + ".json")
        if not path.exists():
            found = np.asarray(trial(), dtype=float).tolist()
            with writing_file(path) as file:
                file.write_text(json.dumps(found))
        return np.array(json.loads(path.read_text()))

    def over_seeds(self, name, trial, *given):
        """What `trial(*given, seed)` returns, with the seeds on the last axis."""
        runs = [self.once(f"{name} {seed}", lambda s=seed: trial(*given, s)) for seed in SEEDS]
        return np.stack(runs, axis=-1)

    def table(self, name, header, rows):
        """An array is a cell of one figure by seed, or of several."""
        lines = [header, ["---"] * len(header), *rows]
        text = "".join(f"| {' | '.join(map(_cell, line))} |\n" for line in lines)
        print(f"\n{name}\n\n{text}", flush=True)
        with writing_file(self.work / f"{name}.md") as file:
            file.write_text(text, encoding="utf-8")

    def plot(self, name, across, panels):
        """`panels` maps a title to its curves, and a curve maps a place to a figure by seed."""
        figure = Figure(figsize=(3.2 * len(panels), 3), layout="constrained")
        all_axes = figure.subplots(1, len(panels), sharey=True)
        for axes, (title, curves) in zip(all_axes, panels.items(), strict=True):
            for label, curve in curves.items():
                places, values = list(curve), np.array(list(curve.values()))
                bars = values.std(axis=1, ddof=1)
                axes.errorbar(places, values.mean(axis=1), bars, label=label, marker="o", ms=3)
            axes.set(title=title, xlabel=across, xscale="log")
            axes.set_xticks(places, map(str, places))
            axes.minorticks_off()
        all_axes[0].set_ylabel("Worst group (%)")
        figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
        figure.savefig(self.work / f"{name}.png", dpi=90)


def word(gains, published=0.0):
    """Whether a published gain shows here: clear of its deviation, and about as large."""
    if gains.mean() <= gains.std(ddof=1):
        return "no"
    return "yes" if gains.mean() >= 0.75 * published else "partly"


def _cell(value):
    if not isinstance(value, np.ndarray):
        return str(value)
    return " / ".join(map(spread, np.atleast_2d(value)))
