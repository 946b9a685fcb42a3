"""The protocol of most published baselines: fit on the `adapt` rows, select on the `val` rows.

Heads live on the leading principal components of all held-out rows, which need no labels. A path of
ridge penalties towards the base model stands in for early stopping.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from worstgroup.core.loss import Design
from worstgroup.core.rows import Rows
from worstgroup.core.solver import solve_path
from worstgroup.core.types import Floats
from worstgroup.methods.contract import Candidates, Job, Method, Search, Settings
from worstgroup.methods.fitting.cross_fit import HeadSpace

PENALTIES = np.geomspace(1, 1e-5, 16)


@dataclass(frozen=True)
class AdaptFit:
    space: HeadSpace
    adapt: Rows
    fitting: Design
    judged: Design

    @classmethod
    def of(cls, job: Job) -> "AdaptFit":
        rows, space = job.rows, HeadSpace.of(job.rows)
        fitting, judged = space.design.take(rows.adapt_rows), space.design.take(rows.val_rows)
        return cls(space, rows.take(rows.adapt_rows), fitting, judged)

    def ridge(self, penalty: float | Floats) -> Floats:
        """On the change from the base head, its bias included."""
        return self.fitting.ridge(np.outer(penalty, np.ones(self.fitting.rank)))

    def candidates(self, parameters: Floats, settings: Sequence[Settings]) -> Candidates:
        build = partial(self.space.fitted, parameters)
        return Candidates(self.judged.margins(parameters), settings, build)

    def weighted(self, weights: Floats, settings: Sequence[Settings]) -> Iterator[Candidates]:
        """A head for each penalty and each row of `weights` (settings × adapt rows)."""
        shares = weights / weights.sum(axis=1, keepdims=True)
        path = solve_path(self.fitting, shares, map(self.ridge, PENALTIES))
        for penalty, parameters in zip(PENALTIES.tolist(), path, strict=True):
            yield self.candidates(parameters, [{**each, "penalty": penalty} for each in settings])


class AdaptMethod(Method, ABC):
    @abstractmethod
    def candidates(self, fits: AdaptFit) -> Iterator[Candidates]: ...

    def search(self, job: Job) -> Search:
        return Search(self.candidates(AdaptFit.of(job)), job.rows.adapt_rows, job.rows.val_rows)
