"""A repair reads no outcome and no attribute, and its outputs hold no row unless asked."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from risk_scores import clinic
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from synthetic import spurious
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app

ROWS, RNG = clinic(3000), np.random.default_rng(1)
Y, FRAME = ROWS.labels, pd.DataFrame(ROWS.features, columns=list("abcd"))
OUTCOMES = {
    "the label": Y,
    "in other words": np.where(Y, "died", RNG.choice(["home", "ward"], 3000)),
    "with slips": Y ^ (RNG.random(3000) < 0.01),
    "an amount": Y * RNG.exponential(size=3000),
    "an amount that is often missing": Y * RNG.exponential(size=3000) * (RNG.random(3000) < 0.5),
    "a rare record": np.where(Y & (RNG.random(3000) < 0.15), RNG.normal(size=3000), np.nan),
    "a blank": np.where(Y, RNG.normal(size=3000), np.nan),
    "a measurement that defines it": Y + RNG.random(3000),
}


def repair(frame, **options):
    return wg.repair(frame, Y, logits=ROWS.risk, attributes=ROWS.age, threshold=0.2, **options)


@pytest.mark.parametrize("column", OUTCOMES.values(), ids=OUTCOMES)
def test_a_column_that_records_the_outcome_changes_nothing(column):
    with pytest.warns(wg.WorstGroupWarning, match="'later'"):
        result = repair(FRAME.assign(later=column))
    assert (result.predict(FRAME, ROWS.risk) == repair(FRAME).predict(FRAME, ROWS.risk)).all()


def test_a_strong_honest_column_is_read():
    assert "marker" in repair(FRAME.assign(marker=Y + 0.4 * RNG.normal(size=3000))).columns


def test_a_column_that_adds_suspiciously_much_is_named():
    with pytest.warns(wg.WorstGroupWarning, match="mostly by 'duration'"):
        repair(FRAME.assign(duration=Y + 0.4 * RNG.normal(size=3000)))


def test_protected_traits_ids_and_counters_are_not_brought_into_a_decision():
    frame = FRAME.assign(
        applicantSex=RNG.choice(["f", "m"], 3000),
        surname=RNG.integers(120, size=3000).astype(str),
        template_id=RNG.integers(80, size=3000),
        item=np.arange(3000) // 3,
        trace=RNG.normal(size=3000),
    )
    assert repair(frame).columns == (*"abcd", "trace")
    assert "applicantSex" in repair(frame, reads_attributes=True).columns


def test_a_later_year_is_read_as_the_last_that_was_seen():
    frame = FRAME.assign(year=2000 + 5 * (ROWS.age == "old") + RNG.integers(2, size=3000))
    result = repair(frame)
    soon, late = (result.predict_proba(frame.assign(year=y), ROWS.risk) for y in (2006, 2030))
    np.testing.assert_allclose(late, soon, atol=0.01)


@pytest.mark.parametrize("as_frame", [pd.DataFrame, pl.DataFrame])
def test_rows_that_share_an_id_stay_together_beside_a_column_of_embeddings(as_frame):
    review = np.arange(3000) // 4
    frame = as_frame({"embedding": ROWS.features.tolist(), "y": Y, "review_id": review})
    rows = wg.repair(frame, "y", method="threshold").rows
    assert set(review[rows["audit"]]).isdisjoint(review[rows["fitting"]])


def test_the_label_is_no_feature_of_a_model_that_is_fitted_here_or_in_a_matrix():
    frame = FRAME.assign(y=Y)
    assert wg.repair(frame, frame["y"]).before.accuracy < 0.9
    with pytest.raises(wg.InputError, match="is the label"):
        repair(frame.to_numpy())


def test_no_coding_of_an_attribute_is_read():
    race = RNG.choice(["x", "y", "z"], 3000)
    frame = FRAME.assign(
        is_z=race == "z", race_y1=(race == "y") & (FRAME["d"] > 0), fold=ROWS.split
    )
    assert wg.repair(frame, Y, logits=ROWS.risk, attributes={"race": race}).columns == (*"abcd",)


@pytest.mark.parametrize("as_estimator", [False, True])
def test_no_column_that_a_wrapped_pipeline_drops_is_read(as_estimator):
    frame = FRAME.assign(old=1 * (ROWS.age == "old"), unnamed=FRAME["a"] + 1)
    blind = make_pipeline(
        make_column_transformer(("passthrough", list("abc"))), LogisticRegression()
    )
    model = CalibratedClassifierCV(blind)
    if as_estimator:
        result = wg.WorstGroupClassifier(model).fit(frame, Y, attributes=frame["old"])
    else:
        result = wg.repair(frame, Y, model=model.fit(frame, Y), attributes=frame["old"])
    changed = frame.assign(old=1 - frame["old"], unnamed=0.0)
    np.testing.assert_array_equal(result.predict_proba(changed), result.predict_proba(frame))
    assert (result.predict(frame) != model.fit(frame, Y).predict(frame)).any()


@pytest.mark.parametrize("job", ["repair --out out", "discover --report out/page.html"])
def test_outputs_hold_rows_only_on_request_and_never_peoples_details(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    problem = spurious(3000)
    frame = pd.DataFrame(problem.features[:, :4].round(4), columns=list("abcd"))
    frame.assign(
        y=problem.labels,
        p=np.diff(problem.logits)[:, 0],
        name=[f"Person{j}" for j in range(3000)],
        email=[f"visitor{j // 3}@example.org" for j in range(3000)],
    ).to_csv("t.csv", index=False)

    def written(flags):
        line = f"{job} t.csv --label y --scores p --overwrite {flags}"
        assert CliRunner().invoke(app, line.split()).exit_code == 0
        return b"".join(path.read_bytes() for path in (tmp_path / "out").iterdir()).decode("latin1")

    plain, shown = written("--id name"), written("--show-rows")
    assert "Person" not in plain + shown and "@example" not in plain + shown
    assert 'id="disclosure"' in shown and 'id="disclosure"' not in plain


def test_nothing_about_single_rows_travels_in_an_export(tmp_path):
    problem = spurious(3000)
    X, y, ids = problem.features, problem.labels, [f"Person{j}" for j in range(3000)]
    model = DecisionTreeClassifier(max_depth=2, random_state=0).fit(
        X[:, :], problem.logits.argmax(1)
    )
    result = wg.repair(X, y, model=model, ids=ids)
    assert result.suspected[0].rows and result.heaviest_rows
    result.export(tmp_path / "served.pkl", "sklearn", model)
    content = (tmp_path / "served.pkl").read_bytes()
    assert b"Person" not in content and b"RowSample" not in content
    assert not pickle.loads(content).repair.rows


@pytest.mark.parametrize("to", ["head", "sklearn", "sql"])
def test_an_export_replaces_only_the_same_export(to, tmp_path):
    model = LogisticRegression().fit(FRAME, Y)
    first, second = (wg.repair(FRAME, Y, model=model, attributes=a) for a in (ROWS.age, None))
    arguments = tmp_path / "out", to, model if to == "sklearn" else None
    for _ in range(2):
        first.export(*arguments)
    content = (tmp_path / "out").read_bytes()
    with pytest.raises(wg.InputError, match="overwrite"):
        second.export(*arguments)
    assert (tmp_path / "out").read_bytes() == content
