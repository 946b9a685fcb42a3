"""An attribute that is known as probabilities b, and the estimators of who has which value.

Each estimator gives every row a weight for each value, which may be negative:

- With true values A on rows drawn with probability π, b + (A − b) / π on those rows and b on the
  rest. Totals are unbiased whatever b is, and b is refitted only to narrow their intervals.
- With none, b itself is right if outcomes depend on the attribute only through b, and regression on
  b is right if they depend on b only through the attribute (Elzayn et al., arXiv 2310.01679).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.loss import Design
from worstgroup.core.solver import solve
from worstgroup.core.subsample import Subsample
from worstgroup.core.types import Floats, Ints, Mask, Value

FEWEST_KNOWN = 20  # fewer true values show too little of a proxy's faults
_FOLDS, _MOST_CELLS = 5, 32
_SUREST = 0.002  # a stated 0 must leave room for a refit
_SPREAD, _SCALE_SPREAD = 1.5, 2.0  # of the priors on a refit's coefficients, in logits
_ORDER_EVIDENCE = 10.0  # in logits, before a column is taken for another value's


@dataclass(frozen=True)
class ProxyColumn(Column):
    """An attribute that is known as probabilities.

    `codes` are the likeliest values, and `true_codes` those that are known. Groups take their
    members from `probabilities` (rows × values), and their means from any `estimates`. `sample`
    says how the known rows were drawn, if there are enough of them.
    """

    probabilities: Floats
    true_codes: Ints
    sample: Subsample | None = None
    estimates: Floats | None = None

    @classmethod
    def of(cls, known: Column, probabilities: Floats) -> Self:
        # Every row stays in every group, so that an estimator can give it weight there.
        shares = np.maximum(probabilities, 1e-12)
        return cls(known.values, shares.argmax(axis=1).astype(np.int32), shares, known.codes)

    @property
    def true_values(self) -> Column:
        return Column(self.values, self.true_codes)

    def counts(self, repeats: Floats | None = None) -> Ints:
        return np.asarray(self.probabilities.sum(axis=0) + 1e-6, dtype=np.int64)

    def recoded(self, values: tuple[Value, ...], new_codes: Ints | list[int]) -> "ProxyColumn":
        join = np.equal.outer(new_codes, np.arange(len(values)))
        joined = ProxyColumn.of(
            self.true_values.recoded(values, new_codes), self.probabilities @ join
        )
        estimates = None if self.estimates is None else self.estimates @ join
        return replace(joined, sample=self.sample, estimates=estimates)

    def take(self, rows: Ints | Mask, *, keep_values: bool = True) -> "ProxyColumn":
        """Every value stays, as it names a column. Estimates are made again for the new rows."""
        arrays = self.codes[rows], self.probabilities[rows], self.true_codes[rows]
        return ProxyColumn(self.values, *arrays, self.sample and self.sample.take(rows))

    def sampled(self, labels: Column, strata: Ints, rows: Ints) -> Column:
        """Ready for use on `rows`, whose true values are a random sample of each of `strata`."""
        is_known = self.true_values.known
        if is_known[rows].all():
            return self.true_values
        is_enough = np.count_nonzero(is_known[rows]) >= FEWEST_KNOWN
        return replace(self, sample=Subsample.of(labels, strata, is_known) if is_enough else None)

    def given(self, *decisions: Ints) -> Self:
        return replace(self, sample=self.sample and self.sample.given(*decisions))

    def refitted(self, subjects: Ints | None, features: Floats | None = None) -> Self:
        """With probabilities that agree with the true values, given each row's cell and features.

        A known row's come from a fit that saw none of its subject's rows.
        """
        if (sample := self.sample) is None:
            return self
        asked = np.flatnonzero(sample.is_asked)
        cells = np.argsort(-sample.counts[1], kind="stable")[:_MOST_CELLS]
        columns = [np.ones((1, len(self)), bool), np.equal.outer(cells, sample.cells)]
        if features is not None:
            spreads = features.std(axis=0) * features.shape[1] ** 0.5 + 1e-12
            columns.append(((features - features.mean(axis=0)) / spreads).T)
        design = Design.of(
            np.vstack(columns, dtype=np.float32), self._logits(asked), self.true_codes.clip(0)
        )
        whose = asked if subjects is None else subjects[asked]
        folds = np.unique(whose, return_inverse=True)[1] % _FOLDS
        weights = (folds != np.arange(_FOLDS + 1)[:, None]) / len(asked)
        on_columns, on_scale = 0.5 / len(asked) / np.square([_SPREAD, _SCALE_SPREAD])
        ridge = design.ridge(np.full((len(weights), design.rank), on_columns), on_scale)
        fits = solve(known := design.take(asked), weights, ridge)
        refitted = design.probabilities(fits[-1:])[0].T
        refitted[asked] = known.probabilities(fits)[folds, :, np.arange(len(asked))]
        return replace(self.of(self.true_values, refitted), sample=sample)

    def unbiased(self) -> Floats:
        assert self.sample is not None
        errors = np.eye(len(self.values))[self.true_codes] - self.probabilities
        return np.asarray(self.probabilities + self.sample.expansion[:, None] * errors)

    def regression(self, weights: Floats) -> Floats:
        """A mean by these is that value's coefficient, in a weighted regression on b."""
        weighted = self.probabilities.T * weights
        inverse = np.linalg.pinv(weighted @ self.probabilities, hermitian=True)
        return np.asarray(self.probabilities @ inverse * weighted.sum(axis=1))

    def _logits(self, asked: Ints) -> Floats:
        """In the order that the true values show, since a bare matrix does not name its columns."""
        from scipy import optimize  # slow to import

        logits = np.log(np.maximum(self.probabilities, _SUREST))
        eye = np.eye(len(self.values))
        agreement = eye[self.true_codes[asked]].T @ (logits[asked] - logits[asked].mean(axis=0))
        _, order = optimize.linear_sum_assignment(agreement + _ORDER_EVIDENCE * eye, maximize=True)
        return np.asarray(logits[:, order])
