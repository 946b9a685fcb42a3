"""The wide benchmark: 13 tasks over 3 seeds, with paired intervals between methods.

A task's score is its worst group of class × its first attribute, whatever the repair was shown.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from cases import WIDE, arguments, print_header, print_row, stored_case
from scipy import stats

from worstgroup.methods import Auto

SEEDS = range(3)
RESAMPLES = 1000
FEW = 200
WAYS = {
    "Threshold": ("threshold", "none"),
    "MARLA": ("marla", "none"),
    "No labels": ("auto", "none"),
    f"{FEW} labels": ("auto", "few"),
    "All labels": ("auto", "complete"),
}
UNIMPORTANT = {"gusto": "sex", "nhanes": "Gender", "employment": "sex"}


@dataclass(frozen=True)
class Outcome:
    """In percent. `worst` is seeds × attributes; `resampled` is the score on redrawn test rows."""

    worst: np.ndarray
    plain: float
    lowest: float  # the plain accuracy of any seed
    resampled: np.ndarray
    seconds: float

    @property
    def score(self):
        return self.worst[:, 0].mean()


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
    plain = 100 * is_right.mean(axis=1)
    return Outcome(worst[..., 0], plain.mean(), plain.min(), worst[:, 0].mean(axis=0)[1:], seconds)


@cache
def run(data, task, method="auto", knowledge="none", limit=None):
    """`knowledge` is 'none', 'few', 'complete', or the one attribute that is named."""
    names = [*WIDE[task], *([UNIMPORTANT[task]] if task in UNIMPORTANT else [])]
    names = list(dict.fromkeys(names))
    case, first = stored_case(data, task, names), stored_case(data, task)
    test = case.take(np.flatnonzero(case.split == "test"))
    if method == "base model":
        return outcome(case, (test.logits.argmax(axis=1) == test.labels)[None], names)
    is_right, seconds = [], []
    for seed in SEEDS:
        if knowledge in names:
            visible = case.attributes.select(knowledge)
        else:
            visible = {"few": first.few_attributes(FEW, seed), "complete": first.attributes}
            visible = visible.get(knowledge)
        result, took = first.repair(method, visible, limit, random_state=seed)
        is_right.append(result.predict(test.features, logits=test.logits) == test.labels)
        seconds.append(took)
    return outcome(case, np.array(is_right), names, max(seconds))


def cell(outcomes):
    worst, plain = (np.mean([getattr(o, name) for o in outcomes]) for name in ("score", "plain"))
    return f"{worst:.1f} / {plain:.1f}"


def table(data, limit):
    base = [run(data, task, "base model") for task in WIDE]
    runs = {name: [run(data, task, *way, limit) for task in WIDE] for name, way in WAYS.items()}
    print_header("Task", "Base model", *runs)
    for t, task in enumerate(WIDE):
        print_row(task, *(cell([each[t]]) for each in (base, *runs.values())))
    print_row("Mean", *map(cell, (base, *runs.values())))
    falls = (max(b.plain - o.lowest for b, o in zip(base, r, strict=True)) for r in runs.values())
    print_row("Largest fall in any run", "", *(f"{fall:.1f}" for fall in falls))
    print_row("Slowest, s", "", *(f"{max(o.seconds for o in r):.1f}" for r in runs.values()))
    return runs | {"Base model": base}


def default(data):
    runs = table(data, None)
    print_header("No labels, less", "Points", "95%, over test rows", "95%, over tasks")
    for other in ("MARLA", "Threshold", "Base model"):
        pairs = list(zip(runs["No labels"], runs[other], strict=True))
        by_task = [ours.score - theirs.score for ours, theirs in pairs]
        redrawn = np.mean([ours.resampled - theirs.resampled for ours, theirs in pairs], axis=0)
        # Centred on the difference itself, since a resampled minimum leans low.
        over_rows = np.mean(by_task) + np.percentile(redrawn - redrawn.mean(), [2.5, 97.5])
        spans = (over_rows, stats.ttest_1samp(by_task, 0).confidence_interval())
        print_row(
            other, f"{np.mean(by_task):+.1f}", *("{:+.1f} to {:+.1f}".format(*s) for s in spans)
        )


def lifted(data):
    table(data, "any")


def others(data):
    """The worst group of each further attribute, which no repair was shown."""
    print_header("Task", "Attribute", "Base model", "Threshold", "No labels")
    for task, attributes in WIDE.items():
        for a, attribute in list(enumerate(attributes))[1:]:
            runs = (run(data, task, m, "none", None) for m in ("base model", "threshold", "auto"))
            print_row(task, attribute, *(f"{each.worst[:, a].mean():.1f}" for each in runs))


def named(data):
    """The first attribute's worst group, and after it the named one's."""
    print_header("Task", "Named", "By default", "With hedge=True")
    for task, name in UNIMPORTANT.items():
        place = WIDE[task].index(name) if name in WIDE[task] else -1
        runs = (run(data, task, method, name) for method in ("auto", Auto(hedge=True)))
        cells = (f"{each.score:.1f} ({each.worst[:, place].mean():.1f})" for each in runs)
        print_row(task, name, *cells)


PARTS = {part.__name__: part for part in (default, lifted, others, named)}

if __name__ == "__main__":
    given = arguments(__doc__, PARTS)
    for part in given.only:
        PARTS[part](given.data)
