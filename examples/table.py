"""Audit a scikit-learn Pipeline on the Adult table, repair it, and export a plain Pipeline."""

import pickle
import tempfile
from pathlib import Path

import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import worstgroup as wg

TABLE = Path(__file__).parents[1] / "src/worstgroup/inputs/adult.parquet"
NUMBERS = ["age", "education_num", "capital_gain", "capital_loss", "hours_per_week"]
CATEGORIES = ["workclass", "marital_status", "occupation", "relationship"]

print("Adult: Becker and Kohavi 1996, UCI, doi:10.24432/C5XW20, CC BY 4.0.")
table = pl.read_parquet(TABLE).with_columns(pl.col(CATEGORIES).fill_null("unknown"))
table = table.sample(20_000, shuffle=True, seed=0)
X, y, sex = table.select(NUMBERS + CATEGORIES), table["income_gt_50k"], table["sex"]
seen, unseen = slice(10_000), slice(10_000, None)

# Your model, trained as usual.
encode = make_column_transformer(
    (StandardScaler(), NUMBERS), (OneHotEncoder(handle_unknown="ignore"), CATEGORIES)
)
model = make_pipeline(encode, LogisticRegression(max_iter=300)).fit(X[seen], y[seen])

# Audit and repair it on rows that it has not seen. The repair sets its own test rows aside.
print(wg.audit(y[unseen], model.predict_proba(X[unseen]), attributes=sex[unseen]))
result = wg.repair(X[unseen], y[unseen], model=model, attributes=sex[unseen])
print(result)

# The exported Pipeline needs neither worstgroup nor anyone's sex.
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "repaired.pkl"
    result.export(path, to="sklearn", model=model)
    served = pickle.loads(path.read_bytes())
agreement = (served.predict(X) == result.predict(X)).mean()
print(f"The exported {type(served).__name__} agrees with the repair on {agreement:.0%} of rows.")
