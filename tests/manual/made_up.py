"""Small tables and stores for several pages, with a failure that a repair clearly mends."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import synthetic
from scipy.special import expit


def scored(size=900, seed=0):
    """The score `p` relies on `hours`, which follows `sex`, which follows `y` in 85% of rows."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=size)
    is_male = np.where(rng.random(size) < 0.85, y, 1 - y)
    income, hours = rng.normal([2 * y - 1, 2 * is_male - 1], 0.4)
    columns = {"y": y, "p": expit(2 * income + 2.5 * hours), "sex": np.array(["f", "m"])[is_male]}
    return pl.DataFrame(columns | {"income": income, "hours": hours})


def store(name="store", size=900, label="label", attribute="site"):
    """Returns the store's rows."""
    folder = synthetic.write_store(synthetic.spurious(size), Path(name))
    rows = pl.read_parquet(folder / "rows.parquet").rename({"label": label, "place": attribute})
    rows.write_parquet(folder / "rows.parquet")
    return rows


def add_pictures(name, paths):
    """As `embed` records them, though here many rows share one picture."""
    folder = Path(name).resolve()
    rows = pl.read_parquet(folder / "rows.parquet")
    pictures = pl.Series("picture", np.resize(paths, len(rows)))
    rows.with_columns(pictures).write_parquet(folder / "rows.parquet")
    record = {"format": "worstgroup-media", "version": 1, "kind": "image", "columns": ["picture"]}
    places = {"folder": str(Path.cwd()), "store": str(folder)}
    (folder / "media.json").write_text(json.dumps(record | places))


def texts(size, seed=0):
    """In the vocabulary of `tiny_networks`."""
    words = np.random.default_rng(seed).choice(list("abcdefgh"), (size, 8))
    return [" ".join(row) for row in words]


def answers_for(folder, truth):
    """The answers of a labeller who knows each row's `truth`, for the rows that are waiting."""
    sheet = pl.read_csv(Path(folder) / "answers.csv", infer_schema=False)
    ids = sheet.filter(pl.col("answer").is_null())["row_id"]
    return pl.DataFrame({"row_id": ids, "answer": [truth[int(i[1:].split("-")[0])] for i in ids]})
