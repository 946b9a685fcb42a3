"""Strata for an audit's sample, and how many rows to draw from each.

Strata start as class × right or wrong. Once there are answers they are split by whether a repair is
right, and by a guess of the attribute. Further rows go where they do most for the repair's verdict
or, with no repair, where they narrow the worst group's interval most.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.evaluation.intervals import UNSEEN
from worstgroup.inputs.annotations import Annotations, audit_answers, codes_of, given
from worstgroup.inputs.arrays import thinned

_PENALTIES = np.geomspace(1e-2, 30, 8)  # of a row's squared length
_CLASS_WEIGHT = 9  # likewise, so that each class has its own mix all but unpenalised
_MOST_ANSWERS = 1500
_SOFTNESS = 0.05  # any group this near the worst may be it
_OTHERS = 0.3  # the weight of the other figures, on which another repair's verdict may rest
_RIVALS = 16  # of the base model's lowest groups
_RAREST = 0.05  # a value that is rarer is guessed no more readily


def guesses(points: Floats, labels: Ints, codes: Ints) -> Ints:
    """A value for each row, by kernel ridge regression on the rows whose `codes` are 0 or more.

    A rare value is guessed more readily, so that a stratum is rich in it. An
    answered row gets the guess that the other answers give, so that its stratum does not follow
    from its own answer.
    """
    places = thinned(np.flatnonzero(codes >= 0), _MOST_ANSWERS)
    targets = np.eye(codes.max() + 1)[codes[places]]
    targets -= (shares := targets.mean(axis=0))
    points = points - points[places].mean(axis=0)
    points = points / max(float(np.sqrt(points.var(axis=0).sum())), 1e-12)
    in_class = sparse.csr_array(np.unique(labels)[:, None] == labels, dtype=float)
    known, classes = points[places].astype(np.float64), in_class[:, places]
    values, vectors = np.linalg.eigh(known @ known.T + _CLASS_WEIGHT * classes.T @ classes)
    fits = []
    for penalty in _PENALTIES:
        inverse = vectors / (np.maximum(values, 0) + penalty) @ vectors.T
        dual = inverse @ targets
        fits.append((dual, targets - dual / inverse.diagonal()[:, None]))
    dual, left_out = min(fits, key=lambda fit: float(((fit[1] - targets) ** 2).sum()))
    scores = shares + points @ (known.T @ dual) + _CLASS_WEIGHT * in_class.T @ (classes @ dual)
    scores[places] = shares + left_out
    return np.asarray((scores / np.sqrt(np.maximum(scores.mean(axis=0), _RAREST))).argmax(axis=1))


def even_counts(sizes: Ints, drawn: Ints, count: int) -> Ints:
    """`drawn` and `count` more, to the strata that have fewest and still have rows."""
    drawn = drawn.copy()
    for _ in range(min(count, int((sizes - drawn).sum()))):
        drawn[np.where(drawn < sizes, drawn - sizes / (sizes.sum() + 1), np.inf).argmin()] += 1
    return drawn


@dataclass(frozen=True)
class Forecast:
    """A forecast of how more answers narrow the groups' intervals. `shares` is strata × values."""

    sizes: Floats
    in_class: Floats  # classes × strata
    is_right: Mask  # models × strata: the base model, and then any repair
    shares: Floats

    @classmethod
    def of(cls, strata: Ints, labels: Ints, is_right: Mask, codes: Ints) -> "Forecast":
        """`is_right` is models × rows. `codes` are below 0 where there is no answer."""
        sizes, first = np.bincount(strata), np.unique(strata, return_index=True)[1]
        counts = np.zeros((len(sizes), max(codes.max() + 1, 2)))
        np.add.at(counts, (strata[codes >= 0], codes[codes >= 0]), 1)
        shares = (counts + 1 / counts.shape[1]) / (counts.sum(axis=1, keepdims=True) + 1)
        in_class = np.unique(labels)[:, None] == labels[first]
        return cls(sizes.astype(float), in_class.astype(float), is_right[:, first], shares)

    def widths(self, drawn: Floats | Ints) -> tuple[Floats, Floats]:
        """Of the base model's worst group's interval, and of a group's on average.

        `drawn` is (..., strata).
        """
        figures, variances = self._estimates(self.is_right[0], drawn)
        errors = np.sqrt(variances)
        low, high = (_soft_minimum(figures + z * errors) for z in (-2, 2))
        return high - low, 4 * errors.mean(axis=-1)

    def least_gain(self, drawn: Floats | Ints) -> Floats:
        """The lower end of the verdict's interval. Each group must beat the base model's worst."""
        before, after = self.is_right
        (old, old_variances), (new, new_variances), (_, paired) = (
            self._estimates(each, drawn) for each in (before, after, 1.0 * after - before)
        )
        lowest = np.argsort(old)[:_RIVALS]
        apart = new_variances[..., None] + old_variances[..., None, lowest]
        variances = np.where(np.arange(len(old))[:, None] == lowest, paired[..., None], apart)
        return _soft_minimum(-_soft_minimum(old[lowest] - new[:, None] + 2 * np.sqrt(variances)))

    def _estimates(self, values: Floats | Mask, drawn: Floats | Ints) -> tuple[Floats, Floats]:
        """Each group's mean of the strata's `values`, and its variance as (..., groups)."""
        members = self.sizes[:, None] * self.shares
        totals = self.in_class @ members
        figures = self.in_class @ (members * values[:, None]) / totals
        pulls = (values[:, None] - self.in_class.T @ figures) / (self.in_class.T @ totals)
        count = np.maximum(drawn, 0.5)[..., None]
        spread = self.shares * (1 - self.shares) / count + 4 * UNSEEN / count**2
        of_members = spread * (self.sizes * (self.sizes - drawn))[..., None] + members
        variances = self.in_class @ (pulls**2 * of_members)
        return figures.ravel(), variances.reshape(*drawn.shape[:-1], -1)

    def counts(self, drawn: Ints, count: int) -> Ints:
        """`drawn` and `count` more, each to the stratum where it narrows the intervals most."""
        unreached = int(np.count_nonzero(drawn == 0))
        sizes, left = self.sizes.astype(int), count - min(unreached, count)
        drawn = even_counts(sizes, drawn, count - left)
        while left and (is_open := drawn < sizes).any():
            step = np.minimum(-(-left // 50), sizes - drawn)
            worst, usual = self.widths(tried := np.vstack([drawn, drawn + np.diag(step)]))
            if len(self.is_right) > 1:
                worst = _OTHERS * worst - 2 * self.least_gain(tried)
            widths = worst + _OTHERS * usual
            changes = (widths[1:] - widths[0]) / np.maximum(step, 1)
            best = np.where(is_open, changes, np.inf).argmin()
            drawn[best] += step[best]
            left -= step[best]
        return drawn


def forecast(annotations: Annotations, *repairs: Mask) -> Forecast:
    """A repair is given as the test rows that it gets right, and must not divide a stratum."""
    pool = annotations.split.test
    codes = codes_of(
        annotations, [*given(annotations, "audit", by_model=True), *audit_answers(annotations)]
    )
    is_right = np.array([annotations.is_right, *repairs])
    return Forecast.of(annotations.strata[pool], annotations.classes, is_right, codes[pool])


def _soft_minimum(figures: Floats) -> Floats:
    return np.asarray(-_SOFTNESS * special.logsumexp(-figures / _SOFTNESS, axis=-1))
