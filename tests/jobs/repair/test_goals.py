import json

import numpy as np
import pytest
from risk_scores import clinic
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from synthetic import spurious

import worstgroup as wg

ROWS, NEW = clinic(), clinic(60_000, seed=1)
ACCURACY = np.mean((NEW.risk > 0.5) == NEW.labels)
BUDGET = wg.Goal("sensitivity", max_alert_rate=0.25)


def repair(goal, rows=ROWS, **options):
    options = {"attributes": {"age": rows.age}, "split": rows.split, "logits": rows.risk} | options
    return wg.repair(rows.features, options.pop("labels", rows.labels), goal=goal, **options)


def alerts(result):
    return result.predict(NEW.features, NEW.risk) == 1


def lowest(figure, is_alert):
    return min(figure(NEW.labels[NEW.age == age], is_alert[NEW.age == age]) for age in set(NEW.age))


FEW = np.where(np.arange(6000) < 300, ROWS.age, None)


@pytest.mark.parametrize(("known", "gain"), [(ROWS.age, 0.1), (FEW, 0.07)])
def test_the_fit_beats_any_one_threshold_within_the_budget(known, gain):
    is_alert = alerts(repair(BUDGET, attributes=known))
    one_threshold = NEW.risk > np.quantile(NEW.risk, 0.75)
    assert is_alert.mean() == pytest.approx(0.25, abs=0.02)
    assert (
        lowest(metrics.recall_score, is_alert) > lowest(metrics.recall_score, one_threshold) + gain
    )


def test_with_no_labels_a_column_whose_rows_get_no_alerts_is_protected():
    rng = np.random.default_rng(0)
    is_flagged, signs = rng.random(12_000) < 0.25, rng.normal(size=(12_000, 8))
    risks = 1 / (1 + np.exp(1.2 + 2.2 * is_flagged - 0.4 * signs.sum(axis=1)))
    result = wg.repair(
        np.column_stack([is_flagged, signs]), rng.random(12_000) < risks, logits=risks,
        audit_attributes=is_flagged, goal=BUDGET,
    )  # fmt: skip
    assert result.after.worst_group_accuracy > result.threshold_shift.worst_group_accuracy + 0.15
    assert result.after.limits[0].figure == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("method", ["auto", "marla", "dfr", "threshold"])
@pytest.mark.parametrize(
    ("limit", "rate"),
    [
        ({"max_alert_rate": 0.2}, lambda y, alert: 0.2 - alert.mean()),
        ({"min_specificity": 0.85}, lambda y, alert: np.mean(~alert[y == 0]) - 0.85),
        ({"min_precision": 0.4}, lambda y, alert: y[alert].mean() - 0.4),
        ({"max_accuracy_drop": 0.05}, lambda y, alert: np.mean(alert == y) - ACCURACY + 0.05),
    ],
    ids=["alerts", "specificity", "precision", "accuracy"],
)  # fmt: skip
def test_a_limit_is_kept_and_spent_on_new_rows(method, limit, rate):
    slack = rate(NEW.labels, alerts(repair(wg.Goal("sensitivity", **limit), method=method)))
    assert -0.025 < slack < 0.06


def test_each_goal_gives_the_best_model_by_its_own_figure():
    def cost(labels, is_alert):
        return -np.mean(8 * (labels & ~is_alert) + (~labels & is_alert))

    def specificity(labels, is_alert):
        return np.mean(~is_alert[labels == 0])

    plain = alerts(repair(None))
    assert lowest(cost, alerts(repair(wg.Goal("cost", miss_cost=8)))) > lowest(cost, plain) + 0.03
    balanced = alerts(repair("balanced accuracy"))
    one = max(lowest(metrics.balanced_accuracy_score, NEW.risk > t) for t in (0.1, 0.15, 0.2, 0.3))
    assert lowest(metrics.balanced_accuracy_score, balanced) > one + 0.015
    careful = alerts(repair(wg.Goal("specificity", min_sensitivity=0.7)))
    one = NEW.risk > np.quantile(NEW.risk[NEW.labels == 1], 0.3)
    assert careful[NEW.labels == 1].mean() > 0.67
    assert lowest(specificity, careful) > lowest(specificity, one) + 0.1


