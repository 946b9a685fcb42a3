import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from worstgroup.methods.ssa.pseudo_labels import accept

# Group 1 has the fewest labelled rows, 2, and two rows at or above 0.95: the budget is 4.
LABELLED = np.array([3, 2, 9, 0])
GROUPS = np.array([0, 0, 0, 1, 1, 1, 2, 2, 3, 3])
CONFIDENCE = np.array([0.97, 0.99, 0.98, 0.95, 0.94, 0.96, 1.0, 0.99, 0.6, 0.7])


def test_adaptive_thresholds_on_a_worked_case():
    found = accept(GROUPS, CONFIDENCE, LABELLED)
    # Group 0 has room for one, group 2 for none, and group 3 for more than it has.
    assert np.flatnonzero(found.accepted).tolist() == [1, 3, 5, 8, 9]
    assert_array_equal(found.thresholds, [0.99, 0.95, np.nan, 0.6])


def test_a_fixed_threshold_ignores_the_labelled_counts():
    found = accept(GROUPS, CONFIDENCE, LABELLED, "fixed", 0.98)
    assert np.flatnonzero(found.accepted).tolist() == [1, 2, 6, 7]
    assert_array_equal(found.thresholds, [0.98] * 4)


def test_without_pseudo_labels_even_a_certain_row_is_refused():
    assert not accept(GROUPS, CONFIDENCE, LABELLED, "none").accepted.any()


def test_a_tie_for_the_smallest_group_goes_to_the_first():
    found = accept(np.array([0, 1, 1, 1]), np.array([0.96, 0.97, 0.98, 0.99]), np.array([2, 2]))
    assert found.accepted.tolist() == [True, False, False, True]


def test_saturated_confidences_do_not_overrun_the_budget():
    groups = np.repeat([0, 1], [3, 50])
    found = accept(groups, np.ones(53), np.array([1, 2]))
    assert np.bincount(groups[found.accepted]).tolist() == [3, 2]


@given(
    st.lists(st.integers(0, 6), min_size=4, max_size=4).filter(any),
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0.5, 0.8, 0.95, 0.97, 1])), max_size=40),
)
def test_each_group_fills_the_budget_with_its_most_confident_rows(labelled, rows):
    groups = np.array([group for group, _ in rows], dtype=int)
    confidence = np.array([level for _, level in rows], dtype=float)
    accepted = accept(groups, confidence, np.array(labelled)).accepted
    smallest = labelled.index(min(count for count in labelled if count))
    budget = labelled[smallest] + sum(g == smallest and level >= 0.95 for g, level in rows)
    for group, count in enumerate(labelled):
        ranked = sorted(confidence[groups == group], reverse=True)
        taken = sorted(confidence[accepted & (groups == group)], reverse=True)
        assert taken == ranked[: max(budget - count, 0)]
