"""The worst group with a tenth of the rows reviewed, beside reviewing the least sure rows.

All held-out rows have the task's first attribute, and reviewers are always right. Every figure is
counted here, from `predict` and `needs_review` on the test rows.
"""

import numpy as np
from cases import arguments, print_figures, print_header, stored_case

import worstgroup as wg

TASKS = ("adult", "employment", "hatexplain", "celeba")
SEEDS = range(3)
BUDGET = 0.1


def least_sure(scores):
    """The budget is spent on the test rows exactly, which favours these baselines."""
    second, best = np.sort(scores, axis=1)[:, -2:].T
    return np.argsort(np.argsort(best - second)) < BUDGET * len(scores)


def measure(test, predicted, reviewed):
    """The worst group, plain accuracy and the review rate."""
    groups = np.unique(test.attributes.to_series().to_numpy(), return_inverse=True)[1]
    cells, is_right = 2 * groups + test.labels, (predicted == test.labels) | reviewed
    worst = min(is_right[cells == cell].mean() for cell in np.unique(cells))
    return 100 * np.array([worst, is_right.mean(), reviewed.mean()])


def ways(case, seed):
    test = case.take(np.flatnonzero(case.split == "test"))
    rows, goal = (test.features, test.logits), wg.Goal(max_review_rate=BUDGET)
    base = measure(test, test.logits.argmax(axis=1), least_sure(test.logits))
    found = {"The base model's least sure rows": base}
    plain, _ = case.repair("auto", case.attributes, random_state=seed)
    reviewed = least_sure(plain.predict_proba(*rows))
    found["A repair at any cost, then its least sure rows"] = measure(
        test, plain.predict(*rows), reviewed
    )
    for name, drop in {"at any cost": "any", "within the default 5 points": None}.items():
        result, _ = case.repair("auto", case.attributes, drop, goal=goal, random_state=seed)
        found[f"`max_review_rate`, {name}"] = measure(
            test, result.predict(*rows), result.needs_review(*rows)
        )
    return found


if __name__ == "__main__":
    data = arguments(__doc__).data
    cases = (stored_case(data, task) for task in TASKS)
    runs = [[ways(case, seed) for seed in SEEDS] for case in cases]
    print_header("Worst group / plain accuracy", *TASKS, "Mean", "Most reviewed (%)")
    for name in runs[0][0]:
        found = np.array([[run[name] for run in by_seed] for by_seed in runs])
        print_figures(name, found.mean(axis=1)[:, :2], f"{found[..., 2].max():.1f}")
