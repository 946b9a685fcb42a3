"""Subgroup, BPSN and BNSP AUC, from Borkan, Dixon, Sorensen, Thain and Vasserman (2019).

Each is the AUC of some negatives against some positives. The subgroup is the rows with one identity
or attribute value, and the background is the other rows in which that attribute is known.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from worstgroup.core.groups import as_flag
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Value
from worstgroup.evaluation.gaps import auroc_counts, caution_of
from worstgroup.evaluation.intervals import Interval, exact_bounds

AUC_HEADINGS = {"subgroup": "Subgroup AUC", "bpsn": "BPSN AUC", "bnsp": "BNSP AUC"}
_FEWEST_VALUES, _MOST_VALUES, _MOST_CELLS = 5, 50, 5_000_000


@dataclass(frozen=True)
class IdentityAucs:
    """How the scores rank the rows of one identity, or of one attribute value.

    `subgroup` is its positives against its negatives. `bpsn` is the background's positives against
    its negatives, and is low if those score too high. `bnsp` is its positives against the
    background's negatives, and is low if they score too low. With no row on one side, an AUC and
    its interval are None. `is_identity` is True under the grouping 'membership'.
    """

    attribute: str
    value: Value
    size: int
    is_identity: bool
    subgroup: float | None
    subgroup_interval: Interval | None
    bpsn: float | None
    bpsn_interval: Interval | None
    bnsp: float | None
    bnsp_interval: Interval | None

    @property
    def name(self) -> str:
        return self.attribute if self.is_identity else f"{self.attribute} = {self.value}"

    def figure(self, kind: str) -> tuple[float | None, Interval | None]:
        return getattr(self, kind), getattr(self, f"{kind}_interval")

    @property
    def weakest(self) -> tuple[float, str]:
        """The lowest upper bound, and whose it is: a few rows do not make an AUC surely low."""
        return min(((self.figure(kind)[1] or (0, np.inf))[1], kind) for kind in AUC_HEADINGS)


def identity_aucs(rows: Rows, ranking: Floats) -> Iterator[IdentityAucs]:
    """For two classes. A proxy's rows are those that have a true value."""
    if not rows.attributes:
        return
    order = np.argsort(ranking)  # once, so that each later sort finds its rows in order
    is_positive, is_identity = rows.is_positive[order], rows.grouping.kind == "membership"
    # Each value takes a pass over all the rows, so an attribute gets only its commonest.
    most = np.clip(_MOST_CELLS // len(rows), _FEWEST_VALUES, _MOST_VALUES)
    for own in map(rows.with_only, rows.attributes):
        for name, column in own.attributes.items():
            column = as_flag(name, column) if is_identity else column
            codes, sizes = column.codes[order], column.counts(own.counts)
            if own.subsample is not None:
                codes = np.where(own.subsample.is_asked[order], codes, -1)
            commonest = np.sort(np.argsort(-sizes, kind="stable")[:most]).tolist()
            for code in [1] if is_identity else commonest:
                inside = codes == code
                size = int(inside.sum() if own.counts is None else sizes[code])
                if size < rows.grouping.min_size:
                    continue
                is_bpsn = inside != is_positive
                parts = inside, is_bpsn & (codes >= 0), ~is_bpsn & (codes >= 0)
                counts = auroc_counts([order[part] for part in parts], own, ranking)
                figures = _figures(*(caution_of(rows) * each for each in counts))
                yield IdentityAucs(name, column.values[code], size, is_identity, **figures)


def _figures(hits: Floats, sizes: Floats) -> dict[str, Any]:
    found: dict[str, Any] = {}
    bounds = np.column_stack(exact_bounds(hits, sizes)).tolist()
    for kind, hit, size, ends in zip(
        AUC_HEADINGS, hits.tolist(), sizes.tolist(), bounds, strict=True
    ):
        found[kind], found[f"{kind}_interval"] = (hit / size, tuple(ends)) if size else (None, None)
    return found
