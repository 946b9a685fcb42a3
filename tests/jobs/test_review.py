"""Review within a budget: the rule, its verdict, and each way of serving it."""

import math
import os
import pickle
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from kinds import kinds, warns
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from synthetic import no_shortcut, patients, spurious, worst_accuracy
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.core.review import ReviewRule

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
GOAL = wg.Goal(max_review_rate=0.1)
PROBLEM = spurious(2400)
TEST = PROBLEM.take(PROBLEM.rows("test"))


@pytest.fixture(scope="module")
def result():
    return PROBLEM.repair(method="auto", attributes={"place": PROBLEM.place}, goal=GOAL)


def least_sure(logits, count):
    second, best = np.sort(logits, axis=1)[:, -2:].T
    return np.argsort(np.argsort(best - second)) < count


def outcomes(problem, predicted, reviewed, accuracy=1.0):
    return np.where(reviewed, accuracy, predicted == problem.labels)


def members(problem):
    return {
        f"class {label}, place = {place}": (problem.labels == label) & (problem.place == place)
        for label in np.unique(problem.labels)
        for place in np.unique(problem.place)
    }


@pytest.mark.parametrize("accuracy", [1.0, 0.9])
def test_the_figures_are_those_of_the_served_rule_and_of_the_least_sure_rows(result, accuracy):
    if accuracy < 1:
        goal = replace(GOAL, reviewer_accuracy=accuracy)
        result = PROBLEM.repair(method="dfr", attributes={"place": PROBLEM.place}, goal=goal)
    reviewed, review, groups = result.needs_review(TEST.features), result.review, members(TEST)
    final = outcomes(TEST, result.predict(TEST.features), reviewed, accuracy)
    assert reviewed.any()
    assert {g.name: (g.review_rate, g.value) for g in review.after.groups} == {
        name: pytest.approx((reviewed[rows].mean(), final[rows].mean()))
        for name, rows in groups.items()
    }
    baselines = (
        outcomes(TEST, TEST.logits.argmax(axis=1), least_sure(TEST.logits, count), accuracy)
        for count in (reviewed.sum(), max(reviewed.sum(), 80))
    )
    baseline = max(min(each[rows].mean() for rows in groups.values()) for each in baselines)
    worst = min(final[rows].mean() for rows in groups.values())
    assert review.baseline.worst_group_value == pytest.approx(baseline)
    assert review.change.worst_group.difference == pytest.approx(worst - baseline)
    assert f"assumed to be right on {accuracy:.1%}" in result.summary().answers["Review"]
    assert f"{baseline:.1%}" in result.summary().headline
    assert result.to_metrics()["review/after/worst_group_accuracy"] == pytest.approx(worst)


def test_a_gain_that_any_review_gives_is_not_the_repair_s():
    problem = no_shortcut(2400)
    result = problem.repair(method="auto", attributes=problem.place, goal=GOAL)
    assert result.review.after.worst_group_value > result.before.worst_group_value + 0.02
    assert result.verdict == "inconclusive"


def test_the_budget_goes_to_the_group_that_needs_it():
    def draw(n, seed):
        rng = np.random.default_rng(seed)
        labels, is_hard = rng.integers(2, size=n), rng.random(n) < 0.15
        strength = np.where(is_hard, 0.4, 0.9)
        logit = 2 * strength * (strength * (2 * labels - 1) + rng.normal(size=n))
        return is_hard[:, None] + 0.1 * rng.normal(size=(n, 2)), labels, logit, is_hard

    features, labels, logit, is_hard = draw(4000, 0)
    given = {"logits": logit, "score_kind": "logits", "attributes": is_hard}
    result = wg.repair(features, labels, **given, goal=replace(GOAL, max_review_rate=0.2))
    features, labels, logit, is_hard = draw(8000, 1)
    reviewed = result.needs_review(features, logits=logit)
    ours = np.where(reviewed, labels, result.predict(features, logit))
    theirs = np.where(np.abs(logit) < np.quantile(np.abs(logit), 0.2), labels, logit > 0)
    assert reviewed.mean() < 0.215
    assert worst_accuracy(labels, ours, is_hard) > worst_accuracy(labels, theirs, is_hard) + 0.02


