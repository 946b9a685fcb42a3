import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import worstgroup as wg
from worstgroup.core.splits import Splitter
from worstgroup.inputs.splits import read_split

strata = st.lists(st.integers(0, 4), min_size=20, max_size=200).map(np.array)


@given(strata, st.floats(0.05, 0.95))
def test_a_stratified_part_takes_its_share_of_every_stratum(labels, share):
    drawn, rest = Splitter(labels, np.random.default_rng(0)).part(np.arange(len(labels)), share)
    assert sorted([*drawn, *rest]) == list(range(len(labels)))
    miss = np.bincount(labels[drawn], minlength=5) - share * np.bincount(labels, minlength=5)
    assert np.abs(miss).max() <= 1 + 1e-9


@given(strata, st.integers(2, 5))
def test_folds_share_every_stratum_evenly(labels, count):
    folds = Splitter(labels, np.random.default_rng(0)).folds(count)
    assert all(np.ptp(np.bincount(folds[labels == s], minlength=count)) <= 1 for s in range(5))


@given(strata, st.booleans())
def test_the_default_split_puts_each_row_in_one_part(labels, training):
    split, _ = Splitter(labels, np.random.default_rng(0)).for_repair(None, needs_training=training)
    rows = [*split.train, *split.adapt, *split.val, *split.test]
    assert sorted(rows) == list(range(len(labels)))
    assert min(len(split.adapt), len(split.val), len(split.test)) > 0
    assert (len(split.train) > 0) == training


def test_common_spellings_are_read_and_blanks_are_in_no_part():
    split = read_split(["Train", "adapt", "validation", " TEST", None, "unused"])
    assert [part.tolist() for part in split] == [[0], [1], [2], [3]]


@pytest.mark.parametrize("split", [["train", "holdout"], [True, False]])
def test_other_marks_are_refused(split):
    with pytest.raises(wg.InputError, match="Mark each row"):
        read_split(split)
