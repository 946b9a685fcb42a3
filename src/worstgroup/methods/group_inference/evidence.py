"""Keep a hidden attribute only if the model fails on its groups and a head can mend that."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from worstgroup.core.groups import Groups
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Mask
from worstgroup.methods.contract import Scorer, SelectionRule
from worstgroup.methods.fitting.cross_fit import CrossFit, Heads, HeadSpace
from worstgroup.methods.fitting.minimax import average_the_best, minimax_heads
from worstgroup.methods.group_inference.guesses import cells
from worstgroup.methods.group_inference.mixture import HiddenAttribute, hidden_attributes
from worstgroup.methods.group_inference.own_decision import OwnDecision

PENALTIES = np.array([1e-3, 1e-4, 1e-5])
_LEAST_WEIGHT = 0.01
_BORROWED_ROWS = 20
_CLOSE_IN_BALANCED_ACCURACY = 0.003
_SLOPES = np.geomspace(0.5, 16, 16)
_NOISE_RATES = np.linspace(0, 0.25, 26) + 1e-4
# A lower rate does no harm. A higher one cannot be told from a task that is simply hard.
_CREDIBLE_RATES = (0.05, 0.2)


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
    """Select by the smoothed worst accuracy over the classes and any hidden groups.

    It needs no attributes. The groups are those that the data bear out, and are fixed before any
    candidate is scored.

    Examples
    --------
    >>> import worstgroup as wg
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(600, weights=[0.8], random_state=0)
    >>> result = wg.repair(X, y, method="marla", selection=WorstInferredGroup())
    >>> result.seen["selection"].attributes
    ()
    """

    def scorer(self, rows: Rows) -> Scorer:
        fits = CrossFit.of(HeadSpace.of(rows), rows.class_groups, np.random.default_rng(rows.seed))
        return inferred_scorer(rows, find_shortcuts(OwnDecision(fits), class_head(fits)))


def class_head(fits: CrossFit) -> Heads:
    """The best head that knows only the classes: what an inferred group has to improve on."""
    return _evened_head(fits, fits.space.rows.class_groups)


def inferred_scorer(rows: Rows, shortcuts: list[Shortcut]) -> Scorer:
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


def _evened_head(fits: CrossFit, groups: Groups, start: Floats | None = None) -> Heads:
    return average_the_best(minimax_heads(fits, groups, PENALTIES, start), groups)


def _shrunk(groups: Groups, rows: Rows) -> Groups:
    """Each group with a few rows' worth of its whole class mixed in, which steadies small ones."""
    classes = rows.class_groups
    own_class = [[key.label == other.label for other in classes.keys] for key in groups.keys]
    borrowed = sparse.csr_array(np.array(own_class) * _BORROWED_ROWS / classes.sizes)
    return Groups(groups.keys, groups.membership + borrowed @ classes.membership)


def weigh(flag: Mask, fits: CrossFit, by_class: Heads) -> Evidence:
    """Trust is what the worst group surely gains, discounted by the accuracy given up for it."""
    rows = fits.space.rows
    groups = cells(rows, flag)
    # Equal group weights, which a group of hard or mislabelled rows cannot drag to a coin toss.
    equal = fits.heads(path := fits.path(fits.group_weights(groups), PENALTIES))
    figures = rows.goal.smooth_by_group(equal.margins, groups).mean(axis=1)
    balanced = equal.blend(special.softmax(figures / _CLOSE_IN_BALANCED_ACCURACY))
    is_right = chance_label_is_right(balanced.margins[0], rows.n_classes)
    if is_right is not None:
        groups = Groups(groups.keys, (groups.membership * is_right).tocsr()).usable()
    head = _evened_head(fits, groups, path if is_right is None else None)

    def worst(heads: Heads, among: Groups) -> float:
        return float(rows.goal.smooth_by_group(heads.margins, among).min())

    surely, chance = worst(head, groups) - rows.goal.noise(groups).max(), 1 / rows.n_classes
    gain = max(surely - worst(by_class, groups), 0)
    # Any group can be raised to a coin toss. A real shortcut goes without taking the signal along.
    kept = np.clip((surely - chance) / max(worst(by_class, rows.class_groups) - chance, 1e-6), 0, 1)
    original = Heads.untouched(fits.space)
    class_gain = worst(by_class, rows.class_groups) - worst(original, rows.class_groups)
    over_original = surely - worst(original, groups) - max(class_gain, 0)
    return Evidence(groups, balanced, head, float(gain * kept**2), float(over_original * kept**2))


def chance_label_is_right(margins: Floats, n_classes: int) -> Floats | None:
    """Tell swapped labels from a hard group: for each row, or None if there is no sign of any.

    `margins` are out of fold, from a head that does not use the suspected shortcut. Errors from
    difficulty die away as its confidence grows, and swapped labels do not. So this fits
    P(label) = (1 − ε) q + ε (1 − q) / (C − 1), with q = sigmoid(slope · margin).
    """
    scaled = margins.astype(np.float64) / (np.abs(margins).mean() + 1e-12)
    best, rate, chance = -np.inf, 0.0, None
    for slope in _SLOPES:
        right = special.expit(slope * scaled)
        kept = np.outer(1 - _NOISE_RATES, right)
        either = kept + np.outer(_NOISE_RATES, 1 - right) / (n_classes - 1)
        likelihoods = np.log(either).sum(axis=1)
        if likelihoods[index := int(likelihoods.argmax())] > best:
            best, rate, chance = (
                likelihoods[index],
                _NOISE_RATES[index],
                kept[index] / either[index],
            )
    return chance if _CREDIBLE_RATES[0] < rate < _CREDIBLE_RATES[1] else None
