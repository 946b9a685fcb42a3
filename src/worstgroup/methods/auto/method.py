"""`auto`: a head for the named groups, one for any shortcut, and a hedge over the rest."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from worstgroup.core import group_scores
from worstgroup.core.groups import Groups
from worstgroup.core.notes import Note
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats
from worstgroup.methods.auto.goal_objective import goal_head, unexplained_flags
from worstgroup.methods.auto.hedge import Hedge, plausible_planes, sizeable_classes
from worstgroup.methods.auto.imputation import imputed_groups
from worstgroup.methods.auto.near_duplicates import with_duplicates_together
from worstgroup.methods.contract import Job, Method, Scorer, Search, Supervision
from worstgroup.methods.details import Imputation
from worstgroup.methods.fitting.cross_fit import MAX_RANK, STRENGTHS, CrossFit, Heads, HeadSpace
from worstgroup.methods.fitting.minimax import average_the_best, minimax_heads
from worstgroup.methods.group_inference.collapse import CollapseCheck
from worstgroup.methods.group_inference.hyperplanes import Hyperplane
from worstgroup.methods.group_inference.shortcuts import Shortcut, find_shortcuts, inferred_scorer
from worstgroup.methods.marla.method import MARLA
from worstgroup.methods.tuning import TUNING

THIN_EVIDENCE = (
    "The original model was kept, because no change clearly helped the classes or plausible groups "
    "and spared the worst class. That does not show that no group is failing: attributes on some "
    "rows would tell."
)
MANY_CLASSES = Note(
    "many-classes", "With so many classes, auto ran MARLA, and did not hedge over plausible groups."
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
    """Protect the named groups or, with none, any hidden shortcut and many plausible groups.

    Parameters
    ----------
    hedge : bool, optional
        Whether to protect groups that nobody named. By default they are protected only when there
        are no attributes. If True, the named groups give up as much as 4 points for them. If
        False and there are no attributes, only the classes and any hidden shortcut count.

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
        # A sample keeps extra rows of its small groups, so its size alone must not decide.
        if rows.n_classes > TUNING.most_classes and len(rows) * rows.n_classes > TUNING.most_cells:
            return replace(MARLA(intercept=True).search(job), notes=(MANY_CLASSES,))
        space = HeadSpace.of(rows)
        search = _with_attributes if rows.attributes else _without_attributes
        if rows.n_classes == 2 and rows.goal.sets_threshold:
            search = _for_goal
        hedges = not rows.attributes if self.hedge is None else self.hedge
        return replace(search(job, space, hedges), yields_to_shift=True)


def _collapse_check(job: Job, space: HeadSpace) -> CollapseCheck:
    space = with_duplicates_together(space)
    return CollapseCheck(CrossFit.of(space, job.rows.class_groups, job.rng))


def _without_attributes(job: Job, space: HeadSpace, hedges: bool) -> Search:
    rows, classes = job.rows, sizeable_classes(job.rows)
    job.progress("Inferring groups", 0, 2)
    check = _collapse_check(job, space)
    shortcuts = find_shortcuts(check)
    hedge = Hedge.of(check, shortcuts, with_planes=hedges)
    job.progress("Fitting heads", 1, 2)
    blends = _protecting_head(check, shortcuts, hedge).blends()
    gains = hedge.value(blends.margins)[0] - hedge.value(rows.base_margins[None])[0]
    is_sound = (gains > 0) & (gains.max() > group_scores.noise(classes).max())
    if not shortcuts:
        # An attribute that the model ignores fares as the classes do, and must not lose by a guess.
        floor = group_scores.worst(rows.base_margins, classes) - TUNING.tolerance
        is_sound &= group_scores.worst(blends.margins, classes) >= floor
    notes = (COLLAPSED,) if check.is_collapsed else ()
    scorer = inferred_scorer(rows, shortcuts)
    if not is_sound.any():
        declined = Note("thin-evidence", " ".join([THIN_EVIDENCE, *notes]))
        return Search([], rows.all_rows, rows.all_rows, scorer, declined=declined)
    if not shortcuts and hedge.weights.any():
        scorer = _showing_heaviest(scorer, hedge.planes, hedge.weights)
    objective = scorer.score if shortcuts else lambda margins: hedge.value(margins)[0]
    scorer = replace(scorer, takes_last=True, objective=objective)
    search = blends.take(is_sound).search("strength", STRENGTHS[is_sound].round(2), scorer)
    return replace(search, notes=notes)


def _showing_heaviest(scorer: Scorer, planes: list[Hyperplane], weights: Floats) -> Scorer:
    heaviest = np.argsort(-weights[: len(planes)], kind="stable")[: TUNING.most_shortcuts]
    flags = tuple(planes[j].flag for j in heaviest if weights[j] > 0)
    return replace(scorer, name="worst class and plausible groups", inferred=flags)


def _named_groups(job: Job, space: HeadSpace) -> tuple[Scorer, dict[str, Imputation]]:
    rows, is_complete = job.rows, job.rows.has_all_attributes.all()
    job.progress("Forming groups", 0, 2)
    groups, imputed = (rows.groups, {}) if is_complete else imputed_groups(space, job.rng)
    rule = "worst group" if is_complete else "worst spread group"
    job.progress("Fitting heads", 1, 2)
    groups = groups.covering(rows.class_groups)
    return Scorer(rule, groups, tuple(rows.attributes), smooth=True), imputed


