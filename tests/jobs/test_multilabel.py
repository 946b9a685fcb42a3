"""Several labels a row, against each label's own figures and the user's own arithmetic."""

import json
import pickle
import sqlite3

import numpy as np
import pandas as pd
import polars as pl
import pytest
from safetensors.numpy import load_file
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app

NAMES, THRESHOLDS = ["toxic", "insult", "threat"], [0.5, 0.3, 0.2]
COLUMNS, SCORES = list("abcd"), [f"p_{name}" for name in NAMES]
# The model takes the mention of an identity, the last feature, for toxicity. Threats are rare.
WEIGHT = np.array([[2.0, 0, 0, 2.5], [0, 2, 0, 0], [0, 0, 2, 0]])
BIAS = np.array([-1.0, -1, -9])


def comments(size=2400, seed=0):
    rng = np.random.default_rng(seed)
    mentions = rng.random(size) < 0.25
    features = np.column_stack([rng.normal(size=(size, 3)), mentions + 0.1 * rng.normal(size=size)])
    labels = rng.random((size, 3)) < special.expit(2 * features[:, :3] + BIAS)
    parts = features, labels.astype(int), special.expit(features @ WEIGHT.T + BIAS)
    frames = map(pd.DataFrame, parts, [None] * 3, [COLUMNS, NAMES, SCORES])
    return pd.concat(frames, axis=1).assign(identity=np.where(mentions, "named", "none"))


ROWS = comments()
X, Y, P = (ROWS[names].to_numpy() for names in (COLUMNS, NAMES, SCORES))
GIVEN = {"threshold": THRESHOLDS, "attributes": ROWS[["identity"]]}


@pytest.fixture(scope="module")
def repaired():
    return wg.repair(X, ROWS[NAMES], head=(WEIGHT, BIAS), **GIVEN)


@pytest.fixture(scope="module")
def from_scores():
    return wg.repair(ROWS, NAMES, logits=SCORES[::-1], threshold=THRESHOLDS, attributes="identity")


def audit(rows=ROWS, **more):
    more = {"scores": SCORES, "threshold": THRESHOLDS, "attributes": "identity"} | more
    return wg.audit(rows, NAMES, **more)


def test_each_label_is_audited_at_its_own_threshold_and_goal():
    found = audit(goal={"insult": "false_positive_rate"})
    decided = P >= THRESHOLDS
    assert [found[name].accuracy for name in NAMES] == pytest.approx((decided == Y).mean(axis=0))
    false_alerts = pd.Series(decided[:, 1]).groupby([ROWS.insult, ROWS.identity]).mean()[0]
    assert found["insult"].worst_group_value == pytest.approx(false_alerts.max())
    assert found["toxic"].worst_group == "class 0, identity = named"
    assert set(found.to_frame()["label"]) == set(NAMES)


def test_every_way_of_passing_the_labels_gives_one_result(tmp_path):
    ROWS.astype({"toxic": bool}).to_csv(tmp_path / "rows.csv", index=False)
    by_name = dict(zip(NAMES[::-1], THRESHOLDS[::-1], strict=True))
    ways = [
        audit(tmp_path / "rows.csv", scores=SCORES[::-1], threshold=by_name),
        wg.audit(ROWS[NAMES], scores=ROWS[SCORES], **GIVEN),
        wg.audit(Y, scores=P, **GIVEN),
        wg.audit(Y.tolist(), P >= THRESHOLDS, ROWS[["identity"]]),
    ]
    expected = [each.groups for each in audit().values()]
    assert all([each.groups for each in way.values()] == expected for way in ways)


def test_a_missing_label_is_unknown_for_that_label_alone():
    rows = ROWS.assign(insult=ROWS.insult.where(ROWS.index % 3 == 0))
    found = audit(rows)
    assert (found["toxic"].size, found["insult"].size) == (2400, 800)
    result = wg.repair(X, rows[NAMES], head=(WEIGHT, BIAS), method="threshold", **GIVEN)
    every, some = (result[name].rows["audit"] for name in NAMES[:2])
    assert some.tolist() == every[every % 3 == 0].tolist()


