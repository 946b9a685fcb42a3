import numpy as np
import pandas as pd
import polars as pl
import pytest

import worstgroup as wg


def sizes(audit):
    return {tuple(group.attributes.values()): group.size for group in audit.groups}


def by_attributes(attributes, n, **options):
    return wg.audit(np.arange(n) % 2, np.zeros(n, int), attributes, by_class=False, **options)


@pytest.mark.parametrize("separator", ["_", ", ", "|", " "])
def test_values_that_would_collide_when_joined_stay_apart(separator):
    columns = {"label": [f"a{separator}b", "a"], "size": ["c", f"b{separator}c"]}
    assert sorted(sizes(by_attributes(columns, 2)).values()) == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "make", [pd.DataFrame, pl.DataFrame, dict, lambda d: np.column_stack([*d.values()])]
)
def test_several_columns_give_their_intersections(make):
    found = by_attributes(make({"a": list("xxxy"), "b": list("uuvv")}), 4)
    assert sizes(found) == {("x", "u"): 2, ("x", "v"): 1, ("y", "u"): 0, ("y", "v"): 1}


def test_a_continuous_attribute_is_refused_and_binning_is_one_option_away():
    age = {"age": np.random.default_rng(0).uniform(18, 90, 2000)}
    with pytest.raises(wg.InputError, match=r"bins=\{'age': 4\}"):
        by_attributes(age, 2000)
    assert list(sizes(by_attributes(age, 2000, bins={"age": 4})).values()) == [500] * 4


def test_an_edge_belongs_to_the_bin_above_it():
    found = by_attributes({"age": [29, 30, 49, 50, None]}, 5, bins={"age": [30, 50]})
    assert sizes(found) == {("< 30",): 1, ("[30, 50)",): 2, (">= 50",): 1, (None,): 1}


@pytest.mark.parametrize(
    ("bins", "message"),
    [
        ({"agee": 2}, "Did you mean 'age'"),
        ({"age": 1}, "at least 2"),
        ({"age": [50, 30]}, "rise"),
        ({"age": 2.5}, "rise"),
        ({"age": ["young", "old"]}, "only numbers"),
        ({"sex": 2}, "Only numbers"),
        (4, "bins must"),
    ],
)
def test_bad_bins_are_refused(bins, message):
    with pytest.raises(wg.InputError, match=message):
        by_attributes({"age": [20, 60], "sex": ["f", "m"]}, 2, bins=bins)
