"""The goal of a ratio between selection rates, against rates counted here on new rows."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression

import worstgroup as wg
from worstgroup.methods import Candidates, Correction, Method, Search

pytestmark = pytest.mark.filterwarnings("ignore::worstgroup.WorstGroupWarning")
GOAL = wg.Goal("selection_rate")


def lender(size=18_000, seed=0, gap=1.2):
    """A calibrated model of repayment, which is rarer in the group 'b'."""
    rng = np.random.default_rng(seed)
    is_b, signs = rng.random(size) < 0.35, rng.normal(size=(size, 2))
    odds = -0.3 - gap * is_b + signs @ [1.5, 1.0]
    return SimpleNamespace(
        features=np.column_stack([is_b + 0.15 * rng.normal(size=size), signs]),
        labels=(rng.random(size) < special.expit(odds)).astype(int),
        odds=odds,
        group=np.where(is_b, "b", "a"),
        split=np.array(["adapt", "val", "test"])[np.arange(size) % 3],
    )


ROWS, NEW = lender(), lender(200_000, seed=1)


def repair(goal=GOAL, rows=ROWS, **options):
    given = {"attributes": rows.group, "split": rows.split, "logits": rows.odds, "positive": 1}
    options = given | options
    return wg.repair(rows.features, options.pop("labels", rows.labels), goal=goal, **options)


def ratio(selected, group):
    rates = [selected[group == value].mean() for value in np.unique(group)]
    return min(rates) / max(rates)


def selected(result, rows=NEW):
    return result.predict(rows.features, rows.odds) == 1


def best_accuracy(wanted):
    """Of the rule that is told the group: a threshold for each, at the model's own overall rate."""
    for lift in np.linspace(0, 2, 201):
        odds = NEW.odds + lift * (NEW.group == "b")
        is_selected = odds > np.quantile(odds, 1 - np.mean(NEW.odds > 0))
        if ratio(is_selected, NEW.group) >= wanted:
            break
    return np.mean(is_selected == NEW.labels)


class Lifts(Method):
    """Proposes the whole trade-off at once."""

    def __init__(self, most=2):
        self.most = most

    def search(self, job):
        rows, lifts = job.rows, np.linspace(0, self.most, 9)
        models = [Correction([[0, 0, 0], [lift, 0, 0]], [0, 0]) for lift in lifts]
        batch = Candidates.of(models, rows, [{"lift": lift} for lift in lifts.tolist()])
        return Search([batch], rows.all_rows, rows.all_rows)


@pytest.fixture(scope="module")
def result():
    return repair()


@pytest.mark.parametrize("method", ["auto", Lifts()], ids=["auto", "a batch"])
@pytest.mark.parametrize("wanted", [0.7, 0.8])
def test_the_ratio_is_met_at_the_models_own_rate_and_the_least_cost(method, wanted):
    is_selected = selected(repair(wg.Goal("selection_rate", min_ratio=wanted), method=method))
    reached = ratio(is_selected, NEW.group)
    assert ratio(NEW.odds > 0, NEW.group) < 0.55
    assert wanted - 0.03 < reached < wanted + 0.07
    assert is_selected.mean() == pytest.approx(np.mean(NEW.odds > 0), abs=0.012)
    assert np.mean(is_selected == NEW.labels) > best_accuracy(reached) - 0.006


def test_the_margin_keeps_the_ratio_on_most_new_samples():
    results = (repair(rows=lender(6000, seed), method=Lifts()) for seed in range(2, 22))
    ratios = np.array([ratio(selected(each), NEW.group) for each in results])
    assert np.mean(ratios >= 0.8) >= 0.7 and ratios.mean() < 0.88


def test_the_verdict_is_on_the_test_rows_ratio(result):
    test = ROWS.split == "test"
    is_selected, group = selected(result, ROWS)[test], ROWS.group[test]
    old, new = ratio(ROWS.odds[test] > 0, group), ratio(is_selected, group)
    assert (result.before.ratio.figure, result.after.ratio.figure) == pytest.approx((old, new))
    assert result.after.ratio.interval == result.after.four_fifths[0].interval
    assert result.change.ratio.difference == pytest.approx(new - old)
    assert [g.value for g in result.after.groups] == pytest.approx(
        [is_selected[group == value].mean() for value in "ab"]
    )
    assert result.verdict == "improved"
    headline = result.summary().headline
    assert f"{new:.3f}" in headline and f"{result.after.accuracy:.1%}" in headline


