"""The 28 labels of GoEmotions, from raw text to an export. Needs the torch extra.

MiniLM is frozen, and each label gets a logistic head. Each threshold is twice the label's share of
the training rows, and at most 0.5. The attribute is whether the text has a negation.
"""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from cases import arguments, print_header, print_row

import worstgroup as wg

ENCODER, SEEDS, ALONE = "sentence-transformers/all-MiniLM-L6-v2", range(3), slice(0, None, 7)
TRAIN = 20_480  # of the 43,410 training rows
SERVE = """
import json, sys
sys.modules["worstgroup"] = None
from classifier import Classifier
json.dump(Classifier().predict(json.load(sys.stdin)), sys.stdout)
"""


def timed(store, labels, threshold, seed):
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=wg.WorstGroupWarning):
        options = {"threshold": threshold, "attributes": "negation", "random_state": seed}
        result = wg.repair(store, labels, **options)
    return result, time.perf_counter() - start


def served(result, texts):
    with tempfile.TemporaryDirectory() as folder:
        result.export(Path(folder, "model"), to="transformers", allow_worse=True)
        options = {
            "cwd": Path(folder, "model"),
            "capture_output": True,
            "text": True,
            "check": True,
        }
        done = subprocess.run([sys.executable, "-c", SERVE], input=json.dumps(texts), **options)
    return np.array(json.loads(done.stdout))


def line(store, thresholds, seed):
    result, seconds = timed(store, list(thresholds), thresholds, seed)
    alone = np.mean([timed(store, k, thresholds[k], seed)[1] for k in list(thresholds)[ALONE]])
    audits = [(each.before, each.after) for each in result.values()]
    figures = 100 * np.mean([[[a.worst_group_value, a.accuracy] for a in two] for two in audits], 0)
    verdicts = [each.verdict for each in result.values()]
    counts = verdicts.count("improved"), verdicts.count("worse")
    return result, [*figures.ravel(), *counts, seconds, alone]


if __name__ == "__main__":
    table = pl.read_parquet(arguments(__doc__).data / "tables/goemotions.parquet")
    table = table.filter(
        (pl.col("split") != "train") | (pl.int_range(pl.len()).over("split") < TRAIN)
    )
    store = wg.embed(ENCODER, table, Path(tempfile.gettempdir(), "goemotions"), text="text")
    shares = store.rows.filter(split="train")[:, "admiration":"neutral"].mean().row(0, named=True)
    thresholds = {label: min(round(2 * share, 3), 0.5) for label, share in shares.items()}
    results, lines = zip(*(line(store, thresholds, seed) for seed in SEEDS), strict=True)
    old, old_plain, new, new_plain, *counts, seconds, alone = np.mean(lines, axis=0)
    print_header("Before", "After", "Improved", "Worse", "28 labels, s", "One label, s")
    figures = f"{old:.1f} / {old_plain:.1f}", f"{new:.1f} / {new_plain:.1f}"
    print_row(*figures, *(f"{each:.1f}" for each in (*counts, seconds, alone)))

    test = results[0][results[0].labels[0]].rows["audit"]
    texts = [text for (text,) in store.media.inputs(test)]
    differing = np.count_nonzero(served(results[0], texts) != results[0].predict(texts))
    print(f"\nThe export differs from predict in {differing} of {len(test) * len(thresholds):,}.")
