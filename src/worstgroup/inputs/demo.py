"""The table that ships with the package."""

from importlib.resources import files

import polars as pl

CREDIT = "Adult: Becker and Kohavi 1996, UCI, doi:10.24432/C5XW20, CC BY 4.0."


def adult_table() -> pl.DataFrame:
    """The 1994 US census extract, without its survey weight, which is not a feature."""
    table = pl.read_parquet((files(__package__) / "adult.parquet").read_bytes())
    income = pl.col("income_gt_50k").replace_strict({0: "up to 50K", 1: "over 50K"})
    is_married = pl.col("marital_status").cast(pl.String).str.starts_with("Married")
    married = is_married.replace_strict({True: "yes", False: "no"})
    return table.with_columns(income=income, married=married).drop(
        "fnlwgt", "income_gt_50k", "marital_status"
    )