@pytest.mark.parametrize(
    ("in_b", "claim", "outcome"),
    [
        (490, "which meets", "pass"),
        (410, "not shown to meet", "too little evidence"),
        (390, "not shown to meet", "too little evidence"),
        (300, "falls short", "fail"),
    ],
)
@pytest.mark.parametrize("has_labels", [True, False])
def test_only_a_whole_interval_is_called_met(in_b, claim, outcome, has_labels):
    decisions = np.concatenate([np.arange(1000) < 500, np.arange(1000) < in_b]).astype(int)
    labels = np.arange(2000) % 2 if has_labels else None
    audit = wg.audit(labels, decisions, np.repeat(["a", "b"], 1000), goal=GOAL, positive=1)
    assert audit.ratio.figure == pytest.approx(in_b / 500)
    assert claim in audit.summary().headline and "within its limit" not in str(audit.summary())
    assert audit.gate().outcome == outcome


def test_an_invalid_answer_selects_nobody():
    labels, answers = ["no", "no", "yes", "yes"] * 50, ["?", "no", "yes", "yes"] * 50
    audit = wg.audit(labels, answers, ["a"] * 100 + ["b"] * 100, goal=GOAL, positive="yes")
    assert [group.value for group in audit.groups] == [0.5, 0.5]


def test_a_model_that_meets_the_rule_is_left_as_it_is():
    rows = lender(gap=0.3)
    assert 0.8 < ratio(rows.odds > 0, rows.group) < 0.9
    rows.odds = rows.odds + np.random.default_rng(0).normal(size=len(rows.odds))  # refits gain
    kept = repair(rows=rows)
    assert (kept.selection.chosen.source, kept.selection.unmet) == ("original", None)
    np.testing.assert_array_equal(selected(kept, rows), rows.odds > 0)


def test_a_ratio_beyond_the_limit_on_cost_gives_the_nearest_and_the_price():
    rows, new = lender(gap=3.5), lender(100_000, 1, gap=3.5)
    with pytest.warns(wg.WorstGroupWarning, match="within 5 points"):
        found = repair(rows=rows)
    unmet, is_selected = found.selection.unmet, selected(found, new)
    assert unmet.nearest.bound == pytest.approx(ratio(is_selected, new.group), abs=0.04)
    assert 0.03 < np.mean((new.odds > 0) == new.labels) - np.mean(is_selected == new.labels) < 0.06
    assert found.verdict != "improved" and found.after.gate().outcome == "fail"
    lifted = repair(rows=rows, max_accuracy_drop="any")
    assert lifted.selection.unmet is None and lifted.after.ratio.figure > 0.76
    assert lifted.after.accuracy == found.without_limit.accuracy
    assert f"{lifted.after.accuracy:.1%}" in found.summary().answers["Limit on cost"]
    nearest = wg.Goal("selection_rate", min_ratio=unmet.nearest.bound - 0.02)
    assert repair(nearest, rows).selection.unmet is None


@pytest.mark.parametrize("method", ["threshold", "marla", "dpe"])
def test_no_method_meets_the_ratio_by_selecting_more_or_fewer(method):
    found = repair(method=method, rows=lender(6000))
    assert selected(found).mean() == pytest.approx(np.mean(NEW.odds > 0), abs=0.025)


def test_a_rise_within_chance_is_worth_no_change():
    rows = lender()
    rows.features[:, 0] = np.random.default_rng(5).normal(size=len(rows.odds))
    found = repair(rows=rows, method=Lifts(0.1))
    assert found.selection.unmet and found.selection.chosen.source == "original"


def test_the_selected_class_may_be_the_one_that_the_score_falls_with(result):
    named = np.where(ROWS.labels, "approved", "declined")
    both = np.column_stack([ROWS.odds, -ROWS.odds]) / 2
    found = repair(labels=named, logits=both, positive="approved")
    is_approved = found.predict(ROWS.features, both) == "approved"
    assert np.mean(is_approved == selected(result, ROWS)) > 0.98


def test_attributes_labelled_evenly_by_class_do_not_bias_the_ratio():
    is_known = np.random.default_rng(5).random(18_000) < np.where(ROWS.labels, 0.9, 0.15)
    few = np.where(is_known, ROWS.group, None)
    found = repair(attributes=few, audit_attributes=ROWS.group, method=Lifts())
    assert 0.78 < ratio(selected(found), NEW.group) < 0.9


