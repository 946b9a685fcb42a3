import html

import numpy as np
import pytest
from risk_scores import clinic
from sklearn.linear_model import LogisticRegression

import worstgroup as wg

ROWS, GOAL = clinic(), wg.Goal("false-positive-rate")
ALERTS = (ROWS.risk >= 0.2).astype(int)


def rates(is_alert, among=True):
    is_negative = among & (ROWS.labels == 0)
    return [is_alert[is_negative & (ROWS.age == age)].mean() for age in ("old", "young")]


def repair(goal):
    given = {"logits": ROWS.risk, "threshold": 0.2, "attributes": ROWS.age, "split": ROWS.split}
    return wg.repair(ROWS.features, ROWS.labels, goal=goal, **given)


def test_an_audit_gives_the_highest_and_a_gate_takes_a_maximum():
    audit = wg.audit(ROWS.labels, ALERTS, ROWS.age, goal=GOAL)
    highest = max(rates(ALERTS))
    assert audit.to_frame()["false_positive_rate"].to_list() == pytest.approx(rates(ALERTS))
    assert audit.worst_group_value == pytest.approx(highest) and audit.worst_group_accuracy is None
    outcomes = [audit.gate(maximum=highest + room).outcome for room in (0.1, 0, -0.1)]
    assert outcomes == ["pass", "too little evidence", "fail"]
    for wrong in ({"minimum": 0.8}, {"max_cost": 0.5}):
        with pytest.raises(wg.InputError, match="give maximum="):
            audit.gate(**wrong)


def test_a_repair_is_that_for_specificity_shown_the_other_way(tmp_path):
    result, twin = repair(GOAL), repair("specificity")
    is_alert = result.predict(ROWS.features, ROWS.risk)
    np.testing.assert_array_equal(is_alert, twin.predict(ROWS.features, ROWS.risk))
    assert result.selection.goal.min_sensitivity == twin.selection.goal.min_sensitivity
    old, new = (max(rates(each, ROWS.split == "test")) for each in (ALERTS, is_alert))
    assert result.change.worst_group.difference == pytest.approx(new - old)
    assert new < old - 0.05 and result.verdict == "improved"
    assert f"false positive rate went from {old:.1%} to {new:.1%}" in result.summary().headline
    assert result.selection.chosen.worst_group_value == pytest.approx(new, abs=0.06)
    result.save(tmp_path / "run")
    assert wg.load(tmp_path / "run").to_dict() == result.to_dict()
    page = html.unescape((tmp_path / "run" / "report.html").read_text())
    assert "specificity" not in page.partition('id="gaps"')[0].lower()


def test_compare_and_the_estimators_prefer_a_lower_one():
    table = wg.compare(
        ROWS.features, ROWS.labels, attributes=ROWS.age, logits=ROWS.risk, threshold=0.2,
        split=ROWS.split, goal=GOAL, methods=["threshold", "auto"], knowledge=["complete"], seeds=1,
    )  # fmt: skip
    assert table.lines[2].worst_group_value < table.lines[1].worst_group_value
    assert table.summary().answers["Best with all attributes"].startswith("auto")
    goal = wg.Goal("false_positive_rate", min_sensitivity=0.7)
    model = wg.WorstGroupClassifier(LogisticRegression(), goal=goal)
    model.fit(ROWS.features, ROWS.labels, attributes=ROWS.age)
    score = wg.worst_group_scorer(goal=GOAL)(model, ROWS.features, ROWS.labels, attributes=ROWS.age)
    assert score == pytest.approx(-max(rates(model.predict(ROWS.features))))
