"""`Log`: a model's decisions by period, with whatever outcomes have arrived."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse

from worstgroup.core.columns import Column
from worstgroup.core.groups import GroupingKind, Groups
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.alerts import labels_follow_decisions
from worstgroup.evaluation.gaps import rate_of
from worstgroup.evaluation.intervals import Estimate
from worstgroup.evaluation.monitoring.series import Series, correlations_of
from worstgroup.evaluation.score_metrics import Scores

_FEW_PENDING, _MOST_NEVER_LABELLED = 0.01, 0.2
_GROUP_PENDING, _SIZEABLE = 0.25, 20  # a group with this much more pending holds its period open


@dataclass(frozen=True)
class Log:
    """A monitor's log. A pending outcome has the label -1 in `rows`, and `periods` are indices.

    `drawn` is the probability with which a row was drawn to be labelled, and NaN if it was not.
    """

    rows: Rows
    periods: Ints
    n_periods: int
    n_baseline: int
    predicted: Ints
    scores: Scores | None
    drawn: Floats

    def take(self, kept: Ints) -> "Log":
        scores = self.scores and replace(self.scores, values=self.scores.values[kept])
        rows = self.rows.take(kept, keep_values=True)
        own = {name: getattr(self, name)[kept] for name in ("periods", "predicted", "drawn")}
        return replace(self, rows=rows, scores=scores, **own)

    def where(self, is_kept: Mask) -> "Log":
        return self if is_kept.all() else self.take(np.flatnonzero(is_kept))

    @property
    def is_labelled(self) -> Mask:
        return np.asarray(self.rows.labels >= 0)

    @property
    def _counts(self) -> Floats:
        return np.ones(len(self.rows)) if self.rows.counts is None else self.rows.counts

    def count(self, among: Mask | bool = True) -> Floats:
        """By period."""
        return np.bincount(self.periods, self._counts * among, self.n_periods) * 1.0

    @cached_property
    def never_labelled(self) -> float:
        """The share of rows that get no outcome, in a usual period of the baseline.

        It is 0 if they are so many, or follow the decisions so, that the rest are no fair sample.
        """
        first = max(self.n_baseline, 1)
        shares = (self.count(~self.is_labelled) / np.maximum(self.count(), 1))[:first]
        own = self.where(self.periods < first)
        is_alert = own.predicted == own.rows.positive
        is_selective = labels_follow_decisions(own.is_labelled, is_alert, own.rows.counts)
        usual = float(np.median(few)) if len(few := shares[shares <= _MOST_NEVER_LABELLED]) else 0.0
        return 0.0 if is_selective or usual < _FEW_PENDING / 2 else usual

    @cached_property
    def is_whole(self) -> Mask:
        """The periods that have all the outcomes that they will get."""
        usual, sizes = self.never_labelled, np.maximum(self.count(), 1)
        slack = _FEW_PENDING + 4 * np.sqrt(usual * (1 - usual) / sizes)
        is_whole = self.count(~self.is_labelled) / sizes <= usual + slack
        pending = self.series(lambda log: Estimate(log.spread(log.values), ~log.is_labelled))
        is_behind = (pending.shares > 2 * usual + _GROUP_PENDING) & (pending.sizes >= _SIZEABLE)
        return np.asarray(is_whole & ~is_behind.any(axis=1))

    @cached_property
    def is_sampled(self) -> Mask:
        """The periods that are judged by their drawn rows."""
        return np.asarray(~self.is_whole & (self.count(~np.isnan(self.drawn)) > 0))

    @cached_property
    def is_settled(self) -> Mask:
        """The periods whose outcomes are all in, or those of all their drawn rows."""
        is_drawn = ~np.isnan(self.drawn)
        is_in = self.count(is_drawn & ~self.is_labelled) <= _FEW_PENDING * self.count(is_drawn)
        return np.asarray(self.is_whole | (self.is_sampled & is_in))

    @cached_property
    def judged(self) -> "Log":
        """The rows that alarms go by. A drawn row stands for those that were not drawn."""
        if not (in_sample := self.is_sampled[self.periods]).any():
            return self
        weights = 1 if self.rows.weights is None else self.rows.weights
        rows = replace(self.rows, weights=weights / np.where(in_sample, self.drawn, 1))
        return replace(self, rows=rows).where(~in_sample | ~np.isnan(self.drawn))

    @cached_property
    def observed(self) -> "Log":
        """The labelled rows of the settled periods."""
        return self.judged.where(self.judged.is_labelled & self.is_settled[self.judged.periods])

    @cached_property
    def at_best(self) -> "Log":
        """As if every pending decision were right, since early outcomes are no random sample.

        The figures can then only fall as outcomes arrive, so looking again costs no false alarm.
        """
        if (log := self.judged).is_labelled.all():
            return log
        is_open = ~(self.is_whole[log.periods] & (self.never_labelled > 0)) & ~log.is_labelled
        labels = np.where(is_open, log.predicted, log.rows.labels)
        return replace(log, rows=replace(log.rows, labels=labels)).where(labels >= 0)

    def by_subject(self, series: Series) -> Series:
        """Counts of rows, as if all of a subject's rows were one."""
        if (subjects := self.rows.subjects) is None:
            return series
        parts = sparse.csr_array(
            (self._counts, (self.periods, subjects)), (self.n_periods, subjects.max() + 1)
        )
        worth = (parts.sum(axis=1) / np.maximum(parts.power(2).sum(axis=1), 1))[:, None]
        shared = np.repeat(correlations_of(parts)[..., None], len(series.names), axis=-1)
        return Series(series.names, series.hits * worth, series.sizes * worth, shared)

    def spread(self, groups: Groups) -> Groups:
        return groups.by_period(self.periods, self.n_periods)

    def series(self, measure: "Measure") -> Series:
        return Series.of(measure(self), self.n_periods)

    @cached_property
    def values(self) -> Groups:
        """All rows, and then the rows with each value of each attribute."""
        kind: GroupingKind = "membership" if self.rows.grouping.kind == "membership" else "separate"
        grouping = replace(self.rows.grouping, kind=kind, by_class=False)
        labels = Column((0,), np.zeros(len(self.rows), np.int32))
        own = [grouping.form(labels, self.rows.attributes)] if self.rows.attributes else []
        return self.rows.weighted(Groups.union([Groups.everyone(len(self.rows)), *own]))


Measure: TypeAlias = Callable[[Log], Estimate]


def figures(groups: Callable[[Rows], Groups]) -> Measure:
    """The goal's figure in some groups."""

    def measure(log: Log) -> Estimate:
        counted = log.rows.counted(log.spread(groups(log.rows)))
        return Estimate(
            counted, counted.credit(log.predicted == log.rows.labels), log.rows.subjects
        )

    return measure


def rates(rate: str, *, by_value: bool = False) -> Measure:
    """The rate of a limit over all rows, or any rate for each attribute value too."""

    def measure(log: Log) -> Estimate:
        groups = log.spread(log.values if by_value else log.rows.everyone)
        return rate_of(rate, groups, log.rows, log.predicted == log.rows.positive)

    return measure
