import numpy as np
import pytest
from scipy import stats

from worstgroup.core.columns import Column
from worstgroup.evaluation.slices.confirmation import Errors, confirm, holm, p_worse
from worstgroup.evaluation.slices.rules import Grid, search_rules

RNG = np.random.default_rng(0)
ROWS = np.arange(4000)


@pytest.mark.parametrize(
    "variable",
    [
        RNG.normal(size=300),
        np.where(RNG.random(300) < 0.2, np.nan, RNG.integers(7, size=300)),
        1.7e9 + RNG.random(300) * 1e-3,
        np.array([np.inf, -np.inf, 1.0, np.nan] * 5),
        np.full(20, np.nan),
        Column(("a", "b", "c"), RNG.integers(-1, 2, size=300)),
        Column((), np.full(20, -1)),
    ],
)
def test_a_condition_covers_the_rows_that_the_search_counted(variable):
    grid = Grid.of("x", variable)
    counts = grid.totals(np.bincount(grid.bins, minlength=grid.n_bins))
    for index in {*range(0, len(counts), 37), len(counts) - 1}:
        holds = grid.condition(index).holds(variable)
        assert np.array_equal(holds, grid.covers(index))
        assert holds.sum() == counts[index]


@pytest.mark.parametrize(
    ("fails", "rule"),
    [
        (lambda x, y: (x >= 3) & (x < 5), "3 <= x < 5"),
        (lambda x, y: np.isnan(x), "x is missing"),
        (lambda x, y: (x >= 7) & (y == 1), "x >= 7 and y = b"),
    ],
)
def test_the_search_words_the_planted_rule(fails, rule):
    rng = np.random.default_rng(1)
    x = np.where(rng.random(4000) < 0.1, np.nan, rng.integers(10, size=4000))
    y = rng.integers(3, size=4000)
    table = {"x": x, "y": Column(("a", "b", "c"), y), "z": rng.normal(size=4000)}
    wrong = rng.random(4000) < np.where(fails(x, y), 0.6, 0.05)
    assert str(next(search_rules(table, wrong))[1]) == rule


def test_the_p_values_are_fishers_adjusted_by_holm():
    wrong = (ROWS < 9) | (ROWS % 10 == 0)
    counts = [[wrong[part].sum(), (~wrong[part]).sum()] for part in (ROWS < 40, ROWS >= 40)]
    expected = stats.fisher_exact(counts, alternative="greater").pvalue
    assert p_worse(ROWS < 40, ROWS >= 0, Errors(wrong)) == pytest.approx(expected)
    assert holm(np.array([0.04, 0.01, 0.03])) == pytest.approx([0.06, 0.03, 0.06])


def test_many_null_slices_rarely_give_any_finding():
    rng = np.random.default_rng(2)
    slices, labels = list(rng.random((10, 500)) < 0.2), np.zeros(500, dtype=int)
    flagged = [
        bool(confirm(slices, [0] * 10, labels, Errors(rng.random(500) < 0.3))) for _ in range(200)
    ]
    assert np.mean(flagged) <= 0.06


@pytest.mark.parametrize(("child", "parent", "kept"), [(5, 5, {0}), (9, 4, {0, 1}), (9, 1, {1})])
def test_nested_slices_fold_unless_each_adds_something(child, parent, kept):
    slices = [ROWS < 800, ROWS < 200]
    wrong = np.select(slices[::-1], [child, parent], 1) > ROWS % 10
    assert set(confirm(slices, [0, 0], np.zeros(4000, dtype=int), Errors(wrong))) == kept


@pytest.mark.parametrize("size", [3, 40, 200_000])
@pytest.mark.parametrize("rates", [(0, 0), (0, 0.5), (0.11, 0.1), (0.9, 0.8), (1, 0), (1, 1)])
def test_a_slice_s_p_value_is_fisher_s(size, rates):
    inside = np.arange(size) % 3 == 0
    wrong = np.random.default_rng(0).random(size) < np.where(inside, *rates)
    expected = stats.hypergeom.sf(wrong[inside].sum() - 1, size, wrong.sum(), inside.sum())
    assert p_worse(inside, np.ones(size, bool), Errors(wrong)) == pytest.approx(
        expected, rel=1e-6, abs=1e-300
    )
