from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from synthetic import assert_same_model, spurious, worst_accuracy

from worstgroup.methods import DFR, SSA, GroupDRO

PROBLEM = spurious(900, width=6)
HELD_OUT = np.flatnonzero(PROBLEM.rows("adapt", "val"))
OLD = np.arange(900) // 7 % 2


def only(rows, values=PROBLEM.place):
    return np.where(np.isin(np.arange(len(values)), rows), values, np.nan)


def repair(place, problem=PROBLEM, **options):
    defaults = {"method": "auto", "audit_attributes": {"place": problem.place}}
    return problem.repair(attributes={"place": place}, **(defaults | options))


@pytest.mark.parametrize(
    ("place", "audited", "knowledge"),
    [
        (PROBLEM.place, {}, "complete"),
        (only(HELD_OUT), {}, "complete"),
        (PROBLEM.place, {"old": OLD}, "partial"),
        (only(HELD_OUT[:100]), {}, "few"),
    ],
)
def test_the_knowledge_is_detected_and_used(place, audited, knowledge):
    result = repair(place, audit_attributes={"place": PROBLEM.place, **audited})
    assert (result.knowledge, result.verdict) == (knowledge, "improved")
    assert result.seen["fitting"].attributes == result.seen["selection"].attributes == ("place",)
    assert bool(result.spread_attributes) == (knowledge == "few")


def test_attributes_on_test_rows_alone_are_no_knowledge():
    result = repair(only(np.flatnonzero(PROBLEM.rows("test"))))
    assert (result.knowledge, result.seen["selection"].attributes) == ("none", ())


@pytest.mark.parametrize("count", [240, 1200])
def test_three_classes_with_an_empty_cell_give_one_linear_head(count):
    problem = spurious(1200, n_classes=3)
    problem = problem.take((problem.labels != 0) | (problem.place != 2))
    result = repair(only(np.arange(count), problem.place), problem)
    test = problem.take(problem.rows("test"))
    logits = test.features @ result.head.weight.T + result.head.bias
    assert_allclose(result.predict_proba(test.features), special.softmax(logits, axis=1), atol=1e-4)
    assert worst_accuracy(test.labels, logits.argmax(axis=1), test.place) > 0.7


@pytest.mark.parametrize(
    "rows",
    [*(HELD_OUT[:n] for n in (2, 10, 25)), HELD_OUT[PROBLEM.labels[HELD_OUT] == 0][:40]],
    ids=["2", "10", "25", "one class"],
)
def test_very_few_labelled_rows_still_help(rows):
    result = repair(only(rows))
    assert result.after.worst_group_accuracy > result.before.worst_group_accuracy + 0.2


@pytest.mark.parametrize("grouping", ["crossed", "separate", "membership"])
def test_attributes_labelled_on_different_rows_under_every_grouping(grouping):
    flags = {"land": 1 - PROBLEM.place, "water": PROBLEM.place}
    attributes = {"land": only(HELD_OUT[:80], flags["land"]), "water": only(HELD_OUT[80:160])}
    result = PROBLEM.repair(
        method="auto", attributes=attributes, audit_attributes=flags, grouping=grouping
    )
    assert result.after.worst_group_accuracy > result.before.worst_group_accuracy + 0.3


def test_groups_that_ignore_the_class():
    unusual = (PROBLEM.place != PROBLEM.labels).astype(int)
    result = repair(only(HELD_OUT[:200], unusual), audit_attributes=unusual, by_class=False)
    assert result.after.worst_group_accuracy > result.before.worst_group_accuracy + 0.2


def test_an_accuracy_budget_is_respected_and_the_frontier_shows_the_trade():
    # With the class blurred, giving up the shortcut costs plain accuracy.
    blur = np.random.default_rng(1).normal(size=(900, 6)) * [2, 2, 0, 0, 0, 0]
    weight = PROBLEM.head[0] * [0.2, 0.2, 1, 1, 1, 1]
    problem = replace(PROBLEM, features=PROBLEM.features + blur, head=(weight, PROBLEM.head[1]))
    free, tight = (
        repair(problem.place, problem, max_accuracy_drop=drop).selection for drop in (None, 0.02)
    )
    assert free.chosen.accuracy < free.original.accuracy - 0.02 <= tight.chosen.accuracy
    assert (
        free.original.worst_group_value
        < tight.chosen.worst_group_value
        < free.chosen.worst_group_value
    )
    assert tight.goal.max_accuracy_drop == 0.02
    assert len(free.frontier) > 2
    for first, second in pairwise(free.frontier):
        assert first.accuracy > second.accuracy
        assert first.worst_group_value < second.worst_group_value
    for point in (free.chosen, free.original, free.threshold):
        assert any(
            best.accuracy >= point.accuracy and best.worst_group_value >= point.worst_group_value
            for best in free.frontier
        )


@pytest.mark.parametrize(
    ("method", "count"),
    [
        ("auto", 900),
        ("auto", 200),
        (SSA(GroupDRO(0.5, 1e-3)), 200),
        (SSA("group-balanced", soft=True), 200),
        (GroupDRO(penalty=1e-3), 900),
        ("group-balanced", 200),
        (DFR(retrains=2), 900),
    ],
)
def test_test_rows_and_audit_attributes_leave_the_model_bit_identical(method, count):
    place, test = only(np.arange(count)), PROBLEM.rows("test")
    reference = repair(place, method=method)
    changed = replace(
        PROBLEM,
        features=np.where(test[:, None], -50 * PROBLEM.features, PROBLEM.features),
        labels=np.where(test, 1 - PROBLEM.labels, PROBLEM.labels),
    )
    # A value that only test rows hold, and that sorts first, would shift every code.
    altered = repair(np.where(test, -7, place), changed, method=method, audit_attributes=OLD)
    assert_same_model(reference, altered)
    assert_same_model(reference, repair(place[~test], PROBLEM.take(~test), method=method))