def test_the_positive_class_may_sort_first():
    named = np.where(ROWS.labels, "died", "lived")
    flipped = repair(
        BUDGET, labels=named, logits=np.column_stack([ROWS.risk, 1 - ROWS.risk]), positive="died"
    )
    both = np.column_stack([NEW.risk, 1 - NEW.risk])
    assert np.mean((flipped.predict(NEW.features, both) == "died") == alerts(repair(BUDGET))) > 0.98
    assert flipped.predict_risk(NEW.features, both).mean() == pytest.approx(
        NEW.labels.mean(), abs=0.02
    )
    assert all(group.label == "died" for group in flipped.after.groups)


def test_a_limit_that_cannot_be_met_names_one_that_can():
    with pytest.warns(wg.WorstGroupWarning, match="nearest limit that one meets"):
        result = repair(wg.Goal("sensitivity", min_precision=0.99), method="threshold")
    assert result.summary().headline.startswith("No candidate meets a limit")
    assert result.verdict != "improved"
    nearest = result.selection.unmet.nearest.bound
    again = repair(wg.Goal("sensitivity", min_precision=nearest), method="threshold")
    assert again.selection.unmet is None


def test_of_two_limits_in_conflict_the_budget_is_kept():
    result = repair(wg.Goal("sensitivity", max_alert_rate=0.1, min_sensitivity=0.9))
    unmet = result.selection.unmet
    assert (unmet.limit, unmet.kept) == (("sensitivity", 0.9), (("alert rate", 0.1),))
    assert alerts(result).mean() == pytest.approx(0.1, abs=0.015)


def test_a_model_that_is_over_its_budget_is_not_recommended():
    result = repair(BUDGET, threshold=0.03)
    assert result.before.broken_limits and not result.after.broken_limits
    assert result.verdict == "worse"
    assert "no reason to keep it" in result.summary().answers["What to do next"]


def test_a_gain_past_the_budget_is_no_improvement():
    drifted = clinic()
    drifted.risk = np.where(drifted.split == "test", np.sqrt(drifted.risk), drifted.risk)
    with pytest.warns(wg.WorstGroupWarning, match="(above|below) its limit"):
        result = repair(BUDGET, drifted)
    assert (result.change.verdict, result.verdict) == ("improved", "inconclusive")
    assert result.after.gate(0.1).outcome == "fail"


def test_with_no_limit_the_models_own_alert_rate_is_kept():
    result = repair("sensitivity", threshold=0.2)
    assert alerts(result).mean() == pytest.approx(np.mean(NEW.risk >= 0.2), abs=0.02)
    with pytest.raises(wg.InputError, match="needs a limit"):
        repair("sensitivity", threshold=0.9999)


def test_a_sample_of_the_rows_keeps_the_budget(monkeypatch):
    monkeypatch.setattr(wg.methods.Auto, "most_rows", lambda *_: 3000)
    rows = clinic(40_000)
    result = repair(BUDGET, rows)
    assert any("sample" in note for note in result.notes)
    assert alerts(result).mean() == pytest.approx(0.25, abs=0.025)
    assert result.predict_risk(NEW.features, NEW.risk).mean() == pytest.approx(
        NEW.labels.mean(), abs=0.02
    )


def test_risks_are_calibrated_in_each_group_where_decision_scores_are_not():
    overconfident = ROWS.risk**0.4
    result = repair(BUDGET, logits=overconfident)
    risks = result.predict_risk(NEW.features, NEW.risk**0.4)
    scores = result.predict_proba(NEW.features, NEW.risk**0.4)[:, 1]
    for age in ("old", "young"):
        assert np.abs(risks - NEW.risk)[NEW.age == age].mean() < 0.03
    assert np.abs(scores - NEW.risk).mean() > 0.1
    assert max(m.calibration_error for m in result.risk_metrics) < 0.08  # mostly the bins' noise
    assert min(m.calibration_error for m in result.before.score_metrics) > 0.1


def test_points_get_risks_too():
    result = repair(BUDGET, logits=600 + 40 * np.log(ROWS.risk / (1 - ROWS.risk)), threshold=580)
    risks = result.predict_risk(NEW.features, 600 + 40 * np.log(NEW.risk / (1 - NEW.risk)))
    assert np.abs(risks - NEW.risk).mean() < 0.025


@pytest.mark.parametrize(
    "goal", [BUDGET, wg.Goal("cost", miss_cost=8), wg.Goal("balanced_accuracy")], ids=str
)
def test_a_run_keeps_its_goal_and_its_risks(goal, tmp_path):
    result = repair(goal)
    result.save(tmp_path / "run")
    loaded = wg.load(tmp_path / "run")
    assert loaded.selection.goal == loaded.after.goal == goal
    assert json.dumps(loaded.to_dict()) == json.dumps(result.to_dict())
    np.testing.assert_array_equal(
        *(r.predict_risk(ROWS.features, ROWS.risk) for r in (result, loaded))
    )
    page = (tmp_path / "run" / "report.html").read_text()
    assert all(f'id="{name}"' in page for name in ("gaps", "calibration", "frontier"))


