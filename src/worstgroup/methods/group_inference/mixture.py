"""Look for a hidden yes-or-no attribute that shifts the features the same way in every class.

    z = mean of the class + a · shift + Gaussian noise,     a ~ Bernoulli(π of the class)

A background or a writing style behaves so, and mere difficulty does not: one Gaussian a class fits
no better with `a` than without. The fit is by EM, from a cut along each of MARLA's directions.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.methods.fitting.cross_fit import HeadSpace

_STARTS = 6
# With more components, EM drifts to clusters that have nothing to do with the errors.
_COMPONENTS_BEYOND_CLASSES, _MOST_COMPONENTS = 6, 32
_EM_STEPS = 25
_RIDGE = 0.02
_LEAST_EVIDENCE = 0.04  # log-likelihood gained, a row
_CHANCE_EVIDENCE = 2.0  # in all, for each parameter: twice what AIC asks
_ALIKE = 0.1


@dataclass(frozen=True)
class HiddenAttribute:
    """A linear rule on the raw features, with one offset a class, so it applies to new rows."""

    weight: Floats
    offsets: Floats

    def flag(self, features: Floats, labels: Ints) -> Mask:
        return np.asarray(features @ self.weight + self.offsets[labels] > 0)


def hidden_attributes(space: HeadSpace) -> list[HiddenAttribute]:
    """The distinct attributes for which the rows really fall into two clusters."""
    rows = space.rows
    width = min(rows.n_classes + _COMPONENTS_BEYOND_CLASSES, _MOST_COMPONENTS)
    points = space.components[:, :width].astype(np.float64)
    sizes = np.bincount(rows.labels, minlength=rows.n_classes)
    means = np.zeros((rows.n_classes, points.shape[1]))
    np.add.at(means, rows.labels, points / sizes[rows.labels, None])
    within = points - means[rows.labels]
    if not within.any():
        return []
    covariance = within.T @ within / len(rows)
    covariance += _RIDGE * covariance.diagonal().mean() * np.eye(len(covariance))
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
    least = max(_LEAST_EVIDENCE, _CHANCE_EVIDENCE * (width + rows.n_classes) / len(rows))

    along_errors, error_weights = space.error_subspace
    found: list[HiddenAttribute] = []
    flags: list[Mask] = []
    for start in along_errors.T[:_STARTS] > 0:
        direction, offsets, evidence = _fit(within @ whitening, rows.labels, sizes, start)
        on_points = whitening @ direction
        weight = space.basis.directions[:, :width] @ on_points
        centre = 0.0 if space.basis.centre is None else space.basis.centre @ weight
        attribute = HiddenAttribute(weight.astype(np.float32), offsets - means @ on_points - centre)
        flag = attribute.flag(rows.features, rows.labels)
        if evidence > least and not any(_alike(flag, other, error_weights) for other in flags):
            found.append(attribute)
            flags.append(flag)
    return found


def _fit(white: Floats, labels: Ints, sizes: Ints, start: Mask) -> tuple[Floats, Floats, float]:
    """The attribute's log-odds, as a direction and class offsets, and the likelihood gained.

    `white` has zero mean in each class and unit covariance, so the noise covariance is the identity
    less a rank-one part, and each step is two matrix-vector products.
    """
    chance = start.astype(np.float64)
    for _ in range(_EM_STEPS):
        prior = (np.bincount(labels, chance, len(sizes)) + 1) / (sizes + 2)
        variance = sizes @ (prior * (1 - prior)) / len(labels)
        shift = chance @ white / len(labels) / variance
        noise = max(float(1 - variance * shift @ shift), 1e-3)
        offsets = (prior - 0.5) * (shift @ shift) / noise + special.logit(prior)
        chance = special.expit(white @ shift / noise + offsets[labels])
    length = np.linalg.norm(shift) + 1e-12
    along, share = white @ shift / length, prior[labels]
    mixed = np.logaddexp(
        np.log(share) - (along - (1 - share) * length) ** 2 / (2 * noise),
        np.log(1 - share) - (along + share * length) ** 2 / (2 * noise),
    )
    return shift / noise, offsets, float(np.mean(mixed - np.log(noise) / 2 + along**2 / 2))


def _alike(first: Mask, second: Mask, error_weights: Floats) -> bool:
    """The same split, or its mirror image, both over all rows and over the errors."""
    differences = np.array([np.mean(first != second), error_weights @ (first != second)])
    return bool((differences < _ALIKE).all() or (differences > 1 - _ALIKE).all())
