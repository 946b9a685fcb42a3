"""Whether the exported SQL and ONNX decide as the repair does: XGBoost on diabetes130.

Exits with 1 if they differ on a test row that is no tie within rounding.
"""

import argparse
import math
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import polars as pl
from cases import print_header, print_row
from xgboost import XGBClassifier

import worstgroup as wg

TIE = 1e-5  # between the two classes' probabilities


def by_sql(path, table):
    with closing(sqlite3.connect(":memory:")) as database:
        database.create_function("ln", 1, math.log)  # some builds of SQLite lack it
        table.to_sql("t", database, index=False)
        query = f"SELECT {path.read_bytes().decode()} FROM t"
        return np.array([label for (label,) in database.execute(query)])


def by_onnx(path, table):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import InferenceSession

    session = InferenceSession(path)
    feed = {
        column.name: table[column.name].astype("string").fillna("").to_numpy(object)
        if column.type == "tensor(string)"
        else table[column.name].to_numpy(float)
        for column in session.get_inputs()
    }
    return session.run(["label"], feed)[0]


def main(data):
    rows = pl.read_parquet(data / "tables/diabetes130.parquet").to_dict(as_series=False)
    table = pd.DataFrame(rows).drop(columns=["readmitted", "encounter_id"])
    labels, patients = table.pop("readmit_30"), table.pop("patient_nbr")
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    is_training = np.random.default_rng(0).random(patients.nunique()) < 0.5
    is_training = is_training[patients.factorize()[0]]
    model = XGBClassifier(max_depth=4, learning_rate=0.1, enable_categorical=True, n_jobs=2)
    model.fit(table[is_training], labels[is_training])
    table, labels, patients = (part[~is_training] for part in (table, labels, patients))
    scores = model.predict_proba(table)[:, 1]
    known = {"ids": patients, "attributes": table[["race"]]}

    print_header("Repair", "Weights", "Format", "kB", "Test rows", "Changed", "Ties", "Differ", "s")
    wrong = 0
    for name, base in {
        "model=": {"model": model},
        "model=, marla": {"model": model, "method": "marla"},
        "logits=, threshold=0.15": {"logits": scores, "threshold": 0.15},
    }.items():
        result = wg.repair(table, labels, **known, **base)
        test = table.assign(base_score=scores.astype(float)).iloc[result.rows["audit"]]
        chances = result.predict_proba(test, test["base_score"] if "logits" in base else None)
        expected, is_tie = chances.argmax(axis=1), np.ptp(chances, axis=1) < TIE
        changed = (expected != (test["base_score"] >= base.get("threshold", 0.5))).sum()
        weights = np.count_nonzero(np.diff(result.correction.weight, axis=0))
        with TemporaryDirectory() as folder:
            result.save(f"{folder}/run")
            for to, serve in (("sql", by_sql), ("onnx", by_onnx)):
                wg.load(f"{folder}/run").export(path := Path(folder, f"repair.{to}"), to)
                start = time.perf_counter()
                differs = serve(path, test) != expected
                took, size = time.perf_counter() - start, path.stat().st_size // 1000
                counts = (len(test), changed, is_tie.sum(), differs.sum())
                print_row(name, str(weights), to, str(size), *map(str, counts), f"{took:.1f}")
                wrong += (differs & ~is_tie).sum()
    return int(wrong > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds tables/")
    raise SystemExit(main(parser.parse_args().data))
