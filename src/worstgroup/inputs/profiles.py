"""What a column usually holds, so that a broken one can be told from it.

Every symptom is a share of a column's rows, which a monitor then watches like any other share.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from worstgroup.inputs.subjects import is_named_as_id

Symptom: TypeAlias = Literal["missing", "zero", "stuck", "outside", "unseen"]

PROFILED_ROWS = 50_000
_MOST_CATEGORIES, _FEWEST_ROWS = 50, 5  # so that a profile gives no single row away
_TINY, _STUCK_ROWS = 30, 30  # times below the typical size; and rows that cannot all tie by chance
_DATE = re.compile(r"\d{4}-\d\d|\d+[/.]\d+[/.]\d+")


@dataclass(frozen=True)
class Profile:
    """What one column usually holds.

    A number's usual `range` and `typical` size leave out zeros. `counts` has, for each symptom, the
    rows that show it and those that could.
    """

    name: str
    range: tuple[float, float] | None = None
    typical: float = 0.0
    is_varied: bool = False  # no one value fills half of it
    categories: tuple[str, ...] = ()
    counts: tuple[tuple[Symptom, int, int], ...] = ()

    @classmethod
    def of(cls, column: pl.Series) -> "Profile":
        profile = cls(column.name)
        if column.dtype.is_numeric():
            values = column.cast(pl.Float64).to_numpy()
            if len(values := values[np.isfinite(values) & (values != 0)]) >= _FEWEST_ROWS:
                low, high = np.quantile(values, [0.01, 0.99]).tolist()
                typical = float(np.exp(np.log(np.abs(values)).mean()))
                is_varied = (
                    2 * column.drop_nulls().unique_counts().to_numpy().max() < column.count()
                )
                ends = low - abs(low) / 100, high + abs(high) / 100
                profile = cls(column.name, ends, typical, bool(is_varied))
        elif column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean):
            found = column.drop_nulls().cast(pl.String).alias("text").value_counts().sort("text")
            if len(found) <= _MOST_CATEGORIES and not any(map(_DATE.match, found["text"])):
                common = found.filter(pl.col("count") >= _FEWEST_ROWS)["text"]
                profile = cls(column.name, categories=tuple(common))
        shares = dict(profile.symptoms(column.dtype))
        flags = column.to_frame().select(each.alias(symptom) for symptom, each in shares.items())
        counts = (
            (symptom, int(flags[symptom].sum()), flags[symptom].count()) for symptom in shares
        )
        return replace(profile, counts=tuple(counts))

    def symptoms(self, dtype: pl.DataType) -> Iterator[tuple[Symptom, pl.Expr]]:
        """Whether each row shows each symptom. That is null for a row that could not."""
        is_number = dtype.is_numeric() or self.range is not None
        value = self.number if is_number else pl.col(self.name).cast(pl.String).replace("", None)
        yield "missing", value.is_null()
        if self.range is not None:
            yield "zero", value == 0
            is_usual = value.is_between(*self.range) & (value.abs() > self.typical / _TINY)
            yield "outside", pl.when(value != 0).then(~is_usual)
            if self.is_varied:
                yield "stuck", pl.when(value.is_not_null()).then(is_stuck(value))
        elif self.categories:
            yield "unseen", ~pl.col(self.name).cast(pl.String).is_in(self.categories)

    @property
    def size(self) -> pl.Expr:
        """The logarithm of the typical size, for a column of numbers."""
        return pl.when(self.number != 0).then(self.number.abs().log()).mean()

    @property
    def number(self) -> pl.Expr:
        return pl.col(self.name).cast(pl.Float64, strict=False).fill_nan(None)


def is_plain(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean)


def is_stuck(values: pl.Expr) -> pl.Expr:
    return (values.min() == values.max()) & (values.count() >= _STUCK_ROWS)


def profiles_of(rows: pl.DataFrame, names: Sequence[str]) -> tuple[Profile, ...]:
    """Ids, times and nested columns have none, since they are meant to change."""
    columns = (rows[name] for name in names if not is_named_as_id(name))
    return tuple(Profile.of(c) for c in columns if is_plain(c.dtype))
