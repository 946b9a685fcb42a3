"""The default method. docs/auto.md explains how it decides."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import special

from worstgroup.core.groups import Groups
from worstgroup.methods.attribute_posterior import attribute_posterior
from worstgroup.methods.base import Job, Method, Search, Supervision
from worstgroup.methods.cross_fitted_marla import marla_heads
from worstgroup.methods.heads import CrossFit, Heads, HeadSpace
from worstgroup.methods.marla import MARLA
from worstgroup.methods.minimax_heads import PENALTIES, minimax_heads
from worstgroup.methods.selection import Scorer, accuracy_noise, smooth_merit
from worstgroup.methods.spreading import spread_attribute
from worstgroup.methods.ssa import filled

# In standard errors of the noisiest group: heads this close in merit are averaged.
_CLOSE = 0.3
_STRENGTHS = np.linspace(0.05, 1, 20)


@dataclass(frozen=True)
class Auto(Method):
    """Cross-fit a few kinds of head on whatever is known of the groups, and average the best."""

    supervision: ClassVar[Supervision] = "any"

    def search(self, job: Job) -> Search:
        if not job.rows.attributes:
            return MARLA().search(job)
        space = HeadSpace.of(job.rows)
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
    fits = CrossFit.of(space, groups, job.rng)
    members = [minimax_heads(fits, groups), marla_heads(fits, class_balanced=False)]
    if labelled is not None and len(labelled):
        members.append(fits.heads(fits.path(fits.group_weights(labelled), PENALTIES)))
    scorer = Scorer(rule, groups, tuple(job.rows.attributes), smooth=True)
    return _from_original_to(_average_the_best(Heads.join(members), groups), scorer)


def _average_the_best(heads: Heads, groups: Groups) -> Heads:
    closeness = _CLOSE * accuracy_noise(groups).max()
    return heads.blend(special.softmax(smooth_merit(heads.margins, groups) / closeness))


def _from_original_to(head: Heads, scorer: Scorer) -> Search:
    """Blends of the original and the head: the frontier along which an accuracy budget chooses."""
    ends = Heads.join([Heads.untouched(head.space), head])
    blends = ends.blend(np.column_stack([1 - _STRENGTHS, _STRENGTHS]))
    candidates = blends.as_candidates([{"strength": round(s, 2)} for s in _STRENGTHS.tolist()])
    everything = head.space.rows.all_rows
    return Search([candidates], everything, everything, scorer)
