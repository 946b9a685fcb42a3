import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from worstgroup.core.columns import Column
from worstgroup.core.groups import Grouping, GroupKey, Groups, cross

LABELS = Column(("cat", "dog"), np.array([0, 0, 1, 1]))
CHANCES = {
    "old": np.array([[0.9, 0.1], [0.2, 0.8], [1.0, 0.0], [0.4, 0.6]]),
    "wet": np.array([[0.3, 0.7], [0.0, 1.0], [0.75, 0.25], [0.1, 0.9]]),
}
COLUMNS = {name: Column(("no", "yes"), p.argmax(axis=1)) for name, p in CHANCES.items()}


def shares(groups):
    return dict(zip([key.name for key in groups.keys], groups.membership.toarray(), strict=True))


@pytest.mark.parametrize("by_class", [True, False])
@pytest.mark.parametrize("kind", ["crossed", "separate", "membership"])
def test_certain_chances_give_the_hard_groups(kind, by_class):
    grouping = Grouping(kind, by_class)
    certain = {name: np.eye(2)[column.codes] for name, column in COLUMNS.items()}
    soft, hard = grouping.form_soft(LABELS, COLUMNS, certain), grouping.form(LABELS, COLUMNS)
    assert soft.keys == hard.keys
    assert_array_equal(soft.membership.toarray(), hard.membership.toarray())


def test_crossed_shares_multiply_and_stay_within_the_class():
    groups = Grouping().form_soft(LABELS, COLUMNS, CHANCES)
    assert_allclose(shares(groups)["class cat, old = no, wet = yes"], [0.63, 0.2, 0, 0])
    assert_allclose(groups.membership.sum(axis=0), 1)


def test_two_spellings_of_a_flag_add_up():
    column = Column(("1", "no", "yes"), np.array([0, 1, 2, 1]))
    probabilities = np.array([[0.5, 0.2, 0.3], [0, 1, 0], [0, 0, 1], [0.1, 0.8, 0.1]])
    groups = Grouping("membership", False).form_soft(
        LABELS, {"old": column}, {"old": probabilities}
    )
    assert_allclose(groups.membership.toarray(), [[0.8, 0, 1, 0.2], [0.2, 1, 0, 0.8]])


def test_means_are_weighted_by_the_shares_and_members_are_the_likely_rows():
    groups = Grouping("separate", False).form_soft(LABELS, COLUMNS, CHANCES)
    values = np.array([1.0, 2, 4, 8])
    columns = np.hstack(list(CHANCES.values())).T
    assert_allclose(groups.means(values), [np.average(values, weights=w) for w in columns])
    assert [rows.tolist() for rows in groups.members()] == [[0, 2], [1, 3], [2], [0, 1, 3]]
    assert groups.strata().tolist() == [0, 1, 2, 1]


def test_a_group_with_less_than_a_rows_worth_is_not_usable():
    groups = Grouping().form_soft(LABELS, {"old": COLUMNS["old"]}, CHANCES)
    assert list(shares(groups.usable())) == ["class cat, old = no", "class dog, old = no"]


@pytest.mark.parametrize(
    ("codes", "added"),
    [([0, -1, -1, 0], []), ([0, -1, -1, -1], ["dog"]), ([-1] * 4, ["cat", "dog"])],
)
def test_covering_adds_only_the_classes_that_are_in_no_group(codes, added):
    groups = Groups.from_codes([GroupKey("mine")], np.array(codes)).usable()
    assert groups.covering(cross(LABELS, {})).keys == (*groups.keys, *map(GroupKey, added))
