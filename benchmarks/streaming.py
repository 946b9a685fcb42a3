"""An audit of a large Parquet log, beside one streaming count of it. Each has its own process."""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
from cases import print_header, print_row

_PART = 2_000_000
JOBS = {
    "count": "pl.scan_parquet(path).group_by('y', 'sex', 'race', pl.col('p') > 0.5).len()"
    ".collect(engine='streaming')",
    "audit": "audit(path, 'y', scores='p', attributes=['sex', 'race'])",
    "monitor": "monitor(path, 'y', scores='p', attributes=['sex', 'race'], period='month', "
    "baseline=2)",
}
_TIMED = """
import resource, sys, time
import polars as pl
from worstgroup import audit, monitor
path, start = sys.argv[1], time.perf_counter()
{}
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
"""


def write_log(folder, size):
    folder.mkdir(parents=True, exist_ok=True)
    for part in range(size // _PART):
        if not (file := folder / f"{part:03}.parquet").exists():
            rng = np.random.default_rng(part)
            p = rng.beta(2, 4, _PART)
            columns = {
                "id": part * _PART + np.arange(_PART),
                "month": np.arange(_PART) * 24 // _PART,
                "y": (rng.random(_PART) < p).astype(np.int8),
                "p": p,
                "sex": pl.Series(["f", "m"]).gather(rng.integers(2, size=_PART)),
                "race": pl.Series(list("abcde")).gather(rng.integers(5, size=_PART)),
                "amount": rng.lognormal(size=_PART),
            }
            pl.DataFrame(columns).write_parquet(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the logs, which take 4 GB")
    parser.add_argument("--millions", type=int, nargs="+", default=[2, 20, 200])
    parser.add_argument("--only", nargs="+", choices=list(JOBS), default=list(JOBS))
    given = parser.parse_args()
    print_header("Rows", *(f"{name}: seconds, peak GB" for name in given.only))
    for millions in given.millions:
        write_log(folder := given.work / f"log-{millions}", millions * 10**6)
        commands = ([sys.executable, "-c", _TIMED.format(JOBS[job]), folder] for job in given.only)
        found = (map(float, subprocess.check_output(each).split()) for each in commands)
        print_row(f"{millions} million", *("{:.1f}, {:.2f}".format(*each) for each in found))


if __name__ == "__main__":
    main()
