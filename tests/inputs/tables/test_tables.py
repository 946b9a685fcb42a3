import csv
import gzip
import json
from datetime import datetime

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from kinds import warns
from polars.testing import assert_frame_equal

import worstgroup as wg
from worstgroup.core.errors import MAX_COLUMNS
from worstgroup.inputs.stores.store import open_data
from worstgroup.inputs.tables.column_types import with_iso_dates
from worstgroup.inputs.tables.files import (
    find_column,
    read_cells,
    read_table,
    write_table,
)
from worstgroup.inputs.tables.parquet import stored_index

CLEAN = pl.DataFrame(
    {
        "id": [f"{i:03}" for i in range(40)],
        "region": ["NA", "Zürich", "São Tomé", "Cœur d’Alène"] * 10,
        "age": [None, *range(20, 59)],
        "score": [(i + 0.5) / 100 for i in range(40)],
    }
).with_columns(pl.col("score").round(3))


def text(separator=",", end="\n", cell=str, blank=""):
    rows = [CLEAN.columns, *CLEAN.rows()]
    return "".join(separator.join(blank if v is None else cell(v) for v in r) + end for r in rows)


def comma(value):
    return str(value).replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name)

    return read


VARIANTS = {
    **{f"separator {s!r}": text(s) for s in ",;\t|"},
    **{f"line end {e!r}": text(end=e) for e in ("\r\n", "\r", "\r\r\n", ",\n", "\n,,,\n")},
    **{e: text().encode(e) for e in ("utf-8-sig", "utf-16", "cp1252")},
    **{f"marker {m}": text(blank=m) for m in ("NA", "#N/A", "null", "-", "nan")},
    "stated separator": "sep=;\n" + text(";"),
    "decimal commas": text(";", cell=comma),
    "quoted decimal commas": text(cell=lambda v: f'"{comma(v)}"'),
    "title": "Results, May 2024\n\n" + text(";", cell=comma),
    "padded title": "Results,,,\nby,me,,\n,,,\n" + text(),
    "title with commas": "Results, May 3, 2024\nby\tme\n" + text("\t"),
    "long preamble": "Exported by the registry\n" * 12 + text(";"),
    "spaces": text(cell=lambda v: f" {v}\xa0"),
    "spaces around quotes": text(cell=lambda v: f' "{v}" '),
    "empty column": text(cell=lambda v: f",{v}", blank=","),
    "percent": text(cell=lambda v: f"{v * 100:.1f} %" if isinstance(v, float) else str(v)),
    "letter case": text().replace("Zürich", "ZÜRICH", 3),
    "full stop": text().replace("Zürich", "Zürich.", 1),
    "totals": text() + "Total,,1521,8.0\n",
    "repeated header": text() + "id,region,age,score\n",
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_messy_file_reads_as_the_clean_one(name, read):
    assert_frame_equal(read(VARIANTS[name]), CLEAN, check_exact=True)


def test_gzip_and_json_lines_read_as_the_clean_file(read):
    assert_frame_equal(read(gzip.compress(text().encode()), "t.csv.gz"), CLEAN)
    lines = "\r\n".join(json.dumps(row) for row in CLEAN.to_dicts()).replace("null", "NaN")
    assert_frame_equal(read(lines, "t.jsonl"), CLEAN)
    assert_frame_equal(read(json.dumps(CLEAN.to_dicts(), indent=1), "t.json"), CLEAN)


def test_a_spreadsheet_with_a_cover_and_a_title_reads_as_the_clean_file(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        book.add_worksheet().write(0, 0, "Notes")
        sheet = book.add_worksheet()
        sheet.write(1, 1, "Results")
        for i, row in enumerate([CLEAN.columns, *CLEAN.rows()]):
            sheet.write_row(i + 3, 1, row)
    assert_frame_equal(read_table(tmp_path / "t.xlsx"), CLEAN)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a;b\n1,5;2,5\n1,4;3,3\n", [1.5, 1.4]),
        ("a;b\n1.234;2,5\n12;3,3\n", [1234, 12]),
        ("a;b\n1,234;2,5\n12;3,3\n", [1.234, 12]),
        ('a,b\n"1,234",2.5\n12,3\n', [1234, 12]),
        ("a,b\n1.234,x\n2.345,y\n", [1.234, 2.345]),
        ('a,b\n"$1,234.50",x\n−2,y\n', [1234.5, -2]),
        ("a;b;c\n" + "x, y, z, w;1;2\n" * 9, ["x, y, z, w"] * 9),
        ("a\n1\n2\n", [1, 2]),
        ("Results, May\nb;a\n" + "x;0,5\n" * 9, [0.5] * 9),
        ("a,b\n" + '"it\'s; so | good\nor; not",1\n' * 9, ["it's; so | good\nor; not"] * 9),
        ('a,b\n5" nail,1\nx,2\n', ['5" nail', "x"]),
        ("a,b\n3.1,x\n3.10,x\n3.1.2,x\n", ["3.1", "3.10", "3.1.2"]),
        ("a,b\nyes,1\nno,2\n", ["yes", "no"]),
        (",a\n0,x\n1,y\n", ["x", "y"]),
        ("a\tb\n" + "x, y, z\t2\nx\t1\n" * 9, ["x, y, z", "x"] * 9),
        ("a,b\n" + "x|y|z,2\nx,1\n" * 9, ["x|y|z", "x"] * 9),
    ],
)
def test_values_follow_the_conventions_of_their_file(content, expected, read):
    assert read(content)["a"].to_list() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n12,x\n"1,234",y\n', r"line 3.*'1,234'.*thousands"),
        ("a;b\n1.234;x\n12;y\n", r"line 2.*'1.234'"),
        ("a;b\n1.5;x\n2.5;x\n1,5;y\n", r"line 4.*'1,5'.*alike"),
        ("a,b\n5%,x\n7,y\n", r"line 3.*'7'.*alike"),
        (text().replace(",30,", ",3O,"), r"line 13.*'age'.*'3O'"),
        (text().replace(",30,", ","), r"line 13.*3 cells"),
        (text().replace(",30,", ",3,0,"), r"line 13.*5 cells"),
        (text().replace("0.115", '"0.115'), r"line 13.*quote"),
        ("", "no rows"),
        ("a,b\n", "no rows"),
        (bytes(range(256)), "not text"),
        ("a," * MAX_COLUMNS + "a\n" + "1," * MAX_COLUMNS + "1\n", "limit"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_doubtful_file_is_refused_with_its_cause(content, message, read):
    with pytest.raises(wg.InputError, match=message):
        read(content)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "npz", "jsonl", "csv.gz"])
