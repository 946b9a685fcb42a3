import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import worstgroup as wg
from worstgroup.core.groups import GroupKey, Groups
from worstgroup.evaluation.comparison import compare_outcomes


def disjoint(count, size):
    codes = np.repeat(np.arange(count), size)
    return Groups.from_codes([GroupKey(g) for g in range(count)], codes), codes


def simulate(old, new, size, redrawn, trials=200):
    """Comparisons of models with these group accuracies; `redrawn` of the rows are independent."""
    rng = np.random.default_rng(0)
    groups, codes = disjoint(len(old), size)
    for _ in range(trials):
        first, fresh, coin = rng.random((3, len(codes)))
        second = np.where(coin < redrawn, fresh, first)
        yield compare_outcomes(first < np.take(old, codes), second < np.take(new, codes), groups)


NOISE = {
    "20 tied groups, a few rows change": ([0.8] * 20, 50, 0.1),
    "20 tied groups, all rows change": ([0.8] * 20, 50, 1.0),
    "one worst group": ([0.6, 0.95, 0.95, 0.95], 200, 0.3),
    "one group": ([0.6], 500, 0.3),
    "tiny groups": ([0.5, 0.9], 8, 0.5),
}


@pytest.mark.parametrize(("accuracies", "size", "redrawn"), NOISE.values(), ids=NOISE)
def test_noise_is_seldom_called_a_change(accuracies, size, redrawn):
    verdicts = [found.verdict for found in simulate(accuracies, accuracies, size, redrawn)]
    assert verdicts.count("improved") / len(verdicts) <= 0.05
    assert verdicts.count("worse") / len(verdicts) <= 0.05


def test_a_real_gain_is_found_and_covered_when_the_repair_ties_the_groups():
    found = list(simulate([0.55, 0.7, 0.95, 0.95], [0.8] * 4, 200, 0.2, trials=200))
    intervals = np.array([comparison.worst_group.interval for comparison in found])
    assert np.mean((intervals[:, 0] <= 0.25) & (intervals[:, 1] >= 0.25)) >= 0.93
    assert np.mean([comparison.verdict == "improved" for comparison in found]) >= 0.9


def test_raising_one_group_by_sinking_another_is_worse():
    groups, codes = disjoint(3, 300)
    rank = np.tile(np.arange(300), 3)
    before, after = rank < np.take([180, 270, 270], codes), rank < np.take([290, 255, 90], codes)
    found = compare_outcomes(before, after, groups)
    assert found.verdict is wg.Verdict.WORSE
    assert found.worst_group.difference == pytest.approx(-0.3)
    assert found.accuracy.difference == pytest.approx(-85 / 900)
    assert [loser.name for loser in found.losers] == ["class 2", "class 1"]


def test_pairing_finds_a_gain_that_two_separate_intervals_would_miss():
    rank = np.arange(1000)
    assert compare_outcomes(rank < 600, rank < 620, disjoint(1, 1000)[0]).verdict == "improved"


@given(st.integers(1, 5), st.integers(1, 40), st.floats(0, 1), st.integers(0, 1000))
def test_swapping_the_models_mirrors_the_result(count, size, accuracy, seed):
    groups, _ = disjoint(count, size)
    before, after = np.random.default_rng(seed).random((2, count * size)) < accuracy
    forward = compare_outcomes(before, after, groups).worst_group
    low, high = compare_outcomes(after, before, groups).worst_group.interval
    assert forward.interval == pytest.approx((-high, -low))
    assert forward.interval[0] - 1e-12 <= forward.difference <= forward.interval[1] + 1e-12
    assert compare_outcomes(before, before, groups).verdict == "inconclusive"
