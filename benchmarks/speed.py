"""Speed beside the alternatives, each pair timed in the same run. Needs fairlearn and pandas."""

import subprocess
import sys
import time

import numpy as np
import published_loop
from cases import arguments, figures, print_header, print_row, six_tasks

import worstgroup as wg
from worstgroup.core.rows import Rows


def timed(function, *given, repeats=1, **options):
    """The result and the shortest time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*given, **options)
        times.append(time.perf_counter() - start)
    return result, min(times)


def on_test(case, predict):
    test = case.take(np.flatnonzero(case.split == "test"))
    return figures(wg.audit(test.labels, predict(test), test.attributes))


def repairs(data):
    """Whole repairs, from arrays to the verdict, beside the published search alone."""
    ways = "`marla`", "`auto`, no labels", "`auto`, all labels"
    print_header("Task", "Published loop, s", *ways, "Worst group: the loop's", "MARLA's")
    ratios, worst = [], []
    for case in six_tasks(data):
        part = case.take(np.flatnonzero(case.is_held_out))
        classes, logits = tuple(range(case.logits.shape[1])), part.logits.astype(np.float32)
        rows = Rows(part.labels, classes, part.features, logits, part.split == "adapt")
        weight, slow = timed(published_loop.search, rows)
        runs = ("marla", None), ("auto", None), ("auto", case.attributes)
        results, seconds = zip(*(timed(case.repair, *run, repeats=3) for run in runs), strict=True)
        ratios.append(slow / np.array(seconds))
        theirs = on_test(case, lambda t, w=weight: (t.logits + t.features @ w.T).argmax(axis=1))
        worst.append([theirs[0], figures(results[0][0].after)[0]])
        cells = (f"{each:.2f} s, {slow / each:.1f}×" for each in seconds)
        print_row(case.name, f"{slow:.2f}", *cells, *(f"{each:.1f}" for each in worst[-1]))
    means = (f"{each:.1f}×" for each in np.exp(np.log(ratios).mean(axis=0)))
    print_row("Mean", "", *means, *(f"{each:.1f}" for each in np.mean(worst, axis=0)))


def audit(_):
    import pandas as pd
    from fairlearn.metrics import MetricFrame
    from sklearn.metrics import accuracy_score

    rng, size = np.random.default_rng(0), 1_000_000
    labels = rng.integers(2, size=size)
    predicted = labels ^ (rng.random(size) < 0.1)
    regions = ["north", "east", "south", "west", "centre"]
    frame = pd.DataFrame(
        {"sex": rng.choice(["female", "male"], size), "region": rng.choice(regions, size)}
    )
    ours, fast = timed(wg.audit, labels, predicted, frame, repeats=3)
    theirs, slow = timed(
        MetricFrame,
        metrics=accuracy_score,
        y_true=labels,
        y_pred=predicted,
        sensitive_features=frame.assign(label=labels),
    )
    assert np.isclose(theirs.group_min(), ours.worst_group_accuracy)
    print_header("1,000,000 rows, 20 groups", "MetricFrame, s", "wg.audit, s", "ratio")
    print_row("audit", f"{slow:.2f}", f"{fast:.3f}", f"{slow / fast:.0f}")


def fairlearn(data):
    from fairlearn.postprocessing import ThresholdOptimizer
    from fairlearn.reductions import EqualizedOdds, ExponentiatedGradient
    from sklearn.linear_model import LogisticRegression

    def scores(case):
        return case.logits[:, 1:] - case.logits[:, :1]

    def thresholds(rows):
        model = ThresholdOptimizer(
            estimator=LogisticRegression(),
            constraints="equalized_odds",
            objective="balanced_accuracy_score",
        )
        model.fit(
            scores(rows).astype(float),
            rows.labels,
            sensitive_features=rows.attributes[:, 0].to_numpy(),
        )
        return lambda t: model.predict(
            scores(t).astype(float),
            sensitive_features=t.attributes[:, 0].to_numpy(),
            random_state=0,
        )

    def reduction(rows):
        model = ExponentiatedGradient(LogisticRegression(max_iter=200), EqualizedOdds())
        model.fit(rows.features, rows.labels, sensitive_features=rows.attributes[:, 0].to_numpy())
        return lambda t: model.predict(t.features, random_state=0)

    print_header("task", "auto", "ThresholdOptimizer", "ExponentiatedGradient")
    for case in six_tasks(data):
        if case.logits.shape[1] == 2:
            result, seconds = case.repair("auto", case.attributes)
            cells = [(*figures(result.after), seconds)]
            for fit in (thresholds, reduction):
                predict, seconds = timed(fit, case.take(np.flatnonzero(case.is_held_out)))
                cells.append((*on_test(case, predict), seconds))
            print_row(case.name, *("{:.1f} / {:.1f} in {:.1f} s".format(*cell) for cell in cells))


def start(_):
    command = [sys.executable, "-m", "worstgroup", "--help"]
    seconds = timed(subprocess.run, command, capture_output=True, check=True, repeats=5)[1]
    print(f"\nworstgroup --help: {seconds:.2f} s")


PARTS = {part.__name__: part for part in (repairs, audit, fairlearn, start)}

if __name__ == "__main__":
    given = arguments(__doc__, PARTS)
    for part in given.only:
        PARTS[part](given.data)
