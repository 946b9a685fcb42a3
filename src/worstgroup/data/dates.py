"""Respell dates the ISO way, so that discovery can put them in order."""

import polars as pl

from worstgroup.core.errors import warn

_DATE = r"^(\d{4}/\d\d?/\d\d?|\d\d?[-/. ](\d\d?|\pL+)[-/. ]\d{4}|\pL+ \d\d?, \d{4})( |$)"
_SHORT_DATE = r"^\d\d?/\d\d?/\d\d( |$)"
_SHORT_DAYS = ("%d/%m/%y", "%m/%d/%y")
_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d"),
    *("%d %B %Y", "%d-%B-%Y", "%B %d, %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def with_iso_dates(column: pl.Series, deciding: pl.Series) -> pl.Series:
    """Any other column comes back as it is, and so do dates that can be read two ways."""
    seen = column.filter(deciding).drop_nulls().unique()
    if column.dtype != pl.String or not len(seen):
        return column
    is_short = seen.str.contains(_SHORT_DATE).all()
    if not (is_short or seen.str.contains(_DATE).all()):
        return column
    readings = {
        (day, time): dates
        for day in (_SHORT_DAYS if is_short else _DAYS)
        for time in _TIMES
        if not (dates := seen.str.to_datetime(day + time, strict=False)).has_nulls()
    }
    if len({tuple(dates) for dates in readings.values()}) != 1:
        warn(
            f"The dates in {column.name!r}, such as {seen.min()!r}, do not show which number is "
            "the month, so they are not put in order. Write them like 2024-01-31."
        )
        return column
    day, time = next(iter(readings))
    dates = column.str.to_datetime(day + time, strict=False)
    return dates.dt.to_string("%Y-%m-%d %H:%M:%S" if time else "%Y-%m-%d")
