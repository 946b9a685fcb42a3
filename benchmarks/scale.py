"""Time and peak allocation on large synthetic stores, which are written to a temporary folder."""

import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from cases import figures, print_header, print_row

import worstgroup as wg
from worstgroup.core.correction import Head
from worstgroup.inputs.stores.store import write_store

SHARD_ROWS, GAMMAS = 50_000, 7


def make_store(folder, size, width, n_classes):
    """Each class has a centre, and the head is misled by a shift that 10% of the rows carry."""
    rng = np.random.default_rng(0)
    spread = (np.arange(1, width + 1) ** -0.5).astype(np.float32)
    centres = rng.standard_normal((n_classes, width), np.float32) * spread / 4
    labels, is_rare = rng.integers(n_classes, size=size), rng.random(size) < 0.1
    shift = 6 * (centres[0] - centres[1]) * (np.arange(width) % 2) / 4

    def shard(rows):
        noise = (
            rng.standard_normal((len(rows), width), np.float32)
            * spread
            * (1 if n_classes == 2 else 2)
        )
        return (centres[labels[rows]] + noise + np.outer(is_rare[rows], shift)).astype(np.float16)

    weight = centres / spread**2 / (1 if n_classes == 2 else 4)
    head = Head(weight, -(weight * centres).sum(axis=1) / 2)
    shards = map(shard, np.array_split(np.arange(size), max(size // SHARD_ROWS, 1)))
    write_store(folder, shards, pl.DataFrame({"label": labels, "rare": is_rare}), head)
    return wg.open_store(folder)


def floor(folder):
    """One read of the store, and one weighted Gram product for each γ."""
    start, rng = time.perf_counter(), np.random.default_rng(0)
    for path in sorted(folder.glob("features*.npy")):
        shard = np.load(path, mmap_mode="r")
        for first in range(0, len(shard), 10_000):
            block = shard[first : first + 10_000].astype(np.float32)
            for _ in range(GAMMAS):
                scaled = block * rng.random((len(block), 1), np.float32)
                scaled.T @ scaled
    return time.perf_counter() - start


def measure(size, width, n_classes, method="marla"):
    with tempfile.TemporaryDirectory() as scratch:
        store = make_store(folder := Path(scratch) / "store", size, width, n_classes)
        audited = "rare" if n_classes == 2 else None
        repair = partial(wg.repair, store, "label", audit_attributes=audited, method=method)
        # Tracing slows every allocation, so time and memory come from two runs.
        tracemalloc.start()
        repair()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        start = time.perf_counter()
        result = repair()
        seconds = time.perf_counter() - start
        least = f"{floor(folder):.1f}" if n_classes == 2 else ""
    worst = " → ".join("{:.1f} / {:.1f}".format(*figures(a)) for a in (result.before, result.after))
    print_row(
        f"{size:,} × {width:,}", n_classes, f"{seconds:.1f}", least, f"{peak / 1e9:.2f}", worst
    )


if __name__ == "__main__":
    print_header(
        "float16 store", "classes", "MARLA, s", "floor, s", "peak GB", "worst group / plain"
    )
    measure(200_000, 512, 2)
    measure(2_000_000, 512, 2)
    measure(50_000, 2048, 1000)
