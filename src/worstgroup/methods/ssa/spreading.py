"""SSA's first phase: impute one attribute from the rows that have it.

A linear predictor on the frozen features is self-trained, with SSA's thresholds.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from worstgroup.core import group_scores
from worstgroup.core.groups import GroupKey, Groups
from worstgroup.core.loss import Design
from worstgroup.core.rows import Rows
from worstgroup.core.solver import SEARCH_TOLERANCE, solve
from worstgroup.core.types import Floats, Ints
from worstgroup.methods.details import GroupThreshold, Imputation
from worstgroup.methods.fitting.cross_fit import HeadSpace, head_ridge
from worstgroup.methods.ssa.pseudo_labels import CONFIDENCE, Acceptance, ThresholdKind, accept

ROUNDS = 6
PENALTIES = (1e-2, 1e-3, 1e-4, 1e-5)


@dataclass(frozen=True)
class Round:
    """A predictor, and the pseudo-labels that it was fitted on."""

    parameters: Floats
    pseudo_groups: Ints
    acceptance: Acceptance


@dataclass(frozen=True)
class SelfTraining:
    """Self-training for an attribute, `design.labels`. A row's group is that × its class."""

    design: Design
    classes: Ints
    thresholds: ThresholdKind = "adaptive"
    confidence: float = CONFIDENCE

    @property
    def n_values(self) -> int:
        return max(self.design.outputs, 2)

    def groups_of(self, rows: Ints, targets: Ints | None = None) -> Ints:
        targets = self.design.labels[rows] if targets is None else targets
        return np.asarray(self.classes[rows] * self.n_values + targets)

    def counts(self, groups: Ints) -> Ints:
        return np.bincount(groups, minlength=(int(self.classes.max()) + 1) * self.n_values)

    def rounds(self, labelled: Ints, pool: Ints, ridge: Floats) -> Iterator[Round]:
        """The supervised predictor, then one for each round of pseudo-labelling the `pool`.

        The loss is the group-balanced mean over the labelled rows, plus the mean over the accepted
        ones. Adaptive thresholds accept so few that a mean over the pool would give them no say.
        """
        groups = self.groups_of(labelled)
        counts = self.counts(groups)
        balanced = 1 / (counts[groups] * np.count_nonzero(counts))
        known = self.design.take(labelled)
        parameters = solve(known, balanced[None], ridge, None, SEARCH_TOLERANCE)
        nothing = accept(pool[:0], balanced[:0], counts, "none")
        yield Round(parameters, pool[:0], nothing)
        if self.thresholds == "none" or not len(pool):
            return
        unlabelled = self.design.take(pool)
        for _ in range(ROUNDS):
            probabilities = unlabelled.probabilities(parameters)[0]
            guesses = probabilities.argmax(axis=0)
            pseudo_groups = self.groups_of(pool, guesses)
            acceptance = accept(
                pseudo_groups, probabilities.max(axis=0), counts, self.thresholds, self.confidence
            )
            taken = np.flatnonzero(acceptance.accepted)
            both = self.design.with_pseudo_labels(labelled, pool[taken], guesses[taken])
            weights = np.concatenate([balanced, np.ones(len(taken)) / max(len(taken), 1)])
            parameters = solve(both, weights[None], ridge, parameters, SEARCH_TOLERANCE)
            yield Round(parameters, pseudo_groups, acceptance)


def spread_attribute(
    space: HeadSpace,
    name: str,
    rng: np.random.Generator,
    thresholds: ThresholdKind = "adaptive",
    confidence: float = CONFIDENCE,
    n_folds: int = 3,
    tunes_apart: bool = True,
) -> Imputation:
    """Label each fold of the unlabelled rows by a predictor that was trained without that fold.

    The paper's ablations are one fold, and tuning on the very rows that were fitted.
    """
    column, classes = space.rows.attributes[name], space.rows.labels
    labelled, missing = np.flatnonzero(column.known), np.flatnonzero(~column.known)
    probabilities = np.eye(len(column.values))[column.codes]
    if not len(missing) or len(column.values) == 1:
        return Imputation(column, probabilities)
    design = space.design_for(np.maximum(column.codes, 0), len(column.values))
    training = SelfTraining(design, classes, thresholds, confidence)
    cells = training.groups_of(space.rows.all_rows)
    halves = space.rows.splitter(cells, rng).part(labelled, 0.5)
    fitting, validation = halves if tunes_apart else (labelled, labelled)
    folds, rounds = space.rows.splitter(classes[missing], rng, missing).folds(n_folds), []
    for fold in np.unique(folds):
        unseen, pool = missing[folds == fold], missing[folds != fold] if n_folds > 1 else missing
        ridge, stop = _tune(training, fitting, validation, pool)
        # Once tuned, the predictor may learn from the validation half as well.
        rounds.append(next(islice(training.rounds(labelled, pool, ridge), stop, None)))
        probabilities[unseen] = design.take(unseen).probabilities(rounds[-1].parameters)[0].T
    return Imputation(
        column, probabilities, _describe(space, name, training, probabilities, rounds)
    )


def _tune(
    training: SelfTraining, fitting: Ints, validation: Ints, pool: Ints
) -> tuple[Floats, int]:
    """The penalty and the round with the best worst-group attribute accuracy on `validation`."""
    if not len(validation):
        return head_ridge(training.design, PENALTIES[0]), 0
    groups = Groups.by_value(training.groups_of(validation))
    judged, options = training.design.take(validation), []
    for penalty in PENALTIES:
        ridge = head_ridge(training.design, penalty)
        rounds = list(training.rounds(fitting, pool, ridge))
        # The supervised start is a candidate only when nothing follows it.
        for stop in range(min(1, len(rounds) - 1), len(rounds)):
            score = group_scores.smooth_worst(judged.margins(rounds[stop].parameters), groups)
            options.append((float(score[0]), ridge, stop))
    return max(options, key=lambda option: option[0])[1:]


def _describe(
    space: HeadSpace, name: str, training: SelfTraining, probabilities: Floats, rounds: list[Round]
) -> tuple[GroupThreshold, ...]:
    column = space.rows.attributes[name]
    labelled, missing = np.flatnonzero(column.known), np.flatnonzero(~column.known)
    given = training.counts(training.groups_of(labelled))
    spread = training.counts(training.groups_of(missing, probabilities[missing].argmax(axis=1)))
    by_round = [training.counts(r.pseudo_groups[r.acceptance.accepted]) for r in rounds]
    accepted = np.mean(by_round, axis=0)
    levels = np.ma.masked_invalid([r.acceptance.thresholds for r in rounds]).mean(axis=0).tolist()
    keys = [
        GroupKey(label, ((name, value),)) for label in space.rows.classes for value in column.values
    ]
    return tuple(
        GroupThreshold(keys[g].name, int(given[g]), levels[g], round(accepted[g]), int(spread[g]))
        for g in range(len(given))
    )


def with_imputed(rows: Rows, imputed: dict[str, Imputation], *, soft: bool) -> Rows:
    """The rows with every attribute filled in."""
    columns = {name: spread.column for name, spread in imputed.items()}
    if not soft:
        return replace(rows, attributes=columns)
    probabilities = {name: spread.probabilities for name, spread in imputed.items()}
    groups = rows.grouping.form_soft(rows.label_column, columns, probabilities)
    return replace(rows, attributes=columns, soft_groups=groups)
