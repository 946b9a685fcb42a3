"""Limits on a table's size, checked before it is unpacked. docs/formats.md lists them."""

import gzip
import re
import zipfile
from pathlib import Path
from typing import Any

from worstgroup.core.errors import MAX_COLUMNS, InputError, require_at_most

MAX_TEXT_BYTES = 16 * 2**30
MAX_CELLS = 4_000_000_000
MAX_EMPTY_CELLS = 50_000_000
MAX_DEPTH = 50
# A packed file may always unpack to this many bytes, and beyond that to a multiple of its size.
ALWAYS_UNPACKED, MAX_PACKING = 2**28, 100

_USE_A_STORE = "Take a sample of the rows, or put the features in a store."
_CELL_ADDRESS = re.compile(rb"""\sr=["']([A-Z]{1,3})(\d{1,10})["']""")


def require_shape(path: Path, rows: int, columns: int) -> None:
    require_at_most(columns, MAX_COLUMNS, f"columns in {path}", "Reduce the features first.")
    require_at_most(rows * columns, MAX_CELLS, f"cells in {path}", _USE_A_STORE)


def require_few_empty(path: Path, empty_cells: int, advice: str) -> None:
    """Cells that a file leaves out take no room in it, but do in memory."""
    require_at_most(empty_cells, MAX_EMPTY_CELLS, f"empty cells in {path}", advice)


def text_bytes(path: Path) -> bytes:
    """A text file's contents, unpacked if it is gzipped."""
    require_at_most(path.stat().st_size, MAX_TEXT_BYTES, f"bytes in {path}", _USE_A_STORE)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    with gzip.open(path) as file:
        # Seeking unpacks without keeping anything.
        _require_unpacked(path, file.seek(min(_room(path), MAX_TEXT_BYTES) + 1), "Unpack it first.")
        require_at_most(file.tell(), MAX_TEXT_BYTES, f"bytes or more in {path}", _USE_A_STORE)
        file.seek(0)
        return file.read()


def require_archive_size(path: Path, advice: str) -> None:
    with zipfile.ZipFile(path) as archive:
        _require_unpacked(path, sum(part.file_size for part in archive.infolist()), advice)


def require_workbook_size(path: Path) -> None:
    """The reader fills the rectangle up to a sheet's last cell, and aborts if memory runs out."""
    if not zipfile.is_zipfile(path):  # an .xls sheet has only 65,536 × 256 cells
        return
    require_archive_size(path, "Save the sheet as CSV.")
    with zipfile.ZipFile(path) as archive:
        for name in (name for name in archive.namelist() if "worksheets/" in name):
            height, last, filled = 0, b"", 0
            for cell in _CELL_ADDRESS.finditer(archive.read(name)):
                height, last = max(height, int(cell[2])), max(last, cell[1].rjust(3))
                filled += 1
            width = sum((letter - 64) * 26**k for k, letter in enumerate(last.strip()[::-1]))
            corner = f"{last.strip().decode()}{height}"
            advice = f"A sheet reaches to {corner}. Delete the rows and columns beyond the table."
            require_few_empty(path, height * width - filled, advice)


def require_shallow(path: Path, values: list[Any]) -> None:
    """Of the values of one JSON key. Polars overflows its stack on deep ones."""
    for _ in range(MAX_DEPTH + 1):
        if not (nested := [value for value in values if isinstance(value, list | dict)]):
            return
        values = [v for each in nested for v in (each.values() if isinstance(each, dict) else each)]
    raise too_deep(path)


def too_deep(path: Path) -> InputError:
    return InputError(
        f"{path} nests lists or objects more than {MAX_DEPTH} deep, which is the limit. Leave that "
        "field out."
    )


def _room(path: Path) -> int:
    return max(ALWAYS_UNPACKED, MAX_PACKING * path.stat().st_size)


def _require_unpacked(path: Path, size: int, advice: str) -> None:
    if size > _room(path):
        raise InputError(
            f"{path} unpacks to more than {_room(path):,} bytes, which is the limit for a file of "
            f"its size. {advice}"
        )
