"""The verdict's interval where a sample of the rows has its attribute, against known truths."""

import numpy as np
import pytest

from worstgroup.core.columns import Column
from worstgroup.core.rows import Rows
from worstgroup.core.subsample import Subsample
from worstgroup.evaluation import posterior
from worstgroup.evaluation.comparison import Verdict, compare_outcomes

# The second value's share, and the accuracy of each class × value, before and after.
WORLDS = {
    "gain": (0.2, [[0.95, 0.9], [0.9, 0.4]], [[0.9, 0.85], [0.9, 0.65]]),
    "tie before": (0.3, [[0.6, 0.6], [0.6, 0.6]], [[0.6, 0.95], [0.95, 0.95]]),
    "tie after": (0.3, [[0.6, 0.95], [0.95, 0.95]], [[0.6, 0.6], [0.6, 0.6]]),
    "rare group harmed": (0.06, [[0.95, 0.9], [0.5, 0.8]], [[0.9, 0.5], [0.85, 0.85]]),
}


def world(name, rng, size=2000, copies=1):
    share, before, after = WORLDS[name]
    labels, values, luck = rng.integers(2, size=size), rng.random(size) < share, rng.random(size)
    old, new = (luck < np.array(each)[labels, 1 * values] for each in (before, after))
    return [np.repeat(each, copies) for each in (labels, 1 * values, old, new)]


def sampled(labels, values, old, new, each, rng, weights=None):
    """The groups, with so many answers in each stratum."""
    strata, column = 4 * labels + 2 * old + new, Column((0, 1), labels)
    is_asked = np.zeros(len(labels), dtype=bool)
    for stratum in np.unique(strata):
        is_asked[rng.permutation(np.flatnonzero(strata == stratum))[:each]] = True
    sample = Subsample.of(column, strata, is_asked).given(1 * old, 1 * new)
    attributes = {"a": Column((0, 1), np.where(is_asked, values, -1))}
    rows = Rows(labels, (0, 1), attributes=attributes, weights=weights, subsample=sample)
    return rows.all_groups.usable()


@pytest.mark.parametrize(
    ("name", "copies", "is_weighted"),
    [*((name, 1, False) for name in WORLDS), ("gain", 10, False), ("gain", 1, True)],
)
def test_the_interval_covers_the_true_change(name, copies, is_weighted, monkeypatch):
    monkeypatch.setattr(posterior, "_DRAWS", 500)
    rng, covered = np.random.default_rng(0), []
    true = np.min(WORLDS[name][2]) - np.min(WORLDS[name][1])
    for _ in range(100):
        *_, old, new = rows = world(name, rng, 3000 // copies, copies)
        subjects = np.arange(3000) // copies
        groups = sampled(*rows, 30, rng, rng.lognormal(size=3000) if is_weighted else None)
        low, high = posterior.Posterior(groups, groups.subsample, old, new, subjects).interval()
        covered.append(low <= true <= high)
    assert np.mean(covered) >= 0.9


def test_with_nearly_every_row_answered_it_is_about_the_plain_interval():
    rng = np.random.default_rng(1)
    labels, _, old, new = rows = world("gain", rng, 6000)
    largest = np.bincount(4 * labels + 2 * old + new).max()
    nearly, whole = (
        compare_outcomes(old, new, sampled(*rows, largest - left, rng)).worst_group.interval
        for left in (1, 0)
    )
    assert nearly == pytest.approx(whole, abs=0.025)


@pytest.mark.parametrize("mended", [2, 600])
def test_no_gain_is_confirmed_from_a_few_rows_or_from_another_groups(mended):
    rng = np.random.default_rng(2)
    labels, values, old, _ = world("gain", rng, 40_000)
    helped = np.flatnonzero(~old & (labels == 1) & (values == (mended == 2)))[:mended]
    new = old | np.isin(np.arange(len(old)), helped)
    found = compare_outcomes(old, new, sampled(labels, values, old, new, 30, rng))
    assert found.verdict is Verdict.INCONCLUSIVE


def test_the_labels_that_are_forecast_mostly_settle_a_real_gain():
    rng, settled = np.random.default_rng(3), []
    while len(settled) < 12:
        *_, old, new = rows = world("gain", rng, 6000)
        groups = sampled(*rows, 6, rng)
        if (outlook := compare_outcomes(old, new, groups).outlook) is not None:
            assert outlook.labels < outlook.unlabelled == 6000 - groups.sizes.sum()
            more = sampled(*rows, 6 + outlook.labels // (groups.subsample.cells.max() + 1), rng)
            settled.append(compare_outcomes(old, new, more).verdict is Verdict.IMPROVED)
    assert np.mean(settled) >= 0.66


def test_no_labels_settle_a_change_that_all_rows_could_not_show():
    rng = np.random.default_rng(4)
    labels, values, old, _ = world("gain", rng)
    new = old.copy()
    for was_right in (True, False):
        new[np.flatnonzero((old == was_right) & (labels == 1) & (values == 1))[:8]] ^= True
    outlook = compare_outcomes(old, new, sampled(labels, values, old, new, 40, rng)).outlook
    assert outlook.labels is None
