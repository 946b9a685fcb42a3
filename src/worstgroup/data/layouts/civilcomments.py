"""CivilComments-WILDS (Koh et al. 2021): eight overlapping identities × two classes."""

from pathlib import Path

import polars as pl

from worstgroup.data.layouts import base

IDENTITIES = ("male", "female", "LGBTQ", "christian", "muslim", "other_religions", "black", "white")
_FILE = "all_data_with_identities.csv"


def read(path: Path) -> base.Source | None:
    file = base.find_file(path, _FILE, f"civilcomments_v1.0/{_FILE}")
    if file is None:
        return None
    shares = ["toxicity", *IDENTITIES, "identity_any"]
    types: dict[str, type[pl.DataType]] = {"comment_text": pl.String, "split": pl.String}
    table = base.read_columns(file, types | dict.fromkeys(shares, pl.Float64))
    rows = table.select((pl.col(shares) >= 0.5).cast(pl.Int8), "split").rename({"toxicity": "y"})
    comments = base.texts([table["comment_text"]])
    return base.Source(rows, "text", comments, "y", IDENTITIES, "membership")
