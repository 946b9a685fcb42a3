"""One table in Parquet: a file, a folder of parts, or a pattern such as `logs/*/part-*.parquet`."""

import glob
import json
import re
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from worstgroup.core.errors import InputError

PARQUET = (".parquet", ".pq")
_UNNAMED_INDEX = re.compile(r"__(index_level_\d+|null_dask_index)__")


def parquet_files(path: Path) -> list[Path]:
    """The table's files. There are none if it is no such table, as a feature store is not."""
    if path.is_dir():
        files = _visible(path.rglob("*"), len(path.parts))
        files = [] if any(file.name == "rows.parquet" for file in files) else files
    elif path.exists():
        files = [path]
    else:
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207, it may be absolute
        files = _visible(matches, len(_fixed_part(path).parts))
    return files if all(file.suffix.lower() in PARQUET for file in files) else []


def scan_parquet(path: Path) -> pl.LazyFrame:
    """Subfolders such as `month=1` give columns."""
    if any((_fixed_part(path) / log).is_dir() for log in ("_delta_log", ".hoodie")):
        raise InputError(
            f"{path} is a Delta or Hudi table, whose Parquet files also hold deleted rows. Export "
            "it as one Parquet file or, in Python, pass polars.scan_delta(path)."
        )
    files = parquet_files(path) or [path]
    table = pl.scan_parquet(files, glob=False, hive_partitioning=not path.is_file())
    return table.drop(name for name in table.collect_schema() if _UNNAMED_INDEX.fullmatch(name))


def stored_index(path: Path) -> list[str]:
    """The columns that were a pandas frame's named index, and so are not features."""
    files = parquet_files(path)
    about = json.loads(pl.read_parquet_metadata(files[0]).get("pandas", "{}")) if files else {}
    names = (name for name in about.get("index_columns", ()) if isinstance(name, str))
    return [name for name in names if not _UNNAMED_INDEX.fullmatch(name)]


def _fixed_part(path: Path) -> Path:
    """The path itself or, of a pattern, the folder in which it starts."""
    return next((each for each in (path, *path.parents) if each.exists()), Path())


def _visible(paths: Iterable[Path], depth: int) -> list[Path]:
    """The files, less those such as _SUCCESS, which writers leave beside the parts."""
    shown = (path for path in paths if not any(name[0] in "._" for name in path.parts[depth:]))
    return sorted(filter(Path.is_file, shown))
