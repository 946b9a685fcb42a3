"""Read a log's periods: put them in order, and find those of the baseline."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal, TypeAlias, get_args

import polars as pl

from worstgroup.core.columns import Column, loose_key
from worstgroup.core.errors import InputError, listing, require_at_most, require_choice
from worstgroup.core.types import Value
from worstgroup.inputs.arrays import as_column, whole_numbers
from worstgroup.inputs.attributes import with_declared_values

Every: TypeAlias = Literal["day", "week", "month", "quarter", "year"]

MAX_PERIODS = 1000
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NUMBERS = re.compile(r"\d+")
_SPELLINGS: dict[Every, str] = {
    "day": r"\d{4}-\d\d-\d\d.*",
    "week": r"\d{4}-W\d\d",
    "quarter": r"\d{4}-Q\d",
    "year": r"\d{4}",
}
_DURATIONS = {"day": "1d", "week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}


@dataclass(frozen=True)
class Periods:
    """Each row's period. `column` has them in order, and the first `n_baseline` the baseline."""

    column: Column
    n_baseline: int

    @classmethod
    def read(cls, values: Any, baseline: Any, every: Every | None) -> "Periods":
        column = whole_numbers(as_column(values, "period"))
        if not column.known.all():
            raise InputError("Some rows have no period. Fill it in, or drop those rows.")
        if all(_DATE.match(str(value)) for value in column.values):
            every = unit_of(baseline, every)
            names: list[Value] = [_name(value, every) for value in column.values]
            baseline = _name(baseline, every) if _DATE.match(str(baseline)) else baseline
        elif every is None:
            names = list(column.values)
        else:
            raise InputError(
                f"every= (--every) is for dates, and the periods are {listing(column.values, 3)}."
            )
        order = _declared_order(column, values) or _in_order(set(names))
        advice = "Give dates with a longer every= (--every), or leave out the oldest periods."
        require_at_most(len(order), MAX_PERIODS, "periods", advice)
        places = {name: place for place, name in enumerate(order)}
        column = column.recoded(tuple(order), [places[name] for name in names])
        return cls(column, 0 if baseline is None else _count_up_to(order, baseline))


def unit_of(baseline: Any, every: Every | None) -> Every:
    """How dates are grouped: as stated, or as the baseline is written, or else by month."""
    if every is not None:
        require_choice("length of a period", every, get_args(Every))
        return every
    spelled = (unit for unit, form in _SPELLINGS.items() if re.fullmatch(form, str(baseline)))
    return next(spelled, "month")


def with_few_periods(rows: pl.LazyFrame, name: str, every: Every) -> pl.LazyFrame:
    """Times become the first days of their periods, which are few enough to count rows by."""
    times, first = pl.col(name), rows.select(name).head(1).collect().to_series()
    if first.dtype == pl.String and _DATE.match(first[0] or ""):
        times = times.str.head(10).str.to_date("%Y-%m-%d")
    elif first.dtype not in (pl.Date, pl.Datetime):
        return rows
    return rows.with_columns(times.dt.date().dt.truncate(_DURATIONS[every]))


def _name(value: Any, every: Every) -> str:
    try:
        day = date.fromisoformat(str(value)[:10])
    except ValueError as error:
        raise InputError(
            f"The period {value!r} is not a date. Write it as in 2026-03-31."
        ) from error
    if every == "quarter":
        return f"{day.year}-Q{(day.month + 2) // 3}"
    return day.strftime({"day": "%F", "week": "%G-W%V", "month": "%Y-%m", "year": "%Y"}[every])


def _declared_order(column: Column, values: Any) -> list[Value] | None:
    """That of a polars Enum, or of a pandas Categorical that is ordered."""
    dtype = getattr(values, "dtype", None)
    if not (isinstance(dtype, pl.Enum) or getattr(dtype, "ordered", False)):
        return None
    return [each for each in with_declared_values(column, values).values if each in column.values]


def _in_order(names: set[Value]) -> list[Value]:
    """Text must show its own order: by one number, or by numbers that start with the year."""
    if all(isinstance(name, int | float) for name in names):
        return sorted(names)
    forms, counts = {_form(name) for name in names}, {len(_key(name)) for name in names}
    starts_with_year = all(_key(name)[:1] >= (1000,) for name in names)
    if len(forms) > 1 or not (counts == {1} or starts_with_year):
        raise InputError(
            f"The order of periods such as {listing(sorted(map(str, names)), 3)} is unclear. Give "
            "dates, numbers, or text that starts with the year, such as 2026-03 or 2026-Q1."
        )
    return sorted(names, key=_key)


def _count_up_to(order: list[Value], baseline: Any) -> int:
    if str(baseline) in (texts := list(map(str, order))):
        count = texts.index(str(baseline)) + 1
    elif isinstance(last := loose_key(baseline), float) and not isinstance(order[0], str):
        count = sum(float(name) <= last for name in order)
    elif _form(baseline) == _form(order[0]) and _key(baseline):
        count = sum(_key(name) <= _key(baseline) for name in order)
    else:
        count = 0
    if not 0 < count < len(order):
        raise InputError(
            f"The baseline ends at {baseline!r}, and the log runs from {order[0]!r} to "
            f"{order[-1]!r}. Name one of its periods, before the last."
        )
    return count


def _form(name: Any) -> str:
    return _NUMBERS.sub("0", str(name).strip().casefold())


def _key(name: Any) -> tuple[int, ...]:
    return tuple(map(int, _NUMBERS.findall(str(name))))
