"""Read a spreadsheet as a grid of text cells, so that it is cleaned as a CSV file is."""

from pathlib import Path

import numpy as np
import polars as pl

from worstgroup.core.errors import InputError, warn
from worstgroup.data.grid import Grid


def read_sheet(path: Path) -> Grid:
    """The visible sheet with the most cells: a cover sheet or notes often come first."""
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        sheets = [
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in book.sheet_names
        ]
        filled = [sheet for sheet in sheets if sheet.visible == "visible" and sheet.width]
        if not filled:
            raise InputError(f"{path} has no rows of data. Save a header with rows below it.")
        sheet = max(filled, key=lambda sheet: sheet.height * sheet.width)
        frame = pl.DataFrame(sheet)
    except fastexcel.FastExcelError as error:
        raise InputError(
            f"Cannot read {path} as a spreadsheet ({str(error).splitlines()[0]}). Save it again "
            "as .xlsx, without a password, or as CSV."
        ) from error
    if len(filled) > 1:
        warn(
            f"{path} has {len(filled)} sheets, and the largest, {sheet.name!r}, is read. To use "
            "another, save it as a file of its own."
        )
    by_row = np.arange(frame.width * frame.height).reshape(frame.width, -1).T.ravel()
    cells = pl.concat(frame.get_columns()).gather(by_row)
    cells = cells.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}")
    return Grid(path, cells, np.full(frame.height, frame.width), np.arange(frame.height) + 1)
