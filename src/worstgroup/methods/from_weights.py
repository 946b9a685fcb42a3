"""A method from nothing but a weight for each row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from worstgroup.core.options import require_option
from worstgroup.core.rows import Rows
from worstgroup.methods.contract import Job, Method, Search, Supervision
from worstgroup.methods.fitting.cross_fit import CrossFit, HeadSpace


@dataclass(frozen=True)
class FromWeights(Method):
    """Refit the head with row weights of your own, cross-fitted along a path of ridge penalties.

    Parameters
    ----------
    weights : callable
        Takes the held-out `Rows`, and returns one weight of at least 0 per row. Only their ratios
        matter. Any sample weights multiply them. It sees the attributes that the repair is given.
    name : str, default 'FromWeights'
        What results and comparisons call the method.

    Examples
    --------
    >>> import worstgroup as wg
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(6000, weights=[0.9], class_sep=0.5, random_state=0)
    >>> balanced = FromWeights(lambda held: 1 / np.bincount(held.labels)[held.labels])
    >>> str(wg.repair(X, y, method=balanced).verdict)
    'improved'
    """

    supervision: ClassVar[Supervision] = "any"
    weights: Callable[[Rows], ArrayLike]
    name: str = "FromWeights"

    def __post_init__(self) -> None:
        require_option(
            callable(self.weights),
            "FromWeights takes a function from the held-out rows to their weights, since those "
            "rows are known only once they are split.",
        )

    def search(self, job: Job) -> Search:
        rows = job.rows
        weights = np.asarray(self.weights(rows), dtype=np.float64)
        require_option(
            weights.shape == (len(rows),),
            f"The weights of {self.name} have the shape {weights.shape}. Return one for each of "
            f"the {len(rows):,} rows that the function is given.",
        )
        require_option(
            bool(np.isfinite(weights).all() and weights.min() >= 0 and weights.any()),
            f"The weights of {self.name} must be finite, at least 0, and not all 0.",
        )
        fits = CrossFit.of(HeadSpace.of(rows), rows.groups.covering(rows.class_groups), job.rng)
        return fits.search(weights / weights.max() * rows.shares / rows.shares.max())
