"""MARLA with no knowledge of the groups on the six tasks, under each solver."""

import numpy as np
from cases import SIX, arguments, figures, print_figures, print_header, six_tasks

from worstgroup.methods import MARLA


def main():
    cases = six_tasks(arguments(__doc__).data)
    print_header("", *SIX, "mean", "seconds in all")
    seconds = {}
    for solver in ("path", "descent"):
        runs = [[case.repair(MARLA(solver=solver)) for _ in range(2)] for case in cases]
        results = [pair[0][0] for pair in runs]
        seconds[solver] = np.array([min(took for _, took in pair) for pair in runs])
        if solver == "path":
            print_figures("base model", [figures(result.before) for result in results], "")
            print_figures("threshold shift", [figures(r.threshold_shift) for r in results], "")
        after = [figures(result.after) for result in results]
        print_figures(f"MARLA, {solver}", after, f"{seconds[solver].sum():.1f}")
    ratio = np.exp(np.log(seconds["descent"] / seconds["path"]).mean())
    print(f"\nA whole repair is {ratio:.1f}× faster with the path solver (geometric mean).")


if __name__ == "__main__":
    main()
