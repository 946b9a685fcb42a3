"""MARLA: rank-constrained adaptation, with no group labels (arXiv 2602.06924).

    μᵢ ∝ exp(γ(1 − pᵢ))                     pᵢ: the base model's probability of the true class
    V  = the top k eigenvectors of Σᵢ μᵢ (zᵢ − z̄)(zᵢ − z̄)ᵀ,  z̄ = Σᵢ μᵢ zᵢ
    A  = argmin Σᵢ μᵢ CE(fᵢ + AᵀVᵀzᵢ, yᵢ) + λ‖A‖²        z is not centred here

Candidates are fitted on the `adapt` rows and selected on the `val` rows. The paper has λ = 0 and
stops gradient descent early; the default solver walks down a path of λ instead.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import islice
from typing import Literal, TypeAlias

import numpy as np

from worstgroup.core.correction import Correction
from worstgroup.core.loss import Basis, Design
from worstgroup.core.options import CountGrid, Grid, as_grid, require_option
from worstgroup.core.rows import Rows
from worstgroup.core.solver import minimise
from worstgroup.core.spectrum import (
    Covariances,
    Moments,
    Spectrum,
    leading_eigenvectors,
    significant_rows,
)
from worstgroup.core.types import Floats
from worstgroup.methods.contract import Candidates, Fitted, Job, Method, Search, Settings
from worstgroup.methods.fitting.weights import error_weights, gamma_candidates
from worstgroup.methods.marla.problem import PENALTIES, Problem, SolverKind
from worstgroup.methods.marla.units import in_even_units

BasisKind: TypeAlias = Literal["error-weighted", "pca", "random", "full"]

VARIANCE_SHARES = (0.5, 0.6, 0.7, 0.8, 0.9)
# Past this many rows × features × classes, fewer values of γ, the rank and λ are tried.
_FULL_SEARCH_WORK = 1e9
_OUTPUTS_A_BATCH = 512
# Past this width the covariance itself is too large to hold, and the sample's basis is kept.
_WIDEST_COVARIANCE = 4096
# Each step is a pass over the store, and gains beyond this are far below sampling error.
_STREAMED_TOLERANCE = 1e-6


@dataclass(frozen=True)
class MARLA(Method):
    """A low-rank logit correction along the directions in which the model's errors vary.

    Parameters
    ----------
    gamma : float or sequence of float, optional
        How sharply errors are weighted. By default, searched by effective sample size.
    rank : int or sequence of int, optional
        The number of directions. By default, searched from 50% to 90% of the weighted variance.
    basis : {'error-weighted', 'pca', 'random', 'full'}
        The last three are the paper's ablations.
    class_balanced : bool, default False
        Divide each row's weight by the size of its class.
    intercept : bool, default False
        Also learn one constant per class.
    solver : {'path', 'descent'}
        A path of ridge penalties, or the published gradient descent with early stopping.
    refit : bool, default False
        Fit the selected settings again on all held-out rows. The weights and the basis change
        with the rows, so the result is no longer the model that was selected.

    Examples
    --------
    >>> method = MARLA(gamma=[1, 5], rank=2)  # for wg.repair(..., method=method)
    """

    gamma: Grid | None = None
    rank: CountGrid | None = None
    basis: BasisKind = "error-weighted"
    class_balanced: bool = False
    intercept: bool = False
    solver: SolverKind = "path"
    refit: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_option(
            self.rank is None or self.basis != "full",
            "rank has no effect with the full basis. Leave one of them out.",
        )

    def most_rows(self, width: int, n_classes: int) -> int:
        # The path solver's final fit reads every row, so half the sample can choose its settings.
        return super().most_rows(width * (2 if self.solver == "path" else 1), n_classes)

    def search(self, job: Job) -> Search:
        rows = job.rows
        fitting_rows = rows.all_rows if self.refit else rows.adapt_rows
        candidates = in_even_units(self._candidates, job)
        streams = self.solver == "path"
        refits = self.refit or (streams and job.stream is not None)
        return Search(candidates, fitting_rows, rows.val_rows, streams=streams, refits=refits)

    def _candidates(self, job: Job) -> Iterator[Candidates]:
        adapt, val = job.rows.take(job.rows.adapt_rows), job.rows.take(job.rows.val_rows)
        stride = 2 if adapt.features.size * adapt.n_classes > _FULL_SEARCH_WORK else 1
        gammas = gamma_candidates(adapt, 7 // stride) if self.gamma is None else as_grid(self.gamma)
        seed, covariances = int(job.rng.integers(2**32)), Covariances(adapt.features)
        shares, near = VARIANCE_SHARES[:: stride**2], None
        for done, gamma in enumerate(gammas.tolist()):
            job.progress("Searching MARLA", done, len(gammas))
            problem, near = self._pose(adapt, covariances, gamma, seed, shares, near)
            path, ranks = problem.path(PENALTIES[::stride]), problem.ranks.tolist()
            size = max(_OUTPUTS_A_BATCH // (len(ranks) * problem.design.outputs), 1)
            while batch := list(islice(path, size)):
                parameters = np.concatenate([solutions for _, solutions in batch])
                settings = [{"gamma": gamma, "rank": k, **stop} for stop, _ in batch for k in ranks]
                build = partial(self._build, job, problem, parameters, settings, seed)
                yield Candidates(problem.margins(parameters, val), settings, build)

    def _pose(
        self,
        rows: Rows,
        covariances: Covariances,
        gamma: float,
        seed: int,
        shares: Sequence[float] = VARIANCE_SHARES,
        near: Floats | None = None,
    ) -> tuple[Problem, Floats]:
        """Weights, basis and ranks for one γ. Nested ranks share the one projection.

        That is returned too, since it is `near` the next γ's.
        """
        weights = error_weights(rows, gamma, class_balanced=self.class_balanced)
        width = rows.features.shape[1]
        # One direction more than is used shows the gap in the spectrum.
        most = None if self.rank is None else int(as_grid(self.rank).max()) + 1
        near = near if self.basis == "error-weighted" else None
        spectrum = covariances.spectrum(weights, rank=most, share=shares[-1], near=near)
        by_share = [spectrum.rank_for(share) for share in shares]
        ranks = as_grid(
            width if self.basis == "full" else by_share if self.rank is None else self.rank
        )
        span = self._span(rows, covariances, spectrum, min(int(ranks.max()), width), seed)
        along, used = covariances.along(span), significant_rows(weights)
        distinct = np.unique(np.minimum(ranks, len(along)).astype(int))
        columns = along[: distinct[-1]]
        columns = columns if len(used) == len(rows) else columns.take(used, axis=1)
        if self.intercept:
            columns = np.vstack([columns, np.ones_like(columns, shape=(1, len(used)))])
        design = Design.of(columns, rows.logits[used], rows.labels[used])
        parts = span, design, weights[used][None], distinct, spectrum, self.solver, self.intercept
        return Problem(*parts), along

    def _span(
        self, rows: Rows, covariances: Covariances, spectrum: Spectrum, rank: int, seed: int
    ) -> Spectrum:
        width = rows.features.shape[1]
        match self.basis:
            case "error-weighted":
                return spectrum
            case "pca":
                return covariances.spectrum(np.ones(len(rows)), rank=rank)
            case "random":
                gaussian = np.random.default_rng(seed).standard_normal((rank, width), np.float32)
                return Spectrum(np.ones(rank), np.linalg.qr(gaussian.T)[0], rank)
            case "full":
                return Spectrum(np.ones(width), np.eye(width, dtype=np.float32), width)

    def _build(
        self,
        job: Job,
        problem: Problem,
        parameters: Floats,
        settings: list[Settings],
        seed: int,
        index: int,
    ) -> Fitted:
        rows, chosen = job.rows, settings[index]
        gamma, solution = float(chosen["gamma"]), parameters[index]
        problem = replace(problem, ranks=np.array([chosen["rank"]]))
        if self.refit:
            rank = None if self.basis == "full" else max(int(chosen["rank"]), 1)
            at_rank = replace(self, rank=rank)
            problem = at_rank._pose(rows, Covariances(rows.features), gamma, seed)[0]
            solution = problem.solve_at(chosen)
        correction = problem.correction(solution, rows.n_classes)
        if job.stream is not None and self.solver == "path" and problem.ranks[0] > 0:
            job.progress("Fitting on all rows", 0, 1)
            correction, problem = self._fit_streamed(job, problem, correction, chosen)
        return Fitted(correction, problem.details())

    def _fit_streamed(
        self, job: Job, problem: Problem, start: Correction, chosen: Settings
    ) -> tuple[Correction, Problem]:
        """The final fit over more rows than memory holds, once a sample has chosen the settings.

        `problem` has the one chosen rank, and `start` is its solution on the sample.
        """
        assert job.stream is not None
        stream, sizes = job.stream(self.refit)
        sample = job.rows if self.refit else job.rows.take(job.rows.adapt_rows)
        class_weights = (
            1 / np.where(sizes > 0, sizes, 1) if self.class_balanced else np.ones(len(sizes))
        )
        is_narrow = sample.features.shape[1] <= _WIDEST_COVARIANCE
        renew_basis = self.basis == "error-weighted" and is_narrow
        log_weights = partial(_log_weights, float(chosen["gamma"]), np.log(class_weights))
        moments = reduce(Moments.merge, stream(partial(_moments, log_weights, renew_basis)))
        rank = int(problem.ranks[0])
        basis = replace(problem.basis, directions=problem.basis.directions[:, :rank])
        if renew_basis:
            problem = replace(problem, spectrum=leading_eigenvectors(moments.covariance, rank + 1))
            basis = replace(
                basis, directions=problem.spectrum.directions[:, :rank].astype(np.float32)
            )
        problem = replace(problem, design=sample.design(basis))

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
        ridge = problem.ridge(float(chosen["penalty"]))
        solution = minimise(loss, first, ridge, curvature, _STREAMED_TOLERANCE)
        return basis.correction(solution[0], sample.n_classes), problem


def _widening(basis: Basis) -> Floats:
    """From the basis's columns to the raw features and a constant."""
    width, rank = basis.directions.shape
    widen = np.zeros((rank + basis.intercept, width + 1))
    widen[:rank, :width], widen[rank:, width] = basis.directions.T, 1
    return widen


def _log_weights(gamma: float, by_class: Floats, block: Rows) -> Floats:
    by_row = 0 if block.weights is None else np.log(block.weights)
    return np.asarray(gamma * (1 - block.true_class_probability) + by_class[block.labels] + by_row)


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