def test_a_file_that_is_not_what_its_suffix_says_is_named(suffix, read):
    with pytest.raises(wg.InputError, match=f"t.{suffix}"):
        read(text(), f"t.{suffix}")


def test_a_json_number_too_long_for_an_integer_keeps_its_digits(read):
    assert read(f'{{"a": {10**30}}}\n{{"a": 1}}', "t.jsonl")["a"].to_list() == [str(10**30), "1"]


def test_a_word_among_codes_is_kept_and_reported(read):
    with warns("word-among-numbers"):
        assert read("a\n" + "1\n2\n" * 10 + "3+\n")["a"].n_unique() == 3


def test_letters_that_differ_in_case_stay_apart_unless_one_is_a_slip(read):
    with warns("spellings-kept-apart"):
        assert read("c\n" + "a\nA\n" * 20)["c"].n_unique() == 2
    with warns("spellings-merged"):
        assert read("c\nm\n" + "M\nF\n" * 30)["c"].n_unique() == 2


def test_a_name_that_two_columns_share_picks_neither(read):
    table = read("y,y,x,x\n1,2,3,3\n")
    assert table.columns == ["y (1)", "y (2)", "x"]
    with pytest.raises(wg.InputError, match=r"y \(1\)"):
        find_column(table, "y")


def test_long_comments_survive(tmp_path):
    comments = [f'{i}; "so", | a\tb;\r\n\n' * (20_000 if i == 3 else i) + "end" for i in range(30)]
    table = pl.DataFrame({"comment": comments, "label": range(30)})
    limit = csv.field_size_limit()
    write_table(table, tmp_path / "t.csv")
    assert_frame_equal(read_table(tmp_path / "t.csv"), table)
    assert csv.field_size_limit() == limit


FORMULAS = pl.DataFrame(
    {"=name": ["=1+1", "@x", "-a", "+b", "'=c", "\t=d", "-1", "'e", None], "n": range(-4, 5)}
)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "jsonl"])
@pytest.mark.parametrize("table", [CLEAN, FORMULAS])
def test_what_is_written_reads_back(table, suffix, tmp_path):
    write_table(table, tmp_path / f"t.{suffix}")
    assert_frame_equal(read_table(tmp_path / f"t.{suffix}"), table, check_exact=True)


def test_no_cell_of_a_csv_is_a_formula_and_numbers_are_untouched(tmp_path):
    write_table(FORMULAS.cast({"=name": pl.Categorical}), tmp_path / "t.csv")
    cells = [c for row in csv.reader((tmp_path / "t.csv").read_text().splitlines()) for c in row]
    assert {c for c in cells if c.startswith(tuple("=+-@\t"))} == {"-1", "-2", "-3", "-4"}


def test_an_unknown_suffix_is_not_written(tmp_path):
    with pytest.raises(wg.InputError, match=r"\.csv"):
        write_table(CLEAN, tmp_path / "t.xlsx")
    assert not list(tmp_path.iterdir())


