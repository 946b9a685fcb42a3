"""A column's role decides its type, and test rows have no say."""

import json
import pickle
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.inputs.layouts.sources import open_source
from worstgroup.inputs.read import read
from worstgroup.inputs.roles import Roles

N = 600
RNG = np.random.default_rng(0)
Y, X = RNG.integers(2, size=N), RNG.normal(size=N)
TABLE = pl.DataFrame(
    {
        "y": Y,
        "p": (Y + X - 0.5).round(4),
        "x": X.round(4),
        "visits": RNG.integers(1, 9, size=N).astype(str),
        "split": np.repeat(["val", "test"], [400, 200]),
    }
)
REPAIR = "repair t.csv --label y --scores p --method marla"
TWINS = [
    ("3.1", "3.10"),
    ("7", "007"),
    ("1000", "1E3"),
    ("1,2", "1,20"),
    ("9" * 20, "9" * 19 + "8"),
]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_json(line):
    return json.loads(run(f"{line} --json").stdout)


def with_cell(table, name, row, text):
    return table.with_columns(table[name].cast(pl.String).scatter(row, text))


def read_text(path):
    return pl.read_csv(path, infer_schema=False) if ".csv" in path else pl.read_parquet(path)


@pytest.mark.parametrize("twins", TWINS)
@pytest.mark.parametrize("file", ["t.csv", "t.xlsx", "t.jsonl"])
def test_names_that_are_one_number_stay_two_groups(twins, file):
    table = TABLE.with_columns(v=np.resize(twins, N))
    writers = {"t.csv": table.write_csv, "t.xlsx": table.write_excel, "t.jsonl": table.write_ndjson}
    writers[file](file)
    found = run_json(f"audit {file} --label y --scores p --attributes v --no-by-class")
    assert {str(group["attributes"]["v"]) for group in found["groups"]} == set(twins)


@pytest.mark.parametrize("twins", TWINS)
def test_names_that_are_one_number_stay_two_classes(twins):
    labels = np.array(twins)[Y]
    pl.DataFrame({"y": labels, "guess": [twins[0]] * N}).write_csv("t.csv")
    found = run_json("audit t.csv --label y --predictions guess")
    assert found["accuracy"] == np.mean(Y == 0)


@pytest.mark.parametrize("twins", [("-3.1", "-3.10"), ("1.5", "01.5"), ("$5", "€5")])
def test_a_sign_or_a_leading_zero_does_not_hide_a_difference(twins):
    TABLE.with_columns(v=np.resize(twins, N)).write_csv("t.csv")
    assert set(read("t.csv", Roles("y", attributes="v")).attributes["v"].values) == set(twins)


def test_none_among_numbered_names_is_not_blanked_in_silence():
    with_cell(TABLE, "visits", 1, "none").write_csv("t.csv")
    result = run("audit t.csv --label y --scores p --attributes visits")
    assert "line 3: 'visits' holds 'none'" in result.stderr


def test_names_kept_apart_are_reported_and_whole_numbers_with_a_point_are_not_split():
    TABLE.with_columns(a=np.resize(["3.1", "3.10"], N), b=np.resize(["1", "1.0"], N)).write_csv(
        "t.csv"
    )
    result = run("audit t.csv --label y --scores p --attributes a,b --no-by-class --json")
    assert "'3.1', '3.10' are kept apart" in result.stderr
    assert len(json.loads(result.stdout)["groups"]) == 2


def test_discovery_and_networks_keep_versions_and_ids():
    ids = [f"{i + 1}E3" for i in range(N)]
    TABLE.with_columns(v=np.resize(["3.1", "3.10"], N), id=pl.Series(ids)).write_csv("t.csv")
    searched = read("t.csv", Roles("y", scores="p")).searched
    for rows in (searched, open_source("t.csv").rows):
        assert (set(rows["v"]), rows["id"].to_list()) == ({"3.1", "3.10"}, ids)


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        (["31/01/2024", "01/02/2024"], ["2024-01-31", "2024-02-01"]),
        (["1/31/2024", "1/2/2024"], ["2024-01-31", "2024-01-02"]),
        (["Jan 31, 2024", "Feb 1, 2024"], ["2024-01-31", "2024-02-01"]),
    ],
)
def test_discovery_gets_dates_in_one_spelling(dates, expected):
    TABLE.with_columns(day=np.resize(dates, N)).write_csv("t.csv")
    rows = read("t.csv", Roles("y", scores="p")).searched
    assert rows["day"].head(2).to_list() == expected


