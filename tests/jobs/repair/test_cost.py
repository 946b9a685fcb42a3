"""With every default, a repair's cost is bounded, and a few rows cannot steer it."""

import numpy as np
import pytest
from risk_scores import clinic
from sklearn import metrics
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from synthetic import spurious, worst_accuracy

import worstgroup as wg
from worstgroup.methods import Auto
from worstgroup.methods.registry import METHODS

ROWS, NEW = clinic(9000), clinic(60_000, seed=1)
ACCURACY = np.mean((NEW.risk > 0.5) == NEW.labels)


def repair(**options):
    options = {"attributes": ROWS.age, "split": ROWS.split, "logits": ROWS.risk} | options
    return wg.repair(ROWS.features, ROWS.labels, **options)


def decisions(result):
    return result.predict(NEW.features, NEW.risk)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_gains_within_five_points_on_new_rows(method):
    found = decisions(repair(method=method))
    assert np.mean(found == NEW.labels) > ACCURACY - 0.055
    base = worst_accuracy(NEW.labels, NEW.risk > 0.5, NEW.age)
    assert worst_accuracy(NEW.labels, found, NEW.age) > base + 0.1


def test_a_stated_limit_replaces_the_default_and_any_lifts_it():
    drops = [
        ACCURACY - np.mean(decisions(repair(max_accuracy_drop=limit)) == NEW.labels)
        for limit in (0.01, None, 0.08, "any")
    ]
    assert drops[0] < 0.015 < drops[1] < 0.055 < drops[2] < 0.085 < drops[3]
    with pytest.raises(wg.InputError, match="'any'"):
        repair(max_accuracy_drop="all")


def test_the_result_says_what_lifting_the_limit_would_buy_and_cost():
    limited, lifted = repair(), repair(max_accuracy_drop="any")
    told, found = limited.without_limit, lifted.after
    assert told.accuracy == pytest.approx(found.accuracy, abs=0.01)
    assert told.worst_group_value == pytest.approx(found.worst_group_value, abs=0.01)
    assert told.accuracy < limited.after.accuracy - 0.05
    assert lifted.without_limit is None
    assert f"{told.accuracy:.1%}" in limited._repr_html_()


def test_the_estimators_keep_the_limit():
    model = FrozenEstimator(LogisticRegression().fit(NEW.features, NEW.labels))
    own = model.score(NEW.features, NEW.labels)
    for limit, is_kept in ((None, True), ("any", False)):
        fitted = wg.GroupDROClassifier(model, max_accuracy_drop=limit)
        fitted.fit(ROWS.features, ROWS.labels, attributes=ROWS.age)
        assert (fitted.score(NEW.features, NEW.labels) > own - 0.055) == is_kept


def test_a_comparison_runs_without_the_limit():
    options = {"methods": ["threshold"], "knowledge": ["complete"], "seeds": 1}
    given = {"logits": ROWS.risk, "attributes": ROWS.age, "split": ROWS.split}
    base, shifted = wg.compare(ROWS.features, ROWS.labels, **given, **options).trials
    assert shifted.accuracy < base.accuracy - 0.08


def test_another_goal_stays_near_one_threshold_under_the_same_limits():
    one = NEW.risk > np.quantile(NEW.risk, 0.85)
    losses = [
        metrics.recall_score(NEW.labels, one)
        - metrics.recall_score(NEW.labels, decisions(repair(goal=goal)))
        for goal in (
            wg.Goal("sensitivity", max_alert_rate=0.15, max_overall_drop=0.01),
            wg.Goal("sensitivity", max_alert_rate=0.15),
            wg.Goal("sensitivity", max_alert_rate=0.15, max_accuracy_drop="any"),
        )
    ]
    assert losses[0] < 0.03 and losses[0] < losses[1] < min(0.07, losses[2])


def test_a_budget_of_alerts_usually_holds_on_new_rows():
    goal, over = wg.Goal("sensitivity", max_alert_rate=0.25), 0
    for seed in range(2, 22):
        rows = clinic(1500, seed)
        result = wg.repair(
            rows.features, rows.labels, logits=rows.risk, goal=goal, method="threshold"
        )
        over += decisions(result).mean() > 0.25
    assert over <= 6


