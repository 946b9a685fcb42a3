"""Judge a model with its reviewers, against the original with its least confident rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from worstgroup.core.groups import Groups
from worstgroup.core.metric import across_classes
from worstgroup.core.review import with_reviewers
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Mask
from worstgroup.evaluation.audit import LimitCheck
from worstgroup.evaluation.auditor import Auditor
from worstgroup.evaluation.comparison import Comparison, Verdict, compare_outcomes
from worstgroup.evaluation.intervals import Estimate, minimum_interval
from worstgroup.evaluation.proxies import over_estimators

Found = TypeVar("Found")


@dataclass(frozen=True)
class ReviewedGroup:
    """The share of a group that is reviewed, and the goal's figure with the reviewers."""

    name: str
    size: int
    review_rate: float
    value: float


@dataclass(frozen=True)
class Reviewed:
    """One model with its reviewers. `groups` are those that can be the worst one."""

    review_rate: float
    accuracy: float
    worst_group: str
    worst_group_value: float
    groups: tuple[ReviewedGroup, ...]


@dataclass(frozen=True)
class Review:
    """The test of a review rule. The `baseline` is the original with its least confident rows."""

    baseline: Reviewed
    after: Reviewed
    change: Comparison
    budget: LimitCheck

    @property
    def verdict(self) -> Verdict:
        """A gain that overspends the budget is none."""
        is_bought = self.change.verdict is Verdict.IMPROVED and self.budget.is_broken
        return Verdict.INCONCLUSIVE if is_bought else self.change.verdict


def judge_review(
    auditor: Auditor, before: Mask, after: Mask, reviewed: Mask, base_margins: Floats | None
) -> Review:
    """`before` and `after` are the rows that each model gets right on its own.

    The baseline reviews as many rows as the repair, or the whole budget if that serves it better.
    Without `base_margins`, the repair is the baseline itself.
    """
    rows, goal = auditor.rows, auditor.rows.goal
    assert goal.max_review_rate is not None and goal.reviewer_accuracy is not None
    spent = Estimate(rows.everyone, reviewed, rows.subjects)
    rate, interval = float(spent.shares[0]), minimum_interval(*spent.counts)
    options: list[Floats | Mask] = [reviewed]
    if base_margins is not None:
        rates = rate, max(rate, goal.max_review_rate)
        options = [_least_sure(base_margins, rows.shares, each) for each in rates]
    baseline, old = max(
        (_measure(auditor, before, each) for each in options),
        key=lambda found: goal.measure.score(found[0].worst_group_value),
    )
    repaired, new = _measure(auditor, after, reviewed)

    def compare(given: Auditor) -> Comparison:
        groups = given.listed.usable(given.fewest)
        return compare_outcomes(old, new, groups, rows.subjects, rows.weights, goal.measure)

    budget = LimitCheck("review rate", goal.max_review_rate, rate, interval)
    return Review(baseline, repaired, _estimated(auditor, compare, old, new), budget)


def _least_sure(top_margins: Floats, shares: Floats, rate: float) -> Floats:
    """Each row's probability of being reviewed: rows that tie share what is left of `rate`."""
    _, places = np.unique(top_margins, return_inverse=True)
    sizes = np.bincount(places, shares)
    left = (rate - sizes.cumsum() + sizes) / np.maximum(sizes, 1e-300)
    return np.asarray(left.clip(0, 1).round(6)[places])


def _measure(auditor: Auditor, hits: Mask, reviewed: Floats | Mask) -> tuple[Reviewed, Floats]:
    """With each row's probability of a right final answer."""
    rows, metric = auditor.rows, auditor.rows.goal.measure
    outcomes = with_reviewers(hits, reviewed, rows.goal.reviewer_accuracy or 1.0)

    def measure(given: Auditor) -> Reviewed:
        groups, plain = given.listed.usable(given.fewest), _plain_groups(given.rows)
        scores = Estimate(groups, groups.credit(outcomes)).shares.tolist()
        rates = dict(zip(plain.keys, Estimate(plain, reviewed).shares.tolist(), strict=True))
        found = tuple(
            ReviewedGroup(key.name, int(size + 1e-6), rates[key], metric.value(score))
            for key, size, score in zip(groups.keys, groups.sizes, scores, strict=True)
        )
        worst, overall = found[np.argmin(scores)], map(rows.mean, (reviewed, outcomes))
        rate, accuracy = map(float, overall)
        return Reviewed(rate, accuracy, worst.name, worst.value, found)

    return _estimated(auditor, measure, outcomes, reviewed), outcomes


def _plain_groups(rows: Rows) -> Groups:
    """The goal's groups, in which no class weighs more than another."""
    return rows.all_groups if rows.goal.measure.is_per_class else across_classes(rows.all_groups)


def _estimated(
    auditor: Auditor, measure: Callable[[Auditor], Found], *values: Floats | Mask
) -> Found:
    """Where groups are estimated from a sample, rows are alike only if their `values` are."""
    labels = auditor.rows.labels
    steps = (each > level for each in values for level in np.unique(each)[:-1])
    given = auditor.given(*(np.where(step, labels, -1) for step in steps))
    return over_estimators(given.rows, lambda rows: measure(replace(given, rows=rows)))
