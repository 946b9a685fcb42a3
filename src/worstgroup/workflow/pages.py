"""Write a report to a file of its own."""

from os import PathLike
from pathlib import Path

from worstgroup.data.files import require_own_file, writing_file

_MARK = "<b>worstgroup</b> ·".encode()
_MARK_WITHIN = 1 << 16


def require_page_place(path: Path, *, overwrite: bool = False) -> None:
    require_own_file(path, is_report, overwrite=overwrite)


def write_page(page: str, path: str | PathLike[str], *, overwrite: bool = False) -> None:
    require_page_place(Path(path), overwrite=overwrite)
    with writing_file(Path(path)) as file:
        file.write_bytes(page.encode())


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(_MARK_WITHIN)
