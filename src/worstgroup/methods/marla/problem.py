"""MARLA's fits for one γ: how they are solved, scored and turned into corrections."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, TypeAlias

import numpy as np

from worstgroup.core.correction import Correction
from worstgroup.core.loss import Basis, Design
from worstgroup.core.notes import Note
from worstgroup.core.rows import Rows
from worstgroup.core.solver import descend, solve, solve_path
from worstgroup.core.spectrum import Spectrum, effective_sample_size
from worstgroup.core.types import Floats, Ints
from worstgroup.methods.contract import Settings
from worstgroup.methods.details import Details, Subspace

SolverKind: TypeAlias = Literal["path", "descent"]

PENALTIES = np.geomspace(1, 3e-4, 12)  # as shares of the weighted variance
DESCENT_STEPS, STEPS_BETWEEN_CHECKS = 1000, 5
_SHOWN_EIGENVALUES = 30
_FEW_EFFECTIVE_ROWS = 20
_FLAT_SPECTRUM = Note(
    "flat-spectrum",
    "The errors share no leading direction in the features, so a low-rank repair is unlikely to "
    "help. Better features or fine-tuning may.",
)


@dataclass(frozen=True)
class Problem:
    """The fits for one γ: a batch with one entry per rank, and the two ways to solve it.

    `spectrum` is of the errors. `span` has the directions, and is the same but in an ablation.
    """

    span: Spectrum
    design: Design
    weights: Floats
    ranks: Ints
    spectrum: Spectrum
    solver: SolverKind
    intercept: bool

    @property
    def basis(self) -> Basis:
        rank = self.design.rank - self.intercept
        return Basis(self.span.directions[:, :rank], intercept=self.intercept)

    def correction(self, parameters: Floats, n_classes: int) -> Correction:
        if self.design.outputs >= self.design.rank:
            return self.basis.correction(parameters, n_classes)
        basis, (own,) = self._own_basis(parameters[None])
        return basis.correction(own, n_classes)

    def margins(self, parameters: Floats, rows: Rows) -> Floats:
        if len(parameters) * self.design.outputs >= self.design.rank:
            return rows.design(self.basis).margins(parameters)
        basis, own = self._own_basis(parameters)
        return rows.design(basis).margins(own)

    def _own_basis(self, parameters: Floats) -> tuple[Basis, Floats]:
        """A few fits as their own directions, which are then fewer than the rank."""
        count, outputs = len(parameters) * self.design.outputs, self.design.outputs
        flat, rank = parameters[:, :-1].reshape(count, -1), self.design.rank - self.intercept
        own = np.column_stack([np.eye(count, dtype=flat.dtype), flat[:, rank:]])
        own = np.column_stack([own.reshape(count // outputs, -1), parameters[:, -1]])
        return Basis(self.span.combined(flat[:, :rank]).T, intercept=self.intercept), own

    def path(self, penalties: Floats = PENALTIES) -> Iterator[tuple[Settings, Floats]]:
        """From the smallest correction to the largest, each with the setting that stops there."""
        unit = self.ridge(1.0)
        if self.solver == "descent":
            free = np.isfinite(unit)
            steps = descend(
                self.design, self.weights, free, DESCENT_STEPS, every=STEPS_BETWEEN_CHECKS
            )
            for check, parameters in enumerate(steps, start=1):
                yield {"steps": check * STEPS_BETWEEN_CHECKS}, parameters
        else:
            solutions = solve_path(self.design, self.weights, (unit * float(p) for p in penalties))
            for penalty, parameters in zip(penalties, solutions, strict=True):
                yield {"penalty": float(penalty)}, parameters

    def solve_at(self, stop: Settings) -> Floats:
        if self.solver == "descent":
            check = int(stop["steps"]) // STEPS_BETWEEN_CHECKS - 1
            return np.asarray(next(islice(self.path(), check, None))[1][0])
        return np.asarray(solve(self.design, self.weights, self.ridge(float(stop["penalty"])))[0])

    def ridge(self, penalty: float) -> Floats:
        variance = self.spectrum.total or 1.0
        in_rank = np.arange(self.design.rank - self.intercept) < self.ranks[:, None]
        by_column = np.where(in_rank, penalty * variance, np.inf)
        if self.intercept:
            by_column = np.column_stack([by_column, np.full(len(by_column), penalty)])
        return self.design.ridge(by_column)

    def details(self) -> Details:
        rank = int(self.ranks[0])
        values, size = self.spectrum.values, float(effective_sample_size(self.weights[0]))
        shares = values[: max(rank + 1, _SHOWN_EIGENVALUES)] / (self.spectrum.total or 1.0)
        gap = float(values[rank - 1] / values[rank]) if 0 < rank < len(values) else None
        notes = []
        if size < _FEW_EFFECTIVE_ROWS:
            text = (
                f"The weights have an effective sample size of about {size:.0f} rows, so the "
                "correction may fit their noise. Add held-out rows, or lower gamma."
            )
            notes.append(Note("few-effective-rows", text))
        if_flat = self.spectrum.total / min(self.span.width, size)
        if len(values) > 1 and size > 5 * _FEW_EFFECTIVE_ROWS and values[0] < 3 * if_flat:
            notes.append(_FLAT_SPECTRUM)
        return Details(Subspace(size, rank, tuple(shares.tolist()), gap), notes=tuple(notes))
