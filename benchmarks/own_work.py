"""What `auto` does and says with no attributes at all: where groups exist, and where none do."""

import warnings
from collections import Counter

import numpy as np
from cases import arguments, print_header, print_row, stored_case

import worstgroup as wg

SEEDS = 20


def best_possible(separation, seed, n=4000):
    """Bayes' logits, and features that saturate in the same evidence, as a tuned network's do."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=n)
    evidence = rng.normal(separation * (2 * labels - 1))
    units = rng.normal(np.outer(np.tanh(3 * evidence), rng.normal(size=32)), 0.1)
    features = np.column_stack([units, evidence / 10])
    return {"features": features, "labels": labels, "logits": 2 * separation * evidence}


def report(name, problems):
    results = [wg.repair(**given, random_state=seed) for seed, given in enumerate(problems)]
    slices = [
        wg.discover(p["labels"], p["logits"], features=p["features"], split=p.get("split")).slices
        for p in problems[: 1 if problems[0] is problems[-1] else None]
    ]
    falls = [100 * (r.before.accuracy - r.after.accuracy) for r in results]
    lowers = [r.after.worst_class_accuracy < r.before.worst_class_accuracy for r in results]
    verdicts = Counter(str(result.verdict) for result in results)
    print_row(
        name,
        ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()),
        sum(low and r.verdict == "improved" for low, r in zip(lowers, results, strict=True)),
        f"{np.mean(falls):.2f} / {max(falls):.2f}",
        f"{sum(map(bool, slices))} of {len(slices)}",
    )


def no_groups(data):
    print_header("Model", "Verdicts", "False 'improved'", "Fall: mean / most", "Slices found")
    for separation in (0.6, 1.0):
        problems = [best_possible(separation, seed) for seed in range(SEEDS)]
        report(f"best possible, separation {separation}", problems)
    case = stored_case(data, "hatexplain-tuned")
    given = {name: getattr(case, name) for name in ("features", "labels", "logits", "split")}
    report(case.name, [given] * 5)


if __name__ == "__main__":
    warnings.simplefilter("ignore", wg.WorstGroupWarning)
    no_groups(arguments(__doc__).data)
