"""Protect many plausible groups at once, since nobody has said which of them matter.

Each hyperplane across a column or a leading component stands for an attribute that may matter.
The hedge is the linear correction that maximises

    Σ weight · (accuracy of the attribute's worst group) − aversion · (mean loss of such a group)

over those, the classes, and any named groups or shortcuts, less a ridge. A loss is counted
against the original model, and against evened-out classes. Hits are smoothed, and margins are
standardised, so that shrinking them gains nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from worstgroup.core.group_scores import soft_step
from worstgroup.core.groups import Groups
from worstgroup.core.rows import Rows
from worstgroup.core.solver import SEARCH_TOLERANCE
from worstgroup.core.types import Floats, Mask
from worstgroup.methods.fitting.cross_fit import CrossFit, Heads
from worstgroup.methods.group_inference.collapse import CollapseCheck
from worstgroup.methods.group_inference.hyperplanes import ClassHalfSpaces, Hyperplane
from worstgroup.methods.group_inference.shortcuts import Shortcut
from worstgroup.methods.tuning import TUNING


def sizeable_classes(rows: Rows) -> Groups:
    """A class of a few rows is too noisy to steer by."""
    is_sizeable = rows.class_groups.sizes >= TUNING.smallest_group
    return rows.class_groups.select(is_sizeable | (is_sizeable.sum() < 2))


def plausible_planes(check: CollapseCheck) -> tuple[list[Hyperplane], list[Mask]]:
    """At the quartiles of the columns that the scores follow most, and of leading components."""
    if check.is_collapsed:
        return [], []
    space = check.fits.space
    rows, logits = space.rows, check.rescaled.logits[0]
    follows = np.abs((logits - logits.mean(axis=1, keepdims=True)) @ rows.features).max(axis=0)
    deviations = rows.features.std(axis=0)
    follows = np.divide(follows, deviations, out=np.zeros_like(follows), where=deviations > 0)
    columns = np.argsort(-follows, kind="stable")[: TUNING.columns]
    axes = np.zeros((len(columns), len(follows)), dtype=np.float32)
    axes[np.arange(len(columns)), columns] = 1
    axes = np.vstack([axes, space.basis.directions.T[: TUNING.components]])
    planes, flags = [], []
    for axis, values in zip(axes, axes @ rows.features.T, strict=True):
        if len(lower := values[values < values.max()]):
            # No plane lies at the top, so a flag that is nearly always on is still split.
            places = np.minimum(np.quantile(values, TUNING.quantiles, method="lower"), lower.max())
            for place in np.unique(places):
                planes.append(Hyperplane(axis, np.full(rows.n_classes, -place)))
                flags.append(values > place)
    return planes, flags


@dataclass(frozen=True)
class Hedge:
    """The objective. `groups` and `weights` go with `planes`, and `certain` are the rest."""

    planes: list[Hyperplane]
    groups: ClassHalfSpaces
    weights: Floats
    certain: Sequence[tuple[Groups, float]]
    evened_margins: Floats

    @classmethod
    def of(
        cls, check: CollapseCheck, shortcuts: list[Shortcut], *, with_planes: bool = True
    ) -> "Hedge":
        """A plane weighs what its worst group can gain, unless it is the signal itself."""
        rows, evened = check.rows, check.rescaled
        planes, flags = plausible_planes(check) if with_planes else ([], [])
        groups = ClassHalfSpaces.of(rows, flags)
        _, gain, discount = groups.potential(evened, check.best, TUNING.smallest_group)
        weights = np.maximum(gain, 0) * discount / max(len(planes), 1)
        certain = [(found.groups, TUNING.shortcut_weight * found.weight) for found in shortcuts]
        certain = [(sizeable_classes(rows), TUNING.class_weight), *certain]
        return cls(planes, groups, weights, certain, evened.margins)

    def fit(self, fits: CrossFit, start: Heads) -> Heads:
        design = fits.space.design
        by_fit = replace(self, groups=replace(self.groups, seen=fits.trains_on))

        def objective(logits: Floats) -> tuple[Floats, Floats]:
            value, by_margin = by_fit.value(design.margins_of(logits))
            return value, design.pull_back_margins(logits, by_margin)

        scarcity = max(TUNING.rows_a_component * design.rank / len(design.labels), 1)
        return fits.ascend(
            objective,
            start,
            unit=max(float(self._typical(start.margins)[0, 0]), 1e-6),
            penalty=TUNING.hedge_penalty * scarcity,
            tolerance=SEARCH_TOLERANCE,
            steps=2 * TUNING.steps,
        )

    def value(self, margins: Floats) -> tuple[Floats, Floats]:
        """Of each row of `margins`, and its derivative by them."""
        hits, typical = self._hits(margins), self._typical(margins)
        worst, shares = self._worst_by_plane(hits)
        lost = (self._floors - worst) / TUNING.tolerance
        aversion = TUNING.loss_aversion / max(len(self.weights), 1)
        total = self.weights.sum() + sum(weight for _, weight in self.certain)
        value = worst @ self.weights / total
        value -= aversion * TUNING.tolerance * np.logaddexp(0, lost).sum(axis=1)
        by_worst = self.weights / total + aversion * special.expit(lost)
        by_hit = self.groups.pull_back(by_worst[..., None, None] * shares)
        for groups, weight in self.certain:
            sizes = np.maximum(groups.totals(self.groups.seen), 1e-6)
            misses = groups.totals((1 - hits) * self.groups.seen) / sizes
            lowest, shares = _soft_minimum(1 - misses)
            value += weight / total * lowest
            by_hit += weight / total * groups.to_rows(shares / sizes) * self.groups.seen
        by_margin = by_hit * hits * (1 - hits) / (TUNING.smoothing * typical)
        by_typical = np.vecdot(by_margin, margins)[:, None] / typical
        return value, by_margin - by_typical * self._balance * margins / typical

    def _worst_by_plane(self, hits: Floats) -> tuple[Floats, Floats]:
        """batch × planes, and each group's share in it."""
        is_judged = self.groups.sizes[-1] >= TUNING.smallest_group
        scores = np.where(is_judged, self.groups.means(hits), 2)
        worst, shares = _soft_minimum(scores.reshape(*scores.shape[:2], 2 * scores.shape[3]))
        return worst, shares.reshape(scores.shape) * is_judged

    @cached_property
    def _floors(self) -> Floats:
        """Leaning on an idle column, such as sex, would blur the other gaps and open a new one."""
        original, evened = (
            self._worst_by_plane(self._hits(margins))[0]
            for margins in (self.groups.rows.base_margins[None], self.evened_margins)
        )
        return np.asarray(np.maximum(original - TUNING.tolerance, evened - TUNING.most_opened))

    @cached_property
    def _balance(self) -> Floats:
        classes = self.groups.rows.class_groups
        return classes.to_rows(1 / classes.sizes / len(classes)).astype(np.float32)

    def _typical(self, margins: Floats) -> Floats:
        return np.asarray(np.sqrt(margins**2 @ self._balance)[:, None] + 1e-12)

    def _hits(self, margins: Floats) -> Floats:
        return soft_step(margins / (TUNING.smoothing * self._typical(margins)))


def _soft_minimum(scores: Floats) -> tuple[Floats, Floats]:
    """Along the last axis, and its derivative."""
    lowest, softness = scores.min(axis=-1, keepdims=True), 2 * TUNING.tolerance
    shares = np.exp((lowest - scores) / softness)
    total = shares.sum(axis=-1, keepdims=True)
    return (lowest - softness * np.log(total))[..., 0], shares / total