def test_a_threshold_that_does_as_well_is_the_repair_and_is_named():
    coin = np.random.default_rng(5).integers(2, size=9000)
    result = repair(attributes=coin)
    assert result.selection.chosen.source == "threshold"
    assert (decisions(result) == (NEW.risk >= result.after.rule.threshold)).all()


def test_named_groups_give_nothing_to_guessed_ones_unless_asked():
    flag = ROWS.features[:, 2] > 0
    default, alone = (repair(attributes=flag, method=m) for m in ("auto", Auto(hedge=False)))
    np.testing.assert_array_equal(default.correction.weight, alone.correction.weight)


@pytest.mark.parametrize("method", ["auto", "group-dro", "dfr"])
def test_a_few_stray_rows_do_not_steer_the_fit(method):
    problem, new = spurious(4500), spurious(20_000, seed=1)
    labels, place = problem.labels.copy(), problem.place.copy()
    labels[[0, 1, 3]], place[[0, 1, 3]] = 1 - labels[[0, 1, 3]], 7
    labels[[4, 6, 7]] = 2
    head = np.vstack([problem.head[0], np.zeros(10)]), [0, 0, -20]
    options = {"split": problem.split, "method": method, "max_accuracy_drop": "any"}
    stray = wg.repair(problem.features, labels, head=head, attributes=place, **options)
    clean = problem.repair(attributes=problem.place, **options)
    figures = [
        worst_accuracy(new.labels, r.predict(new.features), new.place) for r in (stray, clean)
    ]
    assert figures[0] > figures[1] - 0.015


@pytest.mark.parametrize(("scale", "centre"), [(15, 0), (1e4, 5), (1e6, 1700)])
def test_one_large_idle_column_does_not_stop_marla(scale, centre):
    problem = spurious(4500)
    wide = problem.features.copy()
    wide[:, -1] = scale * (wide[:, -1] + centre)
    given = {"logits": problem.logits, "audit_attributes": problem.place, "split": problem.split}
    plain, found = (
        wg.repair(x, problem.labels, method="marla", **given) for x in (problem.features, wide)
    )
    assert found.after.worst_group_accuracy > plain.after.worst_group_accuracy - 0.05
    assert plain.after.worst_group_accuracy > plain.before.worst_group_accuracy + 0.15


@pytest.mark.parametrize("floor", [-40, -100, -999])
def test_a_floor_on_log_probabilities_acts_like_minus_infinity(floor):
    problem = spurious()
    logs = 2 * problem.logits - np.logaddexp.reduce(2 * problem.logits, axis=1, keepdims=True)
    floored, masked = (
        problem.repair(
            logits=np.where(logs < -5, each, logs), attributes=problem.place, method="auto"
        )
        for each in (floor, -np.inf)
    )
    np.testing.assert_allclose(floored.correction.weight, masked.correction.weight, atol=1e-3)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "threshold"])
def test_every_fit_follows_the_weights(method):
    """Most rows have swapped labels, and nearly no weight."""
    problem, new = spurious(3000), spurious(5000, seed=1)
    is_noise = (np.arange(3000) % 5 < 3) & (problem.split != "test")
    options = {"attributes": problem.place, "split": problem.split, "classes": [0, 1]}
    result = wg.repair(
        problem.features, problem.labels ^ is_noise, head=problem.head, method=method,
        sample_weight=np.where(is_noise, 1e-4, 1), **options,
    )  # fmt: skip
    base = worst_accuracy(new.labels, new.logits.argmax(axis=1), new.place)
    assert worst_accuracy(new.labels, result.predict(new.features), new.place) > base + 0.1


def test_a_base_model_that_is_fitted_here_follows_the_weights():
    problem = spurious(3000)
    is_noise = np.arange(3000) % 5 < 3
    weights = np.where(is_noise, 1e-4, 1)
    result = wg.repair(problem.features, problem.labels ^ is_noise, sample_weight=weights)
    assert result.before.accuracy > 0.9