@pytest.mark.parametrize(
    ("labels", "more", "words"),
    [
        (np.eye(3)[Y[:, 0] + Y[:, 1]], {}, "one-hot"),
        (P, {}, "0 and 1"),
        (Y, {"threshold": [0.5, 0.5]}, "2 entries for 3"),
        (Y, {"scores": P[:, [1, 0, 2]]}, "another order"),
        (Y, {"scores": P[:, :2]}, "2 outputs for 3"),
        (Y, {"scores": special.logit(P)}, "look like probabilities"),
    ],
)
def test_what_is_ambiguous_is_refused(labels, more, words):
    with pytest.raises(wg.InputError, match=words):
        wg.audit(labels, **{"scores": P, "threshold": 0.4} | more)


def test_the_gate_allows_for_the_number_of_labels():
    rng, names = np.random.default_rng(0), list(map(str, range(20)))
    labels = rng.integers(2, size=(400, 20))
    is_wrong = np.zeros(labels.shape, bool)
    is_wrong[np.flatnonzero(labels[:, 0] == 1)[:55], 0] = True  # a little below 80%
    found = wg.audit(labels, labels ^ is_wrong)
    assert found["0"].gate(0.8).outcome == "fail"
    assert found.gate(0.8).outcome == "too little evidence"
    assert (found.gate(0.95).outcome, bool(found.gate(0.6))) == ("fail", True)
    assert found.labels == tuple(names)


def test_a_repair_mends_the_label_that_fails_and_leaves_a_rare_one(repaired):
    new = comments(20_000, seed=1)
    found = repaired.predict(new[COLUMNS].to_numpy())
    harmless = (new.toxic == 0) & (new.identity == "named")
    assert found[harmless, 0].mean() < (new.p_toxic[harmless] >= 0.5).mean() - 0.2
    assert (found[:, 2] == (new.p_threat >= 0.2)).all()
    assert (repaired.verdict, repaired["toxic"].verdict) == ("improved", "improved")
    assert "label-not-repaired" in [each.kind for each in repaired.warnings]
    test = repaired["toxic"].rows["audit"]
    accuracies = (repaired.predict(X) == Y)[test].mean(axis=0)
    assert [each.after.accuracy for each in repaired.values()] == pytest.approx(accuracies)


def test_test_rows_have_no_say():
    split = np.where(np.arange(len(X)) % 3, "val", "test")
    flipped = np.where((split == "test")[:, None], 1 - Y, Y)
    first, second = (
        wg.repair(X, labels, head=(WEIGHT, BIAS), split=split, method="jtt", **GIVEN)
        for labels in (Y, flipped)
    )
    assert np.array_equal(first.head.weight, second.head.weight)


def test_the_head_decides_at_the_users_thresholds(repaired, tmp_path):
    repaired.export(tmp_path / "head.safetensors", to="head")
    head = load_file(tmp_path / "head.safetensors")
    probabilities = special.expit(X @ head["weight"].T + head["bias"])
    assert ((probabilities >= THRESHOLDS) == repaired.predict(X)).all()
    assert probabilities == pytest.approx(repaired.predict_proba(X), abs=1e-4)
    assert (repaired.head.weight[2] == WEIGHT[2]).all()


def test_outputs_with_no_labels_are_kept():
    result = wg.repair(
        X,
        ROWS[["toxic"]].assign(insult=ROWS.insult),
        head=(WEIGHT[::-1], BIAS[::-1]),
        classes=NAMES[::-1],
        method="jtt",
    )
    assert result.head.weight.shape == (3, 4)
    assert (result.head.weight[0] == WEIGHT[2]).all()
    assert ((result.head(X) > 0)[:, :0:-1] == result.predict(X)).all()


def test_only_some_labels_can_be_repaired(repaired):
    assert (repaired.only([]).predict(X) == (P >= THRESHOLDS)).all()
    assert (repaired.only([]).head.weight == WEIGHT).all()
    confirmed = repaired.only()
    assert "toxic" not in confirmed.withheld
    assert all(repaired[label].verdict != "improved" for label in confirmed.withheld)


def test_one_run_holds_all_the_labels(repaired, tmp_path):
    repaired.only(["toxic"]).save(tmp_path / "run")
    for found in (wg.load(tmp_path / "run"), pickle.loads(pickle.dumps(repaired.only(["toxic"])))):
        assert found.to_dict() == repaired.only(["toxic"]).to_dict()
        assert (found.predict(X) == repaired.only(["toxic"]).predict(X)).all()
        assert (found.head.bias == repaired.only(["toxic"]).head.bias).all()
    page = (tmp_path / "run/report.html").read_text()
    assert (
        page.index("What to do next")
        < page.index("class 0, identity = named")
        < page.index("Each label<")
    )


