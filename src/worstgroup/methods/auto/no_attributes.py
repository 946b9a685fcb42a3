"""`auto` when no attribute is known. docs/auto.md gives the reasons and an ablation."""

from dataclasses import replace

import numpy as np

from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats
from worstgroup.methods.contract import Job, Scorer, Search
from worstgroup.methods.fitting.cross_fit import STRENGTHS, CrossFit, Heads, HeadSpace
from worstgroup.methods.fitting.minimax import average_the_best
from worstgroup.methods.group_inference import guesses
from worstgroup.methods.group_inference.evidence import (
    Shortcut,
    class_head,
    find_shortcuts,
    inferred_scorer,
    weigh,
)
from worstgroup.methods.group_inference.own_decision import OwnDecision
from worstgroup.methods.marla.cross_fitted import marla_heads

GUESSES = (guesses.weak_probe_errors, guesses.feature_clusters, guesses.error_clusters)
# On the scale of a shortcut's weight, which is about the accuracy that its worst group gains.
HEDGE_WEIGHT, CLASS_WEIGHT = 0.03, 0.01
_FREE_ACCURACY_DROP = 0.003
_SIGNIFICANT = 1.645

THIN_EVIDENCE = (
    "The original model was kept, because no class or inferred group gained more than chance "
    "would give. That does not show that no group is failing: attributes on some rows would tell."
)


def search_without_attributes(job: Job, space: HeadSpace) -> Search:
    rows = job.rows
    job.progress("Fitting heads on the classes", 0, 3)
    fits = CrossFit.of(space, rows.class_groups, job.rng)
    by_class = class_head(fits)
    job.progress("Inferring groups", 1, 3)
    own = OwnDecision(fits)
    shortcuts = find_shortcuts(own, by_class)
    scorer = inferred_scorer(rows, shortcuts)
    job.progress("Averaging heads", 2, 3)
    marla = [marla_heads(fits, class_balanced=balanced) for balanced in (False, True)]
    plain = average_the_best(Heads.join([by_class, *marla]), scorer.groups)
    average = _average_with(shortcuts, plain, own)
    # Inferred groups are too rough to tune the strength on, so go as far as is allowed.
    scorer = replace(scorer, takes_last=True)
    if shortcuts:
        return average.blends().search("strength", STRENGTHS.round(2), scorer)
    # Without a hidden group to protect, a change must be nearly free in balanced accuracy.
    floor = rows.goal.by_group(rows.base_margins, rows.class_groups).mean() - _FREE_ACCURACY_DROP
    for blends in (average.blends(), plain.blends()):
        is_free = rows.goal.by_group(blends.margins, rows.class_groups).mean(axis=1) >= floor
        if _gains_clearly(rows, blends.margins[is_free], scorer):
            return blends.take(is_free).search("strength", STRENGTHS[is_free].round(2), scorer)
    return Search([], rows.all_rows, rows.all_rows, scorer, declined=THIN_EVIDENCE)


def _average_with(shortcuts: list[Shortcut], plain: Heads, own: OwnDecision) -> Heads:
    """The true groups may be none of those found, so heads on coarser guesses hedge the bet."""
    flags = [guess(own.fits.space) for guess in GUESSES]
    coarse = [weigh(flag, own.fits, plain) for flag in flags if not own.is_all_of(flag)]
    members = [
        *((found.evened, found.weight) for found in [*shortcuts, *coarse]),
        *((guess.balanced, HEDGE_WEIGHT / len(flags)) for guess in coarse),
        (plain, CLASS_WEIGHT),
    ]
    heads, weights = Heads.join([head for head, _ in members]), [weight for _, weight in members]
    # A head with small logits would otherwise have no say.
    shares = np.array(weights) / (np.sqrt(np.mean(heads.logits**2, axis=(1, 2))) + 1e-12)
    return heads.blend(shares / shares.sum())


def _gains_clearly(rows: Rows, candidates: Floats, scorer: Scorer) -> bool:
    """Whether the best candidate lifts the worst accuracy by more than chance would."""
    if not len(candidates):
        return False
    groups = scorer.groups
    # Plain hits: smoothed ones also rise when margins merely move away from the boundary.
    best = candidates[np.argmax(scorer.score(rows.goal, candidates))]
    old, new = (rows.base_margins > 0).astype(float), (best > 0).astype(float)
    worst = int(np.argmin(groups.means(old)))
    variance = groups.means((new - old) ** 2)[worst] - groups.means(new - old)[worst] ** 2
    # Equal classes differ by chance, and evening them out gains half of that gap.
    variance += (accuracy := groups.means(old)[worst]) * (1 - accuracy) / 2
    noise = np.sqrt((max(variance, 0) + 1 / groups.sizes[worst]) / groups.sizes[worst])
    return bool(groups.means(new).min() - groups.means(old).min() > _SIGNIFICANT * noise)
