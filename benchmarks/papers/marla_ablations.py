"""What MARLA's basis, rank and other choices are worth, all with no knowledge of the groups."""

from dataclasses import replace

import numpy as np
import polars as pl
from cases import Case, figures
from scipy.stats import ortho_group
from sklearn.linear_model import LogisticRegression

from papers.marla_knowledge import NONE, named, scores
from papers.marla_tasks import task
from papers.study import word
from worstgroup.methods import MARLA

# The paper's worst group with each other basis.
BASES = {
    "full": {"waterbirds": 82.0, "celeba": 81.3, "hatexplain": 68.7, "multinli": 69.7},
    "pca": {"waterbirds": 76.6, "hatexplain": 54.2, "gusto": 91.2, "diabetes130": 76.9},
    "random": {"waterbirds": 64.7, "hatexplain": 60.1, "gusto": 91.1, "diabetes130": 77.0},
}
RANKS, WIDTH, NUISANCES, MINORITY = (1, 2, 4, 8, 16, 32, 64), 64, 24, 0.1


def synthetic_case(directions, seed, size=12_000):
    """A tenth of the rows show their class only along one of some rare `directions`.

    Each of those has a variance of 9 among these rows, and so about 1 over all rows, where the
    nuisances' 2.25 hides it. The base model has seen the majority alone.
    """
    rng = np.random.default_rng(seed)
    labels, is_rare = rng.integers(2, size=size), rng.random(size) < MINORITY
    kind, signs = is_rare * rng.integers(1, directions + 1, size), 2 * labels - 1
    features = rng.normal(size=(size, WIDTH)) * np.repeat(
        [0.5, 1.5], [WIDTH - NUISANCES, NUISANCES]
    )
    features[np.arange(size), kind] += signs * np.where(is_rare, 3 * directions**0.5, 1.5)
    features[is_rare, 0] -= 0.5 * signs[is_rare]
    features = (features @ ortho_group.rvs(WIDTH, random_state=seed)).astype(np.float32)
    split = rng.choice(["train", "adapt", "val", "test"], size, p=[0.2, 0.2, 0.2, 0.4])
    seen = (split == "train") & ~is_rare
    lead = LogisticRegression(C=0.01).fit(features[seen], labels[seen]).decision_function(features)
    logits = np.column_stack([0 * lead, lead])
    return Case("synthetic", features, logits, labels, pl.DataFrame({"kind": kind}), split)


def synthetic(study):
    def trial(directions, basis, seed):
        case = synthetic_case(directions, seed)
        results = [case.repair(MARLA(basis=basis, rank=k), random_state=seed)[0] for k in RANKS]
        return [figures(audit)[0] for audit in (results[0].before, *(r.after for r in results))]

    rows, panels = [], {}
    for directions in (1, 4, 8):
        found = {
            basis: study.over_seeds(f"synthetic {directions} {basis}", trial, directions, basis)
            for basis in ("error-weighted", "pca", "random")
        }
        curves = {basis: dict(zip(RANKS, each[1:], strict=True)) for basis, each in found.items()}
        own, *others = (curve[directions] for curve in curves.values())
        full = curves["error-weighted"][WIDTH]
        rows.append(
            [directions, found["pca"][0], own, *others, full, word(own - np.maximum(*others))]
        )
        panels[f"Minority directions: {directions}"] = curves
    header = ["Directions, and rank", "ERM", "Error-weighted", "PCA", "Random", "Full rank"]
    study.table("marla-synthetic", [*header, "Error-weighted wins"], rows)
    study.plot("marla-synthetic", "Rank", panels)


def _worst(study, name, temperature=1, **options):
    def trial(seed):
        case, groups = task(study, name, seed)
        case = replace(case, logits=case.logits / temperature)
        return figures(case.repair(MARLA(**options), random_state=seed, **groups)[0].after)[0]

    return study.over_seeds(f"ablation {name} {temperature} {options}", trial)


def bases(study):
    rows = []
    for name in NONE:
        own, cells = scores(study, name)[1, 0], []
        for basis, published in BASES.items():
            gains = own - _worst(study, name, basis=basis)
            claim = NONE[name] - published.get(name, np.nan)
            cells += [gains, f"{claim:.1f}: {word(gains, claim)}" if claim > 0 else ""]
        rows.append([named(name), *cells, own - _worst(study, name, solver="descent")])
    header = [each for basis in BASES for each in (f"Over {basis}", "Published")]
    study.table("marla-bases", ["Task", *header, "Over the published solver"], rows)


def sensitivity(study):
    names, rows = ("waterbirds", "celeba", "hatexplain"), []
    for option, values in {"gamma": (1, 3, 10, 30, 100), "rank": (1, 4, 16, 64)}.items():
        curves = {n: {"MARLA": {v: _worst(study, n, **{option: v}) for v in values}} for n in names}
        study.plot(f"marla-{option}", option, curves)
    for name in names:
        changes = [_worst(study, name, heat) - scores(study, name)[1, 0] for heat in (0.5, 2)]
        is_stable = np.abs(np.mean(changes, axis=1)).max() <= 3.7
        rows.append([named(name), *changes, "yes" if is_stable else "no"])
    header = ["Task", "Temperature 0.5", "Temperature 2", "Within the published 3.7"]
    study.table("marla-temperature", header, rows)


PARTS = (synthetic, bases, sensitivity)
