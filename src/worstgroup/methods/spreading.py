"""SSA's first phase: spread one attribute from the rows that have it to the rows that do not."""

from itertools import islice

import numpy as np

from worstgroup.core.groups import GroupKey, Groups
from worstgroup.core.types import Floats, Ints
from worstgroup.data.splits import stratified_folds, stratified_part
from worstgroup.methods.details import GroupThreshold, Spread
from worstgroup.methods.heads import HeadSpace, head_ridge
from worstgroup.methods.pseudo_labels import CONFIDENCE, ThresholdKind
from worstgroup.methods.selection import smooth_merit
from worstgroup.methods.self_training import Round, SelfTraining

PENALTIES = (1e-2, 1e-3, 1e-4, 1e-5)


def spread_attribute(
    space: HeadSpace,
    name: str,
    rng: np.random.Generator,
    thresholds: ThresholdKind = "adaptive",
    confidence: float = CONFIDENCE,
    n_folds: int = 3,
) -> Spread:
    """Label each fold of the blank rows by a predictor that was trained without that fold."""
    column, classes = space.rows.attributes[name], space.rows.labels
    labelled, blank = np.flatnonzero(column.known), np.flatnonzero(~column.known)
    probabilities = np.eye(len(column.values))[column.codes]
    if not len(blank) or len(column.values) == 1:
        return Spread(column, probabilities)
    design = space.design_for(np.maximum(column.codes, 0), len(column.values))
    training = SelfTraining(design, classes, thresholds, confidence)
    cells = training.groups_of(space.rows.all_rows)
    fitting, validation = stratified_part(labelled, cells, 0.5, rng)
    folds, rounds = stratified_folds(classes[blank], n_folds, rng), []
    for fold in np.unique(folds):
        unseen, pool = blank[folds == fold], blank[folds != fold]
        ridge, stop = _tune(training, fitting, validation, pool)
        # Once tuned, the predictor may learn from the validation half as well.
        rounds.append(next(islice(training.rounds(labelled, pool, ridge), stop, None)))
        probabilities[unseen] = design.take(unseen).probabilities(rounds[-1].parameters)[0].T
    return Spread(column, probabilities, _describe(space, name, training, probabilities, rounds))


def _tune(
    training: SelfTraining, fitting: Ints, validation: Ints, pool: Ints
) -> tuple[Floats, int]:
    """The penalty and the round with the best worst-group attribute accuracy on `validation`."""
    if not len(validation):
        return head_ridge(training.design, PENALTIES[0]), 0
    cells, codes = np.unique(training.groups_of(validation), return_inverse=True)
    groups = Groups.from_codes([GroupKey(int(cell)) for cell in cells], codes)
    judged, options = training.design.take(validation), []
    for penalty in PENALTIES:
        ridge = head_ridge(training.design, penalty)
        rounds = list(training.rounds(fitting, pool, ridge))
        # The supervised start is a candidate only when nothing follows it.
        for stop in range(min(1, len(rounds) - 1), len(rounds)):
            merit = smooth_merit(judged.margins(rounds[stop].parameters), groups)
            options.append((float(merit[0]), ridge, stop))
    return max(options, key=lambda option: option[0])[1:]


def _describe(
    space: HeadSpace, name: str, training: SelfTraining, probabilities: Floats, rounds: list[Round]
) -> tuple[GroupThreshold, ...]:
    column = space.rows.attributes[name]
    labelled, blank = np.flatnonzero(column.known), np.flatnonzero(~column.known)
    given = training.counts(training.groups_of(labelled))
    spread = training.counts(training.groups_of(blank, probabilities[blank].argmax(axis=1)))
    accepted = np.mean(
        [training.counts(r.pseudo_groups[r.acceptance.accepted]) for r in rounds], axis=0
    )
    levels = np.ma.masked_invalid([r.acceptance.thresholds for r in rounds]).mean(axis=0).tolist()
    keys = [
        GroupKey(label, ((name, value),)) for label in space.rows.classes for value in column.values
    ]
    return tuple(
        GroupThreshold(keys[g].name, int(given[g]), levels[g], round(accepted[g]), int(spread[g]))
        for g in range(len(given))
    )