def _for_goal(job: Job, space: HeadSpace, hedges: bool) -> Search:
    """For the named groups or, with none, for any shortcut and the plausible groups."""
    rows = job.rows
    if rows.attributes:
        scorer, imputed = _named_groups(job, space)
        check = CollapseCheck(CrossFit.of(space, scorer.groups, job.rng))
        groups = Groups.union([scorer.groups, rows.groups]) if imputed else scorer.groups
        head, _ = goal_head(check, _large_enough(groups, rows), [])
        if imputed:  # to level an imputed group is to overshoot for its true members
            share = TUNING.imputed_strength
            head = Heads.join([check.start, head]).mean([1 - share, share])
        return replace(head.search("goal", np.array([rows.goal.metric]), scorer), spreads=imputed)
    check = _collapse_check(job, space)
    shortcuts = find_shortcuts(check)
    scorer = inferred_scorer(rows, shortcuts)
    planes, flags = plausible_planes(check) if hedges else ([], [])
    hidden = Groups.union([shortcut.groups for shortcut in shortcuts]) if shortcuts else None
    head, weights = goal_head(check, hidden, [*flags, *(unexplained_flags(space) if flags else [])])
    if weights.any() and not shortcuts:
        scorer = _showing_heaviest(scorer, planes, weights)
    scorer = replace(scorer, takes_last=bool(weights.any()))
    return head.search("goal", np.array([rows.goal.metric]), scorer)


def _large_enough(groups: Groups, rows: Rows) -> Groups:
    """Those whose attribute values the goal will judge."""
    judged = {key.attributes for key in rows.counted(groups).usable(rows.grouping.min_size).keys}
    kept = groups.select(groups.where(lambda key: key.attributes in judged))
    return kept if len(kept) else rows.class_groups


def _with_attributes(job: Job, space: HeadSpace, hedges: bool) -> Search:
    rows, (scorer, imputed) = job.rows, _named_groups(job, space)
    fits, groups = CrossFit.of(space, scorer.groups, job.rng), rows.counted(scorer.groups)
    members = [minimax_heads(fits, groups)]
    if imputed and len(rows.groups):
        members.append(fits.ridge_heads(rows.groups, TUNING.penalties))
    named = average_the_best(Heads.join(members), groups)
    hedged = (
        _hedged(CollapseCheck(fits), named, groups)
        if hedges and not rows.goal.sets_threshold
        else None
    )
    search = (hedged or named).blends().search("strength", STRENGTHS.round(2), scorer)
    if hedged is None:
        return replace(search, spreads=imputed)
    alone, shared = 100 * group_scores.worst(Heads.join([named, hedged]).margins, groups)
    notes = (Note("hedged", HEDGED.format(cost=max(alone - shared, 0))),)
    return replace(search, scorer=replace(scorer, takes_last=True), spreads=imputed, notes=notes)


def _hedged(check: CollapseCheck, named: Heads, groups: Groups) -> Heads | None:
    """Named groups give way only to groups that are far worse off, and never below the original."""
    rows = check.rows

    def worst(heads: Heads) -> Floats:
        return np.asarray(group_scores.smooth_by_group(heads.margins, groups).min(axis=1))

    heads = Heads.join([Heads.untouched(named.space), check.rescaled, named])
    original, unaided, level = worst(heads)
    if level - unaided > TUNING.named_most_need:
        return None
    shortcuts = find_shortcuts(check)
    hedge = Hedge.of(check, shortcuts)
    others = hedge.value(named.margins)[0][0]
    floor = others + TUNING.named_share * (level - unaided)
    floor = max(floor, level - TUNING.named_most_loss, original - TUNING.tolerance)
    if floor > level - TUNING.tolerance:
        return None
    joint = replace(hedge, certain=[*hedge.certain, (groups, TUNING.named_weight)])
    blends = named.towards(_protecting_head(check, shortcuts, joint))
    is_sound = (worst(blends) >= floor) & (hedge.value(blends.margins)[0] > others)
    # Plain hits must bear that out, and a budget goes to the named groups first.
    was, _, could = group_scores.worst(heads.margins, groups)
    floor = max(could - TUNING.named_most_loss, was - TUNING.tolerance)
    is_sound &= group_scores.worst(blends.margins, groups) >= floor
    is_sound &= rows.mean(blends.margins > 0) >= rows.accuracy_floor
    return blends.take(np.flatnonzero(is_sound)[-1:]) if is_sound.any() else None


def _protecting_head(check: CollapseCheck, shortcuts: list[Shortcut], hedge: Hedge) -> Heads:
    """A shortcut's groups get a minimax head, as if named. The hedge joins in if that scores."""
    fits = check.fits
    hedged = hedge.fit(fits, check.start)
    if not shortcuts:
        return hedged
    heads = [
        average_the_best(minimax_heads(fits, found.groups, TUNING.penalties[1:-1]), found.groups)
        for found in shortcuts
    ]
    evened = Heads.join(heads).mean([found.weight for found in shortcuts])
    blends = Heads.join([evened, evened.towards(hedged)])
    values = hedge.value(blends.margins)[0]
    return blends.take(np.flatnonzero(values > values.max() - TUNING.tolerance)[:1])
