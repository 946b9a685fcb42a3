"""Made-up comments with the guide's columns, a judge's log, and a tiny encoder."""

import numpy as np
import polars as pl
from manual import made_up, made_up_networks
from scipy.special import expit

made_up_networks.bert("sentence-transformers/all-MiniLM-L6-v2")

names = (
    *("race_asian", "race_black", "race_latinx", "race_middle_eastern", "race_white"),
    *("religion_christian", "religion_jewish", "religion_muslim", "origin_immigrant"),
    *("gender_men", "gender_transgender", "gender_women", "sexuality_gay", "disability"),
)
size, rng = 400, np.random.default_rng(0)
table = {name: rng.random(size) < 0.2 for name in names}
table |= {"text": made_up.texts(size), "split": np.resize(["validation", "test"], size)}
for label, score in (("hate", "score"), ("insult", "insult_score")):
    table[label] = rng.integers(2, size=size)
    table[score] = expit(rng.normal(2 * table[label] - 1 + table["disability"]))
pl.DataFrame(table).write_parquet("comments.parquet")

pl.DataFrame(table).select(
    "text",
    gold=pl.col("hate").replace_strict({0: "no", 1: "yes"}),
    response=pl.struct(answer=(pl.col("score") > 0.5).replace_strict({False: "No", True: "Yes"})),
    meta=pl.struct(group=pl.col("disability").replace_strict({False: "plain", True: "slang"})),
).write_ndjson("log.jsonl")
