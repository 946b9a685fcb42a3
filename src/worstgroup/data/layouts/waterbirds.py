"""Waterbirds (Sagawa et al. 2020), and any copy in its layout."""

from pathlib import Path

import polars as pl

from worstgroup.data.layouts import base


def read(path: Path) -> base.Source | None:
    file = base.find_file(path, "metadata.csv", "waterbird*/metadata.csv", "celeba_metadata.csv")
    types = {"img_filename": pl.String, "y": pl.Int64, "place": pl.Int64, "split": pl.String}
    if file is None or not base.header(file) >= types.keys():
        return None
    rows = base.with_named_split(base.read_columns(file, types))
    images = base.image_paths(file.parent, rows["img_filename"])
    return base.Source(rows, "image", images, "y", ("place",))
