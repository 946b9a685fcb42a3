"""MARLA's main tables: three kinds of knowledge, clinical metrics, an omitted group, and time."""

import time
from dataclasses import replace

import numpy as np
import polars as pl
from cases import figures, stored_case

from papers.marla_tasks import seconds, task, thinned, trained_case
from papers.study import word

# The paper's task, and its ERM's worst group.
PAPER = {
    "waterbirds": ("Waterbirds", 69.1),
    "celeba": ("CelebA", 57.6),
    "hatexplain": ("CivilComments", 63.2),
    "multinli": ("MultiNLI", 66.4),
    "gusto": ("GRACE", 93.3),
    "diabetes130": ("MIMIC-IV", 72.1),
}
# Its MARLA's worst group, with no knowledge, with one attribute, and with all.
NONE = dict(zip(PAPER, (90.1, 82.8, 71.6, 69.7, 94.2, 78.2), strict=True))
PARTIAL = {
    "gusto": {"age_75plus": 92.6, "sex": 95.0},
    "diabetes130": {"race": 78.5, "gender": 79.1},
}
COMPLETE = {"celeba": 85.0, "multinli": 69.6}
BY_CLASS = ("gusto, by class", "diabetes130, by class")


def scores(study, name, method="marla", known=()):
    """Before and after × worst group and plain × seeds. `known` is "all", or some attributes."""

    def trial(seed):
        case, groups = task(study, name, seed)
        seen = case.attributes if known == "all" else case.attributes[known] if known else None
        result = case.repair(method, seen, random_state=seed, **groups)[0]
        return figures(result.before), figures(result.after)

    return study.over_seeds(f"{name} {method} {known}", trial)


def named(name):
    paper = PAPER.get(name, [name])[0]
    return name if paper.lower() == name.lower() else f"{name}, for {paper}"


def _beside(name, found, published):
    if published is None:
        return "", ""
    erm = PAPER[name][1]
    # Where the paper has no gain, its claim is that little is lost.
    slack = max(erm - published, 0) * 2
    return f"{erm} → {published}", word(found[1, 0] - found[0, 0] + slack, published - erm)


def no_knowledge(study):
    rows = []
    for name in (*PAPER, *BY_CLASS):
        found, afr = scores(study, name), scores(study, name, "afr")
        rows.append([named(name), *found, afr[1, 0], *_beside(name, found, NONE.get(name))])
    study.table(
        "marla-none", ["Task", "ERM", "MARLA", "AFR", "Published", "The gain reproduces"], rows
    )


def _with_knowledge(study, name, known, published):
    found = scores(study, name, known=known)
    others = (scores(study, name, method, known)[1, 0] for method in ("afr", "group-dro"))
    return found[1], *others, *_beside(name, found, published)


_HEADER = ["MARLA", "AFR", "Group DRO", "Published", "The gain reproduces"]


def partial_knowledge(study):
    rows = [
        [
            named(name),
            known,
            *_with_knowledge(study, name, [known], PARTIAL.get(name, {}).get(known)),
        ]
        for name in (*PARTIAL, *BY_CLASS)
        for known in PARTIAL[name.partition(",")[0]]
    ]
    study.table("marla-partial", ["Task", "Known", *_HEADER], rows)


def complete_knowledge(study):
    rows = [
        [named(name), *_with_knowledge(study, name, "all", COMPLETE.get(name))]
        for name in (*PAPER, *BY_CLASS)
    ]
    study.table("marla-complete", ["Task", *_HEADER], rows)


def omitted_group(study):
    """The group that fares worst on the held-out rows is left out of Group DRO's groups."""

    def trial(name, seed):
        whole = stored_case(study.data, name)
        cells = 2 * whole.labels + whole.attributes[:, 0].rank("dense").to_numpy() - 1
        hits, held = whole.logits.argmax(axis=1) == whole.labels, whole.is_held_out
        left_out = np.argmin(np.bincount(cells[held], hits[held]) / np.bincount(cells[held]))
        case = thinned(replace(whole, attributes=pl.DataFrame({"cell": cells})), seed)
        is_out = case.attributes["cell"] == left_out
        rest = case.attributes.select(pl.when(~is_out).then("cell"))
        test = case.take(np.flatnonzero(is_out.to_numpy() & (case.split == "test")))
        ways = ("group-dro", rest), ("marla", None), ("group-dro", case.attributes)
        results = (case.repair(*way, by_class=False, random_state=seed)[0] for way in ways)
        guesses = [result.predict(test.features, test.logits) for result in results]
        return 100 * np.mean([test.logits.argmax(axis=1), *guesses] == test.labels, axis=1)

    rows = []
    for name in ("waterbirds", "celeba", "hatexplain", "adult", "gusto"):
        erm, without, marla, _ = found = study.over_seeds(f"omitted {name}", trial, name)
        rows.append([name, *found, word(marla - without), word(erm - without)])
    header = ["Task", "ERM", "Group DRO without it", "MARLA", "Group DRO with it"]
    study.table("marla-omitted", [*header, "MARLA does better", "ERM does better"], rows)


def timing(study):
    def trial(name, seed):
        base, caching = seconds(study, name, seed)
        case, start = trained_case(study, name, seed), time.process_time()
        case.repair("marla")
        adaptation = time.process_time() - start
        return base, caching, adaptation, 100 * (caching + adaptation) / base

    rows = [
        [name, *study.over_seeds(f"timing {name}", trial, name)]
        for name in ("multinli", "gusto", "diabetes130")
    ]
    header = ["Task", "Base training, s", "Feature caching, s", "Adaptation, s", "Added, %"]
    study.table("marla-timing", header, rows)


PARTS = (no_knowledge, partial_knowledge, complete_knowledge, omitted_group, timing)
