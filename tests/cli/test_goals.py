"""The goals that have flags of their own, and taking a point of a frontier."""

import json

import numpy as np
import polars as pl
import pytest
from risk_scores import clinic
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app

ROWS = clinic()
GIVEN = "rows.csv --label y --scores risk --threshold 0.2 --attributes age --positive called"


def run(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = {"y": np.where(ROWS.labels, "called", "left"), "risk": ROWS.risk, "age": ROWS.age}
    frame = pl.DataFrame(ROWS.features, list("abcd")).with_columns(**columns, split=ROWS.split)
    frame.write_csv("rows.csv")
    return frame


def test_a_ratio_is_repaired_to_and_another_point_is_taken_and_exported(table):
    repair = f"repair {GIVEN} --goal selection-rate --min-ratio 0.5 --max-accuracy-drop any"
    first = json.loads(run(f"{repair} --out run --json").stdout)
    assert first["selection"]["goal"]["min_ratio"] == 0.5
    last = len(first["selection"]["frontier"]) - 1
    taken = json.loads(run(f"{repair} --from run --point {last} --out other --json").stdout)
    test = table.filter(split="test")
    is_called = wg.load("other").predict(test) == "called"
    rates = [is_called[test["age"].to_numpy() == age].mean() for age in ("old", "young")]
    assert taken["after"]["limits"][0]["figure"] == pytest.approx(min(rates) / max(rates))
    assert min(rates) / max(rates) > first["after"]["limits"][0]["figure"] > 0.4
    run("export other --to sql --out model.sql")
    assert "go together" in run(f"{repair} --point 1 --out third", 2).output


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--goal selection-rate --gate", 1),
        ("--goal selection-rate --min-ratio 0.05", 0),
        ("--goal selection-rate --min-ratio 0.05 --min-ratio sensitivity=0.9", 1),
        ("--min-ratio selection-rate=0.05", 0),
        ("--min-ratio 0.05", 2),
        ("--goal false-positive-rate --max-worst-group 0.6", 0),
        ("--goal false-positive-rate --max-worst-group 0.1", 1),
        ("--goal false-positive-rate --min-worst-group 0.1", 2),
    ],
)
def test_an_audit_is_gated_on_them(flags, status):
    run(f"audit {GIVEN} {flags}", status)
