"""SubpopBench's metadata files (Yang et al. 2023), which also cover CheXpert."""

from pathlib import Path

import polars as pl

from worstgroup.core.errors import InputError, listing
from worstgroup.data.layouts import base, multinli

# Where SubpopBench's loaders look for images, from the metadata's folder.
_IMAGE_FOLDERS = ("waterbird_complete95_forest2water2", "img_align_celeba")
_TYPES = {"filename": pl.String, "split": pl.String, "y": pl.Int64, "a": pl.Int64}


def read(path: Path) -> base.Source | None:
    file = _metadata(path)
    if file is None:
        return None
    rows = base.with_named_split(base.read_columns(file, _TYPES))
    if "multinli" in file.name:
        rows = rows.with_columns(pl.col("y").replace_strict(multinli.CLASSES, default=None))
        pairs = multinli.sentence_pairs(file, rows["y"], _positions(file, rows))
        return base.Source(rows, "text", pairs, "y", ("a",))
    if "civilcomments" in file.name:
        return base.Source(rows, "text", _comments(file, _positions(file, rows)), "y", ("a",))
    folders = (file.parent / name for name in _IMAGE_FOLDERS)
    folder = next(filter(Path.is_dir, folders), file.parent)
    return base.Source(rows, "image", base.image_paths(folder, rows["filename"]), "y", ("a",))


def _metadata(path: Path) -> Path | None:
    patterns = ("metadata*.csv", "subpop_bench_meta/metadata*.csv")
    files = [file for pattern in patterns for file in sorted(path.glob(pattern))]
    if path.is_file() and path.match(patterns[0]):
        files = [path]
    files = [file for file in files if base.header(file) >= _TYPES.keys()]
    default = [file for file in files if file.name == "metadata_civilcomments_fine.csv"]
    if len(files) > 1 and not default:
        raise InputError(f"{path} holds {listing(f.name for f in files)}. Name one of the files.")
    return next(iter(default or files), None)


def _positions(file: Path, rows: pl.DataFrame) -> pl.Series:
    positions = rows["filename"].cast(pl.UInt32, strict=False)
    if positions.null_count():
        raise InputError(f"'filename' in {file} must hold row numbers. Generate the file again.")
    return positions


def _comments(metadata: Path, positions: pl.Series) -> list[tuple[str, ...]]:
    file = metadata.with_name(metadata.name.removeprefix("metadata_"))
    if not file.is_file():
        raise InputError(f"{metadata} holds no text. Put SubpopBench's {file.name} beside it.")
    comments = base.read_columns(file, {"comment_text": pl.String})["comment_text"]
    if (positions >= len(comments)).any():
        raise InputError(f"{metadata} names rows that {file.name} lacks. Generate both again.")
    return base.texts([comments[positions]])
