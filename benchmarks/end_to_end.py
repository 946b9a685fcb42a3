"""Each end-to-end method once, at its defaults: the residual MLP on Adult, grouped by sex."""

import tempfile
import time
from pathlib import Path

from cases import arguments, figures, print_header, print_row

import worstgroup as wg

METHODS = ("erm", "group-dro", "jtt", "ssa", "ssa-cnc")
LABEL, ATTRIBUTE = "income_gt_50k", "sex"


def report(name, audit, epoch, start):
    worst, plain = figures(audit)
    low, high = (100 * bound for bound in audit.worst_group_interval)
    seconds = f"{time.perf_counter() - start:.0f}"
    print_row(name, f"{worst:.1f}", f"{low:.1f} to {high:.1f}", f"{plain:.1f}", epoch, seconds)


def repair(folder):
    store = wg.open_store(folder)
    return wg.repair(
        store.features,
        store.rows[LABEL],
        head=store.head,
        attributes=store.rows.select(ATTRIBUTE),
        split=store.rows["split"],
        method=wg.methods.Auto(hedge=False),  # the trained methods aim at the named groups alone
    )


def main():
    table = arguments(__doc__).data / "tables" / "adult.parquet"
    print_header("Method", "Worst group", "95% interval", "Accuracy", "Epoch kept", "Seconds")
    with tempfile.TemporaryDirectory() as scratch:
        for method in METHODS:
            start, out = time.perf_counter(), Path(scratch, method)
            result = wg.train(
                "mlp", table, label=LABEL, attributes=ATTRIBUTE, method=method, out=out
            )
            report(f"`{method}`", result.test, result.stages["model"]["best_epoch"], start)
        start = time.perf_counter()
        report("`repair` of `erm`", repair(Path(scratch, "erm")).after, "", start)


if __name__ == "__main__":
    main()
