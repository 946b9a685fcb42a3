"""The plain group-balanced refit: a ridge head whose rows are weighted by 1/n_g."""

from dataclasses import dataclass
from typing import ClassVar

from worstgroup.core.options import PositiveGrid
from worstgroup.methods.contract import Job, Method, Search, Supervision
from worstgroup.methods.fitting.cross_fit import PENALTIES, HeadSpace, balanced_search
from worstgroup.methods.fitting.weights import fitting_groups


@dataclass(frozen=True)
class GroupBalanced(Method):
    """Give every group the same total weight.

    Parameters
    ----------
    penalty : float or sequence of float
        The ridge penalty, as a share of the features' variance. By default, several are
        searched.

    Examples
    --------
    >>> method = GroupBalanced()  # for wg.repair(..., method=method)
    """

    supervision: ClassVar[Supervision] = "groups"
    penalty: PositiveGrid = PENALTIES

    def search(self, job: Job) -> Search:
        return balanced_search(job, HeadSpace.of(job.rows), fitting_groups(job.rows), self.penalty)
