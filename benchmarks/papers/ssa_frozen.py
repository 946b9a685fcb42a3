"""SSA's studies of its first phase, on frozen features. Group DRO on the head follows it."""

from functools import cache
from itertools import product

import numpy as np
import polars as pl
from cases import figures, six_tasks, stored_case

import worstgroup as wg
from papers.study import word
from worstgroup.core.columns import UNKNOWN, Column
from worstgroup.core.rows import Rows
from worstgroup.methods import SSA
from worstgroup.methods.fitting.cross_fit import HeadSpace
from worstgroup.methods.ssa.spreading import spread_attribute

TASKS, SHARES = ("celeba", "waterbirds", "hatexplain"), (5, 10, 20)
UNLABELLED_A_CLASS = 1000
_case = cache(stored_case)


def _trial(study, name, percent, options, seed):
    """The test worst group, the predictor's accuracy in each group, and the rarest one's share.

    `percent` of the `val` rows have their attribute, and the other held-out rows are blank.
    """
    case, rng = _case(study.data, name), np.random.default_rng(seed)
    codes = (case.attributes[:, 0].rank("dense").to_numpy() - 1).astype(np.int32)
    val, held = np.flatnonzero(case.split == "val"), case.is_held_out
    given = np.full_like(codes, UNKNOWN)
    labelled = rng.permutation(val)[: len(val) * percent // 100]
    given[labelled] = codes[labelled]
    arrays = case.labels[held], (0, 1), case.features[held], case.logits[held].astype(np.float32)
    rows = Rows(*arrays, attributes={"a": Column((0, 1), given[held])})
    filled = codes.copy()
    filled[held] = spread_attribute(HeadSpace.of(rows), "a", rng, **options).column.codes
    result = case.repair("group-dro", pl.Series("a", filled), random_state=seed)[0]
    blank = held & (given == UNKNOWN)
    cells, guessed = (2 * case.labels[blank] + each[blank] for each in (codes, filled))
    accuracy, rarest = np.bincount(cells, cells == guessed) / np.bincount(cells), np.bincount(cells)
    of_truth = np.count_nonzero(guessed == rarest.argmin()) / rarest.min()
    return figures(result.after)[0], *(100 * accuracy), 100 * of_truth


def _spread(study, name, percent, **options):
    return study.over_seeds(
        f"spread {name} {percent} {options}", _trial, study, name, percent, options
    )


def own_thresholds(study):
    """The worst group's accuracy of the library's own predictor, by its kind of thresholds."""
    rows = []
    for name, percent in product(TASKS, (5, 10)):
        kinds = {"thresholds": "none"}, {"thresholds": "fixed"}, {}
        found = (_spread(study, name, percent, **kind)[1:5].min(axis=0) for kind in kinds)
        rows.append([name, f"{percent}%", *found])
    study.table(
        "ssa-own-thresholds", ["Task", "Labels", "No pseudo-labels", "Fixed", "Adaptive"], rows
    )


def label_shares(study):
    rows, panels = [], {}
    for name in TASKS:
        curve = {percent: _spread(study, name, percent)[0] for percent in (*SHARES, 100)}
        fixed = {percent: _spread(study, name, percent, thresholds="fixed")[0] for percent in curve}
        known = study.over_seeds(f"all known {name}", _all_known, _case(study.data, name))
        is_close = (known - curve[10]).mean() <= 3
        rows.append([name, *curve.values(), known, "yes" if is_close else "no"])
        panels[name] = {"adaptive": curve, "fixed": fixed, "Group DRO": dict.fromkeys(curve, known)}
    header = [
        "Task",
        "5%",
        "10%",
        "20%",
        "100%",
        "Group DRO, every label",
        "10% is within 3 points",
    ]
    study.table("ssa-labels", header, rows)
    study.plot("ssa-labels", "Labelled, % of val", panels)


def _all_known(case, seed):
    return figures(case.repair("group-dro", case.attributes, random_state=seed)[0].after)[0]


def splitting(study):
    ways = [{}, {"n_folds": 2}, {"n_folds": 5}, {"n_folds": 1}, {"tunes_apart": False}]
    rows = []
    for name in TASKS:
        usual, *others = (_spread(study, name, 10, **way)[0] for way in ways)
        changes = [other - usual for other in others]
        rows.append([name, *changes, ", ".join(word(-change) for change in changes[-2:])])
    header = [
        "Task",
        "2 folds",
        "5 folds",
        "No folds",
        "Labelled rows not split",
        "Each split helps",
    ]
    study.table("ssa-splitting", header, rows)


def few_labels(study):
    """The mean worst group of the six tasks, with labels drawn evenly by class."""
    cases = six_tasks(study.data)
    methods = {"Group DRO on them alone": "group-dro", "SSA": SSA(), "`auto`": "auto"}

    def trial(method, size, seed):
        runs = (c.repair(method, c.few_attributes(size, seed), random_state=seed)[0] for c in cases)
        return np.mean([figures(result.after)[0] for result in runs])

    rows = [
        [size, *(study.over_seeds(f"few {k} {size}", trial, m, size) for k, m in methods.items())]
        for size in (25, 100, 800)
    ]
    study.table("ssa-few-labels", ["Labelled rows", *methods], rows)


def imbalanced(study):
    """CIFAR-10, with labelled classes that shrink exponentially and balanced unlabelled ones."""
    store = wg.open_store(study.data / "tasks" / "cifar10")
    labels = np.unique(store.rows["label"].to_numpy(), return_inverse=True)[1]
    features, is_test = np.asarray(store.features), store.rows["split"].to_numpy() == "test"

    def trial(largest, ratio, kind, seed):
        rng, rows, given = np.random.default_rng(seed), [], []
        for place, label in enumerate(rng.permutation(10)):
            size = round(largest * ratio ** (-place / 9))
            own = rng.permutation(np.flatnonzero(~is_test & (labels == label)))
            rows += list(own[: size + UNLABELLED_A_CLASS])
            given += [label] * size + [-1] * UNLABELLED_A_CLASS
        model = wg.SemiSupervisedClassifier(kind).fit(features[rows], given)
        hits = model.predict(features[is_test]) == labels[is_test]
        recalls = np.bincount(labels[is_test], hits) / np.bincount(labels[is_test])
        return 100 * recalls.mean(), 100 * recalls.prod() ** (1 / 10)

    kinds, rows = ("none", "fixed", "adaptive", "darp", "crest"), []
    for case in [(100, 50), (100, 100), (500, 100)]:
        found = [
            study.over_seeds(f"imbalanced {case} {kind}", trial, *case, kind) for kind in kinds
        ]
        rows.append(["{}, {}:1".format(*case), *found, word(found[2][1] - found[1][1])])
    header = ["Largest class, imbalance", *kinds, "Adaptive beats fixed"]
    study.table("ssa-imbalanced", header, rows)


PARTS = (own_thresholds, label_shares, splitting, few_labels, imbalanced)
