"""Weighted cross-entropy of many linear corrections at once.

A batch of problems shares its rows and differs in row weights and penalties, so that one matrix
product serves all of them. Arrays keep the rows on their last axis, where reductions are fast.
With two classes only the difference of the logits matters, and one output stands for both.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from worstgroup.core.correction import Correction, margins
from worstgroup.core.types import Floats, Ints

# Logits are worked on in blocks that stay in the processor's cache.
_BLOCK_CELLS = 1 << 17
_MIN_BLOCK_ROWS = 512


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

    def zeros(self, batch: int) -> Floats:
        return np.zeros((batch, self.outputs * self.rank + 1), dtype=self.columns.dtype)

    def ridge(self, by_column: Floats, on_scale: float = np.inf) -> Floats:
        """Each parameter's factor in the penalty Σ λⱼ‖Aⱼ‖², from λ (batch × rank).

        An infinite factor holds a parameter at zero.
        """
        # One output a stands for the class coefficients (−a/2, a/2), whose squares sum to a²/2.
        factors = np.tile(by_column, self.outputs) / (2 if self.outputs == 1 else 1)
        return np.column_stack([factors, np.full(len(factors), on_scale)]).astype(
            self.columns.dtype
        )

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
        logits = self.logits(parameters).astype(np.float64)
        return np.concatenate([-logits, logits], axis=1) / 2 if self.outputs == 1 else logits

    def pull_back_classes(self, by_logit: Floats) -> Floats:
        """`pull_back` for derivatives by `class_logits`."""
        by_output = (by_logit[:, 1:] - by_logit[:, :1]) / 2 if self.outputs == 1 else by_logit
        return self.pull_back(by_output.astype(self.columns.dtype))

    def margins_of(self, logits: Floats) -> Floats:
        """(..., outputs, rows) to (..., rows)."""
        if self.outputs > 1:
            return margins(logits, self.labels)
        return logits[..., 0, :] * (2 * self.labels - 1).astype(logits.dtype)

    def pull_back_margins(self, logits: Floats, by_margin: Floats) -> Floats:
        """From derivatives by `margins_of(logits)` to those by the logits."""
        if self.outputs == 1:
            return (by_margin * (2 * self.labels - 1))[:, None].astype(logits.dtype)
        classes = np.arange(self.outputs)[:, None]
        is_own = self.labels == classes
        is_rival = np.where(is_own, -np.inf, logits).argmax(axis=1)[:, None] == classes
        return np.asarray(by_margin[:, None] * (is_own.astype(np.int8) - is_rival), logits.dtype)

    def margins(self, parameters: Floats) -> Floats:
        """batch × rows."""
        parts = [
            block.margins_of(block.logits(parameters)) for block, _ in self._blocks(parameters)
        ]
        return np.concatenate(parts, axis=1)

    def losses(self, parameters: Floats) -> Floats:
        """Each row's cross-entropy: batch × rows."""
        return np.concatenate(
            [b.fit_of(parameters)[0] for b, _ in self._blocks(parameters)], axis=1
        )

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
            diagonal += self._squared.take(rows).pull_back(variance * weights[:, None, rows])
        return diagonal

    def fit_of(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Each row's loss (batch × rows) and its derivative by the logits."""
        logits = self.logits(parameters)
        if self.outputs == 1:
            return _logistic(logits, self.labels)
        return _softmax(logits, self.labels)

    def pull_back(self, by_logit: Floats) -> Floats:
        """From derivatives by the logits (batch × outputs × rows) to those by the parameters."""
        batch = len(by_logit)
        gradient = self.zeros(batch)
        by_coefficient = by_logit.reshape(batch * self.outputs, -1) @ self.columns.T
        gradient[:, :-1] = by_coefficient.reshape(batch, -1)
        gradient[:, -1] = by_logit.reshape(batch, -1) @ self.offset.ravel()
        return gradient

    @cached_property
    def _squared(self) -> "Design":
        return Design(self.columns**2, self.offset**2, self.labels)

    def _blocks(self, parameters: Floats) -> Iterator[tuple["Design", slice]]:
        step = max(_BLOCK_CELLS // (len(parameters) * self.outputs), _MIN_BLOCK_ROWS)
        for start in range(0, len(self.labels), step):
            rows = slice(start, start + step)
            yield self.take(rows), rows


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


def _logistic(logits: Floats, labels: Ints) -> tuple[Floats, Floats]:
    sign = (1 - 2 * labels).astype(logits.dtype)
    against = logits[:, 0]
    against *= sign
    losses = np.log1p(np.exp(-np.abs(against)))
    losses += np.maximum(against, 0)
    against -= losses
    residuals = np.exp(against, out=against)
    residuals *= sign
    return losses, residuals[:, None]


def _softmax(logits: Floats, labels: Ints) -> tuple[Floats, Floats]:
    rows = np.arange(len(labels))
    logits -= logits.max(axis=1, keepdims=True)
    own = logits[:, labels, rows]
    residuals = np.exp(logits, out=logits)
    totals = residuals.sum(axis=1)
    residuals /= totals[:, None]
    residuals[:, labels, rows] -= 1
    return np.log(totals) - own, residuals
