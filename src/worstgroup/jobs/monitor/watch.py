"""`Watch`: a log's checks, and the result that they give."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, groupby, permutations

import numpy as np

from worstgroup.core.errors import listing
from worstgroup.core.goal import Goal
from worstgroup.core.groups import Groups
from worstgroup.core.notes import Note
from worstgroup.core.rows import Rows
from worstgroup.core.splits import Split
from worstgroup.core.types import Floats
from worstgroup.evaluation.auditor import Auditor, check_limit
from worstgroup.evaluation.intervals import difference_lower_bound
from worstgroup.evaluation.monitoring import estimates
from worstgroup.evaluation.monitoring.alarms import Check, Signal, near_signals, signals
from worstgroup.evaluation.monitoring.log import Log, Measure, figures, rates
from worstgroup.evaluation.monitoring.series import Series
from worstgroup.inputs.profiles import Profile
from worstgroup.jobs.monitor.reading import Reading
from worstgroup.jobs.monitor.served import Counts, baseline_of
from worstgroup.jobs.monitor.timelines import group_timelines, priorities, rate_timelines
from worstgroup.results.monitor import MonitorResult
from worstgroup.results.monitor_record import Alarm, Contest
from worstgroup.results.provenance import facts
from worstgroup.results.repair import RepairResult

_QUARTER, _RECENT, _YEAR = 3, 6, 12  # periods
_LEAST_GAP, _LEAST_RATIO = 0.15, 0.03  # in the logarithm of a ratio
_COMPARED_VALUES = 12  # the commonest of an attribute, which the others' rates are compared with
_ALL_ROWS = "all rows"


@dataclass(frozen=True)
class Watch:
    """Runs the checks on one log. If a run is the baseline, its test rows precede the log."""

    reading: Reading
    run: RepairResult | None
    tolerance: float

    def result(self) -> MonitorResult:
        log, limit = self.log, self.goal.ratio_limit
        found = [each for checks in self._checks() for each in signals(checks, self._first)]
        alarms = self._alarms(_without_echoes(found))
        suspicions = self._suspicions(found)
        recent = log.where(log.periods >= max(log.n_periods - _RECENT, log.n_baseline))
        settled, guessed = self._figure.settled, self._estimate
        return MonitorResult(
            goal=self.goal,
            periods=self.reading.periods,
            n_baseline=log.n_baseline,
            pending=tuple(
                p for p, done in zip(self.reading.periods, log.is_settled, strict=True) if not done
            ),
            alarms=alarms,
            suspicions=self._alarms(suspicions),
            groups=tuple(
                group_timelines(
                    log, self._groups, self._probabilities, settled, guessed, self._least_changes()
                )
            )
            if self._watches_outcomes
            else (),
            selection_rates=tuple(rate_timelines(log, self._rates)) if self._rates else (),
            against=self._contest(),
            ratio=limit and check_limit(limit, recent.rows, recent.predicted),
            size=log.rows.count(),
            positive=log.rows.classes[log.rows.positive] if self._rates else None,
            columns=tuple(self._profiles),
            run=facts(self.run.provenance) if self.run else {},
            notes=(*self.reading.notes, *self._notes()),
            _priorities=priorities(self.reading, self._probabilities, self._measure, suspicions),
        )

    @property
    def log(self) -> Log:
        return self.reading.log

    @property
    def goal(self) -> Goal:
        return self.log.rows.goal

    @property
    def _first(self) -> int:
        """The place of the first look in a series."""
        return max(self.log.n_baseline, 1)

    @cached_property
    def _from_run(self) -> tuple[Counts, Counts] | None:
        return None if self.log.n_baseline or not self.run else baseline_of(self.run, self.goal)

    def _started(self, series: Series, part: int | None = None) -> Series:
        """With the run's test rows first, if they are the baseline."""
        if self._from_run is None:
            return series
        return series.after({} if part is None else self._from_run[part])

    @property
    def _watches_outcomes(self) -> bool:
        has_some = self.log.is_labelled.any() or self._probabilities is not None
        return bool(has_some) and not self.goal.ratio_limit

    @staticmethod
    def _groups(rows: Rows) -> Groups:
        return (
            Groups.union([rows.all_groups, rows.everyone]) if rows.attributes else rows.all_groups
        )

    @property
    def _measure(self) -> Measure:
        return figures(self._groups)

    @cached_property
    def _figure(self) -> Check:
        log, metric = self.log, self.goal.measure
        both = [each.series(self._measure) for each in (log.at_best, log.observed)]
        more = () if self._probabilities is None else self._expected.names
        names = list(dict.fromkeys((*both[0].names, *more)))
        at_best, settled = (self._started(each.named(names), 0) for each in both)
        return Check("figure", metric.name, at_best, settled, self.tolerance, metric=metric)

    @cached_property
    def _probabilities(self) -> Floats | None:
        """Of each class, for every row. None if no outcome is pending."""
        if self.log.is_labelled.all() or self.goal.ratio_limit:
            return None
        return estimates.probabilities(self.log, is_calibrated=self.reading.is_calibrated)

    @cached_property
    def _expected(self) -> Series:
        assert self._probabilities is not None
        is_open = ~self.log.is_settled[self.log.periods]
        rows = estimates.expected(self.log.where(is_open), self._probabilities[is_open])
        return rows.series(self._measure)

    @property
    def _estimate(self) -> Series | None:
        if self._probabilities is None:
            return None
        return self._started(self._expected.named(self._figure.series.names))

    @cached_property
    def _rates(self) -> Series | None:
        if self.log.rows.n_classes != 2:
            return None
        return self._started(self.log.series(rates("selection_rate", by_value=True)), 1)

    @cached_property
    def _profiles(self) -> dict[str, Profile]:
        stored = self.run.profiles if self.run and self._from_run else ()
        return self.reading.columns.profiles(self.log, stored)

    def _checks(self) -> Iterator[list[Check]]:
        """A list for each kind."""
        yield [self._figure] * self._watches_outcomes
        yield list(self._limits())
        if (series := self._rates) is not None:
            yield [Check("selection-rate", "selection rate", series, series, self.tolerance, 0)]
            pairs = self._pairs(series, 1)
            yield [
                Check("gap", "ratio of selection rates", series, series, _LEAST_GAP, 0, None, pairs)
            ]
        yield list(self.reading.columns.checks(list(self._profiles.values()), self.log))

    def _limits(self) -> Iterator[Check]:
        log = self.log
        for limit in self.goal.limits:
            if limit.is_ratio and (series := self._rates) is not None:
                pairs, bound = self._pairs(series, _COMPARED_VALUES), float(np.log(limit.bound))
                yield Check("limit", limit.rate, series, series, _LEAST_RATIO, 1, bound, pairs)
                continue
            sides = (log.at_best, log.observed) if limit.needs_labels else (log, log)
            now, settled = (self._started(each.series(rates(limit.rate))) for each in sides)
            yield Check(
                "limit", limit.rate, now, settled, self.tolerance / 3, -limit.sign, limit.bound
            )

    def _pairs(self, series: Series, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Each value of an attribute, beside its `most` commonest ones in the baseline."""
        keys, sizes = self.log.values.keys, series.sizes[: self._first + 1].sum(axis=0)
        is_flags = self.log.rows.grouping.kind == "membership"
        places = (j for j, key in enumerate(keys) if key.attributes and key.known)
        pairs = []
        for _, own in groupby(places, lambda j: is_flags or keys[j].attributes[0][0]):
            values = sorted(own, key=lambda j: -sizes[j])
            pairs += [pair for pair in permutations(values, 2) if pair[1] in values[:most]]
        first, second = np.array(pairs, int).reshape(-1, 2).T
        return first, second

    def _suspicions(self, found: list[Signal]) -> list[Signal]:
        """Near misses at the latest look, with estimates in the place of pending outcomes."""
        if not self._watches_outcomes:
            return []
        check = self._figure
        is_settled = np.append([True] * bool(self._from_run), self.log.is_settled).astype(bool)
        check = replace(check, series=check.settled.where(is_settled, self._estimate))
        known = {s.place for s in found if s.check.kind == "figure" and s.recovered is None}
        near = [s for s in near_signals([check], self._first) if s.place not in known]
        return [s for s in _without_echoes(near) if not (known and _is_overall(s))]

    def _alarms(self, found: list[Signal]) -> tuple[Alarm, ...]:
        return tuple(map(self._alarm, sorted(found, key=lambda signal: signal.look)))

    def _alarm(self, signal: Signal) -> Alarm:
        check, shift = signal.check, int(self._from_run is not None)
        span, names = range(signal.start - shift, signal.look - shift + 1), self.reading.periods
        group, detail = check.names[signal.place], ""
        if check.kind == "input":
            detail = self.reading.columns.describe(signal, self._profiles[group], span)
        was, now = (
            float(np.exp(each)) if check.pairs else check.metric.value(each)
            for each in (signal.was, signal.now)
        )
        is_labelled = check.series is not check.settled and check.kind in ("figure", "limit")
        return Alarm(
            kind=check.kind,
            group=group,
            figure=check.figure,
            period=names[span[-1]],
            since=names[span[0]],
            was=was,
            now=now,
            recovered=None if signal.recovered is None else names[signal.recovered - shift],
            is_pending=is_labelled
            and check.figure != "alert rate"
            and not self.log.is_settled[span].all(),
            detail=detail,
        )

    def _least_changes(self) -> Floats:
        """For each group, the worst change in its score that the latest outcomes allow.

        The last year is set against the baseline, for a slow fall, and the last three periods
        against all before, for a sudden one. Each of those counts equally, however few its rows.
        """
        series = self._figure.settled
        end = int(np.flatnonzero(np.append(True, series.sizes.any(axis=1)))[-1])
        if end <= self._first:
            return np.full(len(series.names), -1.0)
        is_sampled = self.log.is_sampled[end - 1 - len(series.sizes)]
        start = max(end - (1 if is_sampled else _QUARTER), self._first)
        with np.errstate(divide="ignore"):
            sizes = (end - start) ** 2 / (1 / series.sizes[start:end]).sum(axis=0)
        sizes = np.minimum(sizes, series.between(start, end)[1])
        latest = np.nan_to_num(series.shares[start:end].mean(axis=0)) * sizes, sizes
        year, before = series.between(max(end - _YEAR, self._first), end), series.between(0, start)
        last = np.nan_to_num(
            series.shares[end - 1] - before[0] / np.maximum(before[1], 1e-9), nan=-1
        )
        slow = _least_change(year, series.between(0, self._first))
        return np.asarray(np.min([_least_change(latest, before), slow, last], axis=0))

    def _contest(self) -> Contest | None:
        """The model against the one that it should beat, on the latest settled periods."""
        log, earlier = self.log, self.reading.earlier
        is_known = log.is_settled | bool(self.goal.ratio_limit)
        places = np.flatnonzero(is_known[log.n_baseline :])[-_RECENT:] + log.n_baseline
        if earlier is None or not len(places):
            return None
        sides = (replace(log, predicted=each).observed for each in (earlier, log.predicted))
        old, new = (each.where(np.isin(each.periods, places)) for each in sides)
        if not len(new.rows) or not len(new.rows.counted(new.rows.all_groups).usable()):
            return None
        auditor = Auditor.of(new.rows, Split(test=new.rows.all_rows))
        first, last = (self.reading.periods[place] for place in places[[0, -1]])
        return Contest.of(auditor, old.predicted, new.predicted, first, last)

    def _notes(self) -> Iterator[Note]:
        log = self.log
        if share := log.never_labelled:
            yield Note(
                "never-labelled",
                f"In the baseline, {share:.0%} of rows have no outcome. A period with no larger "
                "share missing counts as complete, which assumes that such rows stay alike.",
            )
        if log.is_labelled.any() and log.n_baseline and not log.is_settled[: log.n_baseline].any():
            yield Note(
                "no-baseline-outcomes",
                "Too many of the baseline's outcomes are missing for the rest to be a fair sample. "
                "If the labelled rows were drawn at random, say so with drawn= (--drawn).",
            )
        if late := self.reading.columns.late:
            yield Note(
                "late-columns",
                "These columns hold one value in every row whose outcome is pending, so they are "
                f"taken to arrive with the outcome, and are checked only once it has: "
                f"{listing(late)}.",
            )
        if log.is_sampled.any():
            names = listing(compress(self.reading.periods, log.is_sampled), 5)
            text = f"These periods are judged by the rows that were drawn: {names}."
            yield Note("drawn", text)
        if (
            self._from_run
            and self._watches_outcomes
            and not self._figure.settled.sizes[0, :-1].any()
        ):
            text = "The run was judged on other groups, so these are compared with their own past."
            yield Note("other-groups", text)


def _least_change(now: tuple[Floats, Floats], before: tuple[Floats, Floats]) -> Floats:
    new, old = ((hits, np.maximum(sizes, 1e-9)) for hits, sizes in (now, before))
    has_both = (now[1] > 0) & (before[1] > 0)
    return np.where(has_both, difference_lower_bound(new, old, np.zeros(1), 0.05), -1.0)


def _is_overall(signal: Signal) -> bool:
    check = signal.check
    if check.kind == "figure":  # that of all rows is the last, under any goal
        return (
            signal.place == len(check.names) - 1 > 0
            and " = " not in check.names[-1]
            and " = " in check.names[0]
        )
    return check.kind == "selection-rate" and check.names[signal.place] == _ALL_ROWS


def _without_echoes(found: list[Signal]) -> list[Signal]:
    """Less the alarms on all rows, or on a gap, that an alarm on one group already explains."""

    def explains(cause: Signal, signal: Signal) -> bool:
        if (
            cause.look > signal.look
            or (cause.recovered or np.inf) <= signal.start
            or _is_overall(cause)
        ):
            return False
        if (pairs := signal.check.pairs) and signal.check.kind == "gap":
            sides = [side[signal.place] for side in pairs]
            return cause.check.kind == "selection-rate" and cause.place in sides
        return _is_overall(signal) and cause.check.kind == signal.check.kind

    return [each for each in found if not any(explains(cause, each) for cause in found)]
