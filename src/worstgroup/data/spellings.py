"""Merge the spellings of one value that differ in letter case, spacing or a final full stop."""

import re

import polars as pl

from worstgroup.core.errors import listing, warn

_FEW_VALUES = 20
# Letters as classes and genotypes such as Aa: there, case is often the whole difference.
_CASE_MAY_MATTER = re.compile(r"(.)\1?")
_SLIP_SHARE = 0.05


def merge_spellings(column: pl.Series) -> pl.Series:
    """Respell each value the commonest way. Ids and free text stay as they are."""
    if column.n_unique() > max(len(column) / 2, _FEW_VALUES):
        return column
    text = pl.col("text")
    key = text.str.normalize("NFKC").str.strip_chars().str.replace_all(r"\s+", " ")
    key = key.str.to_lowercase().str.replace(r"(\pL)\.$", "${1}")
    rivals = (
        column.drop_nulls()
        .alias("text")
        .value_counts()
        .sort("count", "text", descending=[True, False])
        .group_by(key.alias("key"), maintain_order=True)
        .agg("text", "count")
        .filter(text.list.len() > 1)
    )
    merged: dict[str, str] = {}
    apart: list[str] = []
    for folded, spellings, counts in rivals.iter_rows():
        if _CASE_MAY_MATTER.fullmatch(folded) and sum(counts[1:]) > _SLIP_SHARE * sum(counts):
            apart += spellings
        else:
            merged |= dict.fromkeys(spellings[1:], spellings[0])
    if apart:
        warn(
            f"In {column.name!r}, {listing(apart, 6)} are kept apart, because letter case may "
            "matter. If they mean the same, spell them alike."
        )
    if not merged:
        return column
    examples = ", ".join(f"{a[:40]!r} as {b[:40]!r}" for a, b in list(merged.items())[:3])
    warn(
        f"In {column.name!r}, different spellings of one value are merged, reading "
        f"{examples}. To keep them apart, save the table as Parquet."
    )
    return column.replace(merged)
