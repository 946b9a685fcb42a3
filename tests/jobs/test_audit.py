import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic import worst_accuracy

import worstgroup as wg

classes = st.integers(0, 2)


@given(st.lists(st.tuples(classes, classes, st.sampled_from("ab"), st.booleans()), max_size=60))
def test_every_figure_agrees_with_counting(rows):
    rows = [(0, 0, "a", True), *rows]
    labels, predicted, site, flag = zip(*rows, strict=True)
    found = wg.audit(labels, predicted, {"site": site, "flag": flag})
    assert found.accuracy == pytest.approx(np.mean(np.equal(labels, predicted)))
    assert found.worst_group_accuracy == worst_accuracy(labels, predicted, site, flag)
    assert found.worst_class_accuracy == worst_accuracy(labels, predicted)
    for group in found.groups:
        key = (group.label, *group.attributes.values())
        hits = [y == p for y, p, *values in rows if (y, *values) == key]
        assert (group.size, group.correct) == (len(hits), sum(hits))
    assert sum(group.size for group in found.groups) == len(rows)
    low, high = found.worst_group_interval
    assert 0 <= low <= found.worst_group_accuracy <= high <= 1
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["accuracy"] == found.accuracy


def test_the_three_averages_are_named_and_differ():
    site = list("aaaaaaaaab") + list("aabbbbbb")
    predicted = [1] * 10 + [1, 1, 1, 1, 1, 0, 0, 0]
    split = ["train"] * 10 + ["test"] * 8
    found = wg.audit([1] * 18, predicted, {"site": site}, split=split)
    assert found.accuracy == 5 / 8
    assert found.group_balanced_accuracy == 0.75
    assert found.train_weighted_accuracy == pytest.approx(0.95)


def test_tiny_groups_get_wide_intervals_and_empty_ones_are_listed():
    labels = [0] * 4 + [1] * 100
    found = wg.audit(labels, labels, {"site": ["a"] + ["b"] * 103})
    one, three, empty, _ = found.groups
    assert one.interval == pytest.approx((0.025, 1))
    assert three.interval == pytest.approx((0.025 ** (1 / 3), 1))
    assert (empty.size, empty.accuracy, empty.counted) == (0, None, False)
    assert found.worst_group_interval == three.interval
    assert not one.counted and not found.gate(0.2)


def test_groups_may_overlap_and_rows_may_be_in_none():
    flags = {"young": [1, 1, 0, 0, 0], "rural": ["no", "yes", "yes", "yes", "no"]}
    found = wg.audit([1] * 5, [1, 0, 1, 1, 0], flags, grouping="membership", by_class=False)
    assert [(group.size, group.correct) for group in found.groups] == [(2, 1), (3, 2), (1, 0)]
    assert (found.rows_in_no_group, found.worst_group_accuracy, found.accuracy) == (1, 0, 0.6)
    with pytest.raises(wg.InputError, match="membership column 'site'"):
        wg.audit([0, 1], [0, 1], {"site": ["a", "b"]}, grouping="membership")


def test_separate_groups_are_each_attribute_on_its_own():
    columns = {"a": list("xxyy"), "b": list("uvvv")}
    found = wg.audit([1] * 4, [1, 0, 1, 1], columns, grouping="separate", by_class=False)
    assert {group.name: group.accuracy for group in found.groups} == {
        "a = x": 0.5, "a = y": 1, "b = u": 1, "b = v": 2 / 3,
    }  # fmt: skip


def test_an_attribute_that_is_always_blank_leaves_the_classes():
    found = wg.audit([0, 1, 1], [0, 1, 0], {"site": [None] * 3})
    assert found.worst_group == "class 1"
    assert "groups are the classes" in found.notes[0]


def test_intervals_come_from_counts_and_not_from_resampling():
    rng = np.random.default_rng(0)
    labels, predicted, site = rng.integers(2, size=(3, 200))
    order = rng.permutation(200)
    assert wg.audit(labels, predicted, site) == wg.audit(
        labels[order], predicted[order], site[order]
    )


def test_other_rows_may_lack_a_prediction_when_only_test_rows_are_judged():
    split = ["train", "val", "test", "test"]
    for predictions in ([None, None, 0, 0], np.array([np.nan, np.nan, 0.2, 0.4])):
        assert wg.audit([0, 1, 0, 1], predictions, split=split).accuracy == 0.5
