"""The tasks, and what every benchmark shares."""

import argparse
import time
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

import worstgroup as wg
from worstgroup.inputs.stores.store import open_store

# The attributes that each task is scored on. Where labels are given, they are the first one's.
WIDE = {
    "waterbirds": ["place"],
    "wb-natural": ["place"],
    "hatexplain": ["identity_any"],
    "adult": ["sex"],
    "gusto": ["age_75plus"],
    "pacs": ["domain"],
    "celeba": ["male"],
    "hatexplain-tuned": ["identity_any"],
    "cebab": ["food", "service"],
    "employment": ["disability", "race", "sex"],
    "bank": ["age_group", "marital"],
    "crash": ["sex", "age_group"],
    "nhanes": ["age_60plus", "Race1", "Gender"],
}
SIX = list(WIDE)[:6]


@dataclass(frozen=True)
class Case:
    name: str
    features: np.ndarray
    logits: np.ndarray
    labels: np.ndarray
    attributes: pl.DataFrame
    split: np.ndarray

    @property
    def is_held_out(self):
        return np.isin(self.split, ["adapt", "val"])

    def repair(self, method="auto", attributes=None, max_accuracy_drop="any", **options):
        """The result and the seconds that it took. The audit always sees every attribute.

        A benchmark deploys nothing, so the limit on cost is lifted unless it is set to None.
        """
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=wg.WorstGroupWarning):
            result = wg.repair(
                self.features,
                self.labels,
                logits=self.logits,
                score_kind="logits",
                attributes=attributes,
                audit_attributes=self.attributes,
                split=self.split,
                method=method,
                max_accuracy_drop=max_accuracy_drop,
                **options,
            )
        return result, time.perf_counter() - start

    def few_attributes(self, budget, seed):
        """The attributes of `budget` held-out rows, drawn evenly by class, and blanks elsewhere."""
        rng, classes = np.random.default_rng(seed), np.unique(self.labels)
        is_kept = np.zeros(len(self.labels), dtype=bool)
        for label in classes:
            rows = np.flatnonzero(self.is_held_out & (self.labels == label))
            is_kept[rng.permutation(rows)[: budget // len(classes)]] = True
        return self.attributes.select(pl.when(pl.Series(is_kept)).then(pl.all()).name.keep())

    def take(self, rows):
        arrays = ("features", "logits", "labels", "attributes", "split")
        return replace(self, **{name: getattr(self, name)[rows] for name in arrays})


def stored_case(data, name, attributes=None):
    folder, split = ("waterbirds", "split_natural") if name == "wb-natural" else (name, "split")
    store = open_store(Path(data) / "tasks" / folder)
    features = np.asarray(store.features, dtype=np.float32)
    classes, labels = np.unique(store.rows["label"].to_numpy(), return_inverse=True)
    if store.head is None:
        chances = store.rows.select(f"p_{label}" for label in classes).to_numpy()
        logits = np.log(np.maximum(chances, 1e-7))
    else:
        logits = store.head(features)
    columns = store.rows.select(attributes or WIDE[name][0])
    return Case(name, features, logits, labels, columns, store.rows[split].to_numpy())


def six_tasks(data):
    return [stored_case(data, name) for name in SIX]


def arguments(description, parts=()):
    """Every benchmark takes the data folder and, if it has parts, the parts to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds tasks/ and tables/")
    if parts:
        parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    return parser.parse_args()


def figures(audit):
    return 100 * np.array([audit.worst_group_accuracy, audit.accuracy])


def spread(by_seed):
    """The mean and the sample deviation."""
    return f"{np.mean(by_seed):z.1f} ± {np.std(by_seed, ddof=1):.1f}"


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_figures(name, by_case, *more):
    """One row of worst-group / plain accuracy: each case, then the mean."""
    pairs = [*by_case, np.mean(by_case, axis=0)]
    print_row(name, *(f"{worst:.1f} / {plain:.1f}" for worst, plain in pairs), *more)
