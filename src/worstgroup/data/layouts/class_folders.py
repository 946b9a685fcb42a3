"""Images in one folder a class, perhaps inside one folder a split."""

import os
from pathlib import Path

import polars as pl

from worstgroup.core.errors import warn
from worstgroup.data.layouts import base

_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    "adapt": "adapt",
}


def read(path: Path) -> base.Source | None:
    files = _images(path) if path.is_dir() else []
    is_split = all(file.parts[0].lower() in _SPLITS for file in files if len(file.parts) > 1)
    depth = int(is_split)
    kept = [file for file in files if len(file.parts) > depth + 1]
    if not kept:
        return None
    if len(kept) < len(files):
        warn(f"{len(files) - len(kept):,} images in {path} are in no class folder, so not read.")
    rows = pl.DataFrame(
        {"path": [file.as_posix() for file in kept], "label": [file.parts[depth] for file in kept]}
    )
    if is_split:
        rows = rows.with_columns(split=pl.Series(_SPLITS[file.parts[0].lower()] for file in kept))
    return base.Source(rows, "image", base.image_paths(path, rows["path"]), "label")


def _images(folder: Path) -> list[Path]:
    files = (
        Path(parent, name).relative_to(folder)
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
    )
    return sorted(
        file
        for file in files
        if file.suffix.lower() in _SUFFIXES
        and not any(part.startswith((".", "__MACOSX")) for part in file.parts)
    )
