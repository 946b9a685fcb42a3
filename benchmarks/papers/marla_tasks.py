"""The paper's tasks or their stand-ins, by seed. Base models are trained once, and kept in WORK."""

import time
from dataclasses import replace
from functools import cache, partial

import numpy as np
import polars as pl
from cases import Case, stored_case
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import worstgroup as wg
from worstgroup.storage.files import writing_file

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
IDENTITIES = ["race", "religion", "gender", "sexual_orientation"]
_KEPT = 0.9
# The table, its label, what ties its rows together, its attributes, and what is no feature.
_TABLES = {
    "multinli": ("label", "premise", ["negation"], None),
    "gusto": ("day30", None, ["age_75plus", "sex"], []),
    "diabetes130": (
        "readmit_30",
        "patient_nbr",
        ["race", "gender"],
        ["readmitted", "encounter_id", "patient_nbr"],
    ),
}


@cache
def task(study, name, seed):
    """The case, and how its groups are formed. A clinical name may end in ", by class"."""
    name, _, by_class = name.partition(", ")
    if name in _TABLES:
        seconds(study, name, seed)
        return trained_case(study, name, seed), {"by_class": name == "multinli" or bool(by_class)}
    if name != "hatexplain":
        return thinned(stored_case(study.data, name), seed), {}
    case = stored_case(study.data, name, IDENTITIES)
    case = replace(case, attributes=case.attributes.select(pl.all() != "none"))
    return thinned(case, seed), {"grouping": "membership"}


def thinned(case, seed):
    """A stored task has one base model, so a seed draws which held-out rows are used."""
    is_dropped = np.random.default_rng(seed).random(len(case.labels)) > _KEPT
    return case.take(np.flatnonzero((case.split == "test") | (case.is_held_out & ~is_dropped)))


def trained_case(study, name, seed):
    label, _, attributes, _ = _TABLES.get(name, ("y", None, ["place"], None))
    folder = study.work / "models" / f"{name}-{seed}"
    store = wg.open_store(folder if name in ("gusto", "diabetes130") else f"{folder}-store")
    features, rows = np.asarray(store.features), store.rows
    classes = store.classes or sorted(set(rows[label]))
    labels = np.array([classes.index(value) for value in rows[label]])
    parts = features, store.head(features), labels, rows.select(attributes)
    case = Case(name, *parts, rows["split"].to_numpy())
    return case.take(np.flatnonzero(case.split != "train"))


def seconds(study, name, seed):
    """Trains the base model, and caches the features of the rows that it did not train on."""
    out = study.work / "models" / f"{name}-{seed}"
    steps = _pairs if name == "multinli" else _mlp
    return study.once(f"base {name} {seed}", lambda: _laps(steps(study, name, seed, out)))


def _laps(steps):
    """Between one yield and the next, in CPU seconds, which other work does not lengthen."""
    return np.diff([time.process_time() for _ in steps])


def _split_table(study, name, seed):
    table, subject = pl.read_parquet(study.data / "tables" / f"{name}.parquet"), _TABLES[name][1]
    if name == "diabetes130":
        table = table.filter(pl.col("gender") != "Unknown/Invalid")
    subjects = table[subject].rank("dense").to_numpy() - 1 if subject else np.arange(len(table))
    draw = partial(np.random.default_rng(seed).choice, p=[0.55, 0.15, 0.3])
    return table.with_columns(split=draw(["train", "val", "test"], subjects.max() + 1)[subjects])


def _unseen(folder):
    rows = pl.read_parquet(folder / "rows.parquet").with_row_index("place_in_data")
    return rows.filter(pl.col("split") != "train")


def _mlp(study, name, seed, out):
    (label, _, attributes, ignore), table = _TABLES[name], _split_table(study, name, seed)
    roles = {"label": label, "audit_attributes": attributes, "ignore": ignore}
    yield
    wg.train("mlp", table, out=out, **roles, patience=3, random_state=seed, overwrite=True)
    yield
    wg.load_mlp(out).features(_unseen(out))
    yield


def _pairs(study, name, seed, out):
    table = _split_table(study, name, seed)
    asked = {"text": "premise", "text_pair": "hypothesis", "label": "label", "max_length": 64}
    settings = {"epochs": 1, "batch_size": 16, "learning_rate": 1e-4, "random_state": seed}
    yield
    wg.train(ENCODER, table, out=out, **asked, **settings, overwrite=True)
    yield
    wg.embed(out, _unseen(out), f"{out}-store", **asked, overwrite=True)
    yield


@cache
def birds(study, base, seed):
    """A base model of 80% of Waterbirds' training rows. The other fifth is for adaptation."""
    from papers import pictures

    rows, path = pictures.bird_rows(study), study.work / "models" / f"birds-{base}-{seed}.npz"
    labels = rows["y"].to_numpy()
    if not path.exists():
        split = np.array(["train", "val", "test"])[rows["split"]]
        split[(split == "train") & (np.random.default_rng(seed).random(len(rows)) < 0.2)] = "adapt"
        features = pictures.FEATURES[base](study, labels, split == "train", seed)
        # The head is solved to convergence, which fifty epochs of training would come near.
        head = make_pipeline(StandardScaler(), LogisticRegression(C=100, max_iter=2000))
        head.fit(features[split == "train"], labels[split == "train"])
        logits = np.outer(head.decision_function(features), [-0.5, 0.5])
        with writing_file(path) as file:
            np.savez(file, features=features, logits=logits, split=split)
    with np.load(path) as kept:
        parts = kept["features"], kept["logits"], labels, rows.select("place"), kept["split"]
    return Case("waterbirds", *parts)
