"""What a method can tell about its own fit. Runs store it and reports show it."""

from dataclasses import dataclass

from worstgroup.core.columns import Column
from worstgroup.core.notes import Note
from worstgroup.core.types import Floats


@dataclass(frozen=True)
class Subspace:
    """The weighted spectrum behind a low-rank correction.

    `shares` are the leading eigenvalues as shares of the total variance. `gap` is the last kept
    eigenvalue over the next; near 1, the choice of directions is unstable.
    """

    effective_sample_size: float
    rank: int
    shares: tuple[float, ...]
    gap: float | None


@dataclass(frozen=True)
class GroupThreshold:
    """One group in SSA's first phase. `threshold` and `accepted` are means over the folds.

    `threshold` is None if the group had no room for pseudo-labels. `spread` counts the imputed
    rows that ended in the group.
    """

    group: str
    labelled: int
    threshold: float | None
    accepted: int
    spread: int


@dataclass(frozen=True)
class Imputation:
    """An attribute with no value missing. `probabilities` (rows × values) is never stored."""

    given: Column
    probabilities: Floats
    thresholds: tuple[GroupThreshold, ...] = ()

    @property
    def column(self) -> Column:
        """Every row's likeliest value, with no threshold."""
        return Column(self.given.values, self.probabilities.argmax(axis=1))


@dataclass(frozen=True)
class Details:
    subspace: Subspace | None = None
    thresholds: tuple[GroupThreshold, ...] = ()
    notes: tuple[Note, ...] = ()
