"""Alarms whose probability of being false stays under 5%, however long a log is watched.

Each new period is a look. At each look, the latest 1, 2, 3, 4, 6, 8, 12... periods are compared
with all those before them. The 5% is shared out among the looks, the kinds of check, their groups
and these windows. Look k gets the share 24 / ((k + 23)(k + 24)), and these shares sum to 1. Later
looks get less, but they have more calm periods to compare with, so a long calm costs no time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from worstgroup.core.metric import Metric
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.formatting import SHARE
from worstgroup.evaluation.monitoring.series import Series

Kind: TypeAlias = Literal["figure", "limit", "selection-rate", "gap", "input"]

FALSE_ALARMS = 0.05
SHARES: dict[Kind, float] = {
    "figure": 0.75,
    "limit": 0.08,
    "selection-rate": 0.1,
    "gap": 0.05,
    "input": 0.02,
}
SUSPICION = 30  # times the false-alarm probability that is allowed
_HALF_SPENT = 24  # looks
_WINDOWS = np.unique(np.outer([2, 3], 2.0 ** np.arange(-1, 10)).astype(int))
_RARE = 0.1  # below this share, a smaller change than usual matters
_RECOVERED = 2.5  # standard errors


class Evidence(NamedTuple):
    """A figure before and now, with the difference in standard errors (positive for a fall)."""

    was: Floats
    now: Floats
    z: Floats


@dataclass(frozen=True)
class Check:
    """Watches the shares of `series` for a fall, or for a rise if `sign` is -1, or either if 0.

    `settled` has only the periods whose outcomes are all in. A change below `least` is ignored.
    With a `bound`, shares are compared with that, and not with their past. With `pairs`, the
    figures are the logarithms of one share over another.
    """

    kind: Kind
    figure: str
    series: Series
    settled: Series
    least: float
    sign: int = 1
    bound: float | None = None
    pairs: tuple[Ints, Ints] | None = None
    metric: Metric = SHARE

    @property
    def names(self) -> list[str]:
        names = self.series.names
        if self.pairs is None:
            return list(names)
        return [
            f"{names[one]} against {names[other]}" for one, other in zip(*self.pairs, strict=True)
        ]

    def evidence(self, starts: Ints | int, ends: Ints | int) -> Evidence:
        """Of those windows, against the bound or all that came before."""
        now, before = self.series.between(starts, ends), self.settled.between(0 * starts, starts)
        if self.pairs is None:
            return _of_shares(now, before if self.bound is None else (self.bound * 1e12, 1e12))
        (new, variance), (old, more) = map(self._log_ratios, (now, before))
        if self.bound is not None:
            old, more = np.full_like(new, self.bound), 0 * new
        return Evidence(old, new, np.nan_to_num((old - new) / np.sqrt(variance + more)))

    def matters(self, was: Floats, now: Floats) -> Mask:
        """Whether a change is large enough, and for the worse."""
        scale = 1 if self.pairs else np.minimum(np.minimum(was, 1 - was) / _RARE, 1)
        least = self.least * (1 if self.kind == "input" else scale)
        return np.asarray((self.sign * (was - now) if self.sign else abs(was - now)) >= least)

    def _log_ratios(self, counts: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        assert self.pairs is not None
        (hits, sizes), (one, other) = counts, self.pairs
        sizes = np.where(sizes > 0, sizes + 1, np.nan)
        logs, variances = np.log((hits + 0.5) / sizes), 1 / (hits + 0.5) - 1 / sizes
        return logs[..., one] - logs[..., other], variances[..., one] + variances[..., other]


class Signal(NamedTuple):
    """An alarm: a check's figure at `place` changed in the periods `start` to `look`, inclusive."""

    check: Check
    place: int
    start: int
    look: int
    was: float
    now: float
    recovered: int | None = None  # the period by which it was clearly back


def signals(checks: Sequence[Check], n_baseline: int) -> Iterator[Signal]:
    """Every alarm of the checks of one kind. A longer log only adds to them."""
    for check, needed in _bars(checks, n_baseline, 1):
        starts, ends = _windows(n_baseline, len(check.series.hits))
        found, fires = _firing(check, needed, starts, ends, n_baseline)
        for place in np.flatnonzero(fires.any(axis=0)).tolist():
            is_open = fires[:, place]
            while is_open.any():
                at = np.flatnonzero(is_open & (ends == ends[is_open].min()))
                best = at[np.abs(found.z[at, place]).argmax()]
                was, now = float(found.was[best, place]), float(found.now[best, place])
                signal = Signal(check, place, int(starts[best]), int(ends[best]) - 1, was, now)
                yield (signal := _with_recovery(signal, starts, ends))
                is_open = is_open & (starts >= (signal.recovered or np.inf))


