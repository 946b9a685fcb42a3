"""XRM: cross-risk minimisation (Pezeshki, Bouchacourt, Ibrahim, Ballas, Vincent, Lopez-Paz 2024).

Twin linear heads each train on a random half of the rows, and each row's label flips to the other
twin's prediction with that twin's confidence. Both so fall into the easiest shortcut, and the rows
that either gets wrong are the minority. The groups are class × that flag.

Here the twins take full-batch steps on principal components of the held-out rows, and the second
phase is the group-balanced refit, selected on the inferred groups.
"""

from dataclasses import dataclass, replace

import numpy as np

from worstgroup.core.loss import Design
from worstgroup.core.types import Ints, Mask
from worstgroup.methods.contract import Job, Method, Scorer, Search
from worstgroup.methods.fitting.cross_fit import HeadSpace, balanced_search
from worstgroup.methods.group_inference.hyperplanes import flag_groups

RATES = (0.3, 1.0, 3.0, 10.0)
STEPS = 30


@dataclass(frozen=True)
class XRM(Method):
    """Infer groups from twin heads' held-out mistakes, and balance them. It has no options.

    Examples
    --------
    >>> method = XRM()  # for wg.repair(..., method=method)
    """

    def search(self, job: Job) -> Search:
        space = HeadSpace.of(job.rows)
        groups = flag_groups(job.rows, twin_errors(space, job.rng))
        scorer = Scorer("worst inferred group", groups)
        return replace(balanced_search(job, space, groups), scorer=scorer)


def twin_errors(space: HeadSpace, rng: np.random.Generator) -> Mask:
    """From the rate that flips the most labels while leaving both kinds of row in every class."""
    design, classes = space.from_scratch, space.rows.class_groups
    options = []
    for rate in RATES:
        flipped, is_wrong = _train_twins(design, rate, rng, space.rows.subjects)
        shares = classes.means(is_wrong)
        options.append((flipped * bool(np.all((shares > 0) & (shares < 1))), is_wrong))
    return max(options, key=lambda option: option[0])[1]


def _train_twins(
    design: Design, rate: float, rng: np.random.Generator, subjects: Ints | None
) -> tuple[float, Mask]:
    """The share of labels that end up flipped, and the rows that either twin gets wrong."""
    rows, n_classes = np.arange(len(design.labels)), max(design.outputs, 2)
    owner = rng.integers(2, size=len(rows))
    if subjects is not None:
        _, first, own = np.unique(subjects, return_index=True, return_inverse=True)
        owner = owner[first][own]
    labels, twins = design.labels, design.zeros(2)
    for _ in range(STEPS):
        cell = owner * n_classes + labels
        weights = (owner == np.arange(2)[:, None]) / np.bincount(cell)[cell]
        relabelled = replace(design, labels=labels)
        _, gradient = relabelled.loss_and_gradient(twins, weights.astype(np.float32))
        twins = twins - rate * gradient
        held_out = design.probabilities(twins)[1 - owner, :, rows]
        flips = rng.random(len(rows)) < (held_out.max(axis=1) * n_classes - 1) / (n_classes - 1)
        labels = np.where(flips, held_out.argmax(axis=1), labels)
    is_wrong = (design.margins(twins) <= 0).any(axis=0)
    return float(np.mean(labels != design.labels)), np.asarray(is_wrong)
