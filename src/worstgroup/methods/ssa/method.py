"""SSA: spread spurious attribute (Nam, Kim, Lee and Shin 2022, arXiv 2204.02070).

Phase 1 predicts each missing attribute out of fold, by self-training with group-wise adaptive
thresholds (`spreading`, `pseudo_labels`). Phase 2 runs a group-aware method on the result.

Frozen features have no augmentation, so phase 1 is plain self-training. Several attributes are
imputed one by one. Phase 2 is selected on the imputed groups, which are far larger than the
labelled ones; `selection="worst-group"` selects on the labelled rows alone, as the paper does.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

from worstgroup.core.options import Confidence, Folds, require_option
from worstgroup.methods.contract import Job, Method, Search, Supervision
from worstgroup.methods.fitting.cross_fit import HeadSpace
from worstgroup.methods.registry import make_method
from worstgroup.methods.selection.rules import WorstGroup
from worstgroup.methods.ssa.pseudo_labels import CONFIDENCE, ThresholdKind
from worstgroup.methods.ssa.spreading import spread_attribute, with_imputed


@dataclass(frozen=True)
class SSA(Method):
    """Spread Spurious Attribute: impute attributes from a few rows, then fit for the worst group.

    Parameters
    ----------
    then : str or Method, default 'group-dro'
        Phase 2, a method that uses groups.
    thresholds : {'adaptive', 'fixed', 'none'}
        Which pseudo-labels are trusted. With 'none', there are none.
    confidence : float, default 0.95
        The smallest group's threshold, or every group's when they are fixed.
    soft : bool, default False
        Keep each row's probabilities as partial memberships, as PG-DRO does.
    folds : int, default 3
        K, the number of parts that the unlabelled rows are labelled in.

    Examples
    --------
    >>> method = SSA(then="group-balanced")  # for wg.repair(..., method=method)
    """

    supervision: ClassVar[Supervision] = "groups"
    then: str | Method = "group-dro"
    thresholds: ThresholdKind = "adaptive"
    confidence: Confidence = CONFIDENCE
    soft: bool = False
    folds: Folds = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("confidence", "folds"):
            require_option(
                self.thresholds != "none" or getattr(self, name) == getattr(SSA, name),
                f"{name} has no effect without pseudo-labels. Leave it out.",
            )
        require_option(
            make_method(self.then).supervision != "classes",
            "SSA's second phase must use groups. Set the option 'then' to group-dro, dfr or "
            "group-balanced.",
        )

    def search(self, job: Job) -> Search:
        space, imputed = HeadSpace.of(job.rows), {}
        for done, name in enumerate(job.rows.attributes):
            job.progress("Imputing attributes", done, len(job.rows.attributes))
            imputed[name] = spread_attribute(
                space, name, job.rng, self.thresholds, self.confidence, self.folds
            )
        rows = with_imputed(job.rows, imputed, soft=self.soft)
        search = make_method(self.then).search(replace(job, rows=rows))
        scorer = search.scorer or WorstGroup().scorer(rows.take(search.selection_rows))
        scorer = replace(scorer, name="worst imputed group")
        return replace(search, fitting_rows=rows.all_rows, scorer=scorer, spreads=imputed)
