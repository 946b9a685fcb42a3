"""Cases to develop on. They hold no test row of the wide benchmark.

Each family is a function from the data folder to cases: other attributes, base models and splits,
planted shortcuts, hidden subclasses, label noise, and data with no shortcut at all.
"""

import warnings
from dataclasses import replace

import numpy as np
import polars as pl
from cases import WIDE, Case, stored_case
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from worstgroup.inputs.stores.store import open_store
from worstgroup.models.encoder import TableEncoder

PARTS = np.array(["train", "adapt", "val", "test"])


def random_split(size, rng, shares=(0.4, 0.15, 0.13, 0.32)):
    return rng.choice(PARTS, size=size, p=shares)


def trained(name, inputs, labels, attribute, split, model="linear"):
    """A case whose base model is fitted here, on the 'train' rows."""
    is_train = split == "train"
    estimator = {
        "linear": LogisticRegression(C=10 / inputs.var(axis=0).sum(), max_iter=300),
        "network": MLPClassifier((64,), alpha=1e-3, max_iter=12, random_state=0),
        "trees": HistGradientBoostingClassifier(max_iter=60, random_state=0),
    }[model]
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(inputs[is_train], labels[is_train])
    logits = np.log(np.maximum(estimator.predict_proba(inputs), 1e-7))
    if model == "network":
        inputs = np.maximum(inputs @ estimator.coefs_[0] + estimator.intercepts_[0], 0)
    frame = pl.DataFrame({"attribute": np.asarray(attribute)})
    case = Case(name, inputs.astype(np.float32), logits, labels.astype(int), frame, split)
    return case.take(np.flatnonzero(np.isin(split, PARTS[1:])))


def outside_test(data, store):
    return open_store(data / "tasks" / store).rows["split"].to_numpy() != "test"


def tables(data):
    rng = np.random.default_rng(1)
    adult = pl.read_parquet(data / "tables/adult.parquet").filter(outside_test(data, "adult"))
    gusto = pl.read_parquet(data / "tables/gusto.parquet").filter(outside_test(data, "gusto"))
    diabetes = pl.read_parquet(data / "tables/diabetes130.parquet").unique(
        "patient_nbr", keep="first", maintain_order=True
    )[:45_000]
    is_old = pl.col("age").is_in(["[70-80)", "[80-90)", "[90-100)"])
    sources = {
        "adult": (adult, "income_gt_50k", ["fnlwgt", "split"]),
        "gusto": (gusto, "day30", []),
        "diabetes": (
            diabetes,
            "readmit_30",
            ["readmitted", "encounter_id", "patient_nbr", "diag_1", "diag_2", "diag_3"],
        ),
    }
    for source, name, attribute, model in [
        ("adult", "sex", pl.col("sex"), "trees"),
        ("adult", "sex", pl.col("sex"), "network"),
        ("adult", "race", pl.col("race") == "White", "network"),
        ("adult", "age", pl.col("age") >= 35, "linear"),
        ("adult", "degree", pl.col("education_num") >= 13, "network"),
        ("gusto", "sex", pl.col("sex").cast(pl.String), "network"),
        ("gusto", "age", pl.col("age") >= 70, "network"),
        ("gusto", "anterior", pl.col("ant"), "trees"),
        ("diabetes", "age", is_old, "network"),
        ("diabetes", "inpatient", pl.col("number_inpatient") > 0, "trees"),
    ]:
        table, label, dropped = sources[source]
        inputs = table.drop(label, *dropped)
        encoded = TableEncoder.fit(inputs).transform(inputs)
        values, split = table.select(attribute).to_series(), random_split(len(table), rng)
        yield trained(
            f"{source}-{name}-{model}", encoded, table[label].to_numpy(), values, split, model
        )


def text(data):
    rng = np.random.default_rng(2)
    case = stored_case(data, "hatexplain", ["identity_any", "race", "religion"])
    case = case.take(np.flatnonzero(case.split != "test"))
    for name, model in [("identity_any", "linear"), ("race", "linear"), ("religion", "network")]:
        flag = ~case.attributes[name].cast(pl.String).is_in(["0", "none"])
        split = random_split(len(flag), rng, (0.4, 0.17, 0.15, 0.28))
        yield trained(f"text-{name}-{model}", case.features, case.labels, flag, split, model)


def birds(data):
    """Half of the official validation rows stand in for the test rows."""
    for name in ("waterbirds", "wb-natural"):
        case, official = stored_case(data, name), stored_case(data, "waterbirds").split
        is_drawn = np.random.default_rng(3).random(len(official)) < 0.5
        for half, is_test in enumerate([is_drawn, ~is_drawn]):
            is_test = (official == "val") & (is_test | (case.split == "unused"))
            split = np.where(is_test, "test", case.split)
            part = replace(case, name=f"birds-{name}-{half}", split=split)
            yield part.take(np.flatnonzero(np.isin(official, ["adapt", "val"])))


