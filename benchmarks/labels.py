"""What a budget of attribute labels buys."""

import numpy as np
from cases import (
    arguments,
    figures,
    print_header,
    print_row,
    six_tasks,
)

from worstgroup.methods import SSA

DRAWS = range(3)


def over_draws(case, method, budget):
    """Mean figures and the longest time."""
    runs = [case.repair(method, case.few_attributes(budget, seed)) for seed in DRAWS]
    return np.mean([figures(result.after) for result, _ in runs], axis=0), max(s for _, s in runs)


def budget(data):
    cases = six_tasks(data)
    methods = {
        "labelled rows only": "group-dro",
        "SSA, fixed": SSA(thresholds="fixed"),
        "SSA, adaptive": SSA(),
        "auto": "auto",
    }
    print_header("labelled rows", *methods)
    for size in (25, 50, 100, 200, 800):
        means = [
            np.mean([over_draws(case, m, size)[0][0] for case in cases]) for m in methods.values()
        ]
        print_row(size, *(f"{mean:.1f}" for mean in means))
    means = [
        np.mean([figures(case.repair(m, case.attributes)[0].after)[0] for case in cases])
        for m in methods.values()
    ]
    print_row("all", *(f"{mean:.1f}" for mean in means))


if __name__ == "__main__":
    budget(arguments(__doc__).data)
