"""An attribute that is known as probabilities, beside the true one and the textbook estimators."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from kinds import kinds, warns
from scipy import special
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app

FEATURES, NAMED = ["income", "history", "area"], ["p_black", "p_white"]


def applicants(size=4000, seed=0, known=0.1, spread=5):
    """The score depends on the area that the proxy reads and, through income, on race itself."""
    rng = np.random.default_rng(seed)
    place, income, history, noise = rng.normal(size=(4, size))
    p_black = special.expit(spread * (place - 0.6))
    is_black = rng.random(size) < p_black
    income, area = income - 0.6 * is_black, 0.5 * noise - place
    race = pd.Series(np.where(is_black, "black", "white"))
    columns = {
        "repaid": (rng.random(size) < special.expit(income + history)).astype(int),
        "score": income + history + 0.45 * area - 0.2,
        "p_black": p_black,
        "p_white": 1 - p_black,
        "race": race,
        "asked": race.where(rng.random(size) < known),
        "region": rng.choice(["north", "south"], size),
    }
    return pd.DataFrame({"income": income, "history": history, "area": area} | columns)


ROWS, EVERYONE = applicants(), applicants(200_000, seed=1000)
PROXY, ALONE = wg.Proxy(NAMED, name="race", known="asked"), wg.Proxy(NAMED, name="race")


def audit(attributes, rows=ROWS, **more):
    return wg.audit(rows, "repaid", scores="score", attributes=attributes, positive=1, **more)


def repair(rows=ROWS, **more):
    more = {"columns": FEATURES, "positive": 1} | more
    return wg.repair(rows, "repaid", logits="score", **more)


def true_ratio(approved):
    rates = pd.Series(np.asarray(approved)).groupby(EVERYONE.race).mean()
    return rates.min() / rates.max()


def holds(interval, truth):
    return interval[0] <= truth <= interval[1]


def test_true_values_correct_a_faulty_proxy_and_narrow_their_own_interval():
    truth, found, widths = true_ratio(EVERYONE.score > 0), [], []
    for seed in range(40):
        rows = applicants(3000, seed, spread=5)
        proxy = wg.Proxy(rows.p_white**6, known=rows.asked)
        own, alone = (wg.audit(None, rows.score > 0, a).four_fifths[0] for a in (proxy, rows.asked))
        found.append(own)
        widths.append(np.ptp(own.interval) / np.ptp(alone.interval))
    assert sum(holds(each.interval, truth) for each in found) >= 36
    assert np.mean([each.ratio for each in found]) == pytest.approx(truth, abs=0.02)
    assert np.mean(widths) < 0.75


@pytest.mark.parametrize(
    "goal",
    ["accuracy", "sensitivity", "false_positive_rate", "balanced_accuracy",
     wg.Goal("cost", miss_cost=3, false_alarm_cost=1)],
)  # fmt: skip
def test_every_figure_agrees_with_the_true_attribute(goal):
    rows = applicants(20_000, known=0.2).assign(weight=lambda rows: 1 + 3 * (rows.income > 0))
    rows["guess"] = special.expit(-rows.area)  # weak, and not calibrated
    proxy = wg.Proxy("guess", name="race", known="asked", values=["white", "black"])
    own, true = (
        audit([a, "region"], rows, goal=goal, sample_weight="weight") for a in (proxy, "race")
    )
    values = {group.name: group.value for group in true.groups}
    for group in own.groups:
        name = group.name.replace(f"region = {group.attributes['region']}, ", "")
        name += f", region = {group.attributes['region']}"
        assert abs(group.value - values[name]) < np.ptp(group.interval) < 0.3
    figures = {(gap.attribute, gap.metric, gap.value): gap for gap in true.gaps}
    assert len(own.gaps) == len(figures)
    for gap in own.gaps:
        other = figures[gap.attribute, gap.metric, gap.value]
        assert abs(gap.figure - other.figure) < np.ptp(gap.interval)
        assert gap.attribute == "race" or gap == other


def test_with_no_true_values_the_range_is_that_of_the_two_estimators():
    rows = ROWS.assign(weight=1 + (ROWS.income > 0))
    result, shares, approved = (
        audit(ALONE, rows, sample_weight="weight"),
        rows[NAMED],
        rows.score > 0,
    )
    root = np.sqrt(rows.weight)
    weighted = np.array([np.average(approved, weights=shares[n] * rows.weight) for n in NAMED])
    linear = np.linalg.lstsq(shares.mul(root, axis=0), approved * root)[0]
    (found,) = result.four_fifths
    assert found.range == pytest.approx((linear[0] / linear[1], weighted[0] / weighted[1]))
    assert found.interval[0] < found.range[0] < found.ratio < found.range[1] < found.interval[1]
    black = result.to_frame("gaps").row(0, named=True)
    assert (black["range_low"], black["range_high"]) == pytest.approx((linear[0], weighted[0]))
    assert "proxy-range" in kinds(result.notes)
    assert "calibrated" in result.summary().answers["How far to trust it"]


def test_a_gate_needs_the_whole_range():
    rows = applicants(40_000, spread=3)
    result = audit(ALONE, rows)
    low, high = result.four_fifths[0].range
    assert high - low > 0.2
    for bound, outcome in (
        (low - 0.1, "pass"),
        (high - 0.05, "too little evidence"),
        (0.9, "fail"),
    ):
        assert result.gate(min_ratio={"selection_rate": bound}).outcome == outcome
        assert (
            audit(ALONE, rows, goal=wg.Goal("selection_rate", min_ratio=bound)).gate().outcome
            == outcome
        )
    turned = wg.audit(None, rows.score < 0, wg.Proxy(rows[NAMED]), positive=False)
    assert turned.gate(four_fifths=True, favourable=False).outcome == "fail"
    worst = result.worst_group_range
    assert result.gate(np.mean(worst)).outcome == "too little evidence"


def test_certain_probabilities_give_the_plain_figures():
    certain = pd.get_dummies(ROWS.race).astype(float)
    own, plain = audit(wg.Proxy(certain, name="race")), audit("race")
    assert [(g.name, g.size) for g in own.groups] == [(g.name, g.size) for g in plain.groups]
    assert [g.value for g in own.groups] == pytest.approx([g.value for g in plain.groups])
    assert audit(wg.Proxy(NAMED, known="race")).groups == plain.groups


def test_every_way_of_passing_it_gives_one_result():
    expected, shares = audit(PROXY).four_fifths[0], ROWS[NAMED]
    ways = [
        wg.Proxy(shares, name="race", known=ROWS.asked),
        wg.Proxy(shares.to_numpy(), name="race", known=ROWS.asked.tolist()),
        wg.Proxy(ROWS.p_black, name="race", known=ROWS.asked),
        wg.Proxy(ROWS.p_white.to_numpy(), name="race", known=ROWS.asked),
        wg.Proxy(pl.DataFrame(shares.to_numpy()[:, ::-1], ["white_prob", "black_prob"]),
                 name="race", known=ROWS.asked),
        {"race": wg.Proxy({"black": shares.p_black, "white": shares.p_white}, known=ROWS.asked)},
    ]  # fmt: skip
    for way in ways:
        (found,) = wg.audit(ROWS.repaid, ROWS.score, way).four_fifths
        assert (found.attribute, found.lowest) == ("race", "black")
        assert (found.ratio, *found.interval) == pytest.approx(
            (expected.ratio, *expected.interval), abs=1e-3
        )


def test_copies_of_a_subject_add_no_certainty():
    rows = ROWS.head(1500).reset_index(names="person")
    once, often = (
        audit(PROXY, each, subjects="person")
        for each in (rows, pd.concat([rows] * 4, ignore_index=True))
    )
    assert np.ptp(often.four_fifths[0].interval) > 0.9 * np.ptp(once.four_fifths[0].interval)


def test_true_values_of_one_decision_alone_show_nothing():
    rows = ROWS.assign(asked=ROWS.asked.where(ROWS.score > 0))
    assert (
        audit(PROXY, rows).gate(min_ratio={"selection_rate": 0.3}).outcome == "too little evidence"
    )


def test_values_that_are_set_aside_are_still_checked():
    rows = applicants(8000, known=0.5)
    result = audit(PROXY, rows, by_class=False, min_group_size=3000)
    (other,) = result.other_rows
    black = rows[rows.race == "black"]
    assert holds(other.interval, ((black.score > 0) == black.repaid).mean())


def test_the_answers_of_label_are_true_values_with_their_own_probabilities():
    rows = applicants(6000).assign(
        repaid=lambda rows: np.where(rows.race == "black", rows.repaid, (rows.score > 0) * 1)
    )
    given = rows[FEATURES], rows.repaid
    labelled = wg.label(
        *given, logits=rows.score, ask=rows.race.to_numpy().take, attribute="race", budget=500
    )
    proxy = wg.Proxy(rows[NAMED] * 0.5 + 0.25, known=labelled)
    test = rows.iloc[labelled.split.test]
    truth = ((test.score > 0) == test.repaid).groupby(test.race).mean()
    result = wg.audit(rows.repaid, rows.score, proxy, by_class=False)
    for group in result.groups:
        assert abs(group.value - truth[group.attributes["race"]]) < np.ptp(group.interval) < 0.2
    repaired = wg.repair(*given, logits=rows.score, attributes=proxy, method="threshold")
    assert (repaired.judged_on, repaired.seen["selection"].attributes) == ("groups", ("race",))


@pytest.mark.parametrize("proxy", [PROXY, ALONE], ids=["known", "alone"])
def test_the_four_fifths_search_raises_the_true_ratio(proxy, tmp_path):
    result = repair(applicants(8000, known=0.2), attributes=proxy, goal="selection_rate")
    truth = true_ratio(result.predict(EVERYONE[FEATURES], logits=EVERYONE.score))
    assert truth > 0.74 > 0.5 > true_ratio(EVERYONE.score > 0)
    assert result.verdict == "improved"
    assert abs(result.after.ratio.figure - truth) < np.ptp(result.after.ratio.interval)
    if proxy is ALONE:  # levelling what the proxy reads does not make the rest known
        assert np.ptp(result.after.ratio.range) >= 0.9 * np.ptp(result.before.ratio.range)
        assert holds(result.after.ratio.interval, truth)
        assert not result.after.ratio.is_shown_met
    result.save(tmp_path / "run")
    loaded = wg.load(tmp_path / "run")
    assert json.dumps(loaded.to_dict()) == json.dumps(result.to_dict())
    assert loaded.after.has_ranges == (proxy is ALONE)


def test_neither_test_rows_nor_an_audit_proxy_reach_the_fit():
    split = np.resize(["adapt", "val", "test"], len(ROWS))
    rows = ROWS.head(len(split)).assign(split=split)
    rows.loc[:20, NAMED] = np.nan
    other = rows.copy()
    other.loc[split == "test", [*NAMED, "asked"]] = applicants(seed=1)[[*NAMED, "asked"]]
    with warns("blank-probabilities"):
        first, second = (
            repair(each, attributes=PROXY, method="group-dro") for each in (rows, other)
        )
    np.testing.assert_array_equal(first.correction.weight, second.correction.weight)
    assert first.correction.weight.any()
    blind, judged = repair(method="afr"), repair(audit_attributes=PROXY, method="afr")
    np.testing.assert_array_equal(blind.correction.weight, judged.correction.weight)
    assert (blind.judged_on, judged.judged_on) == ("classes", "groups")


@pytest.mark.parametrize(
    "proxy",
    [
        PROXY,
        wg.Proxy(ROWS[NAMED], known=ROWS.asked),
        wg.Proxy(ROWS[NAMED].to_numpy(), known=ROWS.asked.to_numpy()),
    ],
)
def test_its_columns_are_never_features(proxy):
    rows = ROWS.drop(columns=["race", "region"])
    result = repair(rows, attributes=proxy, columns=None, method="threshold")
    assert list(result.columns) == FEATURES


@pytest.mark.parametrize(
    ("proxy", "words"),
    [
        (wg.Proxy(100 * ROWS[NAMED]), "percentages"),
        (wg.Proxy(0.8 * ROWS[NAMED]), "sum to 1"),
        (wg.Proxy(ROWS[NAMED].assign(p_white=ROWS.p_white.where(ROWS.index != 7))), "row 7"),
        (wg.Proxy(ROWS[NAMED].to_numpy()[1:]), "3999"),
        (wg.Proxy("region"), "only numbers"),
        (wg.Proxy(np.full(len(ROWS), 0.3)), "same proportion"),
        (wg.Proxy(NAMED, known="region"), "north"),
        (wg.Proxy(NAMED, values=["a"]), "2 different values"),
        (wg.Proxy(NAMED, known=ROWS.race.where(ROWS.p_black > 0.9)), "not a random sample"),
        (wg.Proxy(NAMED, known=ROWS.asked.where(ROWS.race == "black")), "not a random sample"),
        (["race", ALONE], "both a proxy and an attribute"),
        ([PROXY, ALONE], "Two proxies"),
    ],
)
def test_bad_input_is_refused(proxy, words):
    with pytest.raises(wg.InputError, match=words):
        audit(proxy)


def test_other_jobs_refuse_it():
    with pytest.raises(wg.InputError, match="audit and repair"):
        wg.compare(ROWS, "repaid", logits="score", attributes=PROXY)


def test_the_command_line_agrees_with_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.drop(columns="race").to_csv("rows.csv", index=False)
    flags = "rows.csv --label repaid --scores score --positive 1 --json"
    flags += " --proxy p_black,p_white --proxy-name race"

    def run(line):
        done = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        return done.exit_code, json.loads(done.stdout)

    status, found = run(f"audit {flags} --proxy-known asked --attributes region --four-fifths")
    expected = [each.ratio for each in audit(["region", PROXY]).four_fifths]
    assert (status, [each["ratio"] for each in found["four_fifths"]]) == (
        1,
        pytest.approx(expected),
    )
    _, found = run(f"repair {flags} --audit-proxy --ignore asked --method threshold --out run")
    assert found["seen"]["selection"]["attributes"] == []
    assert found["seen"]["audit"]["attributes"] == ["race"]
    assert "probabilities alone" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("seed", [0, 1])
def test_a_few_true_values_do_not_lead_the_search_astray(seed):
    rows = applicants(6000, seed, known=0.015)
    result = repair(rows, attributes=PROXY, goal=wg.Goal("selection_rate"))
    assert true_ratio(result.predict(EVERYONE[FEATURES], EVERYONE.score) == 1) > 0.7
