"""How the rows were sampled, as the user states it: each row's weight, and whose row it is."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from worstgroup.core.columns import UNKNOWN, Column
from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note
from worstgroup.core.types import Floats, Ints
from worstgroup.inputs.arrays import as_column, as_numbers

_FEW_SUBJECTS = 20


@dataclass(frozen=True)
class Sampling:
    """The rows' weights and subjects. Each is None if all rows count once, or are independent."""

    weights: Floats | None = None
    subjects: Ints | None = None

    @classmethod
    def read(cls, sample_weight: Any, subjects: Any, used: Ints) -> "Sampling":
        """Only the `used` rows need a weight. A row with a missing subject stands alone."""
        weights = None if sample_weight is None else _read_weights(sample_weight, used)
        if subjects is None:
            return cls(weights)
        column = as_column(subjects, "subjects")
        alone = len(column.values) + np.arange(len(column))
        return cls(weights, np.where(column.known, column.codes, alone))

    def without_weightless(self, labels: Column) -> Column:
        """A row of weight 0 stands for nobody, and is left out as an unlabelled one is."""
        if self.weights is None:
            return labels
        return Column(labels.values, np.where(self.weights == 0, UNKNOWN, labels.codes))

    def notes(self, used: Ints, counts: Floats | None = None) -> Iterator[Note]:
        """With `counts`, each row stands for several, and the subjects are sets of the user's."""
        repeats = np.ones(len(used)) if counts is None else counts[used]
        if self.weights is not None:
            weights = self.weights[used] / self.weights[used].max()
            weightless = round(repeats @ (weights == 0))
            yield Note(
                "weights",
                f"Figures are weighted. The effective sample size of the {repeats.sum():,.0f} rows "
                f"is about {(repeats @ weights) ** 2 / (repeats @ weights**2):,.0f}."
                + (f" The {weightless:,} rows of weight 0 are left out." if weightless else ""),
            )
        if self.subjects is not None and counts is None:
            count = len(np.unique(self.subjects[used]))
            yield Note(
                "subjects",
                f"The {len(used):,} rows belong to {count:,} subjects, which the intervals allow "
                "for."
                + (
                    " So few subjects give wide and rough intervals."
                    if count < _FEW_SUBJECTS
                    else ""
                ),
            )


def _read_weights(data: Any, used: Ints) -> Floats:
    weights = as_numbers(data, "sample_weight").astype(np.float64)
    weights = weights[:, 0] if weights.shape[1:] == (1,) else weights
    if weights.ndim != 1:
        raise InputError(
            f"sample_weight= (--weight) must be one column, but its shape is {weights.shape}."
        )
    is_valid = np.isfinite(weights) & (weights >= 0)
    if len(unusable := used[~is_valid[used]]):
        raise InputError(
            f"sample_weight= (--weight) is missing, infinite or negative in {len(unusable):,} "
            f"rows, first in row {unusable[0]} (counting from 0). Fill it in, or give 0 to leave a "
            "row out."
        )
    if len(used) and not weights[used].any():
        raise InputError(
            "sample_weight= (--weight) is 0 in every row that would be used. Check the column."
        )
    # Only the ratios matter. A power of two keeps them exact, whichever row is the heaviest.
    weights = np.where(is_valid, weights, 1)
    return np.asarray(np.ldexp(weights, -np.frexp(weights[used].max(initial=0))[1]))
