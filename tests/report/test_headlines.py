"""Whatever shows a gain shows its cost, and says no more than the rows do."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from risk_scores import clinic
from sklearn import metrics

import worstgroup as wg

ROWS = clinic(9000)
TEST = ROWS.split == "test"
NAMES = np.array(["stayed", "was readmitted"])


def advice(audit):
    return audit.summary().answers["What to do next"]


@pytest.fixture(scope="module")
def repaired():
    options = {"logits": ROWS.risk, "threshold": 0.3, "attributes": ROWS.age, "split": ROWS.split}
    return wg.repair(ROWS.features, NAMES[ROWS.labels], **options)


def test_the_repr_and_the_title_give_the_cost(repaired, tmp_path):
    truth, old = ROWS.labels[TEST], ROWS.risk[TEST] >= 0.3
    new = repaired.predict(ROWS.features[TEST], ROWS.risk[TEST]) == NAMES[1]
    repaired.save_report(tmp_path / "page.html")
    title = re.search("<title>(.*)</title>", (tmp_path / "page.html").read_text())[1]
    for each in (old, new):
        for figure in (f"{np.mean(each == truth):.1%}", f"{each.sum():,}"):
            assert figure in title and figure in repr(repaired)
        assert f"{metrics.precision_score(truth, each):.1%}" in repr(repaired)
        assert f"{np.sum(each & truth):,}" in repr(repaired)
    assert "'was readmitted'" in repr(repaired) and "threshold of 0.3" in repr(repaired)


def test_one_threshold_is_shown_at_the_same_number_of_alerts(repaired):
    same = repaired.same_alerts
    alerts = ROWS.risk[TEST] >= same.rule.threshold
    assert alerts.sum() == same.alerts.count == repaired.after.alerts.count
    assert same.alerts.found == np.sum(alerts & ROWS.labels[TEST])


def test_the_most_confident_mistakes_have_the_models_own_probability(repaired):
    for row in repaired.heaviest_rows:
        risk = ROWS.risk[row.id]
        assert row.probability == pytest.approx(
            risk if row.label == NAMES[1] else 1 - risk, abs=1e-4
        )


@pytest.mark.parametrize("is_rare_positive", [True, False])
def test_a_model_that_never_gives_its_rare_class_is_asked_for_a_threshold(is_rare_positive):
    rng = np.random.default_rng(0)
    risk = rng.beta(2, 18, 6000)
    labels, sex = rng.random(6000) < risk, rng.integers(2, size=6000)
    labels, risk = (labels, risk) if is_rare_positive else (~labels, 1 - risk)
    assert "threshold=" in advice(wg.audit(labels, risk, sex))
    assert "threshold=" not in advice(wg.audit(labels, risk, sex, threshold=0.5))
    summary = wg.repair(risk[:, None], labels, logits=risk, attributes=sex).summary()
    assert summary.headline.startswith("Choose a threshold")
    assert "threshold=" in summary.answers["What to do next"]


def test_a_group_of_two_rows_is_not_the_worst_and_a_tie_is_told():
    site = np.repeat(["a", "b", "c", "tiny"], [100, 100, 100, 2])
    is_wrong = np.r_[np.tile(np.arange(100) < 20, 2), np.zeros(100, bool), True, True]
    labels = np.arange(302) % 2
    audit = wg.audit(labels, labels ^ is_wrong, site, by_class=False)
    assert audit.worst_group_accuracy == 0.8
    assert "80.0% of each of the 2 worst groups" in repr(audit)
    assert audit.gate(0.5).outcome == "too little evidence"


def test_many_small_intersections_get_advice_that_works():
    rng = np.random.default_rng(0)
    labels, attributes = rng.integers(2, size=2000), rng.integers(5, size=(2000, 3))
    guesses = labels ^ (rng.random(2000) < 0.1)
    assert "grouping='separate'" in advice(wg.audit(labels, guesses, attributes))
    assert wg.audit(labels, guesses, attributes, grouping="separate").gate(0.75)


def test_a_gap_beyond_doubt_is_acted_on_though_a_small_group_widens_the_interval():
    site = np.repeat(["bad", "good", "small"], [200, 3000, 8])
    labels = np.arange(3208) % 2
    audit = wg.audit(labels, labels ^ (np.arange(3208) < 80), site)
    assert np.ptp(audit.worst_group_interval) > 0.2
    assert "Try a repair" in advice(audit) and "= bad" in advice(audit)


def test_equal_groups_are_seldom_called_a_gap():
    rng, labels = np.random.default_rng(0), np.arange(3000) % 2
    said = [
        advice(wg.audit(labels, labels ^ (rng.random(3000) < 0.2), np.arange(3000) // 500))
        for _ in range(60)
    ]
    assert sum("Try a repair" in each for each in said) <= 6


def test_the_four_fifths_rule_is_told_only_on_request(tmp_path):
    audit = wg.audit(ROWS.labels, ROWS.risk, ROWS.age)
    audit.save_report(tmp_path / "page.html")
    assert "fifths" not in (tmp_path / "page.html").read_text().lower()
    assert f"{audit.four_fifths[0].ratio:.2f}" in audit.gate(four_fifths=True).reason


@given(
    st.lists(st.tuples(st.integers(0, 2), st.booleans(), st.booleans()), min_size=6, max_size=80)
)
def test_a_change_claims_no_more_than_the_intervals_of_its_two_sides(rows):
    site, old, new = map(np.array, zip(*rows, strict=True))
    options = {"classes": [0, 1], "by_class": False, "against": 1 * old}
    audit = wg.audit(np.ones(len(rows), int), 1 * new, site, **options)
    counted = [
        pair for pair in zip(audit.groups, audit.against.groups, strict=True) if pair[0].counted
    ]
    sides = [(audit.worst_group_interval, audit.against.worst_group_interval)]
    sides += [(after.interval, before.interval) for after, before in counted]
    for change, (after, before) in zip(
        [audit.change.worst_group, *audit.change.groups], sides, strict=True
    ):
        assert before[0] + change.interval[0] <= after[0] + 1e-9
        assert before[1] + change.interval[1] >= after[1] - 1e-9
