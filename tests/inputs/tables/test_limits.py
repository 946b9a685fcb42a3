"""A small file that asks for much memory is refused before the memory is taken."""

import gzip
import json

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import worstgroup as wg
from worstgroup.inputs.tables import limits
from worstgroup.inputs.tables.files import read_table


def workbook(path, stray):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([("a", "b"), (1, 2), (3, 4)]):
            sheet.write_row(row, 0, cells)
        book.add_worksheet().write(stray, "x") if stray == "ZZ900000" else sheet.write(stray, "x")
    return path


@pytest.mark.parametrize("stray", ["XFD9000", "ZZ900000"])
def test_a_far_cell_in_any_sheet_is_named(stray, tmp_path):
    with pytest.raises(wg.InputError, match=stray):
        read_table(workbook(tmp_path / "t.xlsx", stray))


def test_a_note_beside_the_table_is_no_obstacle(tmp_path):
    assert read_table(workbook(tmp_path / "t.xlsx", "AZ2"))["b"].to_list() == [2, 4]


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"k":', "}")])
def test_json_nests_up_to_the_limit(opening, closing, tmp_path):
    def read(depth):
        (tmp_path / "t.jsonl").write_text(f'{{"a":{opening * depth}1{closing * depth}}}\n' * 2)
        return read_table(tmp_path / "t.jsonl")

    assert len(read(limits.MAX_DEPTH)) == 2
    for depth in (limits.MAX_DEPTH + 1, 100_000):
        with pytest.raises(wg.InputError, match="deep"):
            read(depth)


def test_json_rows_that_share_no_key(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps([{f"k{i}": 1} for i in range(20_000)]))
    with pytest.raises(wg.InputError, match="same keys"):
        read_table(tmp_path / "t.json")


@pytest.mark.parametrize("name", ["t.csv.gz", "t.jsonl.gz", "t.npz"])
def test_a_file_that_unpacks_to_too_much(name, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 10**6)
    (tmp_path / name).write_bytes(gzip.compress(b"1\n" * 10**6))
    np.savez_compressed(tmp_path / "t.npz", y=np.zeros(10**6))
    with pytest.raises(wg.InputError, match="unpacks to"):
        read_table(tmp_path / name)


def test_parquet_is_counted_before_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 10)
    pl.DataFrame({"a": range(6), "b": range(6)}).write_parquet(tmp_path / "t.parquet")
    with pytest.raises(wg.InputError, match="12 cells"):
        read_table(tmp_path / "t.parquet")
