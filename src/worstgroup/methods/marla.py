"""MARLA: rank-constrained adaptation, with no group labels (arXiv 2602.06924).

    μᵢ ∝ exp(γ(1 − pᵢ))                     pᵢ: the base model's probability of the true class
    V  = the top k eigenvectors of Σᵢ μᵢ (zᵢ − z̄)(zᵢ − z̄)ᵀ,  z̄ = Σᵢ μᵢ zᵢ
    A  = argmin Σᵢ μᵢ CE(fᵢ + AᵀVᵀzᵢ, yᵢ) + λ‖A‖²        z is not centred here

Candidates are fitted on the `adapt` rows and selected on the `val` rows. The paper has λ = 0 and
stops gradient descent early; the default solver walks down a path of λ instead.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Literal, TypeAlias, get_args

import numpy as np

from worstgroup.core.errors import require_choice
from worstgroup.core.loss import Basis, Design
from worstgroup.core.moments import effective_sample_size, weighty_rows
from worstgroup.core.solver import descend, solve, solve_path
from worstgroup.core.spectrum import Covariances, Spectrum
from worstgroup.core.types import Floats, Ints
from worstgroup.methods.base import (
    Candidates,
    Fitted,
    Job,
    Method,
    Search,
    Settings,
    as_grid,
    require_grid,
    require_option,
)
from worstgroup.methods.details import Details, Subspace
from worstgroup.methods.error_weights import error_weights, gamma_candidates
from worstgroup.methods.held_out import HeldOut

BasisKind: TypeAlias = Literal["error-weighted", "pca", "random", "full"]
SolverKind: TypeAlias = Literal["path", "descent"]

VARIANCE_SHARES = (0.5, 0.6, 0.7, 0.8, 0.9)
PENALTIES = np.geomspace(1, 3e-4, 12)  # as shares of the weighted variance
DESCENT_STEPS, STEPS_BETWEEN_CHECKS = 1000, 5
_SHOWN_EIGENVALUES = 30
_FEW_EFFECTIVE_ROWS = 20


@dataclass(frozen=True)
class MARLA(Method):
    """A low-rank logit correction along the directions in which the model's errors vary.

    Parameters
    ----------
    gamma : how sharply errors are weighted. Default: searched by effective sample size.
    rank : the number of directions. Default: searched from 50% to 90% of the weighted variance.
    basis : 'error-weighted', or one of the paper's ablations 'pca', 'random' and 'full'.
    class_balanced : divide each row's weight by the size of its class.
    intercept : also learn one constant a class.
    solver : 'path', or 'descent' for the published gradient descent with early stopping.
    refit : fit the selected settings again on all held-out rows. Off by default: the weights and
        the basis change with the rows, so the result is no longer the model that was selected.
    """

    gamma: float | Sequence[float] | None = None
    rank: int | Sequence[int] | None = None
    basis: BasisKind = "error-weighted"
    class_balanced: bool = False
    intercept: bool = False
    solver: SolverKind = "path"
    refit: bool = False

    def __post_init__(self) -> None:
        require_choice("basis", self.basis, get_args(BasisKind))
        require_choice("solver", self.solver, get_args(SolverKind))
        require_grid("gamma", self.gamma, 0)
        require_grid("rank", self.rank, 1, whole=True)
        require_option(
            self.rank is None or self.basis != "full",
            "rank has no effect with the full basis. Leave one of them out.",
        )

    def search(self, job: Job) -> Search:
        rows = job.rows
        fitting_rows = rows.all_rows if self.refit else rows.adapt_rows
        return Search(self._candidates(job), fitting_rows, rows.val_rows)

    def _candidates(self, job: Job) -> Iterator[Candidates]:
        adapt, val = job.rows.take(job.rows.adapt_rows), job.rows.take(job.rows.val_rows)
        gammas = gamma_candidates(adapt) if self.gamma is None else as_grid(self.gamma)
        seed, covariances = int(job.rng.integers(2**32)), Covariances(adapt.features)
        for done, gamma in enumerate(gammas.tolist()):
            job.progress("Searching MARLA", done, len(gammas))
            problem = self._pose(adapt, covariances, gamma, self.rank, seed)
            judged = val.design(problem.basis)
            for stop, parameters in problem.path():
                settings = [{"gamma": gamma, "rank": int(k), **stop} for k in problem.ranks]
                build = partial(self._build, job.rows, problem, parameters, settings, seed)
                yield Candidates(judged.margins(parameters), settings, build)

    def _pose(
        self,
        rows: HeldOut,
        covariances: Covariances,
        gamma: float,
        rank: int | Sequence[int] | None,
        seed: int,
    ) -> "Problem":
        """Weights, basis and ranks for one γ. Nested ranks share the one projection."""
        weights = error_weights(rows, gamma, class_balanced=self.class_balanced)
        width = rows.features.shape[1]
        # One direction more than is used shows the gap in the spectrum.
        most = None if rank is None else int(as_grid(rank).max()) + 1
        spectrum = covariances.spectrum(weights, rank=most, share=VARIANCE_SHARES[-1])
        by_share = [spectrum.rank_for(share) for share in VARIANCE_SHARES]
        ranks = as_grid([width] if self.basis == "full" else by_share if rank is None else rank)
        directions = self._directions(
            rows, covariances, spectrum, min(int(ranks.max()), width), seed
        )
        basis = Basis(directions, intercept=self.intercept)
        used = weighty_rows(weights)
        design = rows.take(used).design(basis)
        distinct = np.unique(np.minimum(ranks, directions.shape[1]).astype(int))
        return Problem(basis, design, weights[used][None], distinct, spectrum, self.solver)

    def _directions(
        self, rows: HeldOut, covariances: Covariances, spectrum: Spectrum, rank: int, seed: int
    ) -> Floats:
        width = rows.features.shape[1]
        match self.basis:
            case "error-weighted":
                return spectrum.directions[:, :rank]
            case "pca":
                return covariances.spectrum(np.ones(len(rows)), rank=rank).directions
            case "random":
                gaussian = np.random.default_rng(seed).standard_normal((rank, width), np.float32)
                return np.linalg.qr(gaussian.T)[0]
            case "full":
                return np.eye(width, dtype=np.float32)

    def _build(
        self,
        rows: HeldOut,
        problem: "Problem",
        parameters: Floats,
        settings: list[Settings],
        seed: int,
        index: int,
    ) -> Fitted:
        chosen, solution, rank = settings[index], parameters[index], int(problem.ranks[index])
        if self.refit:
            problem = self._pose(
                rows, Covariances(rows.features), float(chosen["gamma"]), rank, seed
            )
            solution, rank = problem.solve_at(chosen), int(problem.ranks[0])
        return Fitted(problem.basis.correction(solution, rows.n_classes), problem.details(rank))


@dataclass(frozen=True)
class Problem:
    """The fits for one γ, as a batch with one entry a rank."""

    basis: Basis
    design: Design
    weights: Floats
    ranks: Ints
    spectrum: Spectrum
    solver: SolverKind

    def path(self) -> Iterator[tuple[Settings, Floats]]:
        """From the smallest correction to the largest, each with the setting that stops there."""
        if self.solver == "descent":
            free = np.isfinite(self.ridge(1.0))
            steps = descend(
                self.design, self.weights, free, DESCENT_STEPS, every=STEPS_BETWEEN_CHECKS
            )
            for check, parameters in enumerate(steps, start=1):
                yield {"steps": check * STEPS_BETWEEN_CHECKS}, parameters
        else:
            solutions = solve_path(self.design, self.weights, map(self.ridge, PENALTIES))
            for penalty, parameters in zip(PENALTIES, solutions, strict=True):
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

    def details(self, rank: int) -> Details:
        values, size = self.spectrum.values, float(effective_sample_size(self.weights[0]))
        shares = values[: max(rank + 1, _SHOWN_EIGENVALUES)] / (self.spectrum.total or 1.0)
        gap = float(values[rank - 1] / values[rank]) if 0 < rank < len(values) else None
        notes = []
        if size < _FEW_EFFECTIVE_ROWS:
            notes.append(
                f"The weights rest on about {size:.0f} rows, so the correction may fit their "
                "noise. Add held-out rows, or lower gamma."
            )
        if len(values) > 1 and values[0] < 3 * self.spectrum.total / min(
            len(self.basis.directions), size
        ):
            notes.append(
                "The errors share no leading direction in the features, so a low-rank repair is "
                "unlikely to help. Better features or fine-tuning may."
            )
        return Details(Subspace(size, rank, tuple(shares.tolist()), gap), notes=tuple(notes))
