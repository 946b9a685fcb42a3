"""Two goals, beside other libraries. Needs oxonfair and fairlearn.

`budget` is the lowest group sensitivity within a budget of alerts: twice the held-out prevalence,
and at most 45%. `ratio` is the four-fifths rule on adult by sex. Everything is fitted on held-out
rows.
"""

import time
import warnings
from functools import partial

import numpy as np
from cases import arguments, print_header, print_row, stored_case
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression

import worstgroup as wg

TASKS = ("gusto", "nhanes", "bank", "adult")
SEEDS = range(3)
FEW = 200
RATIO = 0.8


def leads(rows):
    return np.diff(rows.logits)[:, 0].astype(float)


def groups(rows):
    return np.unique(rows.attributes.to_series().to_numpy(), return_inverse=True)[1]


def ours(method, labelled):
    def alerts(case, held, test, budget, seed):
        known = {0: None, FEW: case.few_attributes(FEW, seed)}.get(labelled, case.attributes)
        goal = wg.Goal("sensitivity", max_alert_rate=budget)
        result, _ = case.repair(method, known, None, goal=goal, random_state=seed)
        return result.predict(test.features, logits=test.logits) == 1

    return alerts


def by_group(case, held, test, budget, seed):
    """The thresholds that give every group one sensitivity, as high as the budget allows."""
    own, lead = groups(held), leads(held)
    positives = [lead[(own == g) & (held.labels == 1)] for g in range(own.max() + 1)]
    cuts = np.array([np.quantile(each, np.linspace(0, 1, 1001)) for each in positives]).T
    within = next(cut for cut in cuts if np.mean(lead >= cut[own]) <= budget)
    return leads(test) >= within[groups(test)]


def sensitivity_in_budget(metrics, budget):
    return (metrics.recall.min, metrics.pos_pred_rate, budget), {"greater_is_better_const": False}


def accuracy_at_ratio(metrics, ratio):
    return (metrics.accuracy, metrics.disparate_impact, ratio), {"greater_is_better_const": True}


def oxonfair(uses_groups, aim=sensitivity_in_budget):
    def alerts(case, held, test, budget, seed):
        from oxonfair import DataDict, FairPredictor
        from oxonfair import group_metrics as metrics

        def chances(table):
            return special.softmax(table[:, :2], axis=1)

        def data(rows):
            table = np.hstack([rows.logits, rows.features]).astype(float)
            return DataDict(rows.labels, table, groups(rows))

        guesses = False
        if not uses_groups:
            guesser = LogisticRegression(max_iter=1000).fit(data(held)["data"], groups(held))
            guesses = guesser.predict_proba
        speed = True if uses_groups else "hybrid"
        fair = FairPredictor(chances, data(held), inferred_groups=guesses, use_fast=speed)
        terms, options = aim(metrics, budget)
        fair.fit(*terms, **options)
        return np.asarray(fair.predict(data(test))) == 1

    return alerts