def near_signals(checks: Sequence[Check], n_baseline: int) -> Iterator[Signal]:
    """What comes near an alarm at the latest look."""
    for check, needed in _bars(checks, n_baseline, SUSPICION):
        starts, ends = _windows(n_baseline, last := len(check.series.hits))
        starts, ends = starts[ends == last], ends[ends == last]
        found, fires = _firing(check, needed, starts, ends, n_baseline)
        for place in np.flatnonzero(fires.any(axis=0)).tolist():
            best = np.where(fires[:, place], np.abs(found.z[:, place]), 0).argmax()
            was, now = float(found.was[best, place]), float(found.now[best, place])
            yield Signal(check, place, int(starts[best]), last - 1, was, now)


def _bars(checks: Sequence[Check], n_baseline: int, times: float) -> Iterator[tuple[Check, Floats]]:
    """Each check, with the standard errors that it needs at the end of each period."""
    tests: Floats = np.zeros(1)
    for check in checks:
        # A group counts from its first row on, so that earlier looks stay as they were.
        is_seen = check.series.sizes.cumsum(axis=0) > 0
        is_seen = (
            is_seen[:, check.pairs[0]] & is_seen[:, check.pairs[1]] if check.pairs else is_seen
        )
        tests = tests + is_seen.sum(axis=1) * (1 if check.sign else 2)
    looks = np.maximum(np.arange(len(tests)) - n_baseline + 1, 1)
    spent = _HALF_SPENT / ((looks + _HALF_SPENT - 1) * (looks + _HALF_SPENT))
    each = spent / np.maximum(tests, 1) / np.searchsorted(_WINDOWS, looks, "right")
    for check in checks:
        yield check, -special.ndtri(times * FALSE_ALARMS * SHARES[check.kind] * each)


def _windows(n_baseline: int, n_periods: int) -> tuple[Ints, Ints]:
    ends, lengths = np.meshgrid(np.arange(n_baseline, n_periods) + 1, _WINDOWS)
    fits = ends - lengths >= n_baseline
    return (ends - lengths)[fits], ends[fits]


def _firing(
    check: Check, needed: Floats, starts: Ints, ends: Ints, n_baseline: int
) -> tuple[Evidence, Mask]:
    found = check.evidence(starts, ends)
    z = check.sign * found.z if check.sign else np.abs(found.z)
    fires = (z > needed[ends - 1, None]) & check.matters(found.was, found.now)
    # A return to the baseline, after better periods, is no harm.
    usual = check.evidence(n_baseline, n_baseline + 1).was
    is_back = ~check.matters(usual, found.now) & ~np.isnan(usual)
    return found, fires & ~is_back


def _with_recovery(signal: Signal, starts: Ints, ends: Ints) -> Signal:
    """Settled periods after the alarm must show that most of the change is undone."""
    is_later, side = starts > signal.look, np.sign(signal.was - signal.now)
    middle = (signal.was + signal.now) / 2
    check = replace(signal.check, series=signal.check.settled, bound=middle)
    _, now, z = (each[:, signal.place] for each in check.evidence(starts[is_later], ends[is_later]))
    is_back = (side * z < -_RECOVERED) & ~check.matters(np.asarray(signal.was), now)
    return (
        signal._replace(recovered=int(ends[is_later][is_back].min()) - 1)
        if is_back.any()
        else signal
    )


def _of_shares(
    now: tuple[Floats, Floats], before: tuple[Floats | float, Floats | float]
) -> Evidence:
    """The signed root of the likelihood ratio, which is near normal even far out in the tails."""
    hits, sizes, old_hits, old_sizes = np.broadcast_arrays(*now, *before)
    sizes, old_sizes = (np.where(each > 1e-9, each, np.nan) for each in (sizes, old_sizes))
    pooled = (hits + old_hits) / (sizes + old_sizes)
    gap = pooled * sizes - hits
    gap = np.sign(gap) * np.maximum(np.abs(gap) - 0.5, 0)  # half a row, for continuity
    deviance = 0.0
    for size, more in ((sizes, -gap), (old_sizes, gap)):
        for share, change in ((pooled, more), (1 - pooled, -more)):
            expected = np.maximum(share * size, 1e-300)
            deviance += special.xlog1py(expected + change, np.maximum(change / expected, -1))
    z = np.nan_to_num(np.sign(gap) * np.sqrt(2 * np.maximum(deviance, 0)))
    return Evidence(old_hits / old_sizes, hits / sizes, z)
