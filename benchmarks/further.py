"""Further tasks, built from public tables. In most, the model does not read the attribute."""

import numpy as np
import polars as pl
from cases import arguments, figures, print_header, print_row
from development import random_split, trained
from scipy import special
from sklearn.linear_model import LogisticRegression

import worstgroup as wg
from worstgroup.models.encoder import TableEncoder

SEEDS, LIMIT, STEPS = range(3), 0.05, 400
_HMDA = ["race", "ethnicity", "sex", "age_62_plus"]
_GSS = ["age_group", "occ10"]
_CRASH = ["weight", "vehicle", "age_group"]
_SEVERE, _UNWELL = pl.col("injury") == "severe", pl.col("HealthGen").is_in(["Fair", "Poor"])
_NHANES = ["WTINT2YR", "WTMEC2YR", "SDMVSTRA", "SDMVPSU", "ID", "HealthGen"]

# The table, its label, the attribute, the columns that the model does not read, and the model.
TASKS = {
    "mortgages": ("hmda_high_priced", "high_priced", "ethnicity", _HMDA, "trees"),
    "mortgages-race": ("hmda_high_priced", "high_priced", pl.col("race") == "black", [], "network"),
    "wages": ("gss_wages_by_year", "high_income", "gender", [*_GSS, "gender"], "trees"),
    "wages-age": ("gss_wages_by_year", "high_income", "age_group", _GSS, "linear"),
    "work": ("acs_employment", "employed", "disability", ["disability"], "network"),
    "work-race": ("acs_employment", "employed", "race", ["race"], "trees"),
    "crash-belt": ("nass_crash", _SEVERE, "seatbelt", [*_CRASH, "injury"], "trees"),
    "crash-age": ("nass_crash", "injury", "age_group", _CRASH, "linear"),
    "deposit": ("bank_marketing", "y", "housing", ["duration", "age_group", "housing"], "trees"),
    "health": ("nhanes", _UNWELL, "PhysActive", _NHANES, "linear"),
}


def further(data, seed):
    """The seed draws the split, and so the base model too."""
    for name, (file, label, attribute, unread, model) in TASKS.items():
        table = pl.read_parquet(data / "tables" / f"{file}.parquet")
        table = table.with_columns(_label=label, _attribute=attribute)
        table = table.drop_nulls(["_label", "_attribute"])
        inputs = table.drop("_label", "_attribute", *unread, str(label), strict=False)
        labels = np.unique(table["_label"].to_numpy(), return_inverse=True)[1]
        split = random_split(len(table), np.random.default_rng(seed), (0.3, 0.12, 0.12, 0.46))
        encoded = TableEncoder.fit(inputs).transform(inputs)
        yield trained(name, encoded, labels, table["_attribute"], split, model)


def given_the_attribute(case):
    """The yardstick: each group weighs its class's probability, and every row's attribute is known.

    The weights take exponentiated steps towards the worse groups, beside a multiplier for the
    limit on accuracy. The second half of the steps is averaged.
    """
    values = np.unique(case.attributes.to_series().to_numpy(), return_inverse=True)[1]
    seen, test = case.is_held_out, case.split == "test"
    inputs = np.column_stack([case.logits, np.eye(values.max() + 1)[values]])
    risks = (
        LogisticRegression(max_iter=500).fit(inputs[seen], case.labels[seen]).predict_proba(inputs)
    )
    labels, cells = case.labels[seen], (values[seen], case.labels[seen])
    sizes = np.zeros((values.max() + 1, risks.shape[1]))
    np.add.at(sizes, cells, 1)
    floor = np.mean(case.logits[seen].argmax(axis=1) == labels) - LIMIT
    logs, price, steps = np.zeros(sizes.shape), 0.0, []
    for _ in range(STEPS):
        steps.append(special.softmax(logs) * len(labels) / sizes + np.exp(price))
        is_right = (risks[seen] * steps[-1][values[seen]]).argmax(axis=1) == labels
        hits = np.zeros(sizes.shape)
        np.add.at(hits, cells, is_right)
        logs, price = logs - hits / sizes / 2, price + 5 * (floor - is_right.mean())
    decided = (risks * np.mean(steps[STEPS // 2 :], axis=0)[values]).argmax(axis=1)
    return wg.audit(case.labels[test], decided[test], values[test])


def audits(case, seed):
    alone, named = (
        case.repair("auto", seen, None, random_state=seed)[0] for seen in (None, case.attributes)
    )
    return alone.before, alone.threshold_shift, alone.after, named.after, given_the_attribute(case)


if __name__ == "__main__":
    data = arguments(__doc__).data
    by_seed = [[list(map(figures, audits(case, s))) for case in further(data, s)] for s in SEEDS]
    means = np.mean(by_seed, axis=0)
    print_header(
        "Task", "Base model", "Threshold", "No labels", "All labels", "Given the attribute"
    )
    for name, row in zip([*TASKS, "Mean"], [*means, means.mean(axis=0)], strict=True):
        print_row(name, *(f"{worst:.1f} / {plain:.1f}" for worst, plain in row))
