"""`auto` itself, and its search when some attributes are known."""

from dataclasses import dataclass, replace
from typing import ClassVar

from worstgroup.core.groups import Groups
from worstgroup.methods.auto.no_attributes import search_without_attributes
from worstgroup.methods.auto.posterior import attribute_posterior
from worstgroup.methods.contract import Job, Method, Scorer, Search, Supervision
from worstgroup.methods.fitting.cross_fit import MAX_RANK, STRENGTHS, CrossFit, Heads, HeadSpace
from worstgroup.methods.fitting.minimax import PENALTIES, average_the_best, minimax_heads
from worstgroup.methods.marla.cross_fitted import marla_heads
from worstgroup.methods.marla.method import MARLA
from worstgroup.methods.ssa.spreading import filled, spread_attribute

# Cross-fitting costs rows × classes. Past this, rows are sampled or, with many classes, MARLA runs.
_CROSS_FITTED_CELLS, _MOST_CLASSES = 120_000, 20
_CROSS_FITTED_PRODUCTS = 8_000_000  # rows × classes × components


@dataclass(frozen=True)
class Auto(Method):
    """Cross-fit a few kinds of head on whatever is known of the groups, and average the best.

    It has no options.

    Examples
    --------
    >>> import worstgroup as wg
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(600, weights=[0.8], random_state=0)
    >>> wg.repair(X, y, method=Auto()).method
    'auto'
    """

    supervision: ClassVar[Supervision] = "any"

    def most_rows(self, width: int, n_classes: int) -> int:
        most = super().most_rows(width, n_classes)
        if n_classes > _MOST_CLASSES:
            return most
        products = _CROSS_FITTED_PRODUCTS // min(max(width, 1), MAX_RANK)
        return min(most, min(_CROSS_FITTED_CELLS, products) // n_classes)

    def search(self, job: Job) -> Search:
        # A sample keeps extra rows of its small groups, so its size alone must not decide.
        n_classes = job.rows.n_classes
        if n_classes > _MOST_CLASSES and len(job.rows) * n_classes > _CROSS_FITTED_CELLS:
            return MARLA(intercept=True).search(job)
        space = HeadSpace.of(job.rows)
        if not job.rows.attributes:
            return search_without_attributes(job, space)
        if job.rows.has_all_attributes.all():
            return _with_groups(job, space, job.rows.groups, "worst group")
        return _with_few_attributes(job, space)


def _with_few_attributes(job: Job, space: HeadSpace) -> Search:
    rows = job.rows
    job.progress("Spreading attributes", 0, 3)
    spreads = {name: spread_attribute(space, name, job.rng) for name in rows.attributes}
    second = {name: attribute_posterior(space, name, job.rng) for name in rows.attributes}
    groups = Groups.union(
        [filled(rows, spreads, soft=False).groups, filled(rows, second, soft=True).groups]
    )
    search = _with_groups(job, space, groups, "worst spread group", labelled=rows.groups)
    return replace(search, spreads=spreads)


def _with_groups(
    job: Job, space: HeadSpace, groups: Groups, rule: str, labelled: Groups | None = None
) -> Search:
    job.progress("Fitting heads", 1, 3)
    groups = groups.covering(job.rows.class_groups)
    fits = CrossFit.of(space, groups, job.rng)
    members = [minimax_heads(fits, groups), marla_heads(fits, class_balanced=False)]
    if labelled is not None and len(labelled):
        members.append(fits.heads(fits.path(fits.group_weights(labelled), PENALTIES)))
    scorer = Scorer(rule, groups, tuple(job.rows.attributes), smooth=True)
    blends = average_the_best(Heads.join(members), groups).blends()
    return blends.search("strength", STRENGTHS.round(2), scorer)
