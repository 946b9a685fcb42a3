"""`compare` with every method on the six tasks."""

import numpy as np
from cases import SIX, arguments, print_figures, print_header, six_tasks

import worstgroup as wg
from worstgroup.methods.registry import METHODS


def main():
    cases = six_tasks(arguments(__doc__).data)
    for knowledge in ("none", "complete"):
        # With every attribute known, SSA has nothing to spread and is Group DRO. wide.py has auto.
        methods = [name for name in METHODS if name not in ("ssa", "auto")]
        tables = [
            wg.compare(
                case.features,
                case.labels,
                logits=case.logits,
                attributes=case.attributes,
                split=case.split,
                methods=methods,
                knowledge=knowledge,
                seeds=1,
            ).lines
            for case in cases
        ]
        print_header(f"knowledge {knowledge}", *SIX, "mean")
        for lines in zip(*tables, strict=True):
            pairs = [(line.worst_group_accuracy, line.accuracy) for line in lines]
            print_figures(lines[0].method, 100 * np.array(pairs))


if __name__ == "__main__":
    main()
