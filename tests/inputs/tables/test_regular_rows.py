import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from worstgroup.inputs.tables.cells import regular_rows

HEADER = ["a", "b"]
PIECES = ["a", "b", "é", "", " ", " x", '"a"', '"x,y"', '"x""y"', '""', 'x"y', '"x\ny"', "x,y", "#"]
ROWS = st.tuples(*map(st.sampled_from, (PIECES, PIECES, ["\n", "\n", "\r\n", "\r", "\n\n"])))


@settings(max_examples=400)
@given(st.lists(ROWS, min_size=1, max_size=3))
def test_it_reads_what_the_csv_module_reads_or_declines(rows):
    body = "".join(f"{first},{second}{end}" for first, second, end in rows)
    frame = regular_rows(f"title\ra,b\n{body}".encode(), ",", 3, HEADER, [0, 1])
    if frame is not None:
        read = csv.reader(io.StringIO(body.rstrip("\r\n"), newline=""), skipinitialspace=True)
        expected = [[cell.strip() for cell in row] for row in read]
        assert [[(cell or "").strip() for cell in row] for row in frame.rows()] == expected
        assert HEADER not in expected and all(map(any, expected))


@pytest.mark.parametrize("width", [2, 2000])
@pytest.mark.parametrize("separator", ",;|\t")
def test_it_takes_an_ordinary_file(separator, width):
    header = ["", *map(str, range(1, width))]
    rows = [header, [f'"x{separator} y"', *"é" * (width - 1)], ["1"] * width]
    data = "".join(separator.join(row) + "\r\n" for row in rows).encode()
    assert regular_rows(data, separator, 2, header, [1]).rows() == [("é",), ("1",)]
