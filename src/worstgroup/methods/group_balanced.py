"""The plain group-balanced refit: a ridge head whose rows are weighted by 1/n_g."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from worstgroup.methods.base import Job, Method, Search, Supervision, as_grid, require_grid
from worstgroup.methods.heads import PENALTIES, CrossFit, HeadSpace


@dataclass(frozen=True)
class GroupBalanced(Method):
    """Give every group the same total weight. `penalty` is a share of the features' variance."""

    supervision: ClassVar[Supervision] = "groups"
    penalty: float | Sequence[float] = PENALTIES

    def __post_init__(self) -> None:
        require_grid("penalty", self.penalty, 1e-9)

    def search(self, job: Job) -> Search:
        rows, penalties = job.rows, np.sort(as_grid(self.penalty))[::-1]
        fits = CrossFit.of(HeadSpace.of(rows), rows.groups, job.rng)
        heads = fits.heads(fits.path(fits.group_weights(rows.groups), penalties))
        candidates = heads.as_candidates([{"penalty": penalty} for penalty in penalties.tolist()])
        return Search([candidates], rows.all_rows, rows.all_rows)
