"""Weighted moments that merge across blocks of rows, and the leading directions of a covariance."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import linalg, special
from threadpoolctl import ThreadpoolController

from worstgroup.core.types import Floats, Ints

_NEGLIGIBLE_MASS = 1e-4


def effective_sample_size(weights: Floats) -> Floats:
    return np.asarray(weights.sum(axis=-1) ** 2 / (weights**2).sum(axis=-1))


def significant_rows(weights: Floats) -> Ints:
    """All rows but the lightest, which together hold a negligible share of the weight."""
    return np.flatnonzero(weights > _NEGLIGIBLE_MASS * weights.sum() / len(weights))


@dataclass(frozen=True)
class Moments:
    """The weighted mean and covariance of some rows, and the log of their total weight.

    Products within a block keep the features' precision; merging is in double precision.
    """

    log_total: float
    mean: Floats
    covariance: Floats

    @classmethod
    def of(cls, features: Floats, log_weights: Floats) -> "Moments":
        weights = special.softmax(log_weights).astype(features.dtype)
        mean = weights @ features
        scaled = features - mean
        scaled *= np.sqrt(weights)[:, None]
        covariance = (scaled.T @ scaled).astype(np.float64)
        return cls(float(np.logaddexp.reduce(log_weights)), mean.astype(np.float64), covariance)

    def merge(self, other: "Moments") -> "Moments":
        log_total = float(np.logaddexp(self.log_total, other.log_total))
        own, theirs = np.exp([self.log_total - log_total, other.log_total - log_total])
        apart = other.mean - self.mean
        within = own * self.covariance + theirs * other.covariance
        covariance = within + own * theirs * np.outer(apart, apart)
        return Moments(log_total, self.mean + theirs * apart, covariance)


# Eigenvalues below this share of the largest are rounding error in single precision.
_NUMERICAL_ZERO = 1e-6
_EXACT_UP_TO = 512
_POWER_STEPS = 3
_FIRST_GUESS = 256


@dataclass(frozen=True)
class Spectrum:
    """Leading eigenvalues, descending, with orthonormal `directions` (width × rank).

    With fewer rows than columns, they are kept as `axes` that mix the rows in `span`.
    """

    values: Floats
    axes: Floats
    total: float
    span: Floats | None = None

    @property
    def width(self) -> int:
        return len(self.axes if self.span is None else self.span.T)

    @cached_property
    def directions(self) -> Floats:
        return self.axes if self.span is None else self.span.T @ self.axes

    def combined(self, coefficients: Floats) -> Floats:
        """Sums of the leading directions (... × width), without forming those."""
        mixed = coefficients @ self.axes[:, : coefficients.shape[-1]].T
        return mixed if self.span is None else mixed @ self.span

    def rank_for(self, share: float) -> int:
        """The fewest directions that hold `share` of the variance."""
        needed = int(np.searchsorted(np.cumsum(self.values), share * self.total)) + 1
        return min(needed, len(self.values))


class Covariances:
    """Decomposes Σ μᵢ (zᵢ − z̄)(zᵢ − z̄)ᵀ for many weights μ, by the smaller Gram matrix."""

    def __init__(self, features: Floats) -> None:
        self._mean = features.mean(axis=0)
        self._centred = features - self._mean

    def spectrum(
        self,
        weights: Floats,
        *,
        rank: int | None = None,
        share: float = 1.0,
        near: Floats | None = None,
    ) -> Spectrum:
        """`rank` directions or, without a rank, enough for `share` of the variance and one more.

        There are fewer when the covariance has no more, and none for constant features. `near` has
        the rows along the directions for like weights, from which a large search may start.
        """
        rows = significant_rows(weights)
        mass = (weights[rows] / weights[rows].sum()).astype(self._centred.dtype)
        guess = min(int(2.5 * effective_sample_size(mass)), _FIRST_GUESS)
        root, is_all = np.sqrt(mass)[:, None], len(rows) == len(weights)
        if len(weights) >= self._centred.shape[1]:
            part = self._centred if is_all else self._centred[rows]
            scaled = part - mass @ part
            scaled *= root
            return leading_eigenvectors(scaled.T @ scaled, rank, share, guess)
        kernel = self._kernel if is_all else self._kernel[rows][:, rows]
        to_mean = kernel @ mass
        gram = kernel - to_mean
        gram -= (to_mean - mass @ to_mean)[:, None]
        gram *= root
        gram *= root.T
        start = None if near is None else (near.T[rows] - mass @ near.T[rows]) * root
        dual = leading_eigenvectors(gram, rank, share, guess, start)
        mixing = np.zeros((len(weights), len(dual.values)), dual.axes.dtype)
        own = dual.axes * root / np.sqrt(dual.values)
        mixing[rows] = own - np.outer(mass, own.sum(axis=0))
        return Spectrum(dual.values, mixing, dual.total, self._centred)

    def along(self, spectrum: Spectrum) -> Floats:
        """The rows along one of its own spectra, not centred: rank × rows."""
        rows, mean = self._centred, self._mean
        if spectrum.span is not None:
            rows, mean = self._kernel, rows @ mean
        columns: Floats = spectrum.axes.T @ rows.T
        columns += (mean @ spectrum.axes)[:, None]
        return columns

    @cached_property
    def _kernel(self) -> Floats:
        return np.asarray(self._centred @ self._centred.T)


def leading_eigenvectors(
    matrix: Floats,
    rank: int | None,
    share: float = 1.0,
    guess: int = _FIRST_GUESS,
    start: Floats | None = None,
) -> Spectrum:
    """Of a positive semi-definite matrix. The trace gives the total, so a part is enough.

    If the columns of `start` span enough of the variance, the answer is sought among them.
    """
    total, wanted = float(np.trace(matrix)), rank or guess
    if start is not None and rank is None and len(matrix) > max(_EXACT_UP_TO, 2 * start.shape[1]):
        found = _descending(*_within(matrix, _orthonormal(start)), total)
        if (kept := found.rank_for(share) + 1) <= len(found.values):
            return _leading(found, kept)
    while True:
        block = wanted + wanted // 8 + 8
        is_whole = len(matrix) <= max(_EXACT_UP_TO, 4 * block)
        pairs = _whole(matrix) if is_whole else _subspace_iteration(matrix, block)
        found = _descending(*pairs, total)
        kept = rank or found.rank_for(share) + 1
        if is_whole or kept <= wanted + 4 or len(found.values) < block:
            return _leading(found, kept)
        wanted = max(kept, wanted * 2)


def _descending(values: Floats, vectors: Floats, total: float) -> Spectrum:
    values = values[::-1]
    is_real = values > _NUMERICAL_ZERO * values.max(initial=0)
    return Spectrum(values[is_real], vectors[:, ::-1], total)


def _leading(found: Spectrum, count: int) -> Spectrum:
    values = found.values[:count]
    return Spectrum(values, np.ascontiguousarray(found.axes[:, : len(values)]), found.total)


def singular_axes(matrix: Floats, rank: int, seed: int) -> Floats:
    """Close to the span of a sparse matrix's leading right singular vectors: width × rank."""
    axes: Floats = np.random.default_rng(seed).standard_normal((matrix.shape[1], rank), np.float32)
    for _ in range(2):
        axes = matrix.T @ _orthonormal(matrix @ axes)
    return _orthonormal(axes)


