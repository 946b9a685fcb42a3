"""Strata for an audit's sample, and how many rows to draw from each.

Strata start as class × right or wrong. Once there are answers they are split, once, by a guess of
the attribute, and further rows go where they narrow the worst group's interval most.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.intervals import UNSEEN
from worstgroup.inputs.annotations import Annotations, audit_answers, codes_of, given

_PENALTIES = np.geomspace(1e-2, 30, 8)  # of a row's squared length
_MOST_ANSWERS = 1500
_SOFTNESS = 0.05  # any group this near the worst may be it
_OTHERS = 0.3  # the weight of the other groups, which a repair may make the worst


def guesses(points: Floats, known_points: Floats, codes: Ints, places: Ints) -> Ints:
    """Each of `points`' likeliest value, by kernel ridge regression on the answers.

    An answered row at one of `places` gets the guess that the other answers give, so that its
    stratum does not follow from its own answer.
    """
    first = slice(_MOST_ANSWERS)
    known_points, codes, places = known_points[first], codes[first], places[first]
    targets = np.eye(codes.max() + 1)[codes]
    targets -= targets.mean(axis=0)
    centre = known_points.mean(axis=0)
    known = (known_points - centre).astype(np.float64)
    values, vectors = np.linalg.eigh(known @ known.T)
    fits = []
    for penalty in _PENALTIES * max(values.sum() / len(values), 1e-12):
        inverse = vectors / (np.maximum(values, 0) + penalty) @ vectors.T
        dual = inverse @ targets
        fits.append((dual, targets - dual / inverse.diagonal()[:, None]))
    dual, left_out = min(fits, key=lambda fit: float(((fit[1] - targets) ** 2).sum()))
    scores = (points - centre) @ (known.T @ dual)
    scores[places[places >= 0]] = left_out[places >= 0]
    return np.asarray(scores.argmax(axis=1))


def even_counts(sizes: Ints, drawn: Ints, count: int) -> Ints:
    """`drawn` and `count` more, to the strata that have fewest and still have rows."""
    drawn = drawn.copy()
    for _ in range(min(count, int((sizes - drawn).sum()))):
        drawn[np.where(drawn < sizes, drawn - sizes / (sizes.sum() + 1), np.inf).argmin()] += 1
    return drawn


@dataclass(frozen=True)
class Forecast:
    """How the groups' errors would fall with more answers. `shares` is strata × values."""

    sizes: Floats
    in_class: Floats  # classes × strata
    is_right: Mask
    shares: Floats

    @classmethod
    def of(cls, strata: Ints, labels: Ints, is_right: Mask, codes: Ints) -> "Forecast":
        """`codes` are below 0 where there is no answer."""
        sizes, first = np.bincount(strata), np.unique(strata, return_index=True)[1]
        counts = np.zeros((len(sizes), max(codes.max() + 1, 2)))
        np.add.at(counts, (strata[codes >= 0], codes[codes >= 0]), 1)
        shares = (counts + 1 / counts.shape[1]) / (counts.sum(axis=1, keepdims=True) + 1)
        in_class = np.unique(labels)[:, None] == labels[first]
        return cls(sizes.astype(float), in_class.astype(float), is_right[first], shares)

    def widths(self, drawn: Floats | Ints) -> tuple[Floats, Floats]:
        """Of the worst group's interval, and of a group's on average, for (..., strata) drawn."""
        members = self.sizes[:, None] * self.shares
        totals = self.in_class @ members
        figures = self.in_class @ (members * self.is_right[:, None]) / totals
        residuals = self.is_right[:, None] - self.in_class.T @ figures
        pulls = self.sizes[:, None] * residuals / (self.in_class.T @ totals)
        count = np.maximum(drawn, 0.5)[..., None]
        spread = self.shares * (1 - self.shares) / count + 4 * UNSEEN / count**2
        variances = self.in_class @ (pulls**2 * spread * (1 - drawn / self.sizes)[..., None])
        errors = np.sqrt(variances + figures * (1 - figures) / totals)
        low, high = (
            -_SOFTNESS * special.logsumexp(-(figures + z * errors) / _SOFTNESS, axis=(-2, -1))
            for z in (-2, 2)
        )
        return high - low, 4 * errors.mean(axis=(-2, -1))

    def counts(self, drawn: Ints, count: int) -> Ints:
        """`drawn` and `count` more, each to the stratum where it narrows the intervals most."""
        unreached = int(np.count_nonzero(drawn == 0))
        sizes, left = self.sizes.astype(int), count - min(unreached, count)
        drawn = even_counts(sizes, drawn, count - left)
        while left and (is_open := drawn < sizes).any():
            step = np.minimum(-(-left // 50), sizes - drawn)
            worst, usual = self.widths(np.vstack([drawn, drawn + np.diag(step)]))
            widths = worst + _OTHERS * usual
            changes = (widths[1:] - widths[0]) / np.maximum(step, 1)
            best = np.where(is_open, changes, np.inf).argmin()
            drawn[best] += step[best]
            left -= step[best]
        return drawn


def forecast(annotations: Annotations) -> Forecast:
    pool = annotations.split.test
    codes = codes_of(
        annotations, [*given(annotations, "audit", by_model=True), *audit_answers(annotations)]
    )
    return Forecast.of(
        annotations.strata[pool], annotations.classes, annotations.is_right, codes[pool]
    )
