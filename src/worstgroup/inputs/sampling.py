"""How the rows were sampled, as the user states it: each row's weight, and whose row it is."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from worstgroup.core.columns import UNKNOWN, Column
from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats, Ints
from worstgroup.inputs.arrays import as_column, as_numbers, column_names

_FEW_SUBJECTS = 20


@dataclass(frozen=True)
class Sampling:
    """`names` are those of the two columns, which are then no features."""

    weights: Floats | None = None
    subjects: Ints | None = None
    names: tuple[str, ...] = ()

    @classmethod
    def read(cls, sample_weight: Any, subjects: Any, used: Ints) -> "Sampling":
        """Only the `used` rows need a weight. A row with a blank subject stands alone."""
        named = (column_names(c) or [getattr(c, "name", None)] for c in (sample_weight, subjects))
        names = tuple(name for name, *_ in named if isinstance(name, str))
        weights = None if sample_weight is None else _read_weights(sample_weight, used)
        if subjects is None:
            return cls(weights, None, names)
        column = as_column(subjects, "subjects")
        alone = len(column.values) + np.arange(len(column))
        return cls(weights, np.where(column.known, column.codes, alone), names)

    def without_weightless(self, labels: Column) -> Column:
        """A row of weight 0 stands for nobody, and is left out as an unlabelled one is."""
        if self.weights is None:
            return labels
        return Column(labels.values, np.where(self.weights == 0, UNKNOWN, labels.codes))

    def notes(self, used: Ints) -> list[str]:
        notes = []
        if self.weights is not None:
            weights = self.weights[used] / self.weights[used].max()
            notes.append(
                f"Figures are weighted. The weights make the {len(used):,} rows worth about "
                f"{weights.sum() ** 2 / (weights @ weights):,.0f} equal ones."
            )
            if weightless := np.count_nonzero(weights == 0):
                notes[-1] += f" The {weightless:,} rows of weight 0 are left out."
        if self.subjects is not None:
            count = len(np.unique(self.subjects[used]))
            notes.append(
                f"The {len(used):,} rows are of {count:,} subjects, which the intervals allow for."
            )
            if count < _FEW_SUBJECTS:
                notes[-1] += " So few give wide and rough intervals."
        return notes


def _read_weights(data: Any, used: Ints) -> Floats:
    weights = as_numbers(data, "sample_weight").astype(np.float64)
    weights = weights[:, 0] if weights.shape[1:] == (1,) else weights
    if weights.ndim != 1:
        raise InputError(f"sample_weight must be one column, but its shape is {weights.shape}.")
    is_valid = np.isfinite(weights) & (weights >= 0)
    if len(unusable := used[~is_valid[used]]):
        raise InputError(
            f"sample_weight is blank, infinite or negative in {len(unusable):,} rows, first in row "
            f"{unusable[0]} (counting from 0). Fill it in, or give 0 to leave a row out."
        )
    if len(used) and not weights[used].any():
        raise InputError("sample_weight is 0 in every row that would be used. Check the column.")
    # Only the ratios matter. A power of two keeps them exact, whichever row is the heaviest.
    weights = np.where(is_valid, weights, 1)
    return np.asarray(np.ldexp(weights, -np.frexp(weights[used].max(initial=0))[1]))
