"""MARLA's final fit over more rows than memory holds, once a sample has chosen the settings."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from worstgroup.core.correction import Correction
from worstgroup.core.loss import Basis, Design
from worstgroup.core.moments import Moments
from worstgroup.core.solver import minimise
from worstgroup.core.spectrum import leading_eigenvectors
from worstgroup.core.types import Floats
from worstgroup.methods.held_out import HeldOut, RowStream
from worstgroup.methods.marla_problem import Problem

# Past this width the covariance itself is too large to hold, and the sample's basis is kept.
_WIDEST_COVARIANCE = 4096
# Each step is a pass over the store, and gains beyond this are far below sampling error.
_TOLERANCE = 1e-6


def fit_streamed(
    stream: RowStream,
    sample: HeldOut,
    problem: Problem,
    start: Correction,
    gamma: float,
    penalty: float,
    class_weights: Floats,
    *,
    renew_basis: bool,
) -> tuple[Correction, Problem]:
    """`problem` has the one chosen rank, and `start` is its solution on the `sample`."""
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
    widen = _widening(basis)
    outputs = problem.design.outputs

    def through(matrix: Floats, parameters: Floats) -> Floats:
        return np.append(parameters[0, :-1].reshape(outputs, -1) @ matrix, parameters[0, -1])[None]

    def loss(parameters: Floats) -> tuple[Floats, Floats]:
        on_block = partial(_loss, log_weights, moments.log_total, through(widen, parameters))
        value, gradient = np.zeros(1), np.zeros((1, outputs * widen.shape[1] + 1))
        for block_value, block_gradient in stream(on_block):
            value, gradient = value + block_value, gradient + block_gradient
        return value, through(widen.T, gradient)

    raw = np.column_stack([start.weight, start.bias])
    first = through(widen.T, np.append(raw[1] - raw[0] if outputs == 1 else raw, 0)[None])
    on_sample = log_weights(sample)
    weights = np.exp(on_sample - on_sample.max())[None]
    curvature = problem.design.curvature(first.astype(np.float32), weights / weights.sum())
    solution = minimise(loss, first, problem.ridge(penalty), curvature, _TOLERANCE)
    return basis.correction(solution[0], sample.n_classes), problem


def _widening(basis: Basis) -> Floats:
    """From the basis's columns to the raw features and a constant."""
    width, rank = basis.directions.shape
    widen = np.zeros((rank + basis.intercept, width + 1))
    widen[:rank, :width], widen[rank:, width] = basis.directions.T, 1
    return widen


def _log_weights(gamma: float, by_class: Floats, block: HeldOut) -> Floats:
    return np.asarray(gamma * (1 - block.true_class_probability) + by_class[block.labels])


def _moments(log_weights: partial[Floats], with_features: bool, block: HeldOut) -> Moments:
    return Moments.of(
        block.features if with_features else block.features[:, :0], log_weights(block)
    )


def _loss(
    log_weights: partial[Floats], log_total: float, parameters: Floats, block: HeldOut
) -> tuple[Floats, Floats]:
    columns = np.column_stack([block.features, np.ones(len(block), dtype=np.float32)])
    weights = np.exp(log_weights(block) - log_total).astype(np.float32)
    design = Design.of(columns.T, block.logits, block.labels)
    return design.loss_and_gradient(parameters.astype(np.float32), weights[None])
