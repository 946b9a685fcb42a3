"""What a method can tell about its own fit. Runs store it and reports show it."""

from dataclasses import dataclass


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
class Details:
    subspace: Subspace | None = None
    notes: tuple[str, ...] = ()
