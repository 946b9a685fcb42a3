"""MARLA: rank-constrained adaptation, with no group labels (arXiv 2602.06924).

    μᵢ ∝ exp(γ(1 − pᵢ))                     pᵢ: the base model's probability of the true class
    V  = the top k eigenvectors of Σᵢ μᵢ (zᵢ − z̄)(zᵢ − z̄)ᵀ,  z̄ = Σᵢ μᵢ zᵢ
    A  = argmin Σᵢ μᵢ CE(fᵢ + AᵀVᵀzᵢ, yᵢ) + λ‖A‖²        z is not centred here

Candidates are fitted on the `adapt` rows and selected on the `val` rows. The paper has λ = 0 and
stops gradient descent early; the default solver walks down a path of λ instead.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias, get_args

import numpy as np

from worstgroup.core.errors import require_choice
from worstgroup.core.loss import Basis
from worstgroup.core.options import Grid, as_grid, require_grid, require_option
from worstgroup.core.rows import Rows
from worstgroup.core.spectrum import Covariances, Spectrum, weighty_rows
from worstgroup.core.types import Floats
from worstgroup.methods.contract import Candidates, Fitted, Job, Method, Search, Settings
from worstgroup.methods.fitting.weights import error_weights, gamma_candidates
from worstgroup.methods.marla.problem import PENALTIES, Problem, SolverKind, fit_streamed

BasisKind: TypeAlias = Literal["error-weighted", "pca", "random", "full"]

VARIANCE_SHARES = (0.5, 0.6, 0.7, 0.8, 0.9)
# Past this many rows × features × classes, fewer values of γ, the rank and λ are tried.
_FULL_SEARCH_WORK = 1e9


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
        Also learn one constant a class.
    solver : {'path', 'descent'}
        A path of ridge penalties, or the published gradient descent with early stopping.
    refit : bool, default False
        Fit the selected settings again on all held-out rows. The weights and the basis change
        with the rows, so the result is no longer the model that was selected.

    Examples
    --------
    >>> import worstgroup as wg
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(600, weights=[0.8], random_state=0)
    >>> wg.repair(X, y, method=MARLA(gamma=[1, 5], rank=2)).method
    'marla'
    """

    gamma: Grid | None = None
    rank: int | Sequence[int] | None = None
    basis: BasisKind = "error-weighted"
    class_balanced: bool = False
    intercept: bool = False
    solver: SolverKind = "path"
    refit: bool = False

    def __post_init__(self) -> None:
        require_choice("basis", self.basis, get_args(BasisKind))
        require_choice("solver", self.solver, get_args(SolverKind))
        if self.gamma is not None:
            require_grid("gamma", self.gamma, 0)
        if self.rank is not None:
            require_grid("rank", self.rank, 1, whole=True)
        require_option(
            self.rank is None or self.basis != "full",
            "rank has no effect with the full basis. Leave one of them out.",
        )

    def search(self, job: Job) -> Search:
        rows = job.rows
        fitting_rows = rows.all_rows if self.refit else rows.adapt_rows
        return Search(
            self._candidates(job), fitting_rows, rows.val_rows, streams=self.solver == "path"
        )

    def _candidates(self, job: Job) -> Iterator[Candidates]:
        adapt, val = job.rows.take(job.rows.adapt_rows), job.rows.take(job.rows.val_rows)
        stride = 2 if adapt.features.size * adapt.n_classes > _FULL_SEARCH_WORK else 1
        gammas = gamma_candidates(adapt, 7 // stride) if self.gamma is None else as_grid(self.gamma)
        seed, covariances = int(job.rng.integers(2**32)), Covariances(adapt.features)
        for done, gamma in enumerate(gammas.tolist()):
            job.progress("Searching MARLA", done, len(gammas))
            problem = self._pose(adapt, covariances, gamma, seed, VARIANCE_SHARES[:: stride**2])
            judged = val.design(problem.basis)
            for stop, parameters in problem.path(PENALTIES[::stride]):
                settings = [{"gamma": gamma, "rank": int(k), **stop} for k in problem.ranks]
                build = partial(self._build, job, problem, parameters, settings, seed)
                yield Candidates(judged.margins(parameters), settings, build)

    def _pose(
        self,
        rows: Rows,
        covariances: Covariances,
        gamma: float,
        seed: int,
        shares: Sequence[float] = VARIANCE_SHARES,
    ) -> Problem:
        """Weights, basis and ranks for one γ. Nested ranks share the one projection."""
        weights = error_weights(rows, gamma, class_balanced=self.class_balanced)
        width = rows.features.shape[1]
        # One direction more than is used shows the gap in the spectrum.
        most = None if self.rank is None else int(as_grid(self.rank).max()) + 1
        spectrum = covariances.spectrum(weights, rank=most, share=shares[-1])
        by_share = [spectrum.rank_for(share) for share in shares]
        ranks = as_grid(
            width if self.basis == "full" else by_share if self.rank is None else self.rank
        )
        directions = self._directions(
            rows, covariances, spectrum, min(int(ranks.max()), width), seed
        )
        basis, used = Basis(directions, intercept=self.intercept), weighty_rows(weights)
        distinct = np.unique(np.minimum(ranks, directions.shape[1]).astype(int))
        design = rows.take(used).design(basis)
        return Problem(basis, design, weights[used][None], distinct, spectrum, self.solver)

    def _directions(
        self, rows: Rows, covariances: Covariances, spectrum: Spectrum, rank: int, seed: int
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
        job: Job,
        problem: Problem,
        parameters: Floats,
        settings: list[Settings],
        seed: int,
        index: int,
    ) -> Fitted:
        rows, chosen = job.rows, settings[index]
        gamma, solution = float(chosen["gamma"]), parameters[index]
        problem = replace(problem, ranks=problem.ranks[[index]])
        if self.refit:
            rank = None if self.basis == "full" else max(int(chosen["rank"]), 1)
            at_rank = replace(self, rank=rank)
            problem = at_rank._pose(rows, Covariances(rows.features), gamma, seed)
            solution = problem.solve_at(chosen)
        correction = problem.basis.correction(solution, rows.n_classes)
        if job.stream is not None and self.solver == "path" and problem.ranks[0] > 0:
            job.progress("Fitting on all rows", 0, 1)
            stream, class_sizes = job.stream(self.refit)
            correction, problem = fit_streamed(
                stream,
                rows if self.refit else rows.take(rows.adapt_rows),
                problem,
                correction,
                gamma,
                float(chosen["penalty"]),
                1 / np.maximum(class_sizes, 1) if self.class_balanced else np.ones(rows.n_classes),
                renew_basis=self.basis == "error-weighted",
            )
        return Fitted(correction, problem.details())
