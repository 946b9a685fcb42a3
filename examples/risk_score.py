"""From a CSV and an XGBoost model to a report, and to SQL and ONNX that serve the repair.

A team can call one person in three, and wants to miss as few high earners as it can in either sex.
Give a folder to keep the files in.
"""

import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import polars as pl
from xgboost import XGBClassifier

import worstgroup as wg

TABLE = Path(__file__).parents[1] / "src/worstgroup/inputs/adult.parquet"
NUMBERS = ["age", "education_num", "capital_gain", "capital_loss", "hours_per_week"]
CATEGORIES = ["workclass", "marital_status", "occupation", "relationship"]

print("Adult: Becker and Kohavi 1996, UCI, doi:10.24432/C5XW20, CC BY 4.0.")
scratch = tempfile.TemporaryDirectory()
folder = Path(sys.argv[1] if len(sys.argv) > 1 else scratch.name)
folder.mkdir(parents=True, exist_ok=True)
pl.read_parquet(TABLE).sample(30_000, shuffle=True, seed=0).write_csv(folder / "people.csv")

# Your file and your model, trained as usual.
people = pd.read_csv(folder / "people.csv", dtype=dict.fromkeys(CATEGORIES, "category"))
seen, unseen = people[:10_000], people[10_000:]
model = XGBClassifier(n_estimators=60, max_depth=4, enable_categorical=True)
model.fit(seen[NUMBERS + CATEGORIES], seen["income_gt_50k"])

X = unseen[NUMBERS + CATEGORIES]
result = wg.repair(
    X,
    unseen["income_gt_50k"],
    model=model,
    attributes=unseen["sex"],
    goal=wg.Goal("sensitivity", max_alert_rate=1 / 3),
)
print(result)
print(f"One threshold with the same budget: {result.threshold_shift.worst_group_accuracy:.1%}")
print(result.after.to_frame("gaps").select("metric", "value", "figure", "ratio"))
result.save(folder / "run")  # with run/report.html

# Neither export needs worstgroup or anyone's sex: only the columns and the model's score.
result.export(folder / "repair.onnx", to="onnx")
result.export(folder / "repair.sql", to="sql")
with closing(sqlite3.connect(":memory:")) as database:
    X.assign(base_score=model.predict_proba(X)[:, 1]).to_sql("t", database)
    served = pd.read_sql(f"SELECT {(folder / 'repair.sql').read_text()} FROM t", database)
agreement = (served.iloc[:, 0] == result.predict(X)).mean()
print(f"The SQL agrees with the repair on {agreement:.1%} of rows.")
assert result.verdict == "improved" and agreement > 0.999
