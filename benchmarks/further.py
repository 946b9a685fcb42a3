"""Further tasks, built from public tables. In most, the model does not read the attribute."""

import numpy as np
import polars as pl
from development import random_split, trained

from worstgroup.models.encoder import TableEncoder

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