class Scores(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return X[:, 0]


def fairlearn(
    case,
    held,
    test,
    budget,
    seed,
    constraints="true_positive_rate_parity",
    objective="balanced_accuracy_score",
):
    """It takes no budget or ratio. By default: equal sensitivity at the best balanced accuracy."""
    from fairlearn.postprocessing import ThresholdOptimizer

    fair = ThresholdOptimizer(
        estimator=Scores(),
        constraints=constraints,
        objective=objective,
        predict_method="decision_function",
    ).fit(leads(held)[:, None], held.labels, sensitive_features=groups(held))
    return (
        fair.predict(leads(test)[:, None], sensitive_features=groups(test), random_state=seed) == 1
    )


def exponentiated_gradient(case, held, test, ratio, seed):
    """Its bound is on each group's rate over the overall one, and its decisions are random."""
    from fairlearn.reductions import DemographicParity, ExponentiatedGradient

    def table(rows):
        return np.column_stack([leads(rows), rows.features]).astype(float)

    parity = DemographicParity(ratio_bound=ratio**0.5)
    fair = ExponentiatedGradient(LogisticRegression(max_iter=1000), parity)
    fair.fit(table(held), held.labels, sensitive_features=groups(held))
    return fair.predict(table(test), random_state=seed) == 1


def ours_at_ratio(case, held, test, ratio, seed):
    options = {"goal": wg.Goal("selection_rate", min_ratio=ratio), "positive": 1}
    result, _ = case.repair("auto", case.attributes, None, random_state=seed, **options)
    return result.predict(test.features, logits=test.logits) == 1


RATIO_WAYS = {
    ("The base model", "no"): lambda case, held, test, *_: leads(test) > 0,
    ("`auto`", "no"): ours_at_ratio,
    ("OxonFair, inferred groups", "no"): oxonfair(uses_groups=False, aim=accuracy_at_ratio),
    ("fairlearn's ExponentiatedGradient", "no"): exponentiated_gradient,
    ("OxonFair", "yes"): oxonfair(uses_groups=True, aim=accuracy_at_ratio),
    ("fairlearn's ThresholdOptimizer", "yes"): partial(
        fairlearn, constraints="demographic_parity", objective="accuracy_score"
    ),
}
WAYS = {
    ("One threshold", "no"): ours("threshold", 0),
    ("`auto`, no labels", "no"): ours("auto", 0),
    (f"`auto`, {FEW} labels", "no"): ours("auto", FEW),
    ("`auto`, all labels", "no"): ours("auto", None),
    ("OxonFair, inferred groups", "no"): oxonfair(uses_groups=False),
    ("A threshold a group", "yes"): by_group,
    ("OxonFair", "yes"): oxonfair(uses_groups=True),
    ("fairlearn, with no budget", "yes"): fairlearn,
}


def held_out_and_test(case):
    return (case.take(np.flatnonzero(m)) for m in (case.is_held_out, case.split == "test"))


def timed(way, *given):
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        alerts = way(*given)
    return alerts, time.perf_counter() - start


def measure(way, case):
    """The lowest sensitivity and the alerts past the budget, in points, and the seconds."""
    held, test = held_out_and_test(case)
    budget, own, found = min(2 * held.labels.mean(), 0.45), groups(test), []
    for seed in SEEDS:
        alerts, seconds = timed(way, case, held, test, budget, seed)
        lowest = min(alerts[(own == g) & (test.labels == 1)].mean() for g in np.unique(own))
        found.append((100 * lowest, 100 * (alerts.mean() - budget), seconds))
    return np.mean(found, axis=0)


def print_ratio(case):
    held, test = held_out_and_test(case)
    own = groups(test)
    figures = "Ratio", "Plain accuracy", "Selected (%)", "Seconds"
    print_header("Way", "Needs the attribute to predict", *figures)
    for names, way in RATIO_WAYS.items():
        found = []
        for seed in SEEDS:
            selected, seconds = timed(way, case, held, test, RATIO, seed)
            rates = np.bincount(own, selected) / np.bincount(own)
            shares = 100 * np.mean(selected == test.labels), 100 * selected.mean()
            found.append((rates.min() / rates.max(), *shares, seconds))
        ratio, *others = np.mean(found, axis=0)
        print_row(*names, f"{ratio:.2f}", *(f"{each:.1f}" for each in others))


def print_budget(data):
    cases = [stored_case(data, task) for task in TASKS]
    print_header("Way", "Needs the attribute to predict", *TASKS, "Mean", "Seconds")
    for names, way in WAYS.items():
        found = np.array([measure(way, case) for case in cases])
        cells = (f"{lowest:.1f} ({past:+.1f})" for lowest, past, _ in found)
        print_row(*names, *cells, f"{found[:, 0].mean():.1f}", f"{found[:, 2].mean():.1f}")


if __name__ == "__main__":
    given = arguments(__doc__, ("budget", "ratio"))
    if "budget" in given.only:
        print_budget(given.data)
    if "ratio" in given.only:
        print_ratio(stored_case(given.data, "adult"))