def test_an_archive_gives_features_and_scores_by_name(tmp_path):
    features, logits = np.ones((4, 5)), np.eye(3)[[0, 1, 2, 2]] - 0.5
    np.savez(tmp_path / "t.npz", features=features, logits=logits, y=np.array(list("abca")))
    data = open_data(tmp_path / "t.npz")
    np.testing.assert_array_equal(data.features, features)
    assert wg.audit(data.rows["y"], data.rows.select("logits")).accuracy == 0.75


def test_an_archive_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "t.npz", y=np.array(["a", None]))
    with pytest.raises(wg.InputError, match="pickle"):
        open_data(tmp_path / "t.npz")


def test_a_sheet_does_not_guess_at_points_beside_decimal_commas(tmp_path):
    pl.DataFrame({"a": ["2.887", "12"], "b": ["0,5", "1"]}).write_excel(tmp_path / "t.xlsx")
    with pytest.raises(wg.InputError, match=r"line 2.*'2.887'"):
        read_table(tmp_path / "t.xlsx")


def test_an_archives_bytes_that_are_not_utf_8_are_spelled_out(tmp_path):
    np.savez(tmp_path / "t.npz", y=np.array(["é".encode(), b"\xff"]))
    assert open_data(tmp_path / "t.npz").rows["y"].to_list() == ["é", "\\xff"]


@pytest.mark.parametrize(
    "names", [("AA", "Aa", "aa"), ("AABB", "AaBb", "aabb"), ("C/C", "C/c"), ("xK3", "Xk3")]
)
def test_rare_genotypes_and_codes_stay_apart(names, read):
    assert set(read("\n".join(["c", *[names[0]] * 200, *names]))["c"]) == set(names)


def test_a_value_named_total_is_no_row_of_totals(read):
    assert len(read("knee,age\ntotal,61\npartial,70\ntotal,58\n")) == 3


def test_cells_are_kept_as_pandas_reads_them(tmp_path):
    pd = pytest.importorskip("pandas")
    (path := tmp_path / "t.csv").write_text('a,b\n east ,"x, "\n\'-a," , ""y"" ,"\nNA,01\n')
    expected = pd.read_csv(path, dtype=str, keep_default_na=False).to_numpy().tolist()
    assert list(map(list, read_cells(path).rows.rows())) == expected


def test_a_sheet_keeps_every_digit(tmp_path):
    table = pl.DataFrame({"a": [3e-12, 1.23456789012e-5, 7.0], "b": ["007", "3.10", "x"]})
    table.write_excel(tmp_path / "t.xlsx")
    assert_frame_equal(read_table(tmp_path / "t.xlsx"), table, check_exact=True)


def test_the_index_of_a_pandas_frame_is_told_from_its_columns(tmp_path):
    pd = pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    index = pd.MultiIndex.from_arrays([[5, 2, 9], list("abc")], names=[None, "visit"])
    pd.DataFrame({"x": [1, 2, 3]}, index).to_parquet(path := tmp_path / "t.parquet")
    assert (read_table(path).columns, stored_index(path)) == (["x", "visit"], ["visit"])


def test_a_partitioned_folder_is_one_table(tmp_path):
    CLEAN.write_parquet(folder := tmp_path / "visits", partition_by="age")
    (folder / "_SUCCESS").touch()
    assert_frame_equal(read_table(folder).sort("id").select(CLEAN.columns), CLEAN)
    (folder / "_delta_log").mkdir()
    with pytest.raises(wg.InputError, match="Delta"):
        read_table(folder)


@pytest.mark.parametrize("time", ["", " %H:%M", " %I:%M:%S %p"])
@pytest.mark.parametrize(
    "day", ["%d/%m/%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d", "%m/%d/%y", "%d-%b-%Y", "%B %d, %Y"]
)
def test_dates_are_respelled_as_they_were_meant(day, time):
    moments = [datetime(2024, 1, 31, 15, 4), datetime(2023, 2, 3, 0, 30)]
    texts = pl.Series([*(each.strftime(day + time) for each in moments), None])
    expected = [str(each if time else each.date()) for each in moments]
    assert with_iso_dates(texts, texts.is_not_null()).to_list() == [*expected, None]


@pytest.mark.parametrize("texts", [["31/01/2024", "01/31/2024"], ["12 apples 2024"], ["45/45/45"]])
def test_what_is_no_column_of_dates_is_left_alone(texts):
    column = pl.Series(texts)
    assert with_iso_dates(column, column.is_not_null()).to_list() == texts


def test_a_folder_of_stores_is_no_table(tmp_path):
    for name in ("seed-0", "seed-1"):
        (tmp_path / name).mkdir()
        CLEAN.write_parquet(tmp_path / name / "rows.parquet")
    with pytest.raises(wg.InputError):
        read_table(tmp_path)