def test_sql_agrees_with_predict(from_scores, tmp_path):
    from_scores.export(tmp_path / "labels.sql", to="sql")
    with sqlite3.connect(":memory:") as database:
        ROWS.to_sql("comments", database)
        query = f"SELECT {(tmp_path / 'labels.sql').read_text()} FROM comments AS t"
        found = pd.read_sql(query, database)
    assert list(found.columns) == NAMES
    assert (found.to_numpy() == from_scores.predict(ROWS)).all()
    assert (from_scores.predict(ROWS[COLUMNS], P[:, ::-1]) == from_scores.predict(ROWS)).all()
    assert not {*NAMES, *SCORES} & set(from_scores["toxic"].columns)


@pytest.mark.parametrize("make", [OneVsRestClassifier, MultiOutputClassifier])
@pytest.mark.parametrize("final", [LogisticRegression(), DecisionTreeClassifier(max_depth=3)])
def test_a_scikit_learn_model_comes_back_with_the_thresholds(make, final):
    seen = comments(seed=2)
    model = make_pipeline(StandardScaler(), make(final)).fit(seen[COLUMNS], seen[NAMES])
    result = wg.repair(ROWS[COLUMNS], ROWS[NAMES], model=model, method="threshold", **GIVEN)
    assert (result.merge_into(model).predict(ROWS[COLUMNS]) == result.predict(ROWS[COLUMNS])).all()
    with pytest.raises(wg.InputError, match="another order"):
        wg.repair(ROWS[COLUMNS], ROWS[NAMES[1::-1] + NAMES[2:]], model=model)


def test_discover_searches_each_label():
    found = wg.discover(ROWS, NAMES, scores=SCORES, threshold=THRESHOLDS, table=["identity"])
    assert found["toxic"].slices[0].name == "class 0, identity = named"
    assert not found["insult"].slices
    assert "identity = named" in found._repr_html_()


def test_the_command_line_agrees_with_python(from_scores, tmp_path, monkeypatch):
    def run(line):
        return CliRunner().invoke(app, line.split())

    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("rows.csv", index=False)
    given = f"rows.csv --label {','.join(NAMES)} --scores {','.join(SCORES)} --threshold .5,.3,.2"
    gated = run(f"audit {given} --attributes identity --min-worst-group 0.9 --json --report a.html")
    assert (gated.exit_code, list(json.loads(gated.stdout)["labels"])) == (1, NAMES)
    assert "Improved" in run(f"repair {given} --attributes identity --out run").stdout
    assert run("predict run rows.csv --out p.csv --confirmed-only").exit_code == 0
    assert (pl.read_csv("p.csv")[NAMES].to_numpy() == from_scores.only().predict(ROWS)).all()
    assert run("export run --to sql --out labels.sql").exit_code == 0
    assert run(f"discover {given}").exit_code == 0


def test_a_judges_hard_answers_are_repaired_for_each_label():
    answers = (P >= THRESHOLDS)[:, :2].astype(int)
    result = wg.repair(X, Y[:, :2], predictions=answers, attributes=ROWS.identity, method="jtt")
    test = result[0].rows["audit"]
    before, after = (
        (each == Y[:, :2])[test].mean(axis=0)
        for each in (answers, result.predict(X, predictions=answers))
    )
    assert [each.before.accuracy for each in result.values()] == pytest.approx(before)
    assert [each.after.accuracy for each in result.values()] == pytest.approx(after)
    assert result.predict(X[:2], predictions=[[None, 1], [1, 0]])[0, 0] == -1


def test_other_true_labels_are_no_features():
    wider = (ROWS.toxic | (ROWS.index % 5 == 0)).astype(int)
    rows = ROWS.assign(rude=wider)
    result = wg.repair(rows, "toxic", logits="p_toxic", attributes="identity", method="jtt")
    (warning,) = (
        each for each in result.warnings if getattr(each, "kind", "") == "outcome-columns"
    )
    assert all(repr(name) in warning for name in ("insult", "threat", "rude"))
    assert set(result.columns) == {*COLUMNS, "p_insult", "p_threat"}
    with pytest.warns(wg.WorstGroupWarning, match="'b', which none"):
        result.predict(rows.assign(b=np.nan))


def test_the_table_names_each_figures_group(repaired):
    (row,) = (row for row in repaired.tables()[0].rows if row[0].text == "toxic")
    named = [each.worst_group for each in (repaired["toxic"].before, repaired["toxic"].after)]
    assert [part.split(" (")[0] for part in row[1].split(" → ")] == list(dict.fromkeys(named))
