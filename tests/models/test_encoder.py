import numpy as np
import pandas as pd
import polars as pl
import pytest
from synthetic import patients

from worstgroup.models.encoder import TableEncoder

TABLE = patients(200).select("age", "dose", "ward")


def test_numbers_are_standardised_and_text_is_one_hot_in_any_frame():
    frame = pd.DataFrame(TABLE.to_dict(as_series=False))
    numbers = frame[["age", "dose"]]
    standard = ((numbers - numbers.mean()) / numbers.std(ddof=0)).fillna(0)
    expected = np.column_stack([standard, frame.dose.isna(), pd.get_dummies(frame.ward)])
    for table in (TABLE, frame):
        np.testing.assert_allclose(TableEncoder.fit(table).transform(table), expected, atol=1e-5)


def test_a_row_is_encoded_by_column_name_whatever_its_neighbours():
    encoder = TableEncoder.fit(TABLE)
    alone = TABLE[:1].select("ward", "dose", "age")
    np.testing.assert_array_equal(encoder.transform(alone), encoder.transform(TABLE)[:1])
    assert not encoder.transform(alone.with_columns(ward=pl.lit("new")))[0, -3:].any()


def test_ids_free_text_and_constants_are_left_out():
    table = TABLE.with_row_index("patient_id").with_columns(
        note=pl.format("note {}", "patient_id"), year=2024
    )
    assert TableEncoder.fit(table).left_out == ("patient_id", "note", "year")


def test_every_spelling_of_a_kept_category_is_stored_and_no_other_value():
    table = pl.DataFrame({"ward": ["East"] * 5 + ["007"] * 5 + [" EAST", "once", None]})
    (column,) = TableEncoder.fit(table).columns
    assert (column.categories, column.spellings) == ((7.0, "east"), (" EAST", "007", "East"))


@pytest.mark.parametrize("values", [["AA", "Aa", "aa"], ["1.1", "1.10", "01.1"]])
def test_categories_that_differ_only_in_case_or_notation_stay_apart(values):
    table = pl.DataFrame({"kind": values * 10})
    assert np.array_equal(
        np.sort(TableEncoder.fit(table).transform(table)[:3].argmax(axis=1)), [0, 1, 2]
    )
