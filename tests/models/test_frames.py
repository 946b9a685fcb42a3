"""A user's model gets from a file the values that it got from their frame."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import worstgroup as wg

pytestmark = pytest.mark.filterwarnings("ignore::worstgroup.WorstGroupWarning")
SIZE, READ = 600, ["kind", "dose"]


def table(kinds):
    """The first kind is the risky one."""
    rng = np.random.default_rng(1)
    codes = rng.integers(len(kinds), size=SIZE)
    return pd.DataFrame(
        {
            "kind": pd.Series(np.array(kinds, dtype=object)[codes]).infer_objects(),
            "dose": rng.normal(size=SIZE),
            "y": ((codes == 0) ^ (rng.random(SIZE) < 0.1)).astype(int),
            "split": np.resize(["val", "test"], SIZE),
        }
    )


def pipeline(*first):
    coded = make_pipeline(*first, OneHotEncoder(handle_unknown="ignore"))
    columns = make_column_transformer((coded, ["kind"]), remainder="passthrough")
    return make_pipeline(columns, LogisticRegression())


def assert_runs_as_fitted(model, frame, source, own=None):
    own = model.predict(frame[READ]) if own is None else own
    result = wg.repair(source, "y", model=model, method="threshold")
    is_right = (own == frame.y)[frame.split == "test"]
    assert result.before.accuracy == pytest.approx(is_right.mean()) and is_right.mean() > 0.8
    served = wg.predict(result, source).select("p_0", "p_1").to_numpy()
    assert served == pytest.approx(result.predict_proba(frame), abs=1e-6)


KINDS = [
    [np.nan, "a", "b"],
    ["NA", "EU", "AS"],
    ["None", "mild", "severe"],
    ["007", "7", "07"],
    ["3.10", "3.1"],
    ["x ", "x", " x"],
    ["Aa", "AA", "aa"],
    ["True", "False"],
    [True, False],
    [2, 3, 10],
]


@pytest.mark.parametrize("is_read_back", [False, True])
@pytest.mark.parametrize("kinds", KINDS, ids=str)
def test_a_pipeline_gets_its_own_values_from_a_csv_file(kinds, is_read_back, tmp_path):
    frame = table(kinds)
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    frame = pd.read_csv(path) if is_read_back else frame
    if frame.kind.nunique(dropna=False) == len(kinds):  # or pandas itself has lost them
        assert_runs_as_fitted(pipeline().fit(frame[READ], frame.y), frame, path)


def fill(frame):
    return frame.fillna("unknown")


@pytest.mark.parametrize(
    "model",
    [
        pipeline(SimpleImputer(strategy="constant", fill_value="unknown")),
        pipeline(FunctionTransformer(fill)),
        GridSearchCV(pipeline(), {"logisticregression__C": [1.0]}, cv=2),
    ],
)
def test_a_missing_value_reaches_the_steps_as_pandas_gives_it(model, tmp_path):
    frame = table([np.nan, "a", "b"])
    stored = pl.DataFrame(frame.astype(object).where(frame.notna(), None).to_dict("list"))
    stored.write_parquet(tmp_path / "rows.parquet")
    model.fit(frame[READ], frame.y)
    for source in (stored, tmp_path / "rows.parquet"):
        assert_runs_as_fitted(model, frame, source)


def lowered(frame):
    return frame.with_columns(pl.col("kind").str.to_lowercase())


@pytest.mark.parametrize("first", [(), (FunctionTransformer(lowered),)])
def test_a_model_that_was_fitted_on_polars_gets_what_polars_gives(first, tmp_path):
    frame = table([None, "A", "B"])
    own = pl.DataFrame(frame.astype(object).where(frame.notna(), None).to_dict("list"))
    own.write_csv(tmp_path / "rows.csv")
    model = pipeline(*first).fit(own[READ], own["y"])
    result = wg.repair(tmp_path / "rows.csv", "y", model=model, method="threshold")
    test = own.filter(split="test")
    assert result.before.accuracy == pytest.approx(model.score(test[READ], test["y"]))


def test_trees_get_their_own_categories(tmp_path):
    frame = table(["01", "1", "NA"]).astype({"kind": "category"})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    model = HistGradientBoostingClassifier(max_iter=20).fit(frame[READ], frame.y)
    assert_runs_as_fitted(model, frame, tmp_path / "rows.csv")


def test_decimals_are_numbers():
    frame = table([0.25, 1.5])
    model = LogisticRegression().fit(frame[READ], frame.y)
    exact = frame.assign(kind=[Decimal(str(each)) for each in frame.kind])
    assert_runs_as_fitted(model, frame, pl.DataFrame(exact.to_dict("list")))
    assert wg.repair(exact, "y", logits=frame.dose + frame.y).columns == ("kind", "dose")


@pytest.mark.parametrize("kinds", [["low", "01", "high"], [3, 1, 2], [np.nan, "a", "b"]], ids=str)
@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "lightgbm, ordered"])
def test_a_native_booster_is_judged_as_it_runs(library, kinds, tmp_path):
    module, frame = pytest.importorskip(library.split(",")[0]), table(kinds)
    known = [each for each in kinds if each == each]
    frame["kind"] = pd.Categorical(frame.kind, known, ordered="ordered" in library)
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    if library == "xgboost":
        rows = module.DMatrix(frame[READ], frame.y, enable_categorical=True)
        booster = module.train({"objective": "binary:logitraw", "nthread": 1}, rows, 10)
        own = booster.predict(rows) > 0
    else:
        options = {"objective": "binary", "verbose": -1, "num_threads": 1}
        booster = module.train(options, module.Dataset(frame[READ], frame.y), 20)
        own = booster.predict(frame[READ]) > 0.5
    for source in (frame, path):
        assert_runs_as_fitted(booster, frame, source, own)
    result = wg.repair(frame, "y", model=booster)
    result.save(tmp_path / "run")
    opened = wg.load(tmp_path / "run", model=pickle.loads(pickle.dumps(booster)))
    wrapper = pickle.loads(pickle.dumps(result.merge_into(booster, allow_worse=True)))
    assert (opened.predict(frame) == result.predict(frame)).all()
    assert (wrapper.predict(frame) == result.predict(frame)).all()


def test_a_booster_of_a_regression_is_refused_as_one():
    lightgbm, frame = pytest.importorskip("lightgbm"), table([1, 2])
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(frame[READ], frame.y), 2)
    with pytest.raises(wg.InputError, match="regression"):
        wg.repair(frame, "y", model=booster)


def test_catboost_is_given_its_columns_by_name(tmp_path):
    catboost, frame = pytest.importorskip("catboost"), table(["None", "", "V57", "428"])
    model = catboost.CatBoostClassifier(
        10, cat_features=["kind"], thread_count=1, verbose=False, allow_writing_files=False
    )
    model = pickle.loads(pickle.dumps(model.fit(frame[READ], frame.y)))
    frame[frame.columns[::-1]].to_csv(tmp_path / "rows.csv", index=False)
    for source in (frame[frame.columns[::-1]], tmp_path / "rows.csv"):
        assert_runs_as_fitted(model, frame, source)


def test_a_batch_in_which_a_boolean_column_is_all_missing(tmp_path):
    frame = table([np.nan, True, False])
    result = wg.repair(frame, "y", model=pipeline().fit(frame[READ], frame.y))
    (batch := frame[frame.kind.isna()]).to_csv(tmp_path / "batch.csv", index=False)
    assert (result.predict(tmp_path / "batch.csv") == result.predict(batch)).all()


def test_diagnoses_with_a_few_lettered_codes_are_categories(tmp_path):
    frame = table([*map(str, range(400, 420))])
    frame.loc[0, "kind"] = "V57"
    frame.to_csv(tmp_path / "rows.csv", index=False)
    assert wg.repair(tmp_path / "rows.csv", "y", logits="dose", classes=[0, 1]).to_dict() == (
        wg.repair(frame, "y", logits="dose", classes=[0, 1]).to_dict()
    )
