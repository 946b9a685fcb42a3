"""Keep a hidden attribute only if the model fails on its groups and a head can mend that."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from worstgroup.core.groups import Groups
from worstgroup.core.types import Mask
from worstgroup.methods.heads import CrossFit, Heads, HeadSpace
from worstgroup.methods.held_out import HeldOut
from worstgroup.methods.inference.cells import cells
from worstgroup.methods.inference.label_noise import chance_label_is_right
from worstgroup.methods.inference.mixture import HiddenAttribute, hidden_attributes
from worstgroup.methods.inference.own_decision import OwnDecision
from worstgroup.methods.minimax_heads import average_the_best, minimax_heads
from worstgroup.methods.selection import Scorer, SelectionRule, accuracy_noise, smooth_hits

PENALTIES = np.array([1e-3, 1e-4, 1e-5])
_LEAST_WEIGHT = 0.01
_BORROWED_ROWS = 20
_CLOSE_IN_BALANCED_ACCURACY = 0.003


@dataclass(frozen=True)
class Evidence:
    """A guessed attribute's groups, the heads fitted on them, and how far they are trusted.

    `balanced` gives the groups equal weights, and `evened` tunes those until their accuracies meet.
    `weight` counts the gain over a head that knows only the classes. `gain_over_original` also
    counts what that head mends by luck, but not what it gains by evening out the classes.
    """

    groups: Groups
    balanced: Heads
    evened: Heads
    weight: float
    gain_over_original: float


@dataclass(frozen=True)
class Shortcut(Evidence):
    attribute: HiddenAttribute


@dataclass(frozen=True)
class WorstInferredGroup(SelectionRule):
    """The smoothed worst accuracy over the classes and the hidden groups that the data bear out.

    It needs no attributes. The groups are fixed before any candidate is scored.
    """

    def scorer(self, rows: HeldOut) -> Scorer:
        fits = CrossFit.of(HeadSpace.of(rows), rows.class_groups, np.random.default_rng(rows.seed))
        return inferred_scorer(rows, find_shortcuts(OwnDecision(fits), class_head(fits)))


def class_head(fits: CrossFit) -> Heads:
    """The best head that knows only the classes: what an inferred group has to improve on."""
    return _evened_head(fits, fits.space.rows.class_groups)


def inferred_scorer(rows: HeldOut, shortcuts: list[Shortcut]) -> Scorer:
    return Scorer(
        "worst class or inferred group" if shortcuts else "worst class",
        Groups.union(
            [rows.class_groups, *(_shrunk(shortcut.groups, rows) for shortcut in shortcuts)]
        ),
        smooth=True,
        inferred=tuple(shortcut.attribute.flag for shortcut in shortcuts),
    )


def find_shortcuts(own: OwnDecision, by_class: Heads) -> list[Shortcut]:
    """The most trusted first. `by_class` comes from `class_head`."""
    rows = own.fits.space.rows
    weighed = []
    for attribute in hidden_attributes(own.fits.space):
        if not own.is_all_of(flag := attribute.flag(rows.features, rows.labels)):
            weighed.append(Shortcut(**vars(weigh(flag, own.fits, by_class)), attribute=attribute))
    kept = [
        shortcut
        for shortcut in weighed
        if max(shortcut.weight, shortcut.gain_over_original) > _LEAST_WEIGHT
    ]
    return sorted(kept, key=lambda shortcut: -shortcut.weight)


def _evened_head(fits: CrossFit, groups: Groups) -> Heads:
    return average_the_best(minimax_heads(fits, groups, PENALTIES), groups)


def _balanced_head(fits: CrossFit, groups: Groups) -> Heads:
    """Equal group weights, which a group of hard or mislabelled rows cannot drag to a coin toss."""
    heads = fits.heads(fits.path(fits.group_weights(groups), PENALTIES))
    accuracies = groups.means(smooth_hits(heads.margins)).mean(axis=1)
    return heads.blend(special.softmax(accuracies / _CLOSE_IN_BALANCED_ACCURACY))


def _shrunk(groups: Groups, rows: HeldOut) -> Groups:
    """Each group with a few rows' worth of its whole class mixed in, which steadies small ones."""
    classes = rows.class_groups
    own_class = [[key.label == other.label for other in classes.keys] for key in groups.keys]
    borrowed = sparse.csr_array(np.array(own_class) * _BORROWED_ROWS / classes.sizes)
    return Groups(groups.keys, groups.membership + borrowed @ classes.membership)


def weigh(flag: Mask, fits: CrossFit, by_class: Heads) -> Evidence:
    """Trust is what the worst group surely gains, discounted by the accuracy given up for it."""
    rows = fits.space.rows
    groups = cells(rows, flag)
    balanced = _balanced_head(fits, groups)
    is_right = chance_label_is_right(balanced.margins[0], rows.n_classes)
    if is_right is not None:
        groups = Groups(groups.keys, (groups.membership * is_right).tocsr()).usable()
    head = _evened_head(fits, groups)

    def worst(heads: Heads, among: Groups) -> float:
        return float(among.means(smooth_hits(heads.margins)).min())

    surely, chance = worst(head, groups) - accuracy_noise(groups).max(), 1 / rows.n_classes
    gain = max(surely - worst(by_class, groups), 0)
    # Any group can be raised to a coin toss. A real shortcut goes without taking the signal along.
    kept = np.clip((surely - chance) / max(worst(by_class, rows.class_groups) - chance, 1e-6), 0, 1)
    original = Heads.untouched(fits.space)
    class_gain = worst(by_class, rows.class_groups) - worst(original, rows.class_groups)
    over_original = surely - worst(original, groups) - max(class_gain, 0)
    return Evidence(groups, balanced, head, float(gain * kept**2), float(over_original * kept**2))
