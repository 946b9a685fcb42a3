"""Write a report to a file of its own."""

from os import PathLike
from pathlib import Path

from worstgroup.data.files import writing_file


def write_page(page: str, path: str | PathLike[str]) -> None:
    with writing_file(Path(path)) as file:
        file.write_bytes(page.encode())
