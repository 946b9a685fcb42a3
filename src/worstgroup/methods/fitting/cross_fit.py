"""Ridge heads on the leading principal components, cross-fitted on all held-out rows.

Splitting the rows into a fitting and a selection part starves small groups. Here every row is
scored by a head that did not see it, and the head that is kept has seen them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from worstgroup.core.groups import Groups
from worstgroup.core.loss import Basis, Design, per_class_logits
from worstgroup.core.options import Grid, as_grid
from worstgroup.core.rows import Rows
from worstgroup.core.solver import solve_path
from worstgroup.core.spectrum import Covariances
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.methods.contract import Candidates, Fitted, Job, Scorer, Search, grid_settings
from worstgroup.methods.fitting.weights import error_weights, gamma_candidates

MAX_RANK, _RANK_WITHIN_CLASSES = 256, 16
N_FOLDS = 4
_STRENGTHS = np.linspace(0.05, 1, 20)
_ERROR_DIRECTIONS = 8
_MOST_SPREAD = 30
PENALTIES = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5)
# Enough to keep the optimum finite; the intercept and the base logits' scale are otherwise free.
_TOKEN_PENALTY = 1e-5


def column_units(features: Floats, most_share: float = 1) -> Floats:
    """What to divide each column by. It is 1, but for a column in far larger units than the rest.

    Such a column, like a timestamp, would leave the others no say. So would one that holds more
    than `most_share` of the variance.
    """
    deviations = features.std(axis=0)
    usual = np.quantile(deviations[deviations > 0], 0.75, method="lower") if deviations.any() else 1
    is_large = deviations > _MOST_SPREAD * usual
    variances = np.where(is_large, usual, deviations) ** 2
    is_large |= variances > most_share * variances.sum()
    return np.where(is_large, deviations / usual, 1).astype(np.float32)


def principal_basis(features: Floats, classes: Groups | None = None) -> Basis:
    """The components are scaled to a total variance of 1, so one penalty grid serves all data.

    With `classes`, they are the few along which rows vary most within their class.
    """
    units = column_units(features)
    scaled = features / units if units.max() > 1 else features
    if classes is not None:
        scaled = scaled - classes.to_rows(classes.means(scaled.T)).T.astype(scaled.dtype)
    rank = MAX_RANK if classes is None else _RANK_WITHIN_CLASSES
    spectrum = Covariances(scaled).spectrum(np.ones(len(features)), rank=rank)
    total = spectrum.total if classes is None else (scaled @ spectrum.directions).var(axis=0).sum()
    directions = spectrum.directions / units[:, None] / np.float32(np.sqrt(total) or 1)
    return Basis(directions, features.mean(axis=0), intercept=True)


def head_ridge(design: Design, penalties: Floats | float) -> Floats:
    """One problem for each penalty, for a design whose last column is the intercept."""
    by_column = np.repeat(np.atleast_1d(penalties)[:, None], design.rank, axis=1)
    by_column[:, -1] = _TOKEN_PENALTY
    return design.ridge(by_column, on_scale=_TOKEN_PENALTY)


@dataclass(frozen=True)
class HeadSpace:
    """The held-out rows in their principal components."""

    rows: Rows
    basis: Basis
    design: Design

    @classmethod
    def of(cls, rows: Rows, *, within_classes: bool = False) -> "HeadSpace":
        basis = principal_basis(rows.features, rows.class_groups if within_classes else None)
        return cls(rows, basis, rows.design(basis))

    @property
    def components(self) -> Floats:
        """rows × rank."""
        return self.design.columns[:-1].T

    def design_for(self, targets: Ints, n_values: int) -> Design:
        """To predict something other than the class, from the components alone."""
        return Design.of(self.design.columns, np.zeros((len(targets), n_values)), targets)

    @property
    def from_scratch(self) -> Design:
        """To predict the class without the base model's logits."""
        return self.design_for(self.rows.labels, self.rows.n_classes)

    def fitted(self, parameters: Floats, index: int = 0) -> Fitted:
        return Fitted(self.basis.correction(parameters[index], self.rows.n_classes))

    @cached_property
    def error_subspace(self) -> tuple[Floats, Floats]:
        """The rows along MARLA's leading directions, centred, and the weights that define them."""
        gammas = gamma_candidates(self.rows)
        weights = error_weights(self.rows, gammas[len(gammas) // 3], class_balanced=True)
        spectrum = Covariances(self.components).spectrum(weights, rank=_ERROR_DIRECTIONS)
        points = self.components @ spectrum.directions
        return points - weights @ points, weights


@dataclass(frozen=True)
class Heads:
    """A batch of heads: their out-of-fold logits, and their parameters as fitted on all rows."""

    space: HeadSpace
    logits: Floats  # batch × outputs × rows
    parameters: Floats  # batch × parameters

    @classmethod
    def untouched(cls, space: HeadSpace) -> "Heads":
        return cls(space, space.design.offset[None], space.design.zeros(1))

    @classmethod
    def join(cls, parts: Sequence["Heads"]) -> "Heads":
        logits = np.concatenate([part.logits for part in parts])
        return cls(parts[0].space, logits, np.concatenate([part.parameters for part in parts]))

    def __len__(self) -> int:
        return len(self.parameters)

    @cached_property
    def margins(self) -> Floats:
        return self.space.design.margins_of(self.logits)

    @property
    def class_logits(self) -> Floats:
        """batch × classes × rows, also when there are two classes."""
        return per_class_logits(self.logits)

    def mean(self, weights: Sequence[float]) -> "Heads":
        """At one scale, or a head with small logits would have no say."""
        shares = np.array(weights) / (np.sqrt(np.mean(self.logits**2, axis=(1, 2))) + 1e-12)
        return self.blend(shares / shares.sum())

    def blend(self, shares: Floats) -> "Heads":
        """One head for each row of `shares`, which sum to 1. Averaged heads are still linear."""
        shares = np.atleast_2d(shares).astype(self.logits.dtype)
        return Heads(self.space, np.tensordot(shares, self.logits, 1), shares @ self.parameters)

    def towards(self, other: "Heads") -> "Heads":
        """Blends of this head with another, which end at the other."""
        ends = Heads.join([self, other])
        return Heads.join([ends.mean([1 - share, share]) for share in _STRENGTHS])

    def shifted(self, biases: Floats) -> "Heads":
        """With `biases` (batch × outputs) added to the intercepts."""
        rank, parameters = self.space.design.rank, self.parameters.copy()
        parameters[:, rank - 1 :: rank] += biases
        return Heads(self.space, self.logits + biases[..., None].astype(np.float32), parameters)

    def take(self, keep: Mask | Ints) -> "Heads":
        return Heads(self.space, self.logits[keep], self.parameters[keep])

    def search(self, name: str, values: Floats, scorer: Scorer | None = None) -> Search:
        """Each head has one of `values` for the setting `name`."""
        build = partial(self.space.fitted, self.parameters)
        batch = Candidates(self.margins, grid_settings(name, values), build)
        return Search([batch], self.space.rows.all_rows, self.space.rows.all_rows, scorer)


@dataclass(frozen=True)
class CrossFit:
    """Each setting is fitted once without each fold, and then once on all rows."""

    space: HeadSpace
    folds: Ints

    @classmethod
    def of(cls, space: HeadSpace, groups: Groups, rng: np.random.Generator) -> "CrossFit":
        return cls(space, space.rows.splitter(groups.strata(), rng).folds(N_FOLDS))

    @cached_property
    def trains_on(self) -> Floats:
        """(folds + 1) × rows: 1 where a fit may see a row."""
        return np.asarray(self.folds != np.arange(N_FOLDS + 1)[:, None], dtype=np.float32)

    def group_weights(self, groups: Groups, shares: Floats | float = 1.0) -> Floats:
        """Row weights (... × fits × rows) that give the groups their `shares` in each fit."""
        sizes = groups.totals(self.trains_on)
        return groups.to_rows(shares / np.where(sizes > 0, sizes, np.inf)) * self.trains_on

    def shares(self, weights: Floats, n_settings: int) -> Floats:
        """What the solver takes, from `weights` that broadcast to settings × fits × rows."""
        shape = (n_settings, *self.trains_on.shape)
        masked = np.broadcast_to(weights, shape).astype(np.float32)
        masked *= self.trains_on
        masked /= np.maximum(masked.sum(axis=2, keepdims=True), 1e-30)
        return masked.reshape(-1, shape[-1])

    def path(self, weights: Floats, grid: Sequence[float] | Floats) -> Floats:
        """Every fit for each penalty in turn."""
        ridges = (self.ridge(np.array([penalty])) for penalty in grid)
        return np.concatenate(list(solve_path(self.space.design, self.shares(weights, 1), ridges)))

    def ridge_heads(self, groups: Groups, penalties: Sequence[float]) -> Heads:
        """For each penalty, the head that gives each of `groups` the same total weight."""
        return self.heads(self.path(self.group_weights(groups), penalties))

    def search(self, weights: Floats, penalty: Grid = PENALTIES) -> Search:
        penalties = np.sort(as_grid(penalty))[::-1]
        return self.heads(self.path(weights, penalties)).search("penalty", penalties)

    def ridge(self, penalties: Floats) -> Floats:
        return head_ridge(self.space.design, np.repeat(penalties, N_FOLDS + 1))

    def heads(self, solutions: Floats) -> Heads:
        design = self.space.design
        by_fit = solutions.reshape(-1, N_FOLDS + 1, solutions.shape[-1])
        logits = np.empty((len(by_fit), *design.offset.shape), dtype=design.offset.dtype)
        for fold, (rows, left_out) in enumerate(self._left_out):
            logits[:, :, rows] = left_out.logits(by_fit[:, fold])
        return Heads(self.space, logits, by_fit[:, -1])

    @cached_property
    def _left_out(self) -> list[tuple[Ints, Design]]:
        folds = (np.flatnonzero(self.folds == fold) for fold in range(N_FOLDS))
        return [(rows, self.space.design.take(rows)) for rows in folds]


def balanced_search(
    job: Job, space: HeadSpace, groups: Groups, penalty: Grid = PENALTIES
) -> Search:
    """Heads that give each of `groups` the same total weight."""
    fits = CrossFit.of(space, groups, job.rng)
    return fits.search(fits.group_weights(groups), penalty)
