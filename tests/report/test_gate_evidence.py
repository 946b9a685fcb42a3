"""A gate passes only on evidence, and every row is in some check."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app

RNG, N = np.random.default_rng(0), 6000
LABELS = RNG.integers(2, size=N)
GOOD = LABELS ^ (RNG.random(N) < 0.1)
FLAGS = {"a": RNG.random(N) < 0.15, "b": RNG.random(N) < 0.15}
RACE = RNG.choice(["x", "y"], N)
APPROVED = 1 * (RNG.random(N) < np.where(RACE == "x", 0.6, 0.3))
RATIO = APPROVED[RACE == "y"].mean() / APPROVED[RACE == "x"].mean()
REPAID = np.where(APPROVED, RNG.random(N) < 0.9, np.nan)


@pytest.mark.parametrize("labels", [REPAID, None, LABELS], ids=["approved alone", "none", "all"])
def test_selection_rates_are_of_every_row(labels):
    audit = wg.audit(labels, APPROVED, RACE, goal=wg.Goal(max_alert_rate=0.5))
    assert audit.four_fifths[0].ratio == pytest.approx(RATIO)
    assert audit.alert_rate == audit.limits[0].figure == pytest.approx(APPROVED.mean())
    assert audit.gate(four_fifths=True).outcome == "fail"
    json.dumps(audit.to_dict(), allow_nan=False)


def test_outcomes_of_the_approved_alone_pass_no_gate_and_teach_no_repair():
    audit = wg.audit(REPAID, APPROVED, RACE)
    assert audit.gate(max_difference={"sensitivity": 0.1}).outcome == "too little evidence"
    at_random = np.where(np.arange(N) % 3, LABELS, np.nan)
    assert wg.audit(at_random, GOOD, RACE).gate(max_difference={"sensitivity": 0.1})
    score = np.where(APPROVED | (np.arange(N) % 4 == 0), 0.8, 0.2)
    with pytest.raises(wg.InputError, match="depends on the model's decision"):
        wg.repair(score[:, None], np.where(score > 0.5, LABELS, np.nan), logits=score)


def test_rows_with_no_decision_keep_selection_rates_from_passing():
    assert wg.audit(None, GOOD, RACE).gate(four_fifths=True)
    logged = np.where(APPROVED, GOOD, np.nan)
    assert wg.audit(None, logged, RACE).gate(four_fifths=True).outcome == "too little evidence"


def test_the_command_gates_decisions_alone(tmp_path):
    decision = np.where(APPROVED, "approved", "declined")
    pl.DataFrame({"decision": decision, "race": RACE}).write_csv(table := tmp_path / "t.csv")
    line = f"audit {table} --predictions decision --attributes race --positive approved"
    done = CliRunner().invoke(app, f"{line} --four-fifths --report {tmp_path / 'r.html'}".split())
    assert done.exit_code == 1
    assert f"{RATIO:.2f}" in done.stdout and "'approved'" in done.stdout
    assert CliRunner().invoke(app, f"{line} --min-worst-group 0.5".split()).exit_code == 2


def test_four_fifths_does_not_pass_on_a_class_that_was_only_last_in_order():
    is_hired = RNG.random(N) < np.where(RACE == "x", 0.12, 0.04)
    decision = np.where(is_hired, "hired", "rejected")
    assert wg.audit(None, decision, RACE).gate(four_fifths=True).outcome == "too little evidence"
    assert wg.audit(None, decision, RACE, positive="hired").gate(four_fifths=True).outcome == "fail"


IS_OUTSIDE = ~FLAGS["a"] & ~FLAGS["b"]
OUTSIDE = {
    "no flag": {"attributes": FLAGS, "grouping": "membership"},
    "blank": {"attributes": np.where(IS_OUTSIDE, None, RACE)},
    "set aside": {"attributes": np.where(IS_OUTSIDE, np.arange(N) % 45, -1), "min_group_size": 200},
}


@pytest.mark.parametrize("groups", OUTSIDE.values(), ids=OUTSIDE)
def test_rows_outside_the_groups_are_checked(groups):
    bad = np.where(IS_OUTSIDE, 1, GOOD)
    assert wg.audit(LABELS, GOOD, **groups).gate(0.8)
    assert wg.audit(LABELS, bad, **groups).gate(0.8).outcome == "fail"
    assert wg.audit(LABELS, bad, against=GOOD, **groups).gate().outcome == "fail"


@pytest.mark.parametrize(
    ("options", "new"),
    [
        ({"goal": "specificity"}, GOOD * (np.arange(N) % 5 == 0)),
        ({"goal": "sensitivity"}, GOOD | (np.arange(N) % 5 > 0)),
        ({"goal": "specificity"}, GOOD * ~(FLAGS["a"] & FLAGS["b"])),
    ],
    ids=["silent", "alerting", "silent in one group"],
)
def test_a_goal_of_one_class_does_not_hide_the_other(options, new):
    group = FLAGS["a"] & FLAGS["b"]
    assert wg.audit(LABELS, new, group, against=GOOD, **options).gate().outcome == "fail"
    assert wg.audit(LABELS, GOOD, group, against=GOOD, **options).gate()


def test_accuracy_by_attribute_alone_does_not_hide_a_rare_class():
    labels = 1 * (np.arange(N) % 50 == 0)
    earlier = labels | (np.arange(N) % 40 == 1)
    audit = wg.audit(labels, 0 * labels, RACE, by_class=False, against=earlier)
    assert audit.accuracy > audit.against.accuracy and audit.gate().outcome == "fail"


def test_a_small_loss_in_every_group_fails_on_all_rows():
    new = np.where(np.arange(N) % 97 < 3, 1 - LABELS, GOOD)
    audit = wg.audit(LABELS, new, np.arange(N) // 150, against=GOOD)
    assert not audit.change.clear_losers and audit.gate().outcome == "fail"


def test_few_rows_pass_neither_a_new_model_nor_a_limit():
    labels = [0, 1] * 5
    assert wg.audit(labels, labels, against=labels).gate().outcome == "too little evidence"
    audit = wg.audit(labels, labels, goal=wg.Goal(max_alert_rate=0.3))
    assert audit.gate().outcome == "too little evidence"


FEW = pd.DataFrame({"y": [0, 1] * 12, "guess": [0, 1] * 11 + [1, 0], "x": RNG.random(24)})
COPIED = {
    "by a measurement": FEW,
    "by an id": FEW.assign(x=1, case_id=range(24)),
    "by a text": FEW.assign(x=[f"a comment that is long enough, number {j}" for j in range(24)]),
    "of very few": FEW[-12:],
}


@pytest.mark.parametrize("few", COPIED.values(), ids=COPIED)
def test_copies_count_once_in_a_frame_and_in_a_file(few, tmp_path):
    copies = pd.concat([few] * 50, ignore_index=True)
    copies.to_csv(tmp_path / "t.csv", index=False)
    once = wg.audit(few, "y", predictions="guess")
    for data in (copies, tmp_path / "t.csv"):
        audit = wg.audit(data, "y", predictions="guess")
        assert audit.worst_group_interval == pytest.approx(once.worst_group_interval, abs=0.03)


def test_copies_are_known_by_their_scores_and_rounded_scores_are_no_copies():
    scores = np.tile(0.3 + 0.4 * FEW["guess"] + FEW["x"] / 10, 50)
    assert not wg.audit(np.tile(FEW["y"], 50), scores).gate(0.8)
    rounded = (0.1 + 0.5 * GOOD + 0.3 * RNG.random(N)).round(2)
    assert wg.audit(LABELS, rounded).groups == wg.audit(LABELS, GOOD).groups
    coarse = pd.DataFrame({"y": LABELS, "guess": GOOD, "ward": np.arange(N) % 40})
    assert wg.audit(coarse, "y", predictions="guess").groups == wg.audit(LABELS, GOOD).groups


@pytest.mark.parametrize("options", [{}, {"classes": ["ok", "toxic"]}, {"scores": GOOD / 2 + 0.2}])
def test_an_answer_that_is_no_class_is_wrong(options):
    labels, answers = (np.array(["ok", "toxic"], object)[each] for each in (LABELS, GOOD))
    answers[::50] = "refused"
    audit = wg.audit(labels, answers, RACE, against=answers, **options)
    assert audit.accuracy == pytest.approx(np.mean(labels == answers))
    assert audit.alert_rate == pytest.approx(np.mean(answers == "toxic"))
    assert audit.invalid_answers == audit.against.invalid_answers == N // 50
    assert len(audit.groups) == 4 and audit.gate(0.8)


def test_a_column_of_folds_is_not_taken_for_the_split():
    frame = pd.DataFrame({"y": LABELS, "guess": GOOD, "split": np.arange(N) % 3})
    with pytest.raises(wg.InputError, match="folds"):
        wg.audit(frame, "y", predictions="guess")
    sizes = [wg.audit(frame, "y", predictions="guess", split=s).size for s in ("none", "split")]
    assert sizes == [N, N // 3]


def test_the_favourable_class_is_named_apart_from_the_one_that_the_score_is_for():
    risk = np.where(RNG.random(N) < np.where(RACE == "x", 0.2, 0.1), 0.1, 0.6)
    audit = wg.audit(None, risk, RACE, threshold=0.3)
    approvals = [np.mean(risk[race == RACE] < 0.3) for race in "yx"]
    assert audit.gate(four_fifths=True).outcome == "too little evidence"
    gate = audit.gate(four_fifths=True, favourable=0)
    assert gate.outcome == "fail" and f"{approvals[0] / approvals[1]:.2f}" in gate.reason
    assert audit.gate(four_fifths=True, favourable=1)


def test_a_score_that_falls_with_the_stated_positive_class_is_refused():
    with pytest.raises(wg.InputError, match="swapped"):
        wg.audit(LABELS, 0.1 + GOOD / 2 + RNG.random(N) / 4, threshold=0.05, positive=0)


@pytest.mark.parametrize("outside", [None, np.arange(N) % 3], ids=["blank", "set aside"])
def test_selection_rates_check_the_rows_outside_the_groups(outside):
    is_outside = np.arange(N) < 60
    race = np.where(is_outside, outside, RACE.astype(object))
    for decisions, passes in ((GOOD, True), (GOOD * ~is_outside, False)):
        audit = wg.audit(None, decisions, race, min_group_size=30, positive=1)
        assert bool(audit.gate(four_fifths=True)) == passes
        assert bool(audit.gate(max_difference={"selection_rate": 0.1})) == passes


@pytest.mark.parametrize("goal", ["specificity", wg.Goal("specificity", min_sensitivity=0.3)])
def test_a_group_that_had_little_recall_cannot_lose_it_all(goal):
    group = np.arange(N) < 200
    earlier = GOOD * (~group | (np.arange(N) % 3 == 0))
    audit = wg.audit(LABELS, earlier * ~group, group, goal=goal, against=earlier)
    assert audit.gate().outcome == audit.gate(max_drop=0.02).outcome == "fail"


@pytest.mark.parametrize("classes", [("not_hate", "hate"), ("ok", "abusive")])
def test_a_goal_does_not_take_the_harmless_class_for_the_positive_one(classes):
    labels, answers = (np.array(classes)[each] for each in (LABELS, GOOD))
    with pytest.raises(wg.InputError, match="positive="):
        wg.audit(labels, answers, goal="sensitivity")
    with pytest.raises(wg.InputError, match="positive="):
        wg.repair(RNG.random((N, 2)), labels, goal="sensitivity")
    found = wg.audit(labels, answers, goal="sensitivity", positive=classes[1])
    assert found.worst_group_accuracy == pytest.approx(GOOD[LABELS == 1].mean())


def test_a_row_with_every_log_probability_at_the_floor_has_no_answer():
    logs = np.log(np.eye(2)[GOOD] * 0.8 + 0.1)
    logs[::10] = -100
    audit = wg.audit(LABELS, logs)
    assert audit.accuracy == pytest.approx(np.mean((GOOD == LABELS) & (np.arange(N) % 10 > 0)))
    result = wg.repair(None, LABELS, logits=logs, method="threshold")
    assert result.before.invalid_answers == np.sum(result.rows["audit"] % 10 == 0)


def test_a_pool_smaller_than_the_least_group_is_still_checked():
    site = np.where(np.arange(N) < 80, "small", "large")
    new = np.where(site == "small", 0, GOOD)
    audit = wg.audit(LABELS, new, site, against=GOOD, min_group_size=100)
    assert audit.gate().outcome == audit.gate(0.3).outcome == "fail"


def test_two_models_that_never_alert_are_not_shown_to_be_alike():
    rng = np.random.default_rng(1)
    risk = 0.45 * rng.beta(1, 3, N)
    labels, noise = 1 * (rng.random(N) < risk), rng.permutation(risk)
    assert wg.audit(labels, noise, against=risk).gate().outcome == "too little evidence"
    assert wg.audit(labels, noise, against=risk, threshold=0.15).gate().outcome == "fail"


def test_an_earlier_model_with_another_word_for_a_class_is_refused():
    labels, new = np.array(["no", "yes"])[[LABELS, GOOD]]
    with pytest.raises(wg.InputError, match="subscribe"):
        wg.audit(labels, new, against=np.where(GOOD, "subscribe", "no"))
