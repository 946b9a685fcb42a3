"""Large and lopsided inputs, each in its own process under an 8 GB cap on its address space."""

import argparse
import io
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from cases import print_header, print_row
from scipy import sparse

import worstgroup as wg
from worstgroup.cli.app import app

CAP = 8 << 30


def command(*words):
    def run():
        if status := app([*map(str, words), "--json"], standalone_mode=False):
            raise wg.InputError(f"exit status {status}")

    return run


def many_classes(rng, _, n_rows, n_classes=1000):
    labels = rng.integers(n_classes, size=n_rows)
    logits = rng.standard_normal((n_rows, n_classes), dtype=np.float32)
    logits[np.arange(n_rows), labels] += 4
    return lambda: wg.audit(labels, logits, {"site": rng.integers(2, size=n_rows)})


def most_classes(rng, _):
    labels = rng.integers(20_000, size=400_000)
    return lambda: wg.audit(labels, np.where(rng.random(len(labels)) < 0.8, labels, labels[::-1]))


def text_columns(rng, _, n_rows=400_000):
    words = pl.Series([f"value {number}" for number in range(60)])
    table = pl.DataFrame({f"c{j}": words.gather(rng.integers(60, size=n_rows)) for j in range(50)})
    labels = rng.integers(2, size=n_rows)
    return lambda: wg.repair(table, labels, logits=2 * labels - 1 + rng.normal(size=n_rows))


def wide_sparse(rng, _, n_rows=20_000, width=100_000):
    rows, labels = np.arange(n_rows).repeat(30), rng.integers(2, size=n_rows)
    words = (width * rng.random(len(rows)) ** 4).astype(int)
    features = sparse.csr_array((np.ones(len(rows)), (rows, words)), shape=(n_rows, width))
    return lambda: wg.repair(features, labels, logits=2 * labels - 1 + rng.normal(size=n_rows))


def large_csv(rng, folder, n_rows=1_500_000, *flags):
    numbers = {f"x{j}": rng.normal(size=n_rows).round(5) for j in range(8)}
    labels, site = rng.integers(2, size=n_rows), rng.choice(["north", "south"], size=n_rows)
    table = pl.DataFrame({"y": labels, "p": rng.random(n_rows).round(6), "site": site, **numbers})
    table.write_csv(path := folder / "rows.csv")
    flags = flags or ("--attributes", "site")
    return command("audit", path, "--label", "y", "--scores", "p", *flags)


def many_bins(rng, folder):
    return large_csv(rng, folder, 1000, "--attributes", "x0", "--bin", "x0=2000000000")


def named_scores(rng, folder, n_classes=5000):
    names = [f"p_{number}" for number in range(n_classes)]
    table = pl.DataFrame(rng.standard_normal((2000, n_classes), dtype=np.float32), names)
    table.with_columns(y=rng.integers(n_classes, size=2000)).write_parquet(folder / "rows.parquet")
    return command("audit", folder / "rows.parquet", "--label", "y", "--scores", ",".join(names))


CASES = {
    "audit, 100,000 rows × 1,000 classes": partial(many_classes, n_rows=100_000),
    "audit, 500,000 rows × 1,000 classes": partial(many_classes, n_rows=500_000),
    "audit, 400,000 predictions of 20,000 classes": most_classes,
    "audit, 5,000 named score columns": named_scores,
    "audit, a CSV of 128 MB": large_csv,
    "audit, 2,000,000,000 bins": many_bins,
    "repair, 400,000 rows × 50 text columns": text_columns,
    "repair, 20,000 rows × 100,000 sparse columns": wide_sparse,
}


def measure(name):
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        job, outcome = CASES[name](np.random.default_rng(0), Path(folder)), "done"
        start = time.perf_counter()
        try:
            job()
        except wg.InputError as error:
            outcome = f"refused: {error}"
        seconds = time.perf_counter() - start
    return (
        f"{seconds:.1f}",
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f}",
        outcome,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="?", default="", help="run only cases named with these")
    words = parser.parse_args().words
    print_header("Case", "Seconds", "Peak GB, with the input", "Outcome")
    for name in (name for name in CASES if words in name):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print_row(name, *process.submit(measure, name).result())