def test_dates_that_read_two_ways_are_not_guessed():
    TABLE.with_columns(day=np.resize(["01/02/2024", "03/04/2024"], N)).write_csv("t.csv")
    with pytest.warns(wg.WorstGroupWarning, match="which number is the month"):
        rows = read("t.csv", Roles("y", scores="p")).searched
    assert rows["day"][0] == "01/02/2024"


def test_scores_and_binned_attributes_are_numbers_however_they_are_padded():
    padded = TABLE.with_columns(pl.col("visits").str.zfill(2))
    padded.write_csv("t.csv")
    scores = read("t.csv", Roles("y", scores="visits")).values.scores
    assert scores["visits"].equals(TABLE["visits"].cast(int))
    found = run_json("audit t.csv --label y --scores p --attributes visits --bin visits=5,")
    assert len(found["groups"]) == 4
    with_cell(TABLE, "p", 3, "high").write_csv("t.csv")
    assert "line 5: 'p' holds 'high'" in run("audit t.csv --label y --scores p", 2).stderr


@pytest.mark.parametrize(
    ("role", "has_split"), [("", False), ("--attributes visits --method group-balanced", True)]
)
def test_a_test_rows_cell_cannot_change_the_model(role, has_split):
    table = TABLE if has_split else TABLE.drop("split")
    table.write_csv("t.csv")
    run(f"{REPAIR} {role} --out clean")
    clean = wg.load("clean")
    for cell in ["04", "many", "4.50", "4,5", "NA"]:
        with_cell(table, "visits", int(clean.rows["audit"][0]), cell).write_csv("t.csv")
        run(f"{REPAIR} {role} --out odd --overwrite")
        odd = wg.load("odd")
        np.testing.assert_array_equal(odd.correction.weight, clean.correction.weight, cell)


def test_a_name_that_only_test_rows_hold_is_its_own_group():
    TABLE.with_columns(v=np.repeat(["3.1", "3.10"], [500, 100])).write_csv("t.csv")
    found = run_json(f"{REPAIR} --audit-attributes v --no-by-class --out run")
    assert [group["size"] for group in found["after"]["groups"]] == [100, 100]


@pytest.mark.parametrize("is_pickled", [False, True])
def test_predict_reads_columns_as_they_were_fitted(is_pickled):
    table = TABLE.with_columns(code=np.where(X > 0, "12", "A1"))
    table.write_csv("t.csv")
    model = ""
    if is_pickled:
        columns = make_column_transformer((OneHotEncoder(), ["code"]), remainder="passthrough")
        fitted = make_pipeline(columns, LogisticRegression())
        fitted.fit(pd.read_csv("t.csv")[["code", "visits"]], Y)
        Path("m.pkl").write_bytes(pickle.dumps(fitted))
        model = "--model m.pkl --allow-pickle"
    run(f"repair t.csv --label y --method marla --out run {model or '--scores p'}")
    run(f"predict run t.csv --out all.csv {model}")
    # On their own, these rows' codes look like numbers and their numbers like codes.
    table.filter(X > 0).with_columns(pl.col("visits").str.zfill(2)).write_csv("new.csv")
    run(f"predict run new.csv --out new-out.csv {model}")
    expected = pl.read_csv("all.csv").filter(X > 0)["p_1"]
    np.testing.assert_allclose(pl.read_csv("new-out.csv")["p_1"], expected, atol=1e-6)


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("pattern", ["{}E3", "0{}", "1.{}"])
def test_ids_come_back_as_written(pattern, out):
    ids = [pattern.format(i + 1) for i in range(N)]
    TABLE.with_columns(id=pl.Series(ids)).write_csv("t.csv")
    run("repair t.csv --label y --scores p --id id --method threshold --out run")
    run(f"predict run t.csv --keep id --out {out}")
    assert read_text(out)["id"].to_list() == ids
