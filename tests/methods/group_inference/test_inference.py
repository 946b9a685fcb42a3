import numpy as np
import pytest
from scipy import special
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestCentroid
from synthetic import held_out, no_shortcut, spurious

from worstgroup.methods.fitting.cross_fit import HeadSpace
from worstgroup.methods.group_inference import guesses as coarse
from worstgroup.methods.group_inference.evidence import chance_label_is_right
from worstgroup.methods.group_inference.guesses import SMALLEST_CELL, cells
from worstgroup.methods.group_inference.mixture import hidden_attributes
from worstgroup.methods.published.xrm import twin_errors


def agreement(flag, truth):
    return max(np.mean(flag == truth), np.mean(flag != truth))


def test_the_mixture_recovers_a_planted_attribute_on_new_rows():
    found = hidden_attributes(HeadSpace.of(held_out(spurious(seed=0))))
    new = spurious(seed=1)
    assert max(agreement(a.flag(new.features, new.labels), new.place) for a in found) > 0.96


@pytest.mark.parametrize("seed", range(5))
def test_the_mixture_finds_nothing_in_one_gaussian_a_class(seed):
    assert hidden_attributes(HeadSpace.of(held_out(no_shortcut(seed=seed)))) == []


def test_the_weak_probe_is_the_nearest_class_mean():
    rows = held_out(spurious(n_classes=3))
    expected = NearestCentroid().fit(rows.features, rows.labels).predict(rows.features)
    np.testing.assert_array_equal(
        coarse.weak_probe_errors(HeadSpace.of(rows)), expected != rows.labels
    )


def test_feature_clusters_agree_with_k_means():
    rows = held_out(spurious())
    expected = KMeans(2, n_init=5, random_state=0).fit_predict(rows.features)
    assert adjusted_rand_score(coarse.feature_clusters(HeadSpace.of(rows)), expected) > 0.8


def test_a_class_stays_whole_when_one_part_is_too_small():
    rows = held_out(spurious())
    flag = np.zeros(len(rows), dtype=bool)
    flag[np.flatnonzero(rows.labels == 0)[: SMALLEST_CELL - 1]] = True
    flag[np.flatnonzero(rows.labels == 1)[:SMALLEST_CELL]] = True
    groups = cells(rows, flag)
    assert [key.label for key in groups.keys] == [0, 1, 1]
    assert groups.sizes.sum() == len(rows)


def test_swapped_labels_are_told_from_hard_rows():
    rng = np.random.default_rng(0)
    logits = 6 * rng.normal(size=5000)
    margins = np.where(rng.random(5000) < special.expit(logits), logits, -logits)
    assert chance_label_is_right(margins, 2) is None
    is_swapped = rng.random(5000) < 0.1
    chance = chance_label_is_right(np.where(is_swapped, -margins, margins), 2)
    assert chance[is_swapped].mean() < 0.5
    assert chance[~is_swapped].mean() > 0.9


def test_xrm_twins_err_mostly_on_the_minority():
    problem = spurious()
    problem.features[:, 2:4] *= 3  # the shortcut is the easier feature
    is_minority = (problem.place != problem.labels)[problem.rows("adapt", "val")]
    flag = twin_errors(HeadSpace.of(held_out(problem)), np.random.default_rng(0))
    assert flag[is_minority].mean() > 0.8
    assert flag[~is_minority].mean() < 0.1
