"""The attributes that a repair imputed, as one table."""

from collections.abc import Mapping

import polars as pl

from worstgroup.core.errors import InputError

SPREAD_COLUMNS = ("attribute", "row", "value", "confidence", "labelled")


def spread_table(spread: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    if not spread:
        raise InputError(
            "The run was saved, but no attribute was imputed. That needs the method auto or ssa, "
            "and missing values among the held-out rows' attributes."
        )
    return pl.concat(
        table.select(pl.lit(name).alias("attribute"), pl.all()).cast({"value": pl.String})
        for name, table in spread.items()
    )
