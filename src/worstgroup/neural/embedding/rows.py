"""The rows that a network reads."""

from os import PathLike
from pathlib import Path
from typing import Any

from worstgroup.inputs.layouts.sources import Source, open_source, table_source
from worstgroup.inputs.tables.files import as_polars


def read_source(data: Any, **columns: str | None) -> Source:
    """Image paths in a frame start from the working folder."""
    if isinstance(data, str | PathLike):
        return open_source(data, **columns)
    return table_source(as_polars(data, "data"), Path(), **columns)
