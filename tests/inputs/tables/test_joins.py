import polars as pl
import pytest
from kinds import warns

import worstgroup as wg
from worstgroup.inputs.tables.files import read_cells
from worstgroup.inputs.tables.joins import joined

DATA = "id,y\n007,0\n7,1\n12,0\n"


@pytest.fixture
def join(tmp_path):
    def join(groups, id_name=None, data=DATA):
        (tmp_path / "data.csv").write_text(data)
        path = tmp_path / ("groups.csv" if isinstance(groups, str) else "groups.parquet")
        path.write_text(groups) if isinstance(groups, str) else groups.write_parquet(path)
        return joined(read_cells(tmp_path / "data.csv"), path, id_name).rows["side"].to_list()

    return join


@pytest.mark.parametrize(
    ("groups", "id_name"),
    [
        ("id,side\n12,c\n007,a\n7,b\n", "id"),
        ("side;ID\nc;12\nz;99\na;007\nb;7\nb;7\n", None),
        ("y,id,side\n0,12,c\n0,007,a\n1,7,b\n", "id"),
        ("side\na\nb\nc\n", None),
        ("side, id\nc, 12\na, 007\nb, 7\n", "id"),
    ],
)
def test_each_row_gets_its_own_value(groups, id_name, join):
    assert join(groups, id_name) == ["a", "b", "c"]


@pytest.mark.parametrize("ids", [[2, 1], [2.0, 1.0], ["2", "1"]])
def test_ids_match_across_formats_and_one_id_may_have_several_rows(ids, join):
    groups = pl.DataFrame({"id": ids, "side": ["b", "a"]})
    assert join(groups, data="id,y\n1,0\n2,0\n1,1\n") == ["a", "b", "a"]


def test_rows_that_the_file_lacks_are_blank_and_counted(join):
    with warns("unmatched-rows") as messages:
        assert join("id,side\n12,c\n") == [None, None, "c"]
    assert "2 of" in messages[0]


@pytest.mark.parametrize(
    ("groups", "id_name", "message"),
    [
        ("side\na\nb\nc\n", "id", "do not both have the column 'id'"),
        ("case,side\n1,a\n2,b\n3,c\n", "case", "do not both have the column 'case'"),
        ("id,y,side\n12,0,c\n", None, "ids="),
        ("y,side\n0,a\n1,b\n0,c\n", "id", "ids="),
        ("y,side\n0,a\n1,b\n0,c\n", None, "different rows for '0'"),
        ("id,y,side\n12,1,c\n", "id", "'y' differs"),
        ("id,side\nr1,a\n", "id", "share no value"),
        ("id,side\n07,a\n12,c\n", "id", "'07' where the data has '007'"),
        ("case,side\n12,c\n007,a\n7,b\n", None, "another order"),
        ("side\na\nb\n", None, "2 rows but the data has 3"),
    ],
)
def test_an_unclear_match_is_refused(groups, id_name, message, join):
    with pytest.raises(wg.InputError, match=message):
        join(groups, id_name)
