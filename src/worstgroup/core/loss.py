"""Weighted cross-entropy of many linear corrections at once.

A batch of problems shares its rows and differs in row weights and penalties, so that one matrix
product serves all of them. Arrays keep the rows on their last axis, where reductions are fast.
With two classes only the difference of the logits matters, and one output stands for both.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from worstgroup.core.correction import Correction, margins
from worstgroup.core.types import Floats, Ints

# Logits are worked on in blocks that stay in the processor's cache.
_BLOCK_CELLS = 1 << 17
_MIN_BLOCK_ROWS = 512
_FAR = 40.0


def per_class_logits(logits: Floats) -> Floats:
    """From batch × outputs × rows to batch × classes × rows."""
    return np.concatenate([-logits, logits], axis=1) / 2 if logits.shape[1] == 1 else logits


@dataclass(frozen=True)
class Design:
    """Rows as the solver sees them: logits = (1 + t) · `offset` + coefficients · `columns`.

    One problem's parameters are a flat vector: outputs × rank coefficients, then t.
    """

    columns: Floats  # rank × rows
    offset: Floats  # outputs × rows
    labels: Ints

    @classmethod
    def of(cls, columns: Floats, logits: Floats, labels: Ints) -> "Design":
        """From `columns` (rank × rows) and base `logits` (rows × classes)."""
        if logits.shape[1] == 2:
            offset = logits[:, 1:] - logits[:, :1]
        else:
            offset = logits - logits.mean(axis=1, keepdims=True)
        return cls(columns, np.ascontiguousarray(offset.T, dtype=columns.dtype), labels)

    @property
    def rank(self) -> int:
        return len(self.columns)

    @property
    def outputs(self) -> int:
        return len(self.offset)

    def take(self, rows: Ints | slice) -> "Design":
        return Design(self.columns[:, rows], self.offset[:, rows], self.labels[rows])

    def with_pseudo_labels(self, labelled: Ints, others: Ints, guesses: Ints) -> "Design":
        """The `labelled` rows, and then the `others` with `guesses` for their labels."""
        both = self.take(np.concatenate([labelled, others]))
        return Design(both.columns, both.offset, np.concatenate([self.labels[labelled], guesses]))

    @property
    def equal_weights(self) -> Floats:
        return np.full((1, len(self.labels)), 1 / len(self.labels), dtype=self.columns.dtype)

    def zeros(self, batch: int) -> Floats:
        return np.zeros((batch, self.outputs * self.rank + 1), dtype=self.columns.dtype)

    @cached_property
    def zero_logits(self) -> Floats:
        """The parameters measured from which logits are linear: t counts from −1."""
        (origin := self.zeros(1))[:, -1] = 1
        return origin

    def ridge(self, by_column: Floats, on_scale: float = np.inf) -> Floats:
        """Each parameter's factor in the penalty Σ λⱼ‖Aⱼ‖², from λ (batch × rank).

        An infinite factor holds a parameter at zero.
        """
        # One output a stands for the class coefficients (−a/2, a/2), whose squares sum to a²/2.
        factors = self.zeros(len(by_column))
        factors[:, :-1] = by_column / 2 if self.outputs == 1 else np.tile(by_column, self.outputs)
        factors[:, -1] = on_scale
        return factors

    def mapped(self, parameters: Floats, matrix: Floats) -> Floats:
        """Each problem's coefficients times `matrix`, which takes them to other columns."""
        batch = len(parameters)
        coefficients = parameters[:, :-1].reshape(batch, self.outputs, -1) @ matrix
        return np.column_stack([coefficients.reshape(batch, -1), parameters[:, -1]])

    def logits(self, parameters: Floats) -> Floats:
        """batch × outputs × rows."""
        batch = len(parameters)
        flat = parameters[:, :-1].reshape(batch * self.outputs, self.rank) @ self.columns
        logits = flat.reshape(batch, self.outputs, -1)
        rescaled = parameters[:, -1].any()
        logits += (1 + parameters[:, -1, None, None]) * self.offset if rescaled else self.offset
        return logits

    def probabilities(self, parameters: Floats) -> Floats:
        """batch × classes × rows, in double precision so that confident rows do not tie at 1."""
        return np.asarray(special.softmax(self.class_logits(parameters), axis=1))

    def class_logits(self, parameters: Floats) -> Floats:
        """batch × classes × rows, also when there are two classes."""
        return per_class_logits(self.logits(parameters).astype(np.float64))

    def pull_back_classes(self, by_logit: Floats) -> Floats:
        """`pull_back` for derivatives by `class_logits`."""
        by_output = (by_logit[:, 1:] - by_logit[:, :1]) / 2 if self.outputs == 1 else by_logit
        return self.pull_back(by_output.astype(self.columns.dtype))

    def margins_of(self, logits: Floats) -> Floats:
        """(..., outputs, rows) to (..., rows)."""
        if self.outputs > 1:
            return margins(logits, self.labels)
        return logits[..., 0, :] * self._signs

    def margins(self, parameters: Floats) -> Floats:
        """batch × rows."""
        blocks = (block for block, _ in self._blocks(parameters))
        return np.hstack([block.margins_of(block.logits(parameters)) for block in blocks])

    def losses(self, parameters: Floats) -> Floats:
        """Each row's cross-entropy: batch × rows."""
        return np.hstack([block.fit_of(parameters)[0] for block, _ in self._blocks(parameters)])

    def loss_and_gradient(self, parameters: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Σᵢ wᵢ CEᵢ and its gradient, for `weights` of shape (batch or 1) × rows."""
        loss, gradient = np.zeros(len(parameters)), np.zeros_like(parameters)
        for block, rows in self._blocks(parameters):
            losses, residuals = block.fit_of(parameters)
            loss += np.vecdot(losses, weights[:, rows])
            residuals *= weights[:, None, rows]
            gradient += block.pull_back(residuals)
        return loss, gradient

    def curvature(self, parameters: Floats, weights: Floats) -> Floats:
        """Close to the Hessian's diagonal."""
        diagonal = np.zeros_like(parameters)
        for block, rows in self._blocks(parameters):
            miss = np.abs(block.fit_of(parameters)[1])
            # The floor keeps steps modest where the probabilities have saturated.
            variance = miss * (1 - miss) + 0.01 / self.outputs
            diagonal += block._squared.pull_back(variance * weights[:, None, rows])
        return diagonal

    def varying_share(self) -> float:
        """How much of the median column's mean square is variance."""
        squares = np.vecdot(self.columns, self.columns) * len(self.labels)
        constant = self.columns.sum(axis=1) ** 2 / np.maximum(squares, 1e-30)
        return float(1 - np.median(constant)) if self.rank else 1.0

    def fit_of(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Each row's loss (batch × rows) and its derivative by the logits."""
        logits = self.logits(parameters)
        return self._logistic(logits) if self.outputs == 1 else self._softmax(logits)

    def pull_back(self, by_logit: Floats) -> Floats:
        """From derivatives by the logits (batch × outputs × rows) to those by the parameters."""
        batch = len(by_logit)
        gradient = self.zeros(batch)
        # With the columns first, the product takes a quarter less time.
        by_coefficient = self.columns @ by_logit.reshape(batch * self.outputs, -1).T
        gradient[:, :-1] = by_coefficient.T.reshape(batch, -1)
        gradient[:, -1] = by_logit.reshape(batch, -1) @ self.offset.ravel()
        return gradient

    @cached_property
    def _squared(self) -> "Design":
        return Design(self.columns**2, self.offset**2, self.labels)

    def _blocks(self, parameters: Floats) -> list[tuple["Design", slice]]:
        step = max(_BLOCK_CELLS // (len(parameters) * self.outputs), _MIN_BLOCK_ROWS)
        if step >= len(self.labels):
            return [(self, slice(None))]
        if step not in self._blocks_of_size:
            parts = (slice(start, start + step) for start in range(0, len(self.labels), step))
            self._blocks_of_size.clear()
            self._blocks_of_size[step] = [(self.take(rows), rows) for rows in parts]
        return self._blocks_of_size[step]

    @cached_property
    def _blocks_of_size(self) -> dict[int, list[tuple["Design", slice]]]:
        return {}

    @cached_property
    def _signs(self) -> Floats:
        return np.asarray(2 * self.labels - 1, dtype=self.columns.dtype)

    @cached_property
    def _one_hot(self) -> Floats:
        return np.asarray(self.labels == np.arange(self.outputs)[:, None], self.columns.dtype)

    @cached_property
    def _own_cells(self) -> Ints:
        return self.labels * np.int64(len(self.labels)) + np.arange(len(self.labels))

    def _logistic(self, logits: Floats) -> tuple[Floats, Floats]:
        against = logits[:, 0]
        against *= (signs := -self._signs)
        # Within these bounds, nothing overflows or falls among the slow, denormal numbers.
        bounded = against.clip(-_FAR, _FAR)
        odds = np.exp(bounded)
        totals = odds + 1
        odds /= totals
        losses = np.log(totals, out=totals)  # log1p is seldom vectorised
        if against.max(initial=0) > _FAR:
            losses += np.maximum(against - bounded, 0)
        odds *= signs
        return losses, odds[:, None]

    def _softmax(self, logits: Floats) -> tuple[Floats, Floats]:
        logits -= logits.max(axis=1, keepdims=True)
        own = logits.reshape(len(logits), -1).take(self._own_cells, axis=1)
        residuals = np.exp(logits, out=logits)
        totals = residuals.sum(axis=1)
        residuals *= 1 / totals[:, None]
        residuals -= self._one_hot
        return np.log(totals) - own, residuals


@dataclass(frozen=True)
class Basis:
    """The columns that a correction may use: (z − `centre`) · `directions`, then a constant."""

    directions: Floats  # width × rank
    centre: Floats | None = None
    intercept: bool = False

    def design(self, features: Floats, logits: Floats, labels: Ints) -> Design:
        columns = self.directions.T @ features.T
        if self.centre is not None:
            columns -= (self.centre @ self.directions)[:, None]
        if self.intercept:
            columns = np.vstack([columns, np.ones((1, len(labels)), dtype=columns.dtype)])
        return Design.of(columns, logits, labels)

    def correction(self, parameters: Floats, n_classes: int) -> Correction:
        """One problem's parameters as a correction to the raw features."""
        rank = self.directions.shape[1]
        outputs = 1 if n_classes == 2 else n_classes
        coefficients = parameters[:-1].astype(np.float64).reshape(outputs, rank + self.intercept)
        if n_classes == 2:
            coefficients = np.vstack([-coefficients, coefficients]) / 2
        weight = coefficients[:, :rank] @ self.directions.T
        bias = coefficients[:, rank] if self.intercept else np.zeros(n_classes)
        if self.centre is not None:
            bias = bias - weight @ self.centre
        return Correction(weight, bias, 1.0 + float(parameters[-1]))
