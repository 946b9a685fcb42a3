"""`auto`: find who is in which group, and fit one head to the goal on those groups."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from worstgroup.core import group_scores
from worstgroup.core.correction import Correction
from worstgroup.core.groups import Groups
from worstgroup.core.notes import Note
from worstgroup.core.rows import Rows
from worstgroup.methods.auto.near_duplicates import with_duplicates_together
from worstgroup.methods.contract import Job, Method, Scorer, Search, Supervision
from worstgroup.methods.details import Imputation
from worstgroup.methods.fitting.cross_fit import MAX_RANK, CrossFit, Heads, HeadSpace
from worstgroup.methods.fitting.multipliers import GoalFit, at_best_threshold, frontier
from worstgroup.methods.fitting.objective import Attributes, Objective
from worstgroup.methods.group_inference.collapse import CollapseCheck
from worstgroup.methods.group_inference.hyperplanes import SMALLEST_CELL
from worstgroup.methods.group_inference.plausible import plausible_attributes
from worstgroup.methods.group_inference.posterior import impute
from worstgroup.methods.group_inference.shortcuts import find_shortcuts, inferred_scorer
from worstgroup.methods.selection.threshold import shifts
from worstgroup.methods.ssa.spreading import with_imputed
from worstgroup.methods.tuning import TUNING

THIN_EVIDENCE = (
    "The original model was kept, because no change clearly helped the classes or plausible groups "
    "without hurting the worst class. That does not show that no group is failing: attributes on "
    "some rows would tell."
)
COLLAPSED = Note(
    "collapsed-features",
    "The features mostly repeat the model's own decision, as a network's last layer often "
    "does, so they show few groups. Attributes on some rows, or an earlier layer, would show more.",
)
HEDGED = (
    "Some ranges or clusters of the features fare much worse than the groups that you named, so "
    "the repair protects them too. On held-out rows that cost the worst named group about "
    "{cost:.0f} points. To aim at the named groups alone, leave out the option hedge."
)


@dataclass(frozen=True)
class Auto(Method):
    """The default method: refit the head for the named groups or, with none, for inferred ones.

    Parameters
    ----------
    hedge : bool, optional
        Whether to protect groups that nobody named: hidden clusters that the model uses as a
        shortcut, and plausible groups, which are ranges of columns and principal components. By
        default they are protected only when there are no attributes. If True, the named groups give
        up as much as 4 points for them. If False and there are no attributes, only the classes and
        any hidden shortcut count.

    Examples
    --------
    >>> method = Auto()  # for wg.repair(..., method=method)
    """

    hedge: bool | None = None
    supervision: ClassVar[Supervision] = "any"

    def most_rows(self, width: int, n_classes: int) -> int:
        most = super().most_rows(width, n_classes)
        if n_classes > TUNING.most_classes:
            return most
        products = TUNING.most_products // min(max(width, 1), MAX_RANK)
        return min(most, min(TUNING.most_cells, products) // n_classes)

    def search(self, job: Job) -> Search:
        rows = job.rows
        job.progress("Forming groups", 0, 2)
        space = HeadSpace.of(rows, within_classes=rows.n_classes > TUNING.most_classes)
        if rows.attributes:
            search = _for_named_groups(job, space, hedges=bool(self.hedge))
        else:
            search = _for_inferred_groups(job, space, hedges=self.hedge is not False)
        return replace(search, yields_to_shift=True)


def _for_named_groups(job: Job, space: HeadSpace, *, hedges: bool) -> Search:
    rows, is_complete = job.rows, job.rows.has_all_attributes.all()
    imputed = {} if is_complete else {n: impute(space, n, job.rng) for n in rows.attributes}
    groups = rows.groups if is_complete else _imputed_groups(rows, imputed)
    groups = groups.covering(rows.class_groups)
    rule = "worst group" if is_complete else "worst imputed group"
    scorer = Scorer(rule, groups, tuple(rows.attributes), smooth=True)
    fits = CrossFit.of(space, groups, job.rng)
    named = Attributes.of_groups(rows, _judged(groups, rows))
    objective, known = Objective.by_labels(rows, named), named if is_complete else None
    job.progress("Fitting heads", 1, 2)
    if doubt := _doubt(rows, imputed):
        objective = _inferred(CollapseCheck(fits), hedges=True)[0].beside(objective, 1 / doubt)
        scorer = replace(scorer, objective=objective.value)
    heads = GoalFit(fits, objective, known).heads(is_priced=not doubt)
    notes: tuple[Note, ...] = ()
    if hedges:
        guessed = _inferred(CollapseCheck(fits), hedges=True)[0]
        joint = guessed.beside(objective, TUNING.named_weight)
        others = GoalFit(fits, joint, known).heads(is_priced=False)
        heads, cost = _hedged(heads, others, rows.counted(groups))
        # In points of the named groups, by which selection tells a tie with the threshold shift.
        unit = TUNING.named_weight / (1 + TUNING.named_weight)
        scorer = replace(scorer, objective=lambda margins: joint.value(margins) / unit)
        notes = (Note("hedged", HEDGED.format(cost=100 * cost)),)
    return replace(_search(heads, scorer), spreads=imputed, notes=notes)


def _imputed_groups(rows: Rows, imputed: dict[str, Imputation]) -> Groups:
    """A group with too few labelled rows to steer by counts again if many more are likely in it."""
    filled = with_imputed(rows, imputed, soft=True)
    placed = filled.all_groups.usable(SMALLEST_CELL).keys
    return replace(filled, too_small=rows.too_small - set(placed)).groups


def _doubt(rows: Rows, imputed: dict[str, Imputation]) -> float:
    """What the guessed groups weigh, where the imputed ones weigh 1.

    It falls to 0 as the labels grow in number, or as they explain the attribute within the classes.
    """
    classes, doubts = rows.class_groups, [0.0]
    for each in imputed.values():
        by_row = each.probabilities.T
        by_class = classes.to_rows(classes.means(by_row))
        unexplained, whole = ((p * (1 - p)).sum() + 1e-9 for p in (by_row, by_class))
        doubts.append(unexplained / whole * (TUNING.enough_labels / each.given.known.sum() - 1))
    return float(max(doubts))


def _for_inferred_groups(job: Job, space: HeadSpace, *, hedges: bool) -> Search:
    rows = job.rows
    fits = CrossFit.of(with_duplicates_together(space), rows.class_groups, job.rng)
    check = CollapseCheck(fits)
    (objective, scorer), notes = _inferred(check, hedges=hedges), (COLLAPSED,) * check.is_collapsed
    job.progress("Fitting heads", 1, 2)
    heads = GoalFit(fits, objective, None).heads(is_priced=False)
    # The way back leads past the threshold shift, in case the guesses do not bear out.
    search = _search([*heads, _shifted(check)], replace(scorer, objective=objective.value))
    if rows.goal.sets_threshold:
        return replace(search, notes=notes)
    (batch,), classes = search.candidates, _sizeable_classes(rows)
    gains = objective.value(batch.margins) - objective.value(rows.base_margins)
    is_sound = (gains > 0) & (gains.max() > TUNING.evidence * group_scores.noise(classes).max())
    if len(scorer.groups) == len(rows.class_groups):
        # An attribute that the model ignores fares as the classes do, and must not lose by a guess.
        floor = group_scores.worst(rows.base_margins, classes) - TUNING.tolerance
        is_sound &= group_scores.worst(batch.margins, classes) >= floor
    if not is_sound.any():
        declined = Note("thin-evidence", " ".join([THIN_EVIDENCE, *notes]))
        return Search(
            [], rows.all_rows, rows.all_rows, replace(scorer, inferred=()), declined=declined
        )
    return replace(search, candidates=[batch.take(np.flatnonzero(is_sound))], notes=notes)


def _inferred(check: CollapseCheck, *, hedges: bool) -> tuple[Objective, Scorer]:
    """For any hidden shortcuts or, with none, for the classes and the plausible attributes."""
    rows, shortcuts = check.rows, find_shortcuts(check)
    scorer = inferred_scorer(rows, shortcuts)
    if shortcuts:
        parts = [Attributes.of_groups(rows, each.groups, each.weight) for each in shortcuts]
        return Objective.by_labels(rows, Attributes.join(parts)), scorer
    classes, shifted = (
        Attributes.of_groups(rows, _sizeable_classes(rows), TUNING.class_weight),
        _shifted(check),
    )
    planes, plausible = plausible_attributes(check, shifted) if hedges else ([], None)
    if plausible is None:
        return Objective.by_labels(rows, classes), scorer
    flags = tuple(plane.flag for plane in planes[: TUNING.most_shortcuts])
    scorer = replace(scorer, name="worst class and plausible groups", inferred=flags)
    objective = Objective.by_labels(rows, Attributes.join([classes, plausible]))
    # Deciding by an idle column, such as sex, would blur every other gap and open a new one.
    own, even = objective.worst(
        objective.scores_of(np.vstack([rows.base_margins, shifted.margins]))
    )
    own = even if rows.goal.sets_threshold else own
    floors = np.maximum(own - TUNING.tolerance, even - TUNING.most_opened)
    # Nor may it tend to a coin toss, which has no gaps.
    return replace(objective, floors=floors, least=even[0] - TUNING.most_opened), scorer


def _shifted(check: CollapseCheck) -> Heads:
    """The model with only its thresholds moved: to serve the goal, or else to even the classes."""
    rows, untouched = check.rows, Heads.untouched(check.fits.space)
    if rows.n_classes == 2:
        return at_best_threshold(untouched) if rows.goal.sets_threshold else check.rescaled
    *_, evened = shifts(rows)
    correction = evened.build(0).correction
    assert isinstance(correction, Correction)
    return untouched.shifted(correction.bias[None])


def _hedged(named: list[Heads], joint: list[Heads], groups: Groups) -> tuple[list[Heads], float]:
    """Each head goes towards the joint one until the named groups have lost as much as they may."""
    found, cost = list[Heads](), 0.0
    for own, other in zip(named, joint[-len(named) :] * 2, strict=False):
        blends = Heads.join([own, own.towards(other)])
        losses = (worst := group_scores.worst(blends.margins, groups))[0] - worst
        last = np.flatnonzero(losses <= TUNING.named_most_loss)[-1:]
        found, cost = [*found, blends.take(last)], max(cost, float(losses[last[0]]))
    return found, cost


def _search(heads: list[Heads], scorer: Scorer) -> Search:
    blends = frontier(Heads.untouched(heads[0].space), heads)
    return blends.search("strength", (np.arange(1, len(blends) + 1) / len(blends)).round(3), scorer)


def _judged(groups: Groups, rows: Rows) -> Groups:
    """Those whose attribute values are large enough for the goal to judge."""
    judged = {key.attributes for key in rows.counted(groups).usable(rows.grouping.min_size).keys}
    kept = groups.select(groups.where(lambda key: key.attributes in judged))
    return groups if rows.goal.measure.is_per_class else kept if len(kept) else rows.class_groups


def _sizeable_classes(rows: Rows) -> Groups:
    """A class of a few rows is too noisy to steer by."""
    is_sizeable = rows.class_groups.sizes >= TUNING.smallest_group
    return rows.class_groups.select(is_sizeable | (is_sizeable.sum() < 2))
