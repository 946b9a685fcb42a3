import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from worstgroup.evaluation.intervals import exact_bounds, minimum_interval


@given(st.integers(1, 500), st.floats(0, 1))
def test_a_group_interval_is_clopper_pearson(size, share):
    correct = round(share * size)
    low, high = exact_bounds(np.array([float(correct)]), np.array([float(size)]))
    assert (low[0], high[0]) == pytest.approx(stats.binomtest(correct, size).proportion_ci())


def coverage(accuracies, sizes, trials=2000):
    draws = np.random.default_rng(0).binomial(sizes, accuracies, (trials, len(sizes)))
    intervals = np.array([minimum_interval(1.0 * hits, np.array(sizes, float)) for hits in draws])
    return np.mean((intervals[:, 0] <= min(accuracies)) & (min(accuracies) <= intervals[:, 1]))


@pytest.mark.parametrize(
    ("accuracies", "sizes"),
    [
        ([0.5] * 20, [50] * 20),
        ([0.8] * 20, [50] * 20),
        ([0.97] * 20, [50] * 20),
        ([0.6, 0.9, 0.9, 0.9], [200] * 4),
        ([0.7] * 4, [3, 30, 300, 3000]),
    ],
    ids=["tied at 0.5", "tied at 0.8", "tied at 0.97", "one worst", "uneven sizes"],
)
def test_the_worst_group_interval_covers(accuracies, sizes):
    assert coverage(accuracies, sizes) >= 0.93


def test_the_worst_group_interval_is_little_wider_than_that_of_a_clear_worst_group():
    low, high = minimum_interval(np.array([600.0, 900, 950, 990]), np.full(4, 1000.0))
    alone = stats.binomtest(600, 1000).proportion_ci()
    assert low < 0.6 < high
    assert high - low < 1.2 * (alone.high - alone.low)
