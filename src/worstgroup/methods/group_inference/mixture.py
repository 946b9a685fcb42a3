"""Look for a hidden yes-or-no attribute that shifts the features the same way in every class.

    z = mean of the class + a · shift + Gaussian noise,     a ~ Bernoulli(π of the class)

A background or a writing style behaves so, and mere difficulty does not: one Gaussian per class
fits no better with `a` than without. The fit is by EM, from a split along each of MARLA's
directions.
"""

import numpy as np
from scipy import special

from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.methods.fitting.cross_fit import HeadSpace
from worstgroup.methods.group_inference.hyperplanes import Hyperplane
from worstgroup.methods.tuning import TUNING

_MOST_COMPONENTS, _EM_STEPS, _RIDGE = 32, 25, 0.02
_ALIKE = 0.1


def hidden_attributes(space: HeadSpace) -> list[Hyperplane]:
    """The distinct attributes for which the rows really fall into two clusters."""
    rows = space.rows
    width = min(rows.n_classes + TUNING.starts, _MOST_COMPONENTS)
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
    # Twice what AIC asks of each parameter.
    least = max(TUNING.least_evidence, 2 * (width + rows.n_classes) / len(rows))

    white, (along_errors, error_weights) = within @ whitening, space.error_subspace
    found: list[Hyperplane] = []
    flags: list[Mask] = []
    for start in along_errors.T[: TUNING.starts] > 0:
        direction, offsets, evidence = _fit(white, rows.labels, sizes, start)
        on_points = whitening @ direction
        weight = space.basis.directions[:, :width] @ on_points
        centre = 0.0 if space.basis.centre is None else space.basis.centre @ weight
        attribute = Hyperplane(weight.astype(np.float32), offsets - means @ on_points - centre)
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
    posterior = start.astype(np.float64)
    for _ in range(_EM_STEPS):
        prior = (np.bincount(labels, posterior, len(sizes)) + 1) / (sizes + 2)
        variance = sizes @ (prior * (1 - prior)) / len(labels)
        shift = posterior @ white / len(labels) / variance
        noise = max(float(1 - variance * shift @ shift), 1e-3)
        offsets = (prior - 0.5) * (shift @ shift) / noise + special.logit(prior)
        posterior = special.expit(white @ shift / noise + offsets[labels])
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
