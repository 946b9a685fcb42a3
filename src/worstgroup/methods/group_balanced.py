"""The plain group-balanced refit: a ridge head whose rows are weighted by 1/n_g."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.groups import Groups
from worstgroup.core.types import Ints
from worstgroup.methods.base import Job, Method, Search, Supervision, as_grid, require_grid
from worstgroup.methods.heads import PENALTIES, CrossFit, HeadSpace
from worstgroup.methods.held_out import HeldOut
from worstgroup.methods.selection import Scorer


@dataclass(frozen=True)
class GroupBalanced(Method):
    """Give every group the same total weight. `penalty` is a share of the features' variance."""

    supervision: ClassVar[Supervision] = "groups"
    penalty: float | Sequence[float] = PENALTIES

    def __post_init__(self) -> None:
        require_grid("penalty", self.penalty, 1e-9)

    def search(self, job: Job) -> Search:
        rows = job.rows
        search = balanced_search(job, HeadSpace.of(rows), fitting_groups(rows), self.penalty)
        return replace(search, scorer=None)


def balanced_search(
    job: Job, space: HeadSpace, groups: Groups, penalty: float | Sequence[float] = PENALTIES
) -> Search:
    """Balance any groups, and select on them."""
    penalties, fits = np.sort(as_grid(penalty))[::-1], CrossFit.of(space, groups, job.rng)
    heads = fits.heads(fits.path(fits.group_weights(groups), penalties))
    candidates = heads.as_candidates([{"penalty": penalty} for penalty in penalties.tolist()])
    return Search(
        [candidates], job.rows.all_rows, job.rows.all_rows, Scorer("worst inferred group", groups)
    )


def balanced_subsample(rows: HeldOut, rng: np.random.Generator) -> Ints:
    """As many rows of each group as the smallest has. A soft group may have none to give."""
    groups = rows.groups.covering(rows.class_groups)
    members = [group for group in groups.members() if len(group)] or [rows.all_rows]
    smallest = min(map(len, members))
    return np.concatenate([rng.choice(group, smallest, replace=False) for group in members])


def fitting_groups(rows: HeldOut) -> Groups:
    """The known groups, plus each class that has no row in them, or a head would unlearn it."""
    if not len(rows.groups):
        raise InputError(
            "No held-out row is flagged as a member of any group. Label some rows that are."
            if rows.grouping.kind == "membership"
            else "No held-out row has all of its attributes, so none is in a group. Use the method "
            "ssa or auto, which fill in the blanks, or set the grouping to 'separate'."
        )
    return rows.groups.covering(rows.class_groups)