def styles(data):
    """Training rows thinned so that style predicts class, with the styles paired anew."""
    case = stored_case(data, "pacs")
    case = case.take(np.flatnonzero(case.split != "test"))
    style = np.unique(case.attributes["domain"].to_numpy(), return_inverse=True)[1]
    for seed, kept in [(4, 0.02), (5, 0.06)]:
        rng = np.random.default_rng(seed)
        split = random_split(len(style), rng, (0.25, 0.22, 0.22, 0.31))
        is_typical = style == rng.permutation(np.arange(7) % 4)[case.labels]
        split[(split == "train") & ~is_typical & (rng.random(len(style)) > kept)] = "none"
        # The sketches of two classes are too few to score.
        sizes = np.bincount(case.labels * 4 + style)[case.labels * 4 + style]
        split[(split == "test") & (sizes < 60)] = "none"
        yield trained(f"styles-{seed}", case.features, case.labels, style, split)


def stores(data):
    """The stored base models, with a third of their held-out rows standing in for test rows."""
    for name in list(WIDE)[2:]:
        case = stored_case(data, name)
        case = case.take(np.flatnonzero(case.is_held_out))
        values = np.unique(case.attributes[:, 0].cast(pl.String).fill_null(""), return_inverse=True)
        cells = case.labels * len(values[0]) + values[1]
        # In runs, since a file keeps one subject's rows together.
        runs = random_split(len(cells), np.random.default_rng(0), (0, 0.35, 0.32, 0.33))
        split = runs[np.arange(len(cells)) // 20]
        is_scored = (split != "test") | (np.bincount(cells)[cells] >= 60)
        yield replace(case, name=f"store-{name}", split=split).take(np.flatnonzero(is_scored))


def _objects(data, width):
    store = open_store(data / "tasks/cifar10")
    kinds = np.unique(store.rows["label"].to_numpy(), return_inverse=True)[1]
    return np.asarray(store.features[:, :width], dtype=np.float32), kinds


def planted(data):
    """An object is the signal, and a second image's features are the background."""
    features, kinds = _objects(data, 96)
    for name, objects, backgrounds, agreement, is_natural in [
        ("pets-natural", (3, 5), (0, 8), 0.95, True),
        ("pets-balanced", (3, 5), (1, 6), 0.95, False),
        ("wild-natural", (2, 4), (9, 7), 0.97, True),
        ("three-natural", (3, 4, 5), (0, 1, 8), 0.93, True),
    ]:
        rng, count = np.random.default_rng(6), len(objects)
        rows = np.flatnonzero(np.isin(kinds, objects))
        labels = np.searchsorted(objects, kinds[rows])
        split = random_split(len(rows), rng, (0.3, 0.22, 0.22, 0.26))
        is_biased = np.isin(split, PARTS[: 3 if is_natural else 2])
        other = (labels + rng.integers(1, count, len(rows))) % count
        agrees = rng.random(len(rows)) < np.where(is_biased, agreement, 1 / count)
        place = np.where(agrees, labels, other)
        behind = [rng.choice(np.flatnonzero(kinds == backgrounds[p])) for p in place]
        yield trained(f"planted-{name}", features[rows] + features[behind], labels, place, split)


def subclasses(data):
    """Each class is two kinds of object, and one of the two is rare outside the test rows."""
    features, kinds = _objects(data, 64)
    for name, common, rare in [("road", (1, 3), (5, 9)), ("animals", (5, 4), (7, 3))]:
        rng = np.random.default_rng(7)
        rows = np.flatnonzero(np.isin(kinds, common + rare))
        labels, is_rare = np.isin(kinds[rows], (common[1], rare[1])), np.isin(kinds[rows], rare)
        split = random_split(len(rows), rng, (0.3, 0.25, 0.25, 0.2))
        split[is_rare & (split != "test") & (rng.random(len(rows)) > 0.05)] = "none"
        yield trained(f"subclass-{name}", features[rows], labels, is_rare, split)


def no_shortcut(data):
    """Balanced classes, and an attribute that is a coin toss."""
    rng = np.random.default_rng(8)
    features, kinds = _objects(data, 384)
    labels = rng.integers(2, size=8000)
    is_pet = np.isin(kinds, (3, 5))
    for name, inputs, classes in [
        ("ten-classes", features[: 10_000 * 2 : 2], kinds[::2]),
        ("ten-classes-weak", features[::2, :24], kinds[::2]),
        ("pets", features[is_pet], kinds[is_pet] == 5),
        ("pets-weak", features[is_pet, :16], kinds[is_pet] == 5),
        ("animal-or-not", features[::2, :8], np.isin(kinds[::2], (2, 3, 4, 5, 7))),
        ("gaussian", rng.normal(size=(8000, 20)) + 0.35 * labels[:, None], labels),
    ]:
        coin, split = rng.integers(2, size=len(classes)), random_split(len(classes), rng)
        yield trained(f"clean-{name}", inputs, classes, coin, split)


def with_label_noise(case, share=0.1, seed=9):
    """Held-out labels swapped at random. The test labels stay true."""
    rng, count = np.random.default_rng(seed), case.logits.shape[1]
    is_swapped = case.is_held_out & (rng.random(len(case.labels)) < share)
    other = (case.labels + rng.integers(1, count, len(case.labels))) % count
    return replace(case, labels=np.where(is_swapped, other, case.labels))


FAMILIES = (tables, text, birds, styles, planted, subclasses, stores)


def development_set(data):
    """The cases of each family that has groups to repair."""
    return {family.__name__: list(family(data)) for family in FAMILIES}
