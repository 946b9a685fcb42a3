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
from worstgroup.methods.group_inference.hyperplanes import flag_groups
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
    >>> method = EIIL()  # for wg.repair(..., method=method)
    """

    def search(self, job: Job) -> Search:
        rows, design = job.rows, HeadSpace.of(job.rows).from_scratch
        reference = solve(design, design.equal_weights, head_ridge(design, REFERENCE_PENALTY))
        inferred = replace(rows, soft_groups=flag_groups(rows, environments(design, reference)))
        return GroupDRO().search(replace(job, rows=inferred))
