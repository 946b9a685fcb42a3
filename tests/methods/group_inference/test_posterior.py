"""An attribute that few rows have."""

import numpy as np
import pytest
from synthetic import worst_accuracy

import worstgroup as wg
from worstgroup.core.columns import Column
from worstgroup.core.rows import Rows
from worstgroup.methods.fitting.cross_fit import HeadSpace
from worstgroup.methods.group_inference.posterior import impute

SIZE, LABELLED = 2000, 40


def imputed(features, values, rng):
    codes = np.where(np.arange(SIZE) < LABELLED, values, -1)
    rows = Rows(
        rng.integers(2, size=SIZE), (0, 1), features.astype(np.float32),
        np.zeros((SIZE, 2), np.float32), attributes={"a": Column((0, 1), codes)},
    )  # fmt: skip
    return impute(HeadSpace.of(rows), "a", rng).probabilities[:, 1]


@pytest.mark.parametrize("seed", range(3))
def test_forty_labels_find_the_one_column_among_many_that_holds_the_attribute(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(SIZE, 150))
    is_old = features[:, 77] > 0.5
    probabilities = imputed(features, is_old, rng)
    assert np.mean((probabilities > 0.5) == is_old) > 0.9
    assert (probabilities[:LABELLED] == is_old[:LABELLED]).all()


def test_an_attribute_that_the_features_lack_is_seldom_imputed_with_confidence():
    rng, errors = np.random.default_rng(0), []
    for _ in range(8):
        values = rng.integers(2, size=SIZE)
        errors.append((imputed(rng.normal(size=(SIZE, 150)), values, rng) - values)[LABELLED:] ** 2)
    assert np.mean(errors) < 0.3  # 0.25 for a probability of a half, and 0.5 for sure guesses


def test_a_group_with_one_labelled_row_is_protected_when_many_more_are_like_it():
    rng, n = np.random.default_rng(0), 6000
    labels = rng.integers(2, size=n)
    site = np.where(rng.random(n) < 0.95, labels, 1 - labels)
    features = np.column_stack([labels, site]) + rng.normal(size=(n, 2)) * [0.35, 0.15]
    logits, split = features @ [4, 6] - 5, np.resize(["adapt", "val", "test"], n)
    groups, known = np.where(split == "test", -1, 2 * labels + site), np.full(n, np.nan)
    for group, count in enumerate([99, 1, 8, 92]):
        known[np.flatnonzero(groups == group)[:count]] = group % 2
    result = wg.repair(
        features, labels, logits=logits, attributes=known, split=split, max_accuracy_drop="any"
    )
    assert worst_accuracy(labels, result.predict(features, logits=logits), site) > 0.8
    assert not any("too few held-out rows" in note for note in result.notes)
