import json

import numpy as np
import polars as pl
import pytest
from risk_scores import clinic
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app

ROWS = clinic()
BLIND_TO_YOUNG = np.where(ROWS.age == "young", ROWS.risk / 3, ROWS.risk)


def test_the_change_is_that_of_two_audits_and_paired():
    audit = wg.audit(ROWS.labels, BLIND_TO_YOUNG, ROWS.age, threshold=0.2, against=ROWS.risk)
    old = wg.audit(ROWS.labels, ROWS.risk, ROWS.age, threshold=0.2)
    assert audit.against.groups == old.groups
    changes = [
        new.accuracy - was.accuracy for new, was in zip(audit.groups, old.groups, strict=True)
    ]
    assert [each.difference for each in audit.change.groups] == pytest.approx(changes)
    assert audit.verdict == "worse"
    assert "class 1, attribute = young got worse" in audit.gate().reason
    back = wg.audit(
        ROWS.labels, ROWS.risk, ROWS.age, threshold=0.2, against=BLIND_TO_YOUNG, goal="sensitivity"
    )
    assert back.verdict == "improved" and back.gate(max_drop=0.1)


def test_a_group_that_gets_worse_fails_the_gate_though_the_worst_gains():
    new = np.where(ROWS.age == "young", 2 * ROWS.risk, ROWS.risk / 1.3).clip(0, 1)
    audit = wg.audit(
        ROWS.labels, new, ROWS.age, threshold=0.2, against=ROWS.risk, goal="sensitivity"
    )
    assert (audit.verdict, audit.gate().outcome) == ("improved", "fail")
    assert audit.gate(max_drop=0.3)


def test_a_retrained_model_seldom_fails_by_chance_in_many_groups():
    rng, site = np.random.default_rng(0), np.arange(2000) // 2 % 20
    labels, failures = np.arange(2000) % 2, 0
    for _ in range(60):
        old, new = labels ^ (rng.random((2, 2000)) < 0.2)
        audit = wg.audit(labels, new, site, against=old)
        failures += audit.gate().outcome == "fail"
    assert failures <= 4
    assert audit.gate(max_drop=0.01).outcome == "too little evidence"


def test_the_earlier_model_may_be_given_another_way():
    named = np.where(ROWS.labels, "yes", "no")
    ways = [
        {"against": np.where(ROWS.risk >= 0.2, "yes", "no")},
        {"against": pl.DataFrame({"p_yes": ROWS.risk, "p_no": 1 - ROWS.risk})},
        {"against": pl.DataFrame({"p_no": 1 - ROWS.risk}), "against_threshold": 0.8},
        {"against": 1000 * ROWS.risk, "against_threshold": 200},
    ]
    for way in ways:
        audit = wg.audit(named, ROWS.risk, ROWS.age, threshold=0.2, **way)
        assert {each.difference for each in audit.change.groups} == {0}
        old, new = (each.score_metrics for each in (audit.against, audit))
        assert not old or (old[0].auroc, old[0].sensitivity) == pytest.approx(
            (new[0].auroc, new[0].sensitivity)
        )
    with pytest.raises(wg.InputError, match="earlier model"):
        wg.audit(named, ROWS.risk, against=["maybe"] * 6000)


