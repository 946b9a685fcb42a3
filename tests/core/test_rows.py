import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from worstgroup.core.columns import Column
from worstgroup.core.rows import Rows


@given(st.lists(st.integers(0, 5), min_size=1, max_size=8))
def test_all_that_belongs_to_a_row_is_sliced_together(places):
    own, places = np.arange(6), np.array(places)
    rows = Rows(
        own % 2, ("a", "b"), own[:, None], np.outer(own, [1, 2]), own < 3,
        {"site": Column(tuple(own), own)}, weights=own / 2, subjects=own // 2,
    ).take(places)  # fmt: skip
    assert rows.attributes["site"].to_list() == places.tolist()
    assert set(rows.attributes["site"].values) == set(places)
    found = (
        rows.labels,
        rows.features[:, 0],
        rows.logits[:, 1],
        rows.is_adapt,
        rows.weights,
        rows.subjects,
    )
    np.testing.assert_array_equal(
        found, (places % 2, places, 2 * places, places < 3, places / 2, places // 2)
    )
