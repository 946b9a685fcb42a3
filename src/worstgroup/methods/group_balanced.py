"""The plain group-balanced refit: a ridge head whose rows are weighted by 1/n_g."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.groups import Groups
from worstgroup.methods.base import Job, Method, Search, Supervision, as_grid, require_grid
from worstgroup.methods.heads import PENALTIES, CrossFit, HeadSpace
from worstgroup.methods.held_out import HeldOut


@dataclass(frozen=True)
class GroupBalanced(Method):
    """Give every group the same total weight. `penalty` is a share of the features' variance."""

    supervision: ClassVar[Supervision] = "groups"
    penalty: float | Sequence[float] = PENALTIES

    def __post_init__(self) -> None:
        require_grid("penalty", self.penalty, 1e-9)

    def search(self, job: Job) -> Search:
        rows, penalties = job.rows, np.sort(as_grid(self.penalty))[::-1]
        groups = fitting_groups(rows)
        fits = CrossFit.of(HeadSpace.of(rows), groups, job.rng)
        heads = fits.heads(fits.path(fits.group_weights(groups), penalties))
        candidates = heads.as_candidates([{"penalty": penalty} for penalty in penalties.tolist()])
        return Search([candidates], rows.all_rows, rows.all_rows)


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
