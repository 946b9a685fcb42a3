"""The table that ships with the package."""

from importlib.resources import files

import polars as pl

CREDIT = "Adult: Becker and Kohavi 1996, UCI, doi:10.24432/C5XW20, CC BY 4.0."


def adult_table() -> pl.DataFrame:
    """The 1994 US census extract, without its survey weight, which is no feature."""
    return pl.read_parquet((files(__package__) / "adult.parquet").read_bytes()).drop("fnlwgt")
