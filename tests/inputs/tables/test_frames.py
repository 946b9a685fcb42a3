import pandas as pd
import pytest

import worstgroup as wg
from worstgroup.inputs.tables.files import as_polars


def test_a_dict_of_pandas_columns_keeps_its_blanks():
    table = as_polars({"text": pd.Series(["a", None], dtype="category")}, "data")
    assert table["text"].to_list() == ["a", None]


@pytest.mark.parametrize(
    ("other", "cause"), [([0], "2 rows but"), (pd.Series([0, 1], [1, 0]), "indexes")]
)
def test_columns_that_do_not_line_up_are_refused(other, cause):
    with pytest.raises(wg.InputError, match=cause):
        as_polars({"text": pd.Series(["a", "b"]), "y": other}, "data")
