"""Checks for a broken input: a changed unit, an empty column, or new categories."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from worstgroup.core.errors import listing
from worstgroup.evaluation.monitoring.alarms import Check, Signal
from worstgroup.evaluation.monitoring.log import Log
from worstgroup.evaluation.monitoring.series import Series
from worstgroup.inputs.profiles import (
    PROFILED_ROWS,
    Profile,
    Symptom,
    is_plain,
    is_stuck,
    profiles_of,
)
from worstgroup.inputs.tables.scan import ROW, Scan, by_name, is_sampled

PERIOD, PENDING = "\0period", "\0pending"
# The rise in each symptom's share that counts as a break, and not as drift.
_BREAKS: dict[Symptom, float] = {
    "missing": 0.1,
    "zero": 0.25,
    "stuck": 0.25,
    "outside": 0.25,
    "unseen": 0.05,
}
_WORDS: dict[Symptom, str] = {
    "missing": "share of missing values",
    "zero": "share of zeros",
    "stuck": "share of rows stuck at one value",
    "outside": "share of values outside its usual range",
    "unseen": "share of new categories",
}


@dataclass(frozen=True)
class Columns:
    """The columns to check: `rows` have those `names`, each row's `PERIOD`, and `PENDING`."""

    rows: pl.LazyFrame
    names: Sequence[str]
    inputs: Collection[str]  # those that the model or the groups are known to read
    scan: Scan | None = None  # which keeps any temporary files that `rows` are in

    @cached_property
    def late(self) -> list[str]:
        """Those that seem to arrive with the outcome: they hold one value while it is pending."""
        schema = self.rows.collect_schema()
        names = [n for n in self.names if n not in self.inputs and is_plain(schema[n])]
        is_fixed = (by_name(names).min() == by_name(names).max()) & (
            by_name(names).count() == pl.len()
        )
        is_fixed = (is_fixed | (by_name(names).count() == 0)).fill_null(False)
        first = by_name(names).min().name.prefix("\0")
        sides = self.rows.group_by(PENDING).agg(is_fixed, first).collect(engine="streaming")
        if len(sides := sides.sort(PENDING)) < 2:
            return []
        return [
            n for n in names if sides[n][1] and sides.select(by_name([n, f"\0{n}"])).n_unique() > 1
        ]

    def profiles(self, log: Log, stored: Sequence[Profile]) -> dict[str, Profile]:
        """A run's, if that is the baseline. Other columns go by the first periods."""
        first, sizes = max(log.n_baseline, 1), np.maximum(log.count(), 1)
        share = (
            pl.when(pl.col(PERIOD) < first).then(1 / sizes[:first].sum()).otherwise(1 / sizes.sum())
        )
        kept = self.rows.with_row_index(ROW).filter(is_sampled(PROFILED_ROWS * share))
        sample = kept.select(by_name([*self.names, PERIOD])).collect(engine="streaming")
        names = [n for n in self.names if is_plain(sample[n].dtype)]
        names = [name for name in names if not _follows_the_calendar(sample, name)]
        own = profiles_of(sample.filter(pl.col(PERIOD) < first), names)
        return {each.name: each for each in (*own, *stored) if each.name in names}

    def checks(self, profiles: Sequence[Profile], log: Log) -> Iterator[Check]:
        schema = self.rows.collect_schema()
        # Being stuck is a symptom of a whole period, and so is judged from its values, below.
        found = [
            (p, s, p.number if s == "stuck" else e)
            for p in profiles
            for s, e in p.symptoms(schema[p.name])
        ]
        found = [
            (p, s, pl.when(~pl.col(PENDING)).then(e) if p.name in self.late else e)
            for p, s, e in found
        ]
        # Only aggregates of plain columns stream. With expressions inside, polars keeps every row.
        flagged = self.rows.select(PERIOD, *(e.alias(str(j)) for j, (*_, e) in enumerate(found)))
        flags = [(pl.col(str(j)), s) for j, (_, s, _) in enumerate(found)]
        hits = [is_stuck(c) * c.count() if s == "stuck" else c.sum() for c, s in flags]
        sizes = [c.count().name.suffix(" rows") for c, _ in flags]
        totals = flagged.group_by(PERIOD).agg(*hits, *sizes).collect(engine="streaming")
        totals = totals.fill_null(0)
        table = np.zeros((log.n_periods, 2 * len(found)))
        table[totals[PERIOD].to_numpy()] = totals.drop(PERIOD).to_numpy() if found else 0
        for symptom, least in _BREAKS.items():
            places = np.array([j for j, each in enumerate(found) if each[1] == symptom], int)
            own = [found[j][0] for j in places]
            series = Series(
                tuple(p.name for p in own), table[:, places], table[:, places + len(found)]
            )
            series = log.by_subject(series)
            if not log.n_baseline:
                series = series.after(
                    {p.name: n[1:] for p in own for n in p.counts if n[0] == symptom}
                )
            yield Check("input", _WORDS[symptom], series, series, least, sign=-1)

    def describe(self, signal: Signal, profile: Profile, periods: range) -> str:
        """What the column holds in those periods, where that suggests the cause."""
        rows, column = self.rows.filter(pl.col(PERIOD).is_in(periods)), pl.col(profile.name)
        if signal.check.figure == _WORDS["outside"]:
            factor = np.exp(rows.select(profile.size).collect().item()) / profile.typical
            size = f"{max(factor, 1 / factor):,.{int(0.1 < factor < 10)}f} times"
            text = f"Its values are about {size} {'larger' if factor > 1 else 'smaller'}"
            return (
                ""
                if 0.7 < factor < 1.4
                else f"{text}, so it may have another unit, or a new code for a missing value."
            )
        if signal.check.figure != _WORDS["unseen"]:
            return ""
        new = rows.select(new=column.cast(pl.String)).filter(
            ~pl.col("new").is_in(profile.categories)
        )
        common = new.group_by("new").len().filter(pl.col("len") >= 5).sort("len", "new").collect()
        return f"They include {listing(common['new'][::-1], 3)}." if len(common) else ""


def _follows_the_calendar(sample: pl.DataFrame, name: str) -> bool:
    """It has one value in each period, as a quarter does, or it counts up."""
    column = pl.col(name)
    ends = {"low": column.min(), "high": column.max(), "values": column.n_unique()}
    by_period = sample.group_by(PERIOD).agg(**ends).sort(PERIOD)
    if (by_period["values"] == 1).all():
        return by_period["low"].n_unique() > 2
    if not sample[name].dtype.is_numeric() or by_period["low"].has_nulls():
        return False
    low, high = (by_period[end].cast(pl.Float64).to_numpy() for end in ("low", "high"))
    steps = low[1:] - high[:-1]
    return bool(len(steps) and (steps >= 0).all() and steps[0] <= (high - low).min())
