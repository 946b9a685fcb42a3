"""Each end-to-end method at its defaults, over seeds: the residual MLP on Adult, grouped by sex."""

import tempfile
import time
from pathlib import Path

import numpy as np
from cases import arguments, figures, print_header, print_row, spread

import worstgroup as wg

METHODS = ("erm", "jtt", "cnc", "group-dro", "ssa", "ssa-fixed", "ssa-cnc")
LABEL, ATTRIBUTE, SEEDS = "income_gt_50k", "sex", 3


def report(name, by_seed, start):
    """`by_seed` has each seed's worst-group and plain accuracy."""
    seconds = (time.perf_counter() - start) / SEEDS
    print_row(name, *map(spread, np.transpose(by_seed)), f"{seconds:.0f}")


def repair(folder):
    """With no limit on cost, since the trained methods have none."""
    return wg.repair(wg.open_store(folder), LABEL, attributes=ATTRIBUTE, max_accuracy_drop="any")


def main():
    given = arguments(__doc__, METHODS)
    table = given.data / "tables" / "adult.parquet"
    print_header("Method", "Worst group", "Accuracy", "Seconds a seed")
    with tempfile.TemporaryDirectory() as scratch:
        for method in given.only:
            start, out = time.perf_counter(), Path(scratch, method)
            roles = {"label": LABEL, "attributes": ATTRIBUTE}
            result = wg.train("mlp", table, method=method, seeds=SEEDS, out=out, **roles)
            runs = result.seeds["runs"]
            by_seed = [(100 * run["worst_group_accuracy"], 100 * run["accuracy"]) for run in runs]
            report(f"`{method}`", by_seed, start)
            if method == "erm":
                start = time.perf_counter()
                by_seed = [figures(repair(out / f"seed-{seed}").after) for seed in range(SEEDS)]
                report("`repair` of `erm`", by_seed, start)


if __name__ == "__main__":
    main()