def test_the_limit_on_cost_holds_with_reviewers_and_without():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3000, 2))
    logit = features.sum(axis=1) - 2.2
    labels = rng.random(3000) < special.expit(logit)
    # A threshold shift is chosen on all rows, so with no test rows its limit holds on these.
    given = {"logits": logit, "split": np.tile(["adapt", "val"], 1500), "method": "threshold"}
    base = (logit > 0) == labels
    baseline = base | (np.abs(logit) < np.quantile(np.abs(logit), 0.09))
    costs = {}
    for drop in (None, "any"):
        result = wg.repair(features, labels, **given, goal=GOAL, max_accuracy_drop=drop)
        hits = result.predict(features, logit) == labels
        final = hits | result.needs_review(features, logit)
        costs[drop] = base.mean() - hits.mean(), baseline.mean() - final.mean()
    assert 0.01 < max(costs[None]) <= 0.05 < min(costs["any"])


@pytest.mark.parametrize("kind", ["ties", "weights", "classes", "absent class", "sparse", "dpe"])
def test_the_budget_holds_on_new_rows(kind):
    n_classes = 3 if "class" in kind else 2
    both = spurious(9000, n_classes)
    features, logits, weights = both.features, both.logits, np.ones(9000)
    is_old = np.arange(9000) < 1800
    if kind == "ties":
        features, logits = np.sign(features[:, 2:3] - 1), np.round(logits / 2)
    if kind == "weights":  # the rows that are likely to be reviewed stand for many
        weights = np.where(both.place == both.labels, 1.0, 6.0)
    if kind == "sparse":
        features = sparse.hstack([features, sparse.csr_array((9000, 6000))], "csr")
    is_old &= both.labels < 2 if kind == "absent class" else True
    given = {"logits": logits[is_old], "attributes": both.place[is_old], "goal": GOAL}
    given |= {"sample_weight": weights[is_old], "split": both.split[is_old]}
    method = "dpe" if kind == "dpe" else "group-balanced"
    result = wg.repair(
        features[is_old], both.labels[is_old], **given, method=method, classes=range(n_classes)
    )
    is_new = (np.arange(9000) >= 1800) & (both.labels <= both.labels[is_old].max())
    rate = np.average(result.needs_review(features[is_new], logits[is_new]), None, weights[is_new])
    assert (0 if kind == "ties" else 0.03) <= rate <= 0.115


def test_scores_that_all_tie_leave_the_budget_unspent_and_say_so():
    with warns("unspent-budget"):
        scores = np.where(PROBLEM.logits.argmax(axis=1), 0.9, 0.1)
        result = wg.repair(None, PROBLEM.labels, logits=scores, method="threshold", goal=GOAL)
    assert result.review.after.review_rate == 0
    assert result.verdict != "improved"


def test_test_rows_do_not_move_the_rule_and_an_overspent_budget_is_no_success(result):
    is_test = PROBLEM.rows("test")
    marked = TEST.features[result.needs_review(TEST.features)]
    features = PROBLEM.features.copy()
    features[np.flatnonzero(is_test)[:400]] = np.resize(marked, (400, marked.shape[1]))
    with warns("broken-limit"):
        other = replace(PROBLEM, features=features).repair(
            method="auto", attributes={"place": PROBLEM.place}, goal=GOAL
        )
    assert np.array_equal(other.review_rule.weight, result.review_rule.weight)
    assert other.review_rule.bias == result.review_rule.bias
    assert other.verdict != "improved"
    with warns("over-budget"):
        other.needs_review(features[is_test])


def test_a_run_and_a_pickle_keep_the_rule_which_goes_by_the_row_alone(result, tmp_path):
    expected = result.needs_review(TEST.features)
    result.save(tmp_path / "run")
    for copy in (wg.load(tmp_path / "run"), pickle.loads(pickle.dumps(result))):
        assert copy.review == result.review
        assert np.array_equal(copy.needs_review(TEST.features[::-7]), expected[::-7])
    assert result.needs_review(TEST.features[:0]).dtype == bool
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert all(f"{group.review_rate:.1%}" in page for group in result.review.after.groups)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_predict_sql_and_onnx_mark_the_same_rows(n_classes, tmp_path):
    table, rng = patients(600).select("age", "dose", "ward"), np.random.default_rng(1)
    labels = rng.integers(n_classes, size=600)
    chances = special.softmax(np.eye(n_classes)[labels] + rng.normal(size=(600, n_classes)), axis=1)
    scores = pl.DataFrame(chances, [f"p{k}" for k in range(n_classes)])
    frame = table.hstack(scores)
    result = wg.repair(table, labels, logits=scores, method="threshold", goal=GOAL)
    # A rule in which every column matters.
    rule = ReviewRule(0.1 * rng.normal(size=result.correction.width), 0.2)
    result = replace(result, review_rule=rule, verdict="improved")
    result = replace(result, selection=replace(result.selection, goal=wg.Goal(max_review_rate=0.5)))
    expected = result.needs_review(table, scores).tolist()
    assert 30 < sum(expected) < 300
    assert wg.predict(result, frame)["needs_review"].to_list() == expected

    result.export(tmp_path / "r.sql", "sql", allow_worse=True)
    with closing(sqlite3.connect(":memory:")) as database:
        database.create_function("ln", 1, math.log)
        database.execute(f"CREATE TABLE t ({', '.join(frame.columns)})")
        rows = [*frame.rows(), (*frame.row(0)[:-1], None)]
        database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * frame.width)})", rows)
        query = f"SELECT {(tmp_path / 'r.sql').read_text(encoding='utf-8')} FROM t"
        *found, blank = database.execute(f"SELECT prediction, needs_review FROM ({query})")
    assert found == list(zip(result.predict(table, scores).tolist(), expected, strict=True))
    assert blank == (None, None)

    runtime = pytest.importorskip("onnxruntime")
    result.export(tmp_path / "r.onnx", "onnx", allow_worse=True)
    feed = {name: frame[name].cast(float).to_numpy() for name in frame.columns if name != "ward"}
    feed["ward"] = frame["ward"].fill_null("").to_numpy()
    (found,) = runtime.InferenceSession(tmp_path / "r.onnx").run(["needs_review"], feed)
    assert found.tolist() == expected


