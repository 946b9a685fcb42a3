"""Self-training of a linear attribute predictor on frozen features, with SSA's thresholds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from worstgroup.core.loss import Design
from worstgroup.core.solver import SEARCH_TOLERANCE, solve
from worstgroup.core.types import Floats, Ints
from worstgroup.methods.pseudo_labels import CONFIDENCE, Acceptance, ThresholdKind, accept

ROUNDS = 6


@dataclass(frozen=True)
class Round:
    """A predictor, and the pseudo-labels that it was fitted on."""

    parameters: Floats
    pseudo_groups: Ints
    acceptance: Acceptance


@dataclass(frozen=True)
class SelfTraining:
    """Predicts `design.labels`, an attribute. A row's group is that crossed with its class."""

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

        The loss is the group-balanced mean over the labelled rows, plus the mean over the whole
        pool of the accepted rows' losses.
        """
        groups = self.groups_of(labelled)
        counts = self.counts(groups)
        balanced = 1 / (counts[groups] * np.count_nonzero(counts))
        parameters = solve(
            self.design.take(labelled), balanced[None], ridge, None, SEARCH_TOLERANCE
        )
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
            targets = np.concatenate([self.design.labels[labelled], guesses[taken]])
            both = replace(
                self.design.take(np.concatenate([labelled, pool[taken]])), labels=targets
            )
            weights = np.concatenate([balanced, np.full(len(taken), 1 / len(pool))])
            parameters = solve(both, weights[None], ridge, parameters, SEARCH_TOLERANCE)
            yield Round(parameters, pseudo_groups, acceptance)
