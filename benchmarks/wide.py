"""The wide benchmark: 13 tasks over 3 seeds, with paired intervals between methods.

A task's score is its worst group of class × attribute, as a mean over its attributes. Where labels
are given they are the first attribute's, and it alone is scored.
"""

import argparse
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from cases import WIDE, print_header, print_row, stored_case
from scipy import stats

from worstgroup.methods import Auto

SEEDS = range(3)
RESAMPLES = 1000
FEW = 200
UNIMPORTANT = {"gusto": "sex", "nhanes": "Gender", "employment": "sex"}


@dataclass(frozen=True)
class Outcome:
    """In percent. `worst` is seeds × attributes; `resampled` is the score on redrawn test rows."""

    worst: np.ndarray
    plain: float
    resampled: np.ndarray
    seconds: float

    @property
    def score(self):
        return self.worst.mean()


def outcome(case, is_right, scored, seconds=0.0):
    """`is_right` is seeds × test rows. Every method meets the same resamples, so they pair."""
    test = case.take(np.flatnonzero(case.split == "test"))
    counts = np.random.default_rng(0).poisson(size=(len(test.labels), RESAMPLES + 1))
    counts[:, 0] = 1
    worst = []
    for column in test.attributes.select(scored):
        cells = [
            (test.labels == label) & (column == value).fill_null(False).to_numpy()
            for label in np.unique(test.labels)
            for value in column.drop_nulls().unique()
        ]
        with np.errstate(invalid="ignore"):
            by_cell = [is_right[:, c] @ counts[c].astype(float) / counts[c].sum(0) for c in cells]
        worst.append(100 * np.nanmin(by_cell, axis=0))
    worst = np.stack(worst, axis=1)
    return Outcome(worst[..., 0], 100 * is_right.mean(), worst.mean(axis=(0, 1))[1:], seconds)


@cache
def run(data, task, method, knowledge):
    """`knowledge` is 'none', 'few', 'complete', or the one attribute that is named."""
    names = list(
        dict.fromkeys([*WIDE[task], *([UNIMPORTANT[task]] if task in UNIMPORTANT else [])])
    )
    case, first = stored_case(data, task, names), stored_case(data, task)
    scored = {"none": WIDE[task], "few": names[:1], "complete": names[:1]}.get(knowledge)
    scored = scored or [names[0], knowledge]
    test = case.take(np.flatnonzero(case.split == "test"))
    if method == "base model":
        return outcome(case, (test.logits.argmax(axis=1) == test.labels)[None], scored)
    is_right, seconds = [], []
    for seed in SEEDS:
        if knowledge in names:
            visible = case.attributes.select(knowledge)
        else:
            visible = {"few": first.few_attributes(FEW, seed), "complete": first.attributes}
            visible = visible.get(knowledge)
        result, took = first.repair(method, visible, random_state=seed)
        is_right.append(result.predict(test.features, logits=test.logits) == test.labels)
        seconds.append(took)
    return outcome(case, np.array(is_right), scored, max(seconds))


def cell(outcomes):
    worst, plain = (np.mean([getattr(o, name) for o in outcomes]) for name in ("score", "plain"))
    return f"{worst:.1f} / {plain:.1f}"


def none(data, methods):
    names = ["base model", *methods]
    runs = {name: [run(data, task, name, "none") for task in WIDE] for name in names}
    print_header("Task", "Attribute", *names, f"Range of {methods[0]}'s seeds")
    for t, (task, attributes) in enumerate(WIDE.items()):
        for a, attribute in enumerate(attributes):
            cells = (f"{o[t].worst[:, a].mean():.1f} / {o[t].plain:.1f}" for o in runs.values())
            spread = np.ptp(runs[methods[0]][t].worst.mean(axis=1))
            print_row("" if a else task, attribute, *cells, "" if a else f"{spread:.1f}")
    print_row("Mean of tasks", "", *map(cell, runs.values()), "")
    print_row(
        "Slowest, s", "", *(f"{max(o.seconds for o in each):.1f}" for each in runs.values()), ""
    )

    print_header(f"{methods[0]} less", "Points", "95%, over test rows", "95%, over tasks")
    for other in [*methods[1:], "base model"]:
        pairs = list(zip(runs[methods[0]], runs[other], strict=True))
        by_task = [ours.score - theirs.score for ours, theirs in pairs]
        redrawn = np.mean([ours.resampled - theirs.resampled for ours, theirs in pairs], axis=0)
        # Centred on the difference itself, since a resampled minimum leans low.
        over_rows = np.mean(by_task) + np.percentile(redrawn - redrawn.mean(), [2.5, 97.5])
        spans = (over_rows, stats.ttest_1samp(by_task, 0).confidence_interval())
        print_row(
            other, f"{np.mean(by_task):+.1f}", *("{:+.1f} to {:+.1f}".format(*s) for s in spans)
        )


def labels(data, methods):
    print_header("Task", f"{FEW} labels", "All labels")
    runs = [[run(data, task, methods[0], k) for k in ("few", "complete")] for task in WIDE]
    for task, both in zip(WIDE, runs, strict=True):
        print_row(task, *(cell([each]) for each in both))
    print_row("Mean", *map(cell, zip(*runs, strict=True)))
    print_row("Slowest, s", *(f"{max(o.seconds for o in k):.1f}" for k in zip(*runs, strict=True)))


def named(data, methods):
    """The main attribute's worst group, and after it the named one's."""
    print_header("Task", "Named", "Nothing named", "Named", "Named, with hedge=False")
    for task, name in UNIMPORTANT.items():
        main = run(data, task, methods[0], "none").worst[:, 0].mean()
        runs = (run(data, task, method, name) for method in (methods[0], Auto(hedge=False)))
        cells = ("{:.1f} ({:.1f})".format(*each.worst.mean(axis=0)) for each in runs)
        print_row(task, name, f"{main:.1f}", *cells)


PARTS = {part.__name__: part for part in (none, labels, named)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds tasks/")
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--methods", nargs="+", default=["auto", "marla", "threshold"])
    given = parser.parse_args()
    for part in given.only:
        PARTS[part](given.data, given.methods)
