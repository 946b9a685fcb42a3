"""Each group's figures by period, and the rows whose outcomes would tell most."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from worstgroup.core.groups import Groups
from worstgroup.core.metric import Metric, SelectionRate
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats
from worstgroup.evaluation.intervals import exact_bounds
from worstgroup.evaluation.monitoring.alarms import Signal
from worstgroup.evaluation.monitoring.estimates import expected
from worstgroup.evaluation.monitoring.log import Log, Measure
from worstgroup.evaluation.monitoring.series import Series
from worstgroup.jobs.monitor.reading import Reading
from worstgroup.results.monitor_record import Point, Timeline

_EVEN_SHARE = 0.25  # of a draw, so that no row is all but left out where the scores are wrong
_SUSPECTED = 25.0  # times the attention of another group


def group_timelines(
    log: Log,
    groups: Callable[[Rows], Groups],
    probabilities: Floats | None,
    settled: Series,
    estimate: Series | None,
    least_changes: Floats,
) -> Iterator[Timeline]:
    """A pending row counts in each class's group by its probability, or else by its decision."""

    def counts(part: Log) -> Floats:
        own = part.rows.counted(part.spread(groups(part.rows)))
        names = tuple(key.name for key in own.keys[: len(own) // log.n_periods])
        sizes = own.sizes.reshape(log.n_periods, -1)
        return Series(names, sizes, sizes).named(settled.names).sizes

    labelled, pending = counts(log.where(log.is_labelled)), log.where(~log.is_labelled)
    if probabilities is None:
        pending = replace(pending, rows=replace(pending.rows, labels=pending.predicted))
    else:
        pending = expected(pending, probabilities[~log.is_labelled])
    sizes = labelled + counts(pending)
    metric, fewest = log.rows.goal.measure, log.rows.grouping.min_size
    for place, line in enumerate(_timelines(log, settled, estimate, sizes, labelled, metric)):
        is_counted = (
            fewest == 1 or sizes[:, place].mean() >= fewest
        ) and "(unknown)" not in line.group
        largest_fall = max(-float(least_changes[place]), 0.0) if is_counted else None
        if sizes[:, place].round().any():
            yield replace(line, largest_fall=largest_fall)


def rate_timelines(log: Log, series: Series) -> Iterator[Timeline]:
    sizes = log.spread(log.values).sizes.reshape(log.n_periods, -1)
    labelled = log.spread(log.values).membership @ log.is_labelled
    lines = _timelines(log, series, None, sizes, labelled.reshape(sizes.shape), SelectionRate())
    return (line for line, size in zip(lines, sizes.sum(axis=0), strict=True) if size)


def _timelines(
    log: Log,
    series: Series,
    estimate: Series | None,
    sizes: Floats,
    labelled: Floats,
    metric: Metric,
) -> Iterator[Timeline]:
    def value(score: float) -> float | None:
        return None if np.isnan(score) else metric.value(float(score))

    hits, usual_sizes = series.between(0, max(log.n_baseline, 1))
    usual = hits / np.where(usual_sizes > 0, usual_sizes, np.nan)
    guessed = np.full(series.hits.shape, np.nan) if estimate is None else estimate.shares
    by_period = (series.shares, *exact_bounds(series.hits, series.sizes), guessed)
    cells = np.stack([sizes, labelled, *(each[-log.n_periods :] for each in by_period)])
    for place, name in enumerate(series.names):
        points = tuple(
            Point(
                round(size),
                round(known),
                value(share),
                None if np.isnan(share) else metric.interval((low, high)),
                value(guess),
            )
            for size, known, share, low, high, guess in cells[..., place].T.tolist()
        )
        yield Timeline(name, value(usual[place]), points)


def priorities(
    reading: Reading, probabilities: Floats | None, measure: Measure, suspicions: Sequence[Signal]
) -> pl.DataFrame:
    """The rows of the suspected periods, or else of the latest, that have no draw yet.

    A row's priority is the root of what it adds to the variance of the groups' figures. It does
    not depend on which outcomes have arrived, so the drawn rows are a random sample.
    """
    log, shift = reading.log, int(not reading.log.n_baseline)
    is_open = ~log.is_settled & ~log.is_sampled
    latest = np.flatnonzero(np.append(True, is_open))[-1] - 1
    is_open &= np.arange(log.n_periods) >= min([latest, *(s.start - shift for s in suspicions)])
    is_wanted = is_open[log.periods] & (reading.keys["row"] >= 0).to_numpy()
    own, found = log.where(is_wanted), np.ones(np.count_nonzero(is_wanted))
    if probabilities is not None and is_wanted.any():
        whole = expected(
            replace(own, periods=0 * own.periods, n_periods=1), probabilities[is_wanted]
        )
        figures, suspected = measure(whole), {s.check.names[s.place] for s in suspicions}
        attention = np.where(figures.groups.where(lambda key: key.name in suspected), _SUSPECTED, 1)
        # A handful of rows cannot raise an alarm, so their group must not take the whole budget.
        attention *= np.minimum(figures.groups.sizes / 100, 1) ** 2
        found = np.sqrt(
            (attention @ figures.influence.power(2)).reshape(-1, len(found)).sum(axis=0)
        )
        found = _EVEN_SHARE + (1 - _EVEN_SHARE) * found / max(found.mean(), 1e-300)
    names = pl.Series("period", reading.periods, strict=False).gather(own.periods)
    reach = is_wanted.sum() / max(log.count()[is_open].sum(), 1)  # of a large log, a sample is here
    more = {"priority": found, "reach": reach, "is_labelled": own.is_labelled}
    return reading.keys.filter(is_wanted).with_columns(names, **more)
