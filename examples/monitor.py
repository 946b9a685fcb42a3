"""From a repair, through a year of logs with a drift and late outcomes, to a new repair.

The log is simulated from the Adult table. From August on, many more women under 30 earn over 50K.
Outcomes take two months to arrive, but the high incomes come at once.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier

import worstgroup as wg

print("Adult: Becker and Kohavi 1996, UCI, doi:10.24432/C5XW20, CC BY 4.0.")
out = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp())
adult = pl.read_parquet(Path(__file__).parents[1] / "src/worstgroup/inputs/adult.parquet")
adult = adult.sample(fraction=1, shuffle=True, seed=0)
COLUMNS = ["age", "education_num", "hours_per_week", "capital_gain", "marital_status", "occupation"]
adult = adult.select("sex", *COLUMNS, rich="income_gt_50k")

# Train a model, and repair it on rows that it has not seen.
features = adult.select(COLUMNS).with_columns(pl.col(pl.String).rank("dense")).to_numpy()
model = HistGradientBoostingClassifier(random_state=0).fit(features[:8000], adult["rich"][:8000])
adult = adult.with_columns(score=model.predict_proba(features)[:, 1])
repair = wg.repair(adult[8000:20_000], "rich", logits="score", attributes="sex")
print(repair)

# A year in service.
rng, served = np.random.default_rng(0), adult[20_000:]
served = served.with_columns(month=np.sort(rng.integers(1, 13, len(served))))
has_drifted = (pl.col("month") >= 8) & (pl.col("sex") == "Female") & (pl.col("age") < 30)
is_new_earner = has_drifted & pl.Series(rng.random(len(served)) < 0.3)
served = served.with_columns(rich=pl.max_horizontal("rich", is_new_earner.cast(int)))


def log_in(month):
    is_known = (pl.col("month") <= month - 2) | (pl.col("rich") == 1)
    return served.filter(pl.col("month") <= month).with_columns(rich=pl.when(is_known).then("rich"))


# Each month, the same call reads the longer log. The run gives the groups and the baseline.
for month in range(1, 13):
    watch = wg.monitor(log_in(month), "rich", period="month", run=repair)
    print(f"Month {month}: {watch.gate(lag=2).outcome}")
    assert bool(watch.alarms) <= (month >= 8)
print(watch.summary().answers["Alarms"])
watch.save_report(out / "monitor.html", gate=watch.gate(lag=2))
assert watch.should_refit

# Fit again on the complete months since the change.
since = watch.standing_alarms[0].since
recent = log_in(12).filter(pl.col("month").is_between(since, 10)).drop("month")
new_repair = wg.repair(recent, "rich", logits="score", attributes="sex")
print(new_repair)

# The last two months' outcomes arrive, and neither repair has seen them.
last = served.filter(pl.col("month") > 10)
old, new = (each.predict(last) for each in (repair, new_repair))
check = wg.audit(last["rich"], new, last["sex"], against=old)
print(check)
assert check.verdict == "improved"
