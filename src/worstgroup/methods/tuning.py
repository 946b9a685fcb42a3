"""The constants by which `auto` decides. One set serves all data; docs/auto.md has the evidence."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # Size. Cross-fitting costs rows × classes × components.
    most_cells: int = 120_000  # rows × classes; more rows are sampled
    most_products: int = 8_000_000
    most_classes: int = 20  # with more, a correction has few directions and uses every row

    # Near duplicates, such as edits of one text, share a fold, or a head is paid for memorising.
    duplicate_ratio: float = 0.75  # of the distance to the tenth nearest row
    most_searched_rows: int = 8000  # the search is quadratic, and more rows cannot be memorised

    # The fit. A setting is the share by which a row counts by its label, and a penalty.
    settings: tuple[tuple[float, float], ...] = ((1, 1.5e-3), (1, 1e-4), (0.15, 1e-3), (0.15, 3e-5))
    probability_penalties: tuple[float, ...] = (1e3, 3e-3, 3e-4, 3e-5)
    expected_share: float = 0.35  # of a group's score, which goes by probabilities and not labels
    overall_weight: float = 0.03  # or groups that are not the worst would lose for nothing
    first_multiplier: float = 0.7  # of each limit
    ratio_reach: float = 3.0  # the most that the multipliers can weigh against accuracy
    steps: int = 10
    shrinkage: float = 2.0  # the gap, in standard errors, that is worth a factor e in weight
    caution: float = 0.5  # standard errors that are taken off a group's score
    closeness: float = 0.3  # standard errors within which heads are averaged

    # Missing attributes: the prior variances of a logistic model's coefficients.
    axis_variance: float = 32.0
    class_variance: float = 4.0
    component_variances: tuple[float, ...] = (0, 3, 15, 75, 400, 2000)
    enough_labels: int = 80  # with fewer, the groups that are guessed with none count too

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
    quantiles: tuple[float, ...] = (0.1, 0.3, 0.5, 0.7, 0.9)
    smallest_group: int = 20  # and as many rows of its class steady the score of any group
    evidence: float = 1.5  # standard errors of gain, before a guess may change the model
    class_weight: float = 0.01  # the plausible attributes together weigh about 0.06
    loss_aversion: float = 2.0  # on what a guessed attribute's worst group loses
    most_opened: float = 0.08  # which counts from this far below a threshold shift
    tolerance: float = 0.01  # a loss that is too small to count

    # Named groups beside guessed ones.
    named_weight: float = 0.3
    named_most_loss: float = 0.04


TUNING = Tuning()
