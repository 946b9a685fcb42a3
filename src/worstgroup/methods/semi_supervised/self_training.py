"""Self-training for class-imbalanced semi-supervised learning, on frozen features."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from worstgroup.core.loss import Design
from worstgroup.core.solver import SEARCH_TOLERANCE, solve
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.methods.ssa.pseudo_labels import ThresholdKind, accept

PseudoLabeller: TypeAlias = Callable[[Floats, Ints, float], tuple[Ints, Mask]]
"""From the pool's probabilities (rows × classes), the labelled rows of each class and the
confidence option, to each row's pseudo-label and whether it is used."""

ROUNDS = 10
_INTERCEPT_STIFFNESS = 100
_TOLERATED_LOSS = 0.1


@dataclass(frozen=True)
class Learnt:
    """The last round's head, and the classes and confidences of the pseudo-labels behind it."""

    parameters: Floats
    pseudo_labels: Ints
    confidence: Floats


def by_thresholds(kind: ThresholdKind) -> PseudoLabeller:
    """SSA's thresholds, with the predicted classes as the groups."""

    def label(probabilities: Floats, counts: Ints, confidence: float) -> tuple[Ints, Mask]:
        guesses = probabilities.argmax(axis=1)
        found = accept(guesses, probabilities.max(axis=1), counts, kind, confidence)
        return guesses, found.accepted

    return label


def self_train(
    design: Design, is_labelled: Mask, labeller: PseudoLabeller, confidence: float, penalty: float
) -> Learnt:
    """`design` ends with an intercept column, and its labels count only where `is_labelled`."""
    labelled, pool = np.flatnonzero(is_labelled), np.flatnonzero(~is_labelled)
    known, unknown = design.take(labelled), design.take(pool)
    ridge = design.ridge(penalty * np.append(np.ones(design.rank - 1), _INTERCEPT_STIFFNESS)[None])
    fitted = solve(known, _balanced(known.labels), ridge, None, SEARCH_TOLERANCE)
    learnt = Learnt(_even_norms(fitted, known), pool[:0], np.zeros(0))
    for _ in range(ROUNDS if len(pool) else 0):
        probabilities = unknown.probabilities(learnt.parameters)[0].T
        guesses, is_used = labeller(probabilities, np.bincount(known.labels), confidence)
        both = design.with_pseudo_labels(labelled, pool[is_used], used := guesses[is_used])
        fitted = solve(both, _balanced(both.labels), ridge, fitted, SEARCH_TOLERANCE)
        learnt = Learnt(_even_norms(fitted, known), used, probabilities[is_used, used])
    return learnt


def _balanced(labels: Ints) -> Floats:
    counts = np.bincount(labels)
    return np.asarray(1 / (counts[labels] * len(counts)))[None]


def _even_norms(parameters: Floats, labelled: Design) -> Floats:
    """Scale each class's weights to the same length, unless the labelled rows speak against it.

    When a few rows are separable in many dimensions, class weights change little: a rare class
    gets short weights, is never predicted with confidence, and so never gains a pseudo-label.
    """
    by_class = parameters[0, :-1].reshape(labelled.outputs, -1)
    lengths = np.maximum(np.linalg.norm(by_class[:, :-1], axis=1, keepdims=True), 1e-12)
    even = np.append(by_class * lengths.max() / lengths, parameters[0, -1])[None]
    hits = labelled.margins(np.concatenate([parameters, even])) > 0
    before, after = hits @ _balanced(labelled.labels)[0]
    return parameters if after < before - _TOLERATED_LOSS else even
