"""The constants by which `auto` decides. One set serves all data; docs/auto.md has the evidence."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # Size. Cross-fitting costs rows × classes × components.
    most_cells: int = 120_000  # rows × classes; more rows are sampled
    most_products: int = 8_000_000
    most_classes: int = 20  # with more, MARLA runs where a sample would starve each class

    # Near duplicates, such as edits of one text, share a fold, or a head is paid for memorising.
    duplicate_ratio: float = 0.75  # of the distance to the tenth nearest row
    most_searched_rows: int = 8000  # the search is quadratic, and more rows cannot be memorised

    # Minimax heads.
    penalties: tuple[float, ...] = (4e-3, 7.1e-4, 1.26e-4, 2.25e-5, 4e-6)
    steps: int = 10
    shrinkage: float = 2.0  # the gap, in standard errors, that is worth a factor e in weight
    caution: float = 0.5  # standard errors that are taken off a group's score
    closeness: float = 0.3  # standard errors within which heads are averaged

    # Missing attributes.
    posterior_penalties: tuple[float, float] = (3e-2, 3e-6)  # the ends of a path
    sharpening: float = 2.0  # a rare value's probability is thin; squaring gathers it
    least_agreement: float = 0.8  # of the labelled rows, before a hidden cluster stands for them

    # Hidden clusters.
    starts: int = 6  # of EM, and components beyond the classes: with more, it drifts off the errors
    least_evidence: float = 0.04  # log-likelihood gained, a row
    least_skill: float = 0.65  # on each side, from chance at 0 to perfect at 1
    least_lift: float = 0.05  # of the worst group
    most_shortcuts: int = 3

    # The model's own decision.
    most_unexplained: float = 0.16  # of the distance between a cluster and its class
    most_explained: float = 0.75  # of the features' variance within the classes
    least_gain: float = 0.05  # of the class-balanced loss, before the features count as adding
    near: float = 0.25  # of the typical margin: an error within it is at the boundary
    least_near: float = 0.1  # of the errors, before they count as running up to the boundary
    unsure_gain: float = 0.15  # what the features must then add
    wholly_explained: float = 0.9
    collapsed_gain: float = 0.35  # and what they must add if they are wholly explained too

    # Plausible groups.
    columns: int = 64  # those that the scores follow most
    components: int = 12
    quantiles: tuple[float, ...] = (0.25, 0.5, 0.75)
    smallest_group: int = 20
    borrowed_rows: int = 20  # of its class, which steady a small group's score
    signal_power: int = 2  # how hard a hyperplane is discounted for carrying the signal itself

    # The hedge. Its weights are on the scale of the mean gain that a hyperplane offers, about 0.06.
    class_weight: float = 0.01
    shortcut_weight: float = 3.0  # times the shortcut's own weight
    loss_aversion: float = 2.0  # on what a hyperplane's worst group loses against the original
    most_opened: float = 0.08  # and what it loses beyond this against evened-out classes
    tolerance: float = 0.01  # a loss that is too small to count, and the softness of a minimum
    smoothing: float = 0.2  # of the typical margin
    hedge_penalty: float = 1e-3
    rows_a_component: int = 150  # with fewer, the penalty rises in proportion

    # Named groups beside the hedge.
    named_weight: float = 0.005
    named_share: float = 0.7  # of what naming gains them, which is set against their advantage
    named_most_loss: float = 0.04
    named_most_need: float = 0.2  # gain more by being named, and they are the model's main failing

    # The fit to a goal other than plain accuracy.
    label_share: float = 0.15  # of a row's count; the rest goes by its calibrated risk
    alert_smoothing: float = 0.1  # of the logits' deviation
    overall_weight: float = 0.03  # or groups that are not the worst would lose for nothing
    smallest_side: int = 15  # rows of the class that is counted
    least_unexplained: float = 0.05  # of the score's variance, before that part is split too
    limit_stiffness: float = 7.5
    goal_aversion: float = 25.0  # on what a hyperplane's worse side loses against one threshold
    goal_penalty: float = 2e-3
    goal_steps: int = 25
    imputed_strength: float = 0.7  # of the way, when some attributes are imputed


TUNING = Tuning()
