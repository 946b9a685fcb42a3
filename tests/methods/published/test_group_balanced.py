"""The group-balanced refit, and what all three group-aware heads have in common."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from synthetic import spurious

import worstgroup as wg
from worstgroup.methods import DFR, GroupBalanced, GroupDRO

PROBLEM = spurious(900, width=6)
HELD_OUT = np.flatnonzero(PROBLEM.rows("adapt", "val"))
every_head = pytest.mark.parametrize(
    "method",
    [GroupBalanced(), GroupDRO(0.5, [1e-2, 1e-3]), DFR(retrains=3)],
    ids=["group-balanced", "group-dro", "dfr"],
)


def only(rows):
    return np.where(np.isin(np.arange(900), rows), PROBLEM.place, np.nan)


def test_it_matches_logistic_regression_with_weights_of_one_over_the_group_size():
    penalty, held = 1e-2, PROBLEM.take(HELD_OUT)
    # A base model with no opinion, so that the correction is the whole head.
    result = PROBLEM.repair(
        method=GroupBalanced(penalty), attributes=PROBLEM.place, head=(np.zeros((2, 6)), [0.0, 0])
    )
    cells = 2 * held.labels + held.place
    expected = LogisticRegression(C=1 / (penalty * held.features.var(axis=0).sum()), tol=1e-8)
    expected.fit(held.features, held.labels, sample_weight=1 / (4 * np.bincount(cells)[cells]))
    assert_allclose(
        result.predict_proba(held.features), expected.predict_proba(held.features), atol=0.01
    )


@every_head
def test_three_classes_and_values_with_an_empty_cell(method):
    problem = spurious(1500, n_classes=3)
    problem = problem.take((problem.labels != 0) | (problem.place != 2))
    result = problem.repair(method=method, attributes=problem.place)
    assert result.selection.chosen.source == "method"
    assert result.before.worst_group_accuracy < 0.4 < 0.7 < result.after.worst_group_accuracy


@every_head
@pytest.mark.parametrize("grouping", ["crossed", "separate", "membership"])
def test_every_grouping_of_several_attributes(method, grouping):
    flags = {"land": PROBLEM.place == 0, "water": PROBLEM.place == 1, "old": np.arange(900) < 400}
    result = PROBLEM.repair(method=method, attributes=flags, grouping=grouping)
    assert result.after.worst_group_accuracy > result.before.worst_group_accuracy + 0.3


@every_head
def test_groups_that_ignore_the_class(method):
    is_unusual = PROBLEM.place != PROBLEM.labels
    result = PROBLEM.repair(method=method, attributes=is_unusual, by_class=False)
    assert len(result.after.groups) == 2
    assert result.after.worst_group_accuracy > result.before.worst_group_accuracy + 0.3


@every_head
def test_a_class_with_no_attribute_labels_is_not_unlearnt(method):
    attributes = only(np.flatnonzero(PROBLEM.labels == 0))
    result = PROBLEM.repair(method=method, attributes=attributes, audit_attributes=PROBLEM.place)
    assert result.selection.chosen.source == "method"
    assert result.after.accuracy > 0.9


@every_head
@pytest.mark.parametrize("count", [1, 2, 10])
def test_a_handful_of_labelled_rows_gives_a_usable_model(method, count):
    result = PROBLEM.repair(method=method, attributes=only(HELD_OUT[:count]))
    assert result.after.accuracy > 0.75


@every_head
def test_attributes_that_put_no_row_in_a_group_are_refused(method):
    apart = {"a": only(HELD_OUT[:50]), "b": only(HELD_OUT[50:100])}
    for attributes, grouping in [(None, "crossed"), (apart, "crossed"), ([0] * 900, "membership")]:
        with pytest.raises(wg.InputError, match="held-out row"):
            PROBLEM.repair(method=method, attributes=attributes, grouping=grouping)


def test_a_penalty_of_zero_is_refused():
    with pytest.raises(wg.InputError, match="penalty"):
        GroupBalanced(penalty=[1e-3, 0])