def test_more_classes_take_only_the_accuracies():
    rng = np.random.default_rng(0)
    labels, site = rng.choice(3, 3000, p=[0.8, 0.1, 0.1]), rng.integers(2, size=3000)
    features = np.eye(3)[labels] * 1.5 + rng.normal(size=(3000, 3))
    given = {"head": (np.eye(3), [2.0, 0, 0]), "attributes": site}
    result = wg.repair(features, labels, goal="balanced_accuracy", **given)
    test = result.rows["audit"]
    guessed, labels_of, site_of = result.predict(features[test]), labels[test], site[test]
    by_site = [
        metrics.balanced_accuracy_score(labels_of[site_of == s], guessed[site_of == s])
        for s in (0, 1)
    ]
    assert result.after.worst_group_accuracy == pytest.approx(min(by_site))
    assert result.verdict == "improved"
    with pytest.raises(wg.InputError, match="two classes"):
        wg.repair(features, labels, goal=BUDGET, **given)
    with pytest.raises(wg.InputError, match="two classes"):
        result.predict_risk(features)


def test_a_hidden_shortcut_is_found_under_a_goal():
    problem = spurious(4000)
    given = {"head": problem.head, "split": problem.split, "audit_attributes": problem.place}
    result = wg.repair(problem.features, problem.labels, goal="balanced_accuracy", **given)
    assert result.after.worst_group_accuracy > result.threshold_shift.worst_group_accuracy + 0.03


def test_compare_and_the_estimators_follow_the_goal():
    table = wg.compare(
        ROWS.features, ROWS.labels, attributes=ROWS.age, logits=ROWS.risk, split=ROWS.split,
        goal=BUDGET, methods=["threshold", "auto"], knowledge=["complete"], seeds=1,
    )  # fmt: skip
    base, shift, auto = table.to_frame().iter_rows(named=True)
    assert (
        base["worst_group_accuracy"] < shift["worst_group_accuracy"] < auto["worst_group_accuracy"]
    )
    assert auto["alert_rate"] == pytest.approx(0.25, abs=0.03)
    assert "| Worst group sensitivity | Alert rate |" in table.to_markdown()

    model = wg.WorstGroupClassifier(LogisticRegression(), goal=BUDGET)
    is_alert = model.fit(ROWS.features, ROWS.labels, attributes=ROWS.age).predict(NEW.features) == 1
    assert is_alert.mean() == pytest.approx(0.25, abs=0.025)

    def score(budget):
        scorer = wg.worst_group_scorer(goal=wg.Goal("sensitivity", max_alert_rate=budget))
        return scorer(model, NEW.features, NEW.labels, attributes=NEW.age)

    assert score(0.3) == pytest.approx(lowest(metrics.recall_score, is_alert))
    assert score(0.1) < 0


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"metric": "sensitivty"}, "Did you mean 'sensitivity'"),
        ({"max_alert_rate": 15}, "0.15 is 15%"),
        ({"metric": "cost"}, "miss_cost"),
        ({"miss_cost": 3}, "go together"),
        ({"metric": "cost", "miss_cost": float("nan")}, "above 0"),
    ],
)
def test_a_bad_goal_says_what_to_give(terms, message):
    with pytest.raises(wg.InputError, match=message):
        wg.Goal(**terms)


def test_a_limit_taken_from_the_model_gives_way_to_the_users():
    result = repair(wg.Goal("sensitivity", min_sensitivity=0.9), threshold=0.2)
    assert result.selection.unmet is None
    assert alerts(result)[NEW.labels == 1].mean() == pytest.approx(0.9, abs=0.03)


def test_a_method_with_no_threshold_gives_way_to_one_that_meets_the_limit():
    result = repair(wg.Goal("sensitivity", max_alert_rate=0.02), method="dpe", threshold=0.2)
    assert (result.selection.unmet, result.selection.chosen.source) == (None, "threshold")


def test_subjects_and_near_twins_leave_rows_to_fit_on():
    alone, shared = (
        repair(BUDGET, attributes=None, subjects=who) for who in (None, np.arange(6000) // 30)
    )
    assert np.mean(alerts(alone) == alerts(shared)) > 0.95