def test_the_command_line_takes_it_all(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = {"y": ROWS.labels, "age": ROWS.age, "new": BLIND_TO_YOUNG, "old": ROWS.risk}
    weights, whose = 1 + np.arange(6000) % 3, [f"p{row // 3}" for row in range(6000)]
    pl.DataFrame(columns | {"w": weights, "who": whose, "x": ROWS.features[:, 0]}).write_csv(
        "rows.csv"
    )

    def run(command, more):
        line = f"{command} rows.csv --label y --scores new --threshold 0.2 --attributes age {more}"
        return CliRunner().invoke(
            app, f"{line} --weight w --subject who".split(), catch_exceptions=False
        )

    shown = run("audit", "--against old --json --report page.html")
    expected = wg.audit(
        ROWS.labels, BLIND_TO_YOUNG, {"age": ROWS.age}, threshold=0.2, against=ROWS.risk,
        sample_weight=weights, subjects=whose,
    )  # fmt: skip
    assert shown.exit_code == 0
    assert json.loads(shown.stdout)["change"]["worst_group"]["interval"] == pytest.approx(
        expected.change.worst_group.interval
    )
    assert "Earlier" in (tmp_path / "page.html").read_text()
    assert run("audit", "--against old --fail-if-worse").exit_code == 1
    assert run("audit", "--fail-if-worse").exit_code == 2
    assert run("audit", "--four-fifths").exit_code == 1
    assert (
        run("audit", "--max-difference false-positive-rate=0.9 --reference AGE=old").exit_code == 0
    )

    repaired = run("repair", "--ignore old --goal sensitivity --max-alert-rate 0.25 --out run")
    assert "these columns to predict: x." in " ".join(repaired.stdout.split())
    assert wg.load("run").after.limits[0].figure == pytest.approx(0.25, abs=0.04)
    for _ in range(2):  # its own output is replaced
        predict = ["predict", "run", "rows.csv", "--risk", "--out", "risks.csv"]
        assert CliRunner().invoke(app, predict).exit_code == 0
    assert pl.read_csv("risks.csv")["risk"].mean() == pytest.approx(ROWS.labels.mean(), abs=0.02)


def test_the_earlier_scores_rise_with_the_class_that_the_new_ones_do():
    named, new = np.where(ROWS.labels, "died", "lived"), pl.Series("p_died", ROWS.risk).to_frame()
    audit = wg.audit(named, new, threshold=0.2, against=ROWS.risk)
    assert audit.change.accuracy.difference == 0
    for other in (pl.DataFrame({"p_lived": 1 - ROWS.risk}), np.log(ROWS.risk / (1 - ROWS.risk))):
        with pytest.raises(wg.InputError, match="earlier model"):
            wg.audit(named, new, threshold=0.2, against=other)


def test_a_gain_that_costs_more_accuracy_than_allowed_fails():
    goal = wg.Goal("sensitivity", max_accuracy_drop=0.01)
    audit = wg.audit(
        ROWS.labels, ROWS.risk, threshold=0.03, against=ROWS.risk, against_threshold=0.3, goal=goal
    )
    assert (audit.verdict, audit.gate().outcome) == ("inconclusive", "fail")


def test_no_bound_is_shown_for_a_group_that_has_no_rows():
    site = np.where((ROWS.labels == 0) & (ROWS.risk < 0.01), "b", "a")
    audit = wg.audit(
        ROWS.labels, ROWS.risk, site, threshold=0.2, against=ROWS.risk, goal="sensitivity"
    )
    assert audit.gate(max_drop=0.05).outcome == "too little evidence"
    with pytest.raises(wg.InputError, match="share"):
        audit.gate(max_drop=2)
    both = {"odd": np.arange(6000) % 2, "race": [None] * 6000}
    audit = wg.audit(ROWS.labels, ROWS.risk, both, threshold=0.1, grouping="separate")
    assert "race" in audit.gate(four_fifths=True).reason


def test_a_loss_in_a_group_that_is_set_aside_is_named_beside_the_overall_change():
    site, labels = np.repeat(["large", "small"], [400, 20]), np.arange(420) % 2
    is_flagged = np.arange(420) % 10 == 0
    old, new = labels | (is_flagged & (site == "large")), labels | (site == "small")
    audit = wg.audit(labels, new, site, against=old, goal="false_positive_rate", min_group_size=30)
    told = audit.summary().answers["What changed"]
    assert "Unranked groups that lost: class 0, attribute = small." in told
    change = 100 * (new[labels == 0].mean() - old[labels == 0].mean())
    assert f"Overall false positive rate changed by {change:.1f} points" in told
