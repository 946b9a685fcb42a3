import numpy as np
import pytest
from fairlearn import metrics as fair
from hypothesis import given
from hypothesis import strategies as st
from kinds import note
from risk_scores import clinic
from sklearn import metrics

import worstgroup as wg

FIGURES = {
    "selection_rate": fair.selection_rate,
    "sensitivity": fair.true_positive_rate,
    "false_positive_rate": fair.false_positive_rate,
    "precision": metrics.precision_score,
}
ROWS = clinic()


@pytest.mark.parametrize("is_weighted", [False, True])
def test_point_values_are_fairlearns(is_weighted):
    rng = np.random.default_rng(0)
    site, scores = rng.choice(list("abc"), 6000, p=[0.2, 0.5, 0.3]), ROWS.risk.round(2)
    weights = rng.lognormal(size=6000) if is_weighted else None
    audit = wg.audit(ROWS.labels, scores, {"site": site}, threshold=0.2, sample_weight=weights)
    for name, figure in (FIGURES | {"auroc": metrics.roc_auc_score}).items():
        theirs = fair.MetricFrame(
            metrics=figure, y_true=ROWS.labels, y_pred=scores if name == "auroc" else scores >= 0.2,
            sensitive_features=site, sample_params={"sample_weight": weights},
        ).by_group  # fmt: skip
        a, b, c = (gap for gap in audit.gaps if gap.metric == name)
        assert [a.figure, b.figure, c.figure] == pytest.approx(list(theirs))
        assert (a.reference, b.difference) == ("b", None)
        assert (a.difference, c.ratio) == pytest.approx((theirs.a - theirs.b, theirs.c / theirs.b))
    known = {"sensitive_features": site, "sample_weight": weights}
    assert audit.four_fifths[0].ratio == pytest.approx(
        fair.demographic_parity_ratio(ROWS.labels, scores >= 0.2, **known)
    )
    overall = audit.score_metrics[0]
    assert (overall.auroc, overall.auprc) == pytest.approx(
        [
            f(ROWS.labels, scores, sample_weight=weights)
            for f in (metrics.roc_auc_score, metrics.average_precision_score)
        ]
    )


def selected(*cells, **options):
    """An audit of sites that each select `hits` of `size` rows."""
    alerts = np.concatenate([np.arange(size) < hits for hits, size in cells]).astype(int)
    site = np.repeat(list("abcd")[: len(cells)], [size for _, size in cells])
    return wg.audit(np.arange(len(site)) % 2, alerts, {"site": site}, **options)


def test_the_interval_of_a_difference_is_newcombes_worked_example():
    gap = selected((56, 70), (48, 80)).gaps[0]
    assert gap.difference_interval == pytest.approx((0.0524, 0.3339), abs=1e-4)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(30, 60)), min_size=2, max_size=4))
def test_every_interval_holds_its_figure(cells):
    audit = selected(*cells)
    for gap in audit.gaps:
        for value, ends in (
            (gap.difference, gap.difference_interval),
            (gap.ratio, gap.ratio_interval),
        ):
            assert value is None or ends[0] - 1e-9 <= value <= (
                np.inf if ends[1] is None else ends[1] + 1e-9
            )
    assert all(each.interval[0] <= each.ratio <= each.interval[1] for each in audit.four_fifths)


@pytest.mark.parametrize(
    ("cells", "outcome"),
    [
        ([(500, 1000), (480, 1000)], "pass"),
        ([(500, 1000), (480, 1000), (300, 1000)], "fail"),
        ([(25, 50), (17, 50)], "too little evidence"),
        ([(0, 50), (0, 50)], "too little evidence"),
    ],
)
def test_gates_on_gaps(cells, outcome):
    audit = selected(*cells)
    assert audit.gate(four_fifths=True).outcome == outcome
    assert audit.gate(min_ratio={"selection_rate": 0.8}).outcome == outcome
    if cells[0][0]:
        assert audit.gate(max_difference={"selection_rate": 0.1}).outcome == outcome


def test_a_gap_is_too_wide_whichever_group_is_the_reference():
    for reference in "ab":
        audit = selected((500, 1000), (300, 1000), reference={"site": reference})
        assert {gap.reference for gap in audit.gaps} == {reference}
        assert audit.gate(min_ratio={"selection_rate": 0.8}).outcome == "fail"
    with pytest.raises(wg.InputError, match="'a', 'b'"):
        selected((5, 10), (3, 10), reference={"site": "z"})
    with pytest.raises(wg.InputError, match="scores"):
        audit.gate(max_difference={"auroc": 0.1})


def test_tiny_groups_are_listed_but_decide_nothing():
    cells = (500, 1000), (500, 1000), (0, 6)
    assert selected(*cells).worst_group == "class 1, site = c"
    audit = selected(*cells, min_group_size=30)
    assert [g.name for g in audit.groups if g.set_aside] == [
        "class 0, site = c",
        "class 1, site = c",
    ]
    assert audit.worst_group_accuracy == 0.5
    assert "class 1, site = c" in note(audit.notes, "groups-set-aside")
    assert audit.gate(0.4, four_fifths=True)
    with pytest.raises(wg.InputError, match="largest group has 500"):
        selected(*cells, min_group_size=501)


def test_the_positive_class_of_bare_decisions_can_be_named():
    labels, guesses = ["hired", "not"] * 4, ["hired"] * 3 + ["not"] * 4 + ["hired"]
    audit = wg.audit(labels, guesses, {"sex": list("mmmmffff")}, positive="hired")
    assert audit.four_fifths[0].ratio == pytest.approx(1 / 3)
    assert audit.four_fifths[0].lowest == "f"


def test_calibration_is_of_the_risk_and_not_of_the_top_class():
    # Whichever class is on top is right as often as it says, and every risk is off by 0.3.
    risks, labels = np.repeat([0.35, 0.65], 100), np.r_[np.arange(100) < 5, np.arange(100) < 35]
    (found,) = wg.audit(labels.astype(int), risks).score_metrics
    assert found.calibration_error == pytest.approx(0.3)
    np.testing.assert_allclose(
        [(p.risk, p.observed) for p in found.calibration], [(0.35, 0.05), (0.65, 0.35)]
    )


def test_a_goal_is_measured_in_each_attribute_value():
    is_alert, is_old = ROWS.risk >= 0.2, ROWS.age == "old"

    def old(goal):
        return wg.audit(ROWS.labels, is_alert.astype(int), {"age": ROWS.age}, goal=goal).groups[0]

    labels, guesses = ROWS.labels[is_old], is_alert[is_old]
    assert old("sensitivity").accuracy == pytest.approx(metrics.recall_score(labels, guesses))
    assert old("specificity").accuracy == pytest.approx(metrics.recall_score(1 - labels, ~guesses))
    assert old("balanced_accuracy").accuracy == pytest.approx(
        metrics.balanced_accuracy_score(labels, guesses)
    )
    costs = 5 * (labels > guesses) + 2 * (labels < guesses)
    goal = wg.Goal("cost", miss_cost=5, false_alarm_cost=2)
    assert old(goal).cost == pytest.approx(costs.mean())
    audit = wg.audit(ROWS.labels, is_alert.astype(int), {"age": ROWS.age}, goal=goal)
    _, _, cost, low, high, _ = audit.to_frame().row(0)
    assert high - low == pytest.approx(2 * 1.96 * costs.std() / np.sqrt(len(costs)), rel=0.1)
    assert [audit.gate(max_cost=bar).outcome for bar in (low - 0.01, cost, high + 0.01)] == [
        "fail",
        "too little evidence",
        "pass",
    ]