def _whole(matrix: Floats) -> tuple[Floats, Floats]:
    # NumPy would work in double precision, at twice the cost.
    with _on_one_thread():
        values, vectors = linalg.eigh(matrix, driver="evd", check_finite=False)
    return values, vectors


def _on_one_thread() -> AbstractContextManager[object]:
    """SciPy brings a BLAS of its own, whose idle threads would fight NumPy's for the cores."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _subspace_iteration(matrix: Floats, block: int) -> tuple[Floats, Floats]:
    """Close to the top `block` eigenpairs, ascending."""
    start: Floats = np.random.default_rng(0).random((len(matrix), block), dtype=np.float32) - 0.5
    for _ in range(_POWER_STEPS):
        start = _orthonormal(matrix @ start)
    return _within(matrix, start)


def _within(matrix: Floats, basis: Floats) -> tuple[Floats, Floats]:
    """The best eigenpairs that an orthonormal basis can make, ascending."""
    values, rotation = _whole(basis.T @ (matrix @ basis))
    return values, basis @ rotation


def _orthonormal(columns: Floats) -> Floats:
    """By a Cholesky factor, which is several times faster than a QR decomposition."""
    precise = columns.astype(np.float64)
    products = precise.T @ precise
    products += np.diag(1e-13 * products.diagonal() + 1e-300)
    if not len(products):  # which LAPACK refuses
        return columns
    with _on_one_thread():
        inverse, _ = linalg.lapack.dtrtri(linalg.cholesky(products, check_finite=False))
    return np.asarray(precise @ inverse, dtype=columns.dtype)
