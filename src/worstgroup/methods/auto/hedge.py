"""Protect many plausible groups at once, since nobody has said which of them matter.

Each cut of a column or a leading component stands for an attribute that someone may care about.
The hedge is the linear correction that maximises

    Σ weight · (accuracy of the attribute's worst group) − aversion · (mean loss of such a group)

over those cuts, the classes, and any named groups or shortcuts, less a ridge. A loss is counted
against the original model, and against evened-out classes. Hits are smoothed, and margins are
standardised, so that shrinking them gains nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from worstgroup.core.groups import Groups
from worstgroup.core.loss import Design
from worstgroup.core.rows import Rows
from worstgroup.core.solver import SEARCH_TOLERANCE, minimise
from worstgroup.core.standing import soft_step
from worstgroup.core.types import Floats, Mask
from worstgroup.methods.fitting.cross_fit import CrossFit, Heads, head_ridge
from worstgroup.methods.group_inference.cuts import Cut, CutGroups
from worstgroup.methods.group_inference.own_decision import CollapseCheck
from worstgroup.methods.group_inference.shortcuts import Shortcut
from worstgroup.methods.tuning import TUNING


def sizeable_classes(rows: Rows) -> Groups:
    """A class of a few rows is too noisy to steer by."""
    is_sizeable = rows.class_groups.sizes >= TUNING.smallest_group
    return rows.class_groups.select(is_sizeable | (is_sizeable.sum() < 2))


def plausible_cuts(own: CollapseCheck) -> tuple[list[Cut], list[Mask]]:
    """At the quartiles of the columns that the scores follow most, and of leading components."""
    space = own.fits.space
    rows, logits = space.rows, own.rescaled.logits[0]
    follows = np.abs((logits - logits.mean(axis=1, keepdims=True)) @ rows.features).max(axis=0)
    deviations = rows.features.std(axis=0)
    follows = np.divide(follows, deviations, out=np.zeros_like(follows), where=deviations > 0)
    columns = np.argsort(-follows, kind="stable")[: TUNING.columns]
    axes = np.zeros((len(columns), len(follows)), dtype=np.float32)
    axes[np.arange(len(columns)), columns] = 1
    axes = np.vstack([axes, space.basis.directions.T[: TUNING.components]])
    cuts, flags = [], []
    for axis, values in zip(axes, axes @ rows.features.T, strict=True):
        if len(lower := values[values < values.max()]):
            # No cut lies at the top, so a flag that is nearly always on is still cut.
            places = np.minimum(np.quantile(values, TUNING.quantiles, method="lower"), lower.max())
            for place in np.unique(places):
                cuts.append(Cut(axis, np.full(rows.n_classes, -place)))
                flags.append(values > place)
    return cuts, flags


@dataclass(frozen=True)
class Hedge:
    """`groups` and `weights` go with `cuts`. `certain` are the groups that are no mere guess."""

    cuts: list[Cut]
    groups: CutGroups
    weights: Floats
    certain: Sequence[tuple[Groups, float]]
    evened_margins: Floats

    @classmethod
    def of(
        cls, own: CollapseCheck, shortcuts: list[Shortcut], *, with_cuts: bool = True
    ) -> "Hedge":
        """A cut weighs what its worst group can gain, unless it is the signal itself."""
        rows = own.fits.space.rows
        cuts, flags = plausible_cuts(own) if with_cuts and not own.is_collapsed else ([], [])
        groups = CutGroups.of(rows, flags)
        worst, reach, kept = groups.worth(own.rescaled, own.best, TUNING.smallest_group)
        weights = np.maximum(reach - worst, 0) * kept**TUNING.signal_power / max(len(cuts), 1)
        certain = [(found.groups, TUNING.shortcut_weight * found.weight) for found in shortcuts]
        certain = [(sizeable_classes(rows), TUNING.class_weight), *certain]
        return cls(cuts, groups, weights, certain, own.rescaled.margins)

    def heaviest_cuts(self) -> list[Cut]:
        heaviest = np.argsort(-self.weights, kind="stable")[: TUNING.most_shortcuts]
        return [self.cuts[j] for j in heaviest if self.weights[j] > 0]

    def fit(self, fits: CrossFit, start: Heads) -> Heads:
        """From `start`'s out-of-fold logits, once without each fold and once on all rows."""
        design, seen = fits.space.design, fits.trains_on
        scale = max(float(self._typical(start.margins)[0, 0]), 1e-6)
        rescaled = Design(design.columns, start.logits[0] / np.float32(scale), design.labels)
        by_fit = replace(self, groups=replace(self.groups, seen=seen))

        def loss(parameters: Floats) -> tuple[Floats, Floats]:
            logits = rescaled.logits(parameters)
            value, by_margin = by_fit.value(rescaled.margins_of(logits))
            return -value, -rescaled.pull_back(rescaled.pull_back_margins(logits, by_margin))

        scarcity = max(TUNING.rows_a_component * design.rank / len(design.labels), 1)
        ridge = head_ridge(design, np.full(len(seen), TUNING.hedge_penalty * scarcity))
        ridge[:, -1] = np.inf  # the start keeps its scale
        spreads = np.append(np.tile((design.columns**2).mean(axis=1), design.outputs), 1)
        zeros, steps = design.zeros(len(seen)), 2 * TUNING.steps
        found = minimise(loss, zeros, ridge, zeros + spreads, SEARCH_TOLERANCE, steps, True)
        step = fits.heads(found * np.float32(scale))
        logits = start.logits + step.logits - design.offset
        return Heads(fits.space, logits, start.parameters + step.parameters)

    def value(self, margins: Floats) -> tuple[Floats, Floats]:
        """Of each row of `margins`, and its derivative by them."""
        hits, typical = self._hits(margins), self._typical(margins)
        worst, shares = self._worst_by_cut(hits)
        lost = (self._floors - worst) / TUNING.tolerance
        aversion = TUNING.loss_aversion / max(len(self.weights), 1)
        total = self.weights.sum() + sum(weight for _, weight in self.certain)
        value = worst @ self.weights / total - aversion * TUNING.tolerance * np.logaddexp(
            0, lost
        ).sum(1)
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

    def _worst_by_cut(self, hits: Floats) -> tuple[Floats, Floats]:
        """batch × cuts, and each group's share in it."""
        is_judged = self.groups.sizes[-1] >= TUNING.smallest_group
        figures = np.where(is_judged, self.groups.means(hits), 2)
        worst, shares = _soft_minimum(figures.reshape(*figures.shape[:2], 2 * figures.shape[3]))
        return worst, shares.reshape(figures.shape) * is_judged

    @cached_property
    def _floors(self) -> Floats:
        """Leaning on an idle column, such as sex, would blur the other gaps and open a new one."""
        original, evened = (
            self._worst_by_cut(self._hits(margins))[0]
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


def _soft_minimum(figures: Floats) -> tuple[Floats, Floats]:
    """Along the last axis, and its derivative."""
    lowest, softness = figures.min(axis=-1, keepdims=True), 2 * TUNING.tolerance
    shares = np.exp((lowest - figures) / softness)
    total = shares.sum(axis=-1, keepdims=True)
    return (lowest - softness * np.log(total))[..., 0], shares / total
