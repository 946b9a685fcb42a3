"""The ratio of the lowest selection rate to the highest, as selection measures it."""

from dataclasses import dataclass

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.goal import Limit
from worstgroup.core.groups import Groups, cross
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Mask
from worstgroup.methods.selection.limits import UnmetLimit

_FEWEST_ROWS = 10  # with fewer, a value's rate is mostly noise


@dataclass(frozen=True)
class RatioTarget:
    """A goal's ratio on some rows. `attributes` has each one's values, as the goal counts them.

    `own` is the base model's ratio, and `margin` is about a standard error, for new rows. A ratio
    on these rows may be as far as `doubt` from the truth.
    """

    limit: Limit
    attributes: tuple[Groups, ...]
    own: float
    margin: float
    doubt: float

    @classmethod
    def of(cls, rows: Rows) -> "RatioTarget | None":
        """None if the goal asks for no ratio."""
        if (limit := rows.goal.ratio_limit) is None:
            return None
        fewest = max(rows.grouping.min_size, _FEWEST_ROWS)
        every = (rows.counted(_values_of(rows, name)).usable(fewest) for name in rows.attributes)
        if not (attributes := tuple(values for values in every if len(values) > 1)):
            raise InputError(
                f"The goal {rows.goal.name} needs an attribute with two values that each have "
                f"{fewest} of the rows that select the repair. Pass attributes for more held-out "
                "rows. Prediction will need none."
            )
        hits = rows.base_margins > 0
        if not 0 < (rate := float(rows.mean(hits == rows.is_positive))) < 1:
            raise InputError(
                f"The model selects {'all' if rate else 'none'} of the held-out rows, so it has no "
                "selection rate to keep. Give the threshold at which it runs, with threshold= "
                "(--threshold)."
            )
        lowest = min(attributes, key=lambda values: float(_ratio(values, hits)))
        ends = lowest.effective_sizes[np.argsort(lowest.means(lowest.credit(hits)))[[0, -1]]]
        error = limit.bound * np.sqrt((1 - rate) / rate * np.sum(1 / ends))
        own = float(_ratio(lowest, hits))
        # A model that meets the ratio needs no change, so no more is asked than it has to spare.
        # From a few labels or a proxy, it may only seem to.
        is_met = own >= limit.bound and rows.proxy is None and rows.has_all_attributes.mean() > 0.5
        most = own - limit.bound if is_met else (1 - limit.bound) / 2
        doubt = 2 * error if rows.proxy is None else 1
        return cls(limit, attributes, own, float(min(error, most)), float(doubt))

    def ratios(self, hits: Mask) -> Floats:
        """The lowest of any attribute: (..., rows) to (...)."""
        return np.asarray(np.min([_ratio(values, hits) for values in self.attributes], axis=0))

    def score(self, ratios: Floats) -> Floats:
        """0 for all that meet it with the margin, so that accuracy decides among those.

        A rise that is within chance, and still falls short, is worth no change to the model.
        """
        is_chance = ratios < min(self.own + self.margin, self.limit.bound)
        ratios = np.where(is_chance, np.minimum(ratios, self.own), ratios)
        return np.minimum(self.limit.slack(ratios) - self.margin + 1e-9, 0)

    def unmet(self, ratio: float, drop: float | None) -> UnmetLimit | None:
        """`drop` is the limit on cost, if that is what kept the ratio down."""
        if self.limit.slack(ratio) >= 0:
            return None
        nearest = Limit(self.limit.rate, float(np.floor(1000 * ratio) / 1000))
        return UnmetLimit(self.limit, (), nearest, drop, ratio + self.doubt >= self.limit.bound)


def _ratio(values: Groups, hits: Mask) -> Floats:
    """Rounded, so that models which decide alike tie, however they were batched."""
    rates = values.means(values.credit(hits).astype(float)).clip(0, 1)  # a proxy's may stray
    return np.asarray(np.round(rates.min(axis=-1) / np.maximum(rates.max(axis=-1), 1e-300), 10))


def _values_of(rows: Rows, name: str) -> Groups:
    """Rows are often labelled by class or by error, so each stands for its like that were not."""
    if name == rows.proxy_name:
        return rows.proxy_groups()
    column = rows.attributes[name]
    cells = 2 * rows.labels + (rows.base_margins > 0)
    labelled = np.bincount(cells, rows.shares * column.known)
    stands_for = np.bincount(cells, rows.shares) / np.where(labelled > 0, labelled, 1)
    return cross(None, {name: column}).weighted_by(rows.shares * stands_for[cells])
