"""What a method is shown of a model, and the way back to a correction of the model itself.

A method always meets the same problem: dense features, every class present, and the largest logit
deciding. Thresholds, absent classes and wide sparse features are dealt with here, once.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from worstgroup.core.correction import Correction, Prototypes
from worstgroup.core.errors import InputError
from worstgroup.core.spectrum import singular_axes
from worstgroup.core.types import Floats, Ints, Mask, dense
from worstgroup.models.rule import shifted

SPARSE_RANK = 256
_LARGEST = 1e12
_RIDGE = 1e-4


@dataclass(frozen=True)
class View:
    """A model as methods see it. Wide sparse features are projected on `axes` (features × rank)."""

    shift: Correction | None
    is_present: Mask
    axes: Floats | None = None

    def fitted_to(self, features: Any, seed: int) -> "View":
        _require_squarable(features.data, "features")
        used = np.flatnonzero(np.bincount(features.indices, minlength=features.shape[1]))
        rank = min(SPARSE_RANK, len(used), features.shape[0])
        axes = np.zeros((features.shape[1], max(rank, 1)), np.float32)
        axes[used, :rank] = singular_axes(features[:, used].astype(np.float32), rank, seed)
        return replace(self, axes=axes)

    def features(self, features: Floats) -> Floats:
        shown = dense(features) if self.axes is None else features.astype(np.float32) @ self.axes
        _require_squarable(shown, "features")
        return shown.astype(np.float32, copy=False)

    def logits(self, logits: Floats) -> Floats:
        logits = shifted(logits, self.shift)
        _require_squarable(logits, "of the model's logits")
        shown = logits if self.is_present.all() else logits[:, self.is_present]
        if logits.shape[1] == 2 and self.shift is not None:
            shown = shown - shown.mean(axis=1, keepdims=True)  # or single precision loses a tie
        return shown.astype(np.float32, copy=False)

    def labels(self, labels: Ints) -> Ints:
        """An absent class stands in as a neighbour: no row that is fitted on has one."""
        if self.is_present.all():
            return labels
        return np.asarray(np.maximum(np.cumsum(self.is_present) - 1, 0)[labels])

    def widen(
        self, fitted: Correction | Prototypes, features: Floats, logits: Floats
    ) -> Correction | Prototypes:
        """`features` are the held-out rows' as shown, and `logits` theirs for every class."""
        if isinstance(fitted, Prototypes):
            return fitted
        if not self.is_present.all():
            fitted = self._with_absent_classes(fitted, features, logits)
        if self.axes is not None:
            fitted = replace(
                fitted, weight=(fitted.weight.astype(np.float32) @ self.axes.T).astype(float)
            )
        if self.shift is not None:
            bias = fitted.bias + fitted.scale * self.shift.bias
            fitted = Correction(fitted.weight, bias, fitted.scale * self.shift.scale)
        return fitted

    def _with_absent_classes(
        self, fitted: Correction, features: Floats, logits: Floats
    ) -> Correction:
        """A class that fitting never saw keeps its margin over the best of the others.

        Fitting it with the rest would drive it down without end, since no row asks for it.
        """
        from sklearn.linear_model import Ridge

        present = self.is_present
        whole = replace(Correction.zero(len(present), fitted.width), scale=fitted.scale)
        whole.weight[:], whole.bias[:] = fitted.weight.mean(axis=0), fitted.bias.mean()
        whole.weight[present], whole.bias[present] = fitted.weight, fitted.bias
        old = logits - logits[:, present].mean(axis=1, keepdims=True, dtype=np.float64)
        new = fitted.apply(features, old[:, present])
        new = new - new.mean(axis=1, keepdims=True)
        stretch = fitted.scale
        if fitted.weight.any():
            # The features may have taken over part of the logits' job; they must for all classes.
            own = old[:, present]
            stretch = float(np.sqrt(new.var(axis=0).sum() / max(own.var(axis=0).sum(), 1e-12)))
            ridge = Ridge(_RIDGE * len(features) * float(features.var(axis=0).mean()) + 1e-12)
            ridge.fit(features.astype(np.float64), (stretch - fitted.scale) * old[:, ~present])
            whole.weight[~present] += ridge.coef_
            whole.bias[~present] += ridge.intercept_
        whole.bias[~present] += np.mean(new.max(axis=1) - stretch * old[:, present].max(axis=1))
        return whole


def _require_squarable(values: Floats, name: str) -> None:
    if values.size and not max(values.max(), -values.min()) <= _LARGEST:
        raise InputError(f"Some {name} are beyond ±1e12, too large to square. Rescale them.")
