import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from risk_scores import clinic

import worstgroup as wg
from worstgroup.core.groups import Groups
from worstgroup.core.splits import Splitter
from worstgroup.evaluation.comparison import compare_outcomes
from worstgroup.evaluation.intervals import Estimate, minimum_interval

ROWS = clinic(3000)


def test_an_interval_is_that_of_the_survey_package():
    """R's survey 4.5: svyciprop(~right, svydesign(~subject, weights=~weight), method="beta")."""
    rows = np.arange(300)
    subjects, weights = rows // 5, 1 + (rows // 5) % 7
    is_right = (rows // 5 % 4 != 0) | (rows % 5 == 0)
    audit = wg.audit(
        rows % 2, np.where(is_right, rows, rows + 1) % 2, sample_weight=weights, subjects=subjects
    )
    assert (audit.accuracy, *audit.accuracy_interval) == pytest.approx(
        (0.8051, 0.6826, 0.896), abs=0.005
    )


def test_intervals_cover_with_skewed_weights_and_five_rows_a_subject():
    rng, subjects, found = np.random.default_rng(0), np.repeat(np.arange(400), 5), []
    for _ in range(200):
        weights, skill = rng.lognormal(size=400)[subjects], rng.beta(2, 0.5, 400)[subjects]
        everyone, luck = Groups.everyone(2000).weighted_by(weights), rng.random(2000)
        old, new = luck < skill, luck < np.where(rng.random(400) < 0.25, 1, skill[::5])[subjects]
        level = minimum_interval(*Estimate(everyone, old, subjects).counts)
        change = compare_outcomes(old, new, everyone, subjects, weights).worst_group.interval
        naive = minimum_interval(np.array([1.0 * old.sum()]), np.array([2000.0]))
        found.append(
            [a <= true <= b for (a, b), true in ((level, 0.8), (change, 0.05), (naive, 0.8))]
        )
    level, change, naive = np.mean(found, axis=0)
    assert min(level, change) >= 0.92 > naive


@given(st.integers(0, 100), st.floats(1e-6, 1e6))
def test_whole_weights_give_the_figures_of_repeated_rows(seed, scale):
    counts = np.random.default_rng(seed).integers(4, size=400)
    given_rows = [each[:400] for each in (ROWS.labels, ROWS.risk, ROWS.age)]
    weighted = wg.audit(*given_rows, threshold=0.2, sample_weight=scale * counts)
    repeated = wg.audit(*(np.repeat(each, counts) for each in given_rows), threshold=0.2)

    def figures(audit):
        named = ("auroc", "auprc", "sensitivity", "specificity", "calibration_error")
        scored = [getattr(each, name) for each in audit.score_metrics for name in named]
        return [
            audit.accuracy,
            *(g.accuracy for g in audit.groups),
            *(g.figure for g in audit.gaps),
            *scored,
        ]

    assert figures(weighted) == pytest.approx(figures(repeated))


def test_equal_weights_and_lone_subjects_change_no_interval():
    plain = wg.audit(ROWS.labels, ROWS.risk, ROWS.age)
    stated = wg.audit(
        ROWS.labels, ROWS.risk, ROWS.age, sample_weight=[7] * 3000, subjects=range(3000)
    )
    np.testing.assert_allclose(*([g.interval for g in a.groups] for a in (plain, stated)))


def test_one_subject_shows_next_to_nothing():
    low, high = wg.audit(ROWS.labels, ROWS.risk, subjects=["ann"] * 3000).accuracy_interval
    assert high - low > 0.9


@pytest.mark.parametrize("n_subjects", [12, 600])
@pytest.mark.parametrize("method", ["auto", "ssa", "dfr"])
def test_a_subjects_rows_stay_together_in_every_split_and_fold(n_subjects, method, monkeypatch):
    drawn_with, real = [], Splitter.__init__

    def spy(self, strata, rng, subjects=None):
        drawn_with.append(subjects)
        real(self, strata, rng, subjects)

    monkeypatch.setattr(Splitter, "__init__", spy)
    subjects, age = np.arange(3000) % n_subjects, np.where(np.arange(3000) < 900, ROWS.age, None)
    result = wg.repair(
        ROWS.features,
        ROWS.labels,
        logits=ROWS.risk,
        attributes=age,
        subjects=subjects,
        method=method,
    )
    assert not {*subjects[result.rows["audit"]]} & {*subjects[result.rows["selection"]]}
    assert len(drawn_with) > 1 and all(each is not None for each in drawn_with)


@pytest.mark.parametrize("goal", [None, wg.Goal("sensitivity", max_alert_rate=0.25)], ids=str)
def test_a_repair_of_a_skewed_sample_serves_the_population(goal):
    """The sample holds a tenth of the low risks, and its weights say so."""
    people, new = clinic(30_000), clinic(40_000, seed=1)
    chance = np.where(people.features[:, 1] < 0.3, 0.1, 1)
    kept = np.random.default_rng(2).random(30_000) < chance

    def shortfall(weights):
        result = wg.repair(
            people.features[kept], people.labels[kept], logits=people.risk[kept], goal=goal,
            attributes=people.age[kept], sample_weight=weights,
        )  # fmt: skip
        found = wg.audit(new.labels, result.predict(new.features, new.risk), new.age, goal=goal)
        return abs(found.limits[0].figure - 0.25) if goal else 0.75 - found.worst_group_accuracy

    assert shortfall(1 / chance[kept]) < shortfall(None) - 0.05


def test_test_rows_weights_do_not_reach_the_fit():
    weights = np.random.default_rng(0).lognormal(size=3000)
    given_rows = {"logits": ROWS.risk, "attributes": ROWS.age, "split": ROWS.split}
    first, second = (
        wg.repair(ROWS.features, ROWS.labels, sample_weight=each, **given_rows).correction
        for each in (weights, np.where(ROWS.split == "test", 777 * weights, weights))
    )
    np.testing.assert_array_equal(first.weight, second.weight)


def test_the_weight_and_the_subject_are_no_features():
    frame = pd.DataFrame(ROWS.features, columns=list("abcd")).assign(
        w=1 + ROWS.labels, who=np.arange(3000) // 60
    )
    result = wg.repair(
        frame, ROWS.labels, logits=ROWS.risk, sample_weight=frame.w, subjects=frame.who
    )
    assert result.predict(frame[list("abcd")], ROWS.risk).shape == (3000,)


@pytest.mark.parametrize(
    "weights", [[1, -1, 1, 1], [1, np.nan, 1, 1], [0, 0, 0, 0], [1, 1], ["a"] * 4]
)
def test_bad_weights_are_refused(weights):
    with pytest.raises(wg.InputError, match="sample_weight"):
        wg.audit([0, 1, 0, 1], [0, 1, 1, 1], sample_weight=weights)


def test_discovery_does_not_take_a_few_bad_subjects_for_a_slice():
    found = {"with": 0, "without": 0}
    for seed in range(10):
        rng, subjects = np.random.default_rng(seed), np.repeat(np.arange(60), 50)
        is_wrong = rng.random(3000) < rng.beta(0.5, 2, 60)[subjects]
        table = {"site": rng.choice(list("abcdef"), 60)[subjects], "noise": rng.normal(size=3000)}
        for name, whose in (("with", subjects), ("without", None)):
            result = wg.discover(
                [1] * 3000, 1 - is_wrong, table=table, classes=[0, 1], subjects=whose
            )
            found[name] += bool(result.slices)
    assert found["with"] <= 1 and found["without"] >= 7


def test_discovery_finds_a_slice_that_only_the_weights_show():
    rng = np.random.default_rng(0)
    site, is_heavy = rng.choice(list("abc"), 9000), rng.random(9000) < 0.5
    is_wrong = rng.random(9000) < np.where(site == "b", np.where(is_heavy, 0.4, 0), 0.2)
    given_rows = {"table": {"site": site, "noise": rng.normal(size=9000)}, "classes": [0, 1]}
    assert not wg.discover([1] * 9000, 1 - is_wrong, **given_rows).slices
    (piece,) = wg.discover(
        [1] * 9000, 1 - is_wrong, sample_weight=1 + 8 * is_heavy, **given_rows
    ).slices
    assert (piece.description, piece.accuracy) == ("site = b", pytest.approx(0.64, abs=0.04))
