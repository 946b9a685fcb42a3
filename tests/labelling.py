"""A small table whose rows wait for a person, for the tests of the page and of answers."""

import numpy as np
import polars as pl

import worstgroup as wg

_rng = np.random.default_rng(0)
_labels = _rng.integers(2, size=600)
_signal = _labels + _rng.normal(size=600)
TABLE = pl.DataFrame(
    {"y": _labels, "a": _signal, "b": _rng.normal(size=600), "out": 2 * _signal - 1}
)


def start(folder, table=TABLE, **options):
    """One round of 12 rows."""
    first = {"attribute": "site", "values": ["u", "v"], "budget": 12, "purpose": "repair"}
    return again(folder, table, **first | options)


def again(folder, table=TABLE, **options):
    return wg.label(table, "y", logits="out", out=folder, **options)


def sheet(folder):
    return pl.read_csv(folder / "answers.csv", infer_schema=False)


def row_of(row_id):
    return int(row_id[1:].split("-")[0])


def given(labelled):
    return {each.row: each.value for each in labelled.answers if each.is_given}
