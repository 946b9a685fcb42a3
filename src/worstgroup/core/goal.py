"""What a repair raises in the worst group, and the limits that it stays within."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from worstgroup.core.errors import InputError
from worstgroup.core.groups import Groups
from worstgroup.core.types import Floats, Ints, Mask

_SMOOTHING = 0.15  # of the mean margin
_TYPICAL_VARIANCE = 0.15  # of one row's hit or miss, at about 80% accuracy


@dataclass(frozen=True)
class Goal:
    """Accuracy. Fitting, selection, the verdict, the gate and the report all ask this class.

    A judged model is known by its decisions, and a candidate by its margins (..., rows): the true
    class's logit less the best other one.
    """

    name: ClassVar[str] = "accuracy"
    success: ClassVar[str] = "right"
    max_accuracy_drop: float | None = None

    def __post_init__(self) -> None:
        drop = self.max_accuracy_drop
        if drop is not None and not (isinstance(drop, int | float | np.number) and 0 <= drop < 1):
            raise InputError(
                f"max_accuracy_drop is {drop!r}. Give a share below 1: 0.02 is two points."
            )

    def successes(self, labels: Ints, predicted: Ints) -> Mask:
        """The rows that count towards their group's figure."""
        return np.asarray(predicted == labels)

    def by_group(self, margins: Floats, groups: Groups) -> Floats:
        return groups.means(margins > 0)

    def worst(self, margins: Floats, groups: Groups) -> Floats:
        return np.asarray(self.by_group(margins, groups).min(axis=-1))

    def smooth_by_group(self, margins: Floats, groups: Groups) -> Floats:
        """With part credit near the boundary, which lowers a small group's noise."""
        width = _SMOOTHING * np.abs(margins).mean(axis=-1, keepdims=True) + 1e-12
        return groups.means(special.expit(margins / width))

    def smooth_worst(self, margins: Floats, groups: Groups) -> Floats:
        """A soft minimum: any group within noise of the worst may be it."""
        softness, figures = np.median(self.noise(groups)), self.smooth_by_group(margins, groups)
        return np.asarray(-softness * special.logsumexp(-figures / softness, axis=-1))

    def noise(self, groups: Groups) -> Floats:
        """About the standard error of each group's figure."""
        return np.asarray(np.sqrt(_TYPICAL_VARIANCE / groups.sizes))

    def accuracy_floor(self, original: float) -> float:
        """The lowest plain accuracy that a repair may have."""
        return -np.inf if self.max_accuracy_drop is None else original - self.max_accuracy_drop
