"""MARLA's fits for one γ: a batch with one entry a rank, solved in memory or over a stream."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import islice
from typing import Literal, TypeAlias

import numpy as np

from worstgroup.core.correction import Correction
from worstgroup.core.loss import Basis, Design
from worstgroup.core.rows import Rows, RowStream
from worstgroup.core.solver import descend, minimise, solve, solve_path
from worstgroup.core.spectrum import Moments, Spectrum, effective_sample_size, leading_eigenvectors
from worstgroup.core.types import Floats, Ints
from worstgroup.methods.contract import Settings
from worstgroup.methods.details import Details, Subspace

SolverKind: TypeAlias = Literal["path", "descent"]

PENALTIES = np.geomspace(1, 3e-4, 12)  # as shares of the weighted variance
DESCENT_STEPS, STEPS_BETWEEN_CHECKS = 1000, 5
_SHOWN_EIGENVALUES = 30
_FEW_EFFECTIVE_ROWS = 20
# Past this width the covariance itself is too large to hold, and the sample's basis is kept.
_WIDEST_COVARIANCE = 4096
# Each step is a pass over the store, and gains beyond this are far below sampling error.
_STREAMED_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Problem:
    basis: Basis
    design: Design
    weights: Floats
    ranks: Ints
    spectrum: Spectrum
    solver: SolverKind

    def path(self, penalties: Floats = PENALTIES) -> Iterator[tuple[Settings, Floats]]:
        """From the smallest correction to the largest, each with the setting that stops there."""
        if self.solver == "descent":
            free = np.isfinite(self.ridge(1.0))
            steps = descend(
                self.design, self.weights, free, DESCENT_STEPS, every=STEPS_BETWEEN_CHECKS
            )
            for check, parameters in enumerate(steps, start=1):
                yield {"steps": check * STEPS_BETWEEN_CHECKS}, parameters
        else:
            solutions = solve_path(self.design, self.weights, map(self.ridge, penalties))
            for penalty, parameters in zip(penalties, solutions, strict=True):
                yield {"penalty": float(penalty)}, parameters

    def solve_at(self, stop: Settings) -> Floats:
        if self.solver == "descent":
            check = int(stop["steps"]) // STEPS_BETWEEN_CHECKS - 1
            return np.asarray(next(islice(self.path(), check, None))[1][0])
        return np.asarray(solve(self.design, self.weights, self.ridge(float(stop["penalty"])))[0])

    def ridge(self, penalty: float) -> Floats:
        variance = self.spectrum.total or 1.0
        in_rank = np.arange(self.basis.directions.shape[1]) < self.ranks[:, None]
        by_column = np.where(in_rank, penalty * variance, np.inf)
        if self.basis.intercept:
            by_column = np.column_stack([by_column, np.full(len(by_column), penalty)])
        return self.design.ridge(by_column)

    def details(self) -> Details:
        rank = int(self.ranks[0])
        values, size = self.spectrum.values, float(effective_sample_size(self.weights[0]))
        shares = values[: max(rank + 1, _SHOWN_EIGENVALUES)] / (self.spectrum.total or 1.0)
        gap = float(values[rank - 1] / values[rank]) if 0 < rank < len(values) else None
        notes = []
        if size < _FEW_EFFECTIVE_ROWS:
            notes.append(
                f"The weights rest on about {size:.0f} rows, so the correction may fit their "
                "noise. Add held-out rows, or lower gamma."
            )
        if_flat = self.spectrum.total / min(len(self.basis.directions), size)
        if len(values) > 1 and size > 5 * _FEW_EFFECTIVE_ROWS and values[0] < 3 * if_flat:
            notes.append(
                "The errors share no leading direction in the features, so a low-rank repair is "
                "unlikely to help. Better features or fine-tuning may."
            )
        return Details(Subspace(size, rank, tuple(shares.tolist()), gap), notes=tuple(notes))


def fit_streamed(
    stream: RowStream,
    sample: Rows,
    problem: Problem,
    start: Correction,
    gamma: float,
    penalty: float,
    class_weights: Floats,
    *,
    renew_basis: bool,
) -> tuple[Correction, Problem]:
    """The final fit over more rows than memory holds, once a sample has chosen the settings.

    `problem` has the one chosen rank, and `start` is its solution on the `sample`.
    """
    renew_basis = renew_basis and sample.features.shape[1] <= _WIDEST_COVARIANCE
    log_weights = partial(_log_weights, gamma, np.log(class_weights))
    moments = reduce(Moments.merge, stream(partial(_moments, log_weights, renew_basis)))
    rank = int(problem.ranks[0])
    basis = replace(problem.basis, directions=problem.basis.directions[:, :rank])
    if renew_basis:
        problem = replace(problem, spectrum=leading_eigenvectors(moments.covariance, rank + 1))
        basis = replace(basis, directions=problem.spectrum.directions[:, :rank].astype(np.float32))
    problem = replace(problem, basis=basis, design=sample.design(basis))

    # Blocks are never projected: the few coefficients are widened to the raw features instead.
    widen, mapped, outputs = _widening(basis), problem.design.mapped, problem.design.outputs

    def loss(parameters: Floats) -> tuple[Floats, Floats]:
        on_block = partial(_loss, log_weights, moments.log_total, mapped(parameters, widen))
        value, gradient = np.zeros(1), np.zeros((1, outputs * widen.shape[1] + 1))
        for block_value, block_gradient in stream(on_block):
            value, gradient = value + block_value, gradient + block_gradient
        return value, mapped(gradient, widen.T)

    raw = np.column_stack([start.weight, start.bias])
    first = mapped(np.append(raw[1] - raw[0] if outputs == 1 else raw, 0)[None], widen.T)
    on_sample = log_weights(sample)
    weights = np.exp(on_sample - on_sample.max())[None]
    curvature = problem.design.curvature(first.astype(np.float32), weights / weights.sum())
    solution = minimise(loss, first, problem.ridge(penalty), curvature, _STREAMED_TOLERANCE)
    return basis.correction(solution[0], sample.n_classes), problem


def _widening(basis: Basis) -> Floats:
    """From the basis's columns to the raw features and a constant."""
    width, rank = basis.directions.shape
    widen = np.zeros((rank + basis.intercept, width + 1))
    widen[:rank, :width], widen[rank:, width] = basis.directions.T, 1
    return widen


def _log_weights(gamma: float, by_class: Floats, block: Rows) -> Floats:
    return np.asarray(gamma * (1 - block.true_class_probability) + by_class[block.labels])


def _moments(log_weights: partial[Floats], with_features: bool, block: Rows) -> Moments:
    return Moments.of(
        block.features if with_features else block.features[:, :0], log_weights(block)
    )


def _loss(
    log_weights: partial[Floats], log_total: float, parameters: Floats, block: Rows
) -> tuple[Floats, Floats]:
    columns = np.column_stack([block.features, np.ones(len(block), dtype=np.float32)])
    weights = np.exp(log_weights(block) - log_total).astype(np.float32)
    design = Design.of(columns.T, block.logits, block.labels)
    return design.loss_and_gradient(parameters.astype(np.float32), weights[None])
