"""Which rows count for how much: by the base model's errors, or evenly by group."""

import numpy as np
from scipy import special

from worstgroup.core.errors import InputError
from worstgroup.core.groups import IN_NO_GROUP, Groups
from worstgroup.core.rows import Rows
from worstgroup.core.spectrum import effective_sample_size
from worstgroup.core.types import Floats, Ints

_GAMMA_RANGE = np.geomspace(0.1, 1e5, 49)
_FEWEST_EFFECTIVE_ROWS = 10


def error_weights(rows: Rows, gamma: float, *, class_balanced: bool = False) -> Floats:
    """μᵢ ∝ exp(γ(1 − pᵢ)), where pᵢ is the base model's probability of the true class.

    The rows' own weights multiply these.
    """
    log_weights = gamma * (1 - rows.true_class_probability) + np.log(rows.shares)
    if class_balanced:
        log_weights -= np.log(rows.class_shares)
    return np.asarray(special.softmax(log_weights))


def gamma_candidates(rows: Rows, count: int = 7) -> Floats:
    """Values of γ whose effective sample sizes run from most rows down to the worst errors.

    Useful values of γ span five orders of magnitude between data sets; these sizes do not.
    """
    error = 1 - rows.true_class_probability
    sizes = effective_sample_size(special.softmax(np.outer(_GAMMA_RANGE, error), axis=1))
    n_errors = np.count_nonzero(rows.base_margins <= 0)
    largest = 0.8 * len(rows)
    # Tied probabilities put a floor under the size, which no γ can pass.
    smallest = min(max(0.15 * n_errors, _FEWEST_EFFECTIVE_ROWS, 1.05 * sizes[-1]), largest)
    targets = np.geomspace(largest, smallest, count)
    log_gammas = np.interp(-np.log(targets), -np.log(sizes), np.log(_GAMMA_RANGE))
    return np.unique([float(f"{gamma:.2g}") for gamma in np.exp(log_gammas)])


def balanced_subsample(rows: Rows, rng: np.random.Generator) -> Ints:
    """As many rows of each group as the smallest has. A soft group may have none to give."""
    groups = rows.groups.covering(rows.class_groups)
    members = [group for group in groups.members() if len(group)] or [rows.all_rows]
    smallest = min(map(len, members))
    if rows.weights is None:
        return np.concatenate([rng.choice(group, smallest, replace=False) for group in members])
    # With replacement, or the smallest group would be taken whole, whatever its weights.
    drawn = ((group, rows.shares[group]) for group in members)
    return np.concatenate([rng.choice(group, smallest, p=p / p.sum()) for group, p in drawn])


def fitting_groups(rows: Rows) -> Groups:
    """The known groups, plus each class that has no row in them, or a head would unlearn it."""
    if all(key.title == IN_NO_GROUP for key in rows.groups.keys):
        raise InputError(
            "No held-out row is flagged as a member of any group. Label some rows that are."
            if rows.grouping.kind == "membership"
            else (
                "No held-out row has all of its attributes, so none is in a group. Use the method "
                "ssa or auto, which fill in missing values, or pass grouping='separate' "
                "(--grouping separate)."
            )
        )
    return rows.groups.covering(rows.class_groups)
