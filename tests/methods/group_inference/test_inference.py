from dataclasses import replace

import numpy as np
import pytest
from synthetic import collapsed, held_out, no_shortcut, spurious

from worstgroup.core.rows import Rows
from worstgroup.methods.fitting.cross_fit import CrossFit, HeadSpace
from worstgroup.methods.group_inference.collapse import CollapseCheck
from worstgroup.methods.group_inference.mixture import hidden_attributes
from worstgroup.methods.group_inference.shortcuts import find_shortcuts


def agreement(flag, truth):
    return max(np.mean(flag == truth), np.mean(flag != truth))


def test_the_mixture_recovers_a_planted_attribute_on_new_rows():
    found = hidden_attributes(HeadSpace.of(held_out(spurious(seed=0))))
    new = spurious(seed=1)
    assert max(agreement(a.flag(new.features, new.labels), new.place) for a in found) > 0.96


@pytest.mark.parametrize("seed", range(5))
def test_the_mixture_finds_nothing_in_one_gaussian_a_class(seed):
    assert hidden_attributes(HeadSpace.of(held_out(no_shortcut(seed=seed)))) == []


def collapse_check(rows):
    return CollapseCheck(
        CrossFit.of(HeadSpace.of(rows), rows.class_groups, np.random.default_rng(0))
    )


def test_a_cluster_is_a_shortcut_only_if_the_model_leans_on_it():
    problem = spurious()
    rows, place = held_out(problem), problem.place[problem.rows("adapt", "val")]
    best = find_shortcuts(collapse_check(rows))[0]
    assert agreement(best.plane.flag(rows.features, rows.labels), place) > 0.96
    blind_to_place = replace(rows, logits=4 * rows.features[:, :2])
    assert find_shortcuts(collapse_check(blind_to_place)) == []


def with_more_signal(strength):
    """Collapsed features and a faint column that the model ignores, as on rows of a new kind."""
    features, labels, logits = collapsed(separation=1.3)
    extra = 0.1 * (strength * labels + np.random.default_rng(1).normal(size=len(labels)))
    return Rows(labels, (0, 1), np.float32(np.column_stack([features, extra])), np.float32(logits))


@pytest.mark.parametrize("strength", [0.8, 1.3])
def test_a_networks_errors_are_no_shortcut_though_its_features_add_something(strength):
    own = collapse_check(rows := with_more_signal(strength))
    assert own.features_add
    assert own.explains(rows.base_margins < 0)
    assert find_shortcuts(own) == []


def test_they_may_be_one_where_the_features_could_replace_the_model():
    rows = with_more_signal(4)
    assert not collapse_check(rows).explains(rows.base_margins < 0)


def test_a_network_that_follows_a_shortcut_is_told_by_the_gap_at_its_boundary():
    rows = with_more_signal(1.2)
    place = np.sign(np.diff(rows.logits))
    features = np.column_stack([place * np.ones(8), rows.features[:, -1]])
    noise = np.random.default_rng(2).normal(size=(len(rows), 11)) / 20
    features, logits = np.float32(features + noise[:, 2:]), place * [-2, 2] + noise[:, :2]
    own = collapse_check(replace(rows, features=features, logits=np.float32(logits)))
    assert not own.explains(rows.base_margins < 0)
    assert not own.is_collapsed


def test_features_that_repeat_the_decision_are_collapsed_and_others_are_not():
    features, labels, logits = collapsed()
    assert collapse_check(Rows(labels, (0, 1), features, logits)).is_collapsed
    assert not collapse_check(held_out(no_shortcut())).is_collapsed
