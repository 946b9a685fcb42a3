"""What attribute labels buy: all of them, a budget of them, or one attribute of two."""

import numpy as np
from cases import (
    SIX,
    arguments,
    figures,
    print_figures,
    print_header,
    print_row,
    six_tasks,
    stored_case,
)

from worstgroup.methods import SSA

DRAWS = range(3)


def complete(data):
    cases = six_tasks(data)
    print_header("complete knowledge", *SIX, "mean", "slowest task, s")
    for method in ("auto", "group-dro", "group-balanced", "dfr", "marla"):
        results, seconds = zip(
            *(case.repair(method, case.attributes) for case in cases), strict=True
        )
        print_figures(method, [figures(result.after) for result in results], f"{max(seconds):.1f}")


def over_draws(case, method, budget):
    """Mean figures and the longest time."""
    runs = [case.repair(method, case.few_attributes(budget, seed)) for seed in DRAWS]
    return np.mean([figures(result.after) for result, _ in runs], axis=0), max(s for _, s in runs)


def few(data):
    cases = six_tasks(data)
    print_header("200 labelled rows", *SIX, "mean", "slowest task, s")
    for method in ("auto", "ssa"):
        by_case, seconds = zip(*(over_draws(case, method, 200) for case in cases), strict=True)
        print_figures(method, by_case, f"{max(seconds):.1f}")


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


def partial(data):
    print_header("audited on", "known", "base model", "marla", "auto")
    for name, both in [("adult", ["sex", "race"]), ("gusto", ["age_75plus", "sex"])]:
        case = stored_case(data, name, both)
        for known in ([], both[:1], both[1:], both):
            visible = case.attributes.select(known) if known else None
            results = [case.repair(method, visible)[0] for method in ("marla", "auto")]
            audits = [results[0].before, *(result.after for result in results)]
            cells = ("{:.1f} / {:.1f}".format(*figures(audit)) for audit in audits)
            print_row(f"{name}: class × {' × '.join(both)}", ", ".join(known) or "nothing", *cells)


PARTS = {part.__name__: part for part in (complete, few, budget, partial)}

if __name__ == "__main__":
    given = arguments(__doc__, PARTS)
    for part in given.only:
        PARTS[part](given.data)