def test_a_last_layer_s_graph_marks_the_same_rows(result, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    result.export(tmp_path / "r.onnx", "onnx", allow_worse=True)
    feed = {"features": TEST.features.astype(np.float32)}
    (found,) = runtime.InferenceSession(tmp_path / "r.onnx").run(["needs_review"], feed)
    assert np.array_equal(found, result.needs_review(TEST.features))


def test_what_cannot_mark_rows_says_so_and_is_refused_if_it_is_worse_alone(result, tmp_path):
    model = LogisticRegression().fit(TEST.features, TEST.labels)
    fitted = wg.WorstGroupClassifier(method="threshold", goal=GOAL).fit(TEST.features, TEST.labels)
    assert 0.03 < fitted.needs_review(PROBLEM.features).mean() < 0.15
    with warns("review-left-out"):
        PROBLEM.repair(model=model, method="threshold", goal=GOAL).merge_into(model)
    with warns("review-left-out"):
        result.export(tmp_path / "head", "head")
    with warns("wrapper"):
        result.export(tmp_path / "r.pkl", "sklearn")
    wrapper = pickle.loads((tmp_path / "r.pkl").read_bytes())
    assert np.array_equal(wrapper.needs_review(TEST.features), result.needs_review(TEST.features))
    loss = replace(result.change.worst_group, difference=-0.2, interval=(-0.3, -0.1))
    worse = replace(result, change=replace(result.change, worst_group=loss))
    with pytest.raises(wg.InputError, match="without reviewers"):
        worse.export(tmp_path / "worse", "head")


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scores = special.softmax(TEST.logits, axis=1)[:, 1]
    frame = pl.DataFrame({"x": TEST.features[:, 2], "p": scores, "y": TEST.labels, "g": TEST.place})
    frame.write_csv("rows.csv")
    repair = "repair rows.csv --label y --scores p --attributes g --method threshold --out run"
    shown = CliRunner().invoke(app, f"{repair} --max-review-rate 0.2 --reviewer-accuracy 0.99")
    assert shown.exit_code == 0
    assert "Reviewed" in shown.output
    assert CliRunner().invoke(app, "predict run rows.csv --out out.csv").exit_code == 0
    run = wg.load("run")
    assert run.selection.goal == wg.Goal(max_review_rate=0.2, reviewer_accuracy=0.99)
    assert pl.read_csv("out.csv")["needs_review"].to_list() == run.needs_review(frame).tolist()
    assert "broken-limit" not in kinds(run.warnings)


def test_what_cannot_keep_a_budget_refuses_it(result):
    X, y = TEST.features, TEST.labels
    for refused in (
        lambda: wg.Goal(max_review_rate=10),
        lambda: wg.Goal(reviewer_accuracy=0.9),
        lambda: wg.Goal("sensitivity", max_review_rate=0.1),
        lambda: wg.Goal(max_alert_rate=0.2, max_review_rate=0.1),
        lambda: wg.audit(y, y, goal=GOAL),
        lambda: wg.compare(X, y, attributes=TEST.place, goal=GOAL),
        lambda: wg.worst_group_scorer(goal=GOAL),
        lambda: wg.repair(X, np.column_stack([y, TEST.place]), goal=GOAL),
        lambda: result.point(0),
        lambda: replace(result, review_rule=None).needs_review(X),
    ):
        with pytest.raises(wg.InputError, match="max_review_rate"):
            refused()
