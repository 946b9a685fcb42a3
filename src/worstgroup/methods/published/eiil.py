"""EIIL: environment inference for invariant learning (Creager, Jacobsen and Zemel 2021).

It splits the rows into the two environments that most violate invariance under an under-trained
reference model. The optimum has a closed form: the sign of hᵢ, the derivative of row i's loss by a
scale on the logits. For two classes that is wrong against right. Group DRO follows.

The reference here is a heavily penalised head. That the environments are crossed with the class is
the usual practice, but is unconfirmed for the paper.
"""

from dataclasses import dataclass, replace

import numpy as np

from worstgroup.core.loss import Design
from worstgroup.core.solver import solve
from worstgroup.core.types import Floats, Mask
from worstgroup.methods.contract import Job, Method, Search
from worstgroup.methods.fitting.cross_fit import HeadSpace, head_ridge
from worstgroup.methods.group_inference.cuts import cells
from worstgroup.methods.published.group_dro import GroupDRO

REFERENCE_PENALTY = 1e-2


def environments(design: Design, reference: Floats) -> Mask:
    _, by_logit = design.fit_of(reference)
    return np.asarray((by_logit * design.logits(reference)).sum(axis=1)[0] > 0)


@dataclass(frozen=True)
class EIIL(Method):
    """Group DRO over environments inferred from a weak reference head. It has no options.

    Examples
    --------
    >>> import worstgroup as wg
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(600, weights=[0.8], random_state=0)
    >>> wg.repair(X, y, method=EIIL()).method
    'eiil'
    """

    def search(self, job: Job) -> Search:
        rows = job.rows
        design = HeadSpace.of(rows).design_for(rows.labels, rows.n_classes)
        reference = solve(
            design, np.full((1, len(rows)), 1 / len(rows)), head_ridge(design, REFERENCE_PENALTY)
        )
        inferred = replace(rows, soft_groups=cells(rows, environments(design, reference)))
        return GroupDRO().search(replace(job, rows=inferred))
