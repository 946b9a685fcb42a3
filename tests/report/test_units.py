"""A goal's figure is held in its own units, and is never passed off as an accuracy."""

import json

import numpy as np
import pytest
from risk_scores import clinic

import worstgroup as wg

ROWS = clinic(3000)
GOAL = wg.Goal("cost", miss_cost=8, false_alarm_cost=2)
OLD, NEW = 1 * (ROWS.risk >= 0.6), 1 * (ROWS.risk >= 0.2)


def costs(decisions, among=True):
    each = 8 * (ROWS.labels > decisions) + 2 * (ROWS.labels < decisions)
    return {f"age = {age}": each[(ROWS.age == age) & among].mean() for age in ("old", "young")}


def test_an_audit_holds_costs_as_costs():
    audit = wg.audit(ROWS.labels, NEW, {"age": ROWS.age}, goal=GOAL, against=OLD)
    before, after, found = costs(OLD), costs(NEW), audit.to_dict()
    assert {group["name"]: group["value"] for group in found["groups"]} == pytest.approx(after)
    assert found["worst_group_value"] == pytest.approx(max(after.values()))
    assert found["group_balanced_value"] == pytest.approx(np.mean(list(after.values())))
    assert found["worst_group_accuracy"] is found["groups"][0]["accuracy"] is None
    assert found["accuracy"] == pytest.approx(np.mean(ROWS.labels == NEW))
    low, high = audit.gate().interval
    assert low < audit.worst_group_value < high
    for change in audit.change.groups:
        assert change.difference == pytest.approx(after[change.name] - before[change.name])
        assert change.interval[0] < change.difference < change.interval[1]


@pytest.mark.parametrize(
    ("new", "old", "verdict", "outcome"),
    [(NEW, OLD, "improved", "pass"), (OLD, NEW, "worse", "fail")],
)
def test_a_lower_cost_is_the_better_one(new, old, verdict, outcome):
    assert max(costs(NEW).values()) < max(costs(OLD).values())
    audit = wg.audit(ROWS.labels, new, {"age": ROWS.age}, goal=GOAL, against=old)
    assert (audit.verdict, audit.gate().outcome) == (verdict, outcome)
    assert bool(audit.change.losers) == (verdict == "worse")


def test_a_run_and_a_comparison_hold_costs_as_costs(tmp_path):
    given = {"logits": ROWS.risk, "attributes": {"age": ROWS.age}, "split": ROWS.split}
    worst = max(costs(ROWS.risk >= 0.5, ROWS.split == "test").values())
    wg.repair(ROWS.features, ROWS.labels, goal=GOAL, method="threshold", **given).save(tmp_path)
    stored = json.loads((tmp_path / "run.json").read_text())["result"]["before"]
    assert stored["worst_group_value"] == pytest.approx(worst)
    assert stored["worst_group_accuracy"] is None

    options = {"methods": ["threshold"], "knowledge": ["complete"], "seeds": 1}
    base = wg.compare(ROWS.features, ROWS.labels, goal=GOAL, **given, **options).lines[0]
    assert (base.worst_group_value, base.worst_group_accuracy) == (pytest.approx(worst), None)