def test_every_attribute_must_meet_it():
    other = np.arange(18_000) % 2
    found = repair(attributes={"parity": other, "group": ROWS.group}, method=Lifts())
    assert found.before.ratio.figure < 0.6 and found.after.ratio.figure > 0.76


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": None}, "which class counts as selected"),
        ({"attributes": None, "audit_attributes": ROWS.group}, "needs an attribute"),
        ({"logits": special.expit(ROWS.odds), "threshold": 1.0}, "selects none"),
    ],
)
def test_what_it_cannot_know_is_refused(options, message):
    with pytest.raises(wg.InputError, match=message):
        repair(**options)


@pytest.mark.parametrize(
    "terms", [{"min_ratio": 0.8}, {"metric": "selection_rate", "max_alert_rate": 0.2}]
)
def test_a_ratio_goes_with_its_goal_alone(terms):
    with pytest.raises(wg.InputError, match=r"the goal|The goal"):
        wg.Goal(**terms)


def test_a_gate_against_the_earlier_model_allows_the_highest_rate_to_fall():
    odds = NEW.odds + 1.0 * (NEW.group == "b") - 0.33
    new, old = (odds > 0).astype(int), (NEW.odds > 0).astype(int)
    audit = wg.audit(NEW.labels, new, NEW.group, against=old, goal=GOAL, positive=1)
    assert audit.change.clear_losers and audit.verdict == "improved"
    assert audit.gate() and audit.gate(max_drop=0.001).outcome == "fail"


def test_a_run_keeps_it_and_draws_the_ratio_against_its_cost(result, tmp_path):
    result.save(tmp_path / "run")
    assert wg.load(tmp_path / "run").to_dict() == result.to_dict()
    ratios = [point.limited[0] for point in result.selection.frontier]
    assert ratios == sorted(ratios) and ratios[0] < 0.65 and ratios[-1] > 0.85
    assert "Ratio to meet" in (tmp_path / "run" / "report.html").read_text()


def test_compare_and_the_estimators_follow_it():
    table = wg.compare(
        ROWS.features, ROWS.labels, attributes=ROWS.group, logits=ROWS.odds, split=ROWS.split,
        goal=GOAL, positive=1, methods=["threshold", "auto"], seeds=1,
    )  # fmt: skip
    base, shift, auto = table.lines
    assert base.selection_ratio == pytest.approx(shift.selection_ratio, abs=0.01)
    assert f"| {auto.selection_ratio:.3f} |" in table.to_markdown()
    assert table.summary().answers["Best with all attributes"].startswith("auto")

    model = wg.WorstGroupClassifier(LogisticRegression(), goal=GOAL, positive=1)
    is_selected = model.fit(ROWS.features, ROWS.labels, attributes=ROWS.group).predict(NEW.features)
    assert (reached := ratio(is_selected, NEW.group)) > 0.77

    def score(bound):
        scorer = wg.worst_group_scorer(goal=wg.Goal("selection_rate", min_ratio=bound), positive=1)
        return scorer(model, NEW.features, NEW.labels, attributes=NEW.group)

    assert score(0.7) == pytest.approx(np.mean(is_selected == NEW.labels))
    assert score(0.95) == pytest.approx(reached - 0.95)


def test_a_small_group_reaches_the_ratio_where_most_are_selected():
    def mostly_selected(size, seed):
        rng = np.random.default_rng(seed)
        is_b, signs = rng.random(size) < 0.08, rng.normal(size=(size, 2))
        odds = 2.8 - 1.4 * is_b + signs @ [0.8, 0.6]
        return SimpleNamespace(
            features=np.column_stack([is_b + 0.3 * rng.normal(size=size), signs]),
            labels=(rng.random(size) < special.expit(odds)).astype(int),
            odds=odds - 1.7,  # the model runs at a high threshold
            group=np.where(is_b, "b", "a"),
            split=np.array(["adapt", "val", "test"])[np.arange(size) % 3],
        )

    new, result = mostly_selected(100_000, 1), repair(rows=mostly_selected(18_000, 0))
    assert ratio(new.odds > 0, new.group) < 0.55
    assert ratio(selected(result, new), new.group) > 0.78
    assert selected(result, new).mean() == pytest.approx(np.mean(new.odds > 0), abs=0.015)


def test_a_shortfall_within_chance_is_not_called_certain():
    few = lender(900)
    nearly = repair(wg.Goal("selection_rate", min_ratio=0.7), few, method=Lifts(0.6))
    far = repair(method=Lifts(0.3))
    assert nearly.selection.unmet.is_uncertain
    assert not far.selection.unmet.is_uncertain
    assert far.summary().headline.startswith("No candidate meets")
    assert not nearly.summary().headline.startswith("No candidate meets")
