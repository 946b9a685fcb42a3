"""Row weights, and weighted moments that merge across blocks of rows."""

from dataclasses import dataclass

import numpy as np

from worstgroup.core.types import Floats, Ints

_NEGLIGIBLE_MASS = 1e-4


def normalise_log_weights(log_weights: Floats) -> Floats:
    """Weights that sum to 1 along the last axis, finite however large the logs are."""
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def effective_sample_size(weights: Floats) -> Floats:
    return np.asarray(weights.sum(axis=-1) ** 2 / (weights**2).sum(axis=-1))


def weighty_rows(weights: Floats) -> Ints:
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
        weights = normalise_log_weights(log_weights).astype(features.dtype)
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
        return Moments(
            log_total, self.mean + theirs * apart, within + own * theirs * np.outer(apart, apart)
        )
