import datetime as dt
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from worstgroup.core.notes import Note
from worstgroup.storage.digest import digest

LONG = np.arange(40_000.0).reshape(-1, 2)


@dataclass
class Holder:
    held: object


def test_digests_are_stored_and_so_never_change():
    frame = pl.DataFrame({"a": [1, None], "b": ["x", "é"], "c": [0.5, 2.0]})
    parts = (b"x", {"b": 1, "a": [None, 0.1]}, np.eye(2), frame, dt.date(2020, 1, 2))
    assert digest(*parts) == "f3ca295949ac888e394bfda31502554e5529f8fa0aa32a15733d319dce1cb2a6"


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        sparse.csr_array,
        pd.DataFrame,
        pl.DataFrame,
        lambda values: pl.Series(values),
        lambda values: pd.Series(values.ravel()).astype(str),
        lambda values: {"nested": [values]},
        lambda values: Holder(pl.DataFrame(values)),
    ],
)
def test_one_cell_in_the_middle_changes_the_digest(form):
    changed = LONG.copy()
    changed[17_000, 1] += 1
    assert digest(form(LONG)) == digest(form(LONG.copy())) != digest(form(changed))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.asfortranarray(LONG), LONG),
        (np.array(["a", "bc"]), np.array(["a", "bc"], "U9")),
        (pl.Series(["a", "b"], dtype=pl.Categorical), pl.Series(["a", "b"])),
        (pl.concat([pl.Series([1.0]), pl.Series([2.0])], rechunk=False), pl.Series([1.0, 2.0])),
        (sparse.coo_array(LONG), sparse.csc_matrix(LONG)),
        ({"a": 1, 2: None, True: {3, 4}}, {True: {4, 3}, 2: None, "a": 1}),
        ([np.int64(1), np.float64(0.5), np.array(2), Note("kind", "a")], (1, 0.5, 2, "a")),
    ],
)
def test_the_layout_of_equal_values_does_not_count(first, second):
    assert digest(first) == digest(second)


def test_values_that_json_or_text_would_merge_stay_apart():
    values = [None, np.nan, np.inf, -np.inf, 1, "1", np.zeros((2, 3)), np.zeros((3, 2))]
    assert len({digest(value) for value in values}) == len(values)
    assert digest(pl.DataFrame({"a": [1]})) != digest(pl.DataFrame({"b": [1]}))


@given(st.lists(st.binary(max_size=2), max_size=3), st.lists(st.binary(max_size=2), max_size=3))
def test_parts_do_not_run_together(first, second):
    assert (digest(*first) == digest(*second)) == (first == second)


def test_a_file_counts_by_its_contents(tmp_path):
    files = [Path(tmp_path, name) for name in "abc"]
    for file, text in zip(files, "xxy", strict=True):
        file.write_text(text)
    assert digest(files[0]) == digest(files[1]) != digest(files[2])
