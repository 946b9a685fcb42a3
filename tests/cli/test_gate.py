import json
from pathlib import Path

import polars as pl
import pytest
from synthetic import patients
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app

AUDIT = "audit rows.csv --label label --predictions guess --attributes site"
GOOD = [(0, "a", 190, 200), (1, "a", 190, 200), (0, "b", 190, 200)]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def write(groups):
    rows = [
        (label, label if row < right else 1 - label, site)
        for label, site, right, size in groups
        for row in range(size)
    ]
    table = pl.DataFrame(rows, schema=["label", "guess", "site"], orient="row")
    table.write_csv("rows.csv")
    return table


@pytest.mark.parametrize(
    ("right", "size", "outcome", "status"),
    [
        (190, 200, "pass", 0),
        (100, 200, "fail", 1),
        (0, 5, "fail", 1),
        (162, 200, "too little evidence", 3),
        (158, 200, "too little evidence", 3),
        (3, 3, "too little evidence", 3),
        (0, 0, "too little evidence", 3),
    ],
)
def test_the_interval_decides_in_every_form(right, size, outcome, status):
    table = write([*GOOD, (1, "b", right, size)])
    gate = wg.audit(table["label"], table["guess"], table.select("site")).gate(0.8)
    assert (gate.outcome, bool(gate)) == (outcome, status == 0)
    assert status == 0 or "class 1, site = b" in gate.reason

    plain = run(f"{AUDIT} --min-worst-group 0.8")
    as_json = run(f"{AUDIT} --min-worst-group 0.8 --json --report page.html")
    assert plain.exit_code == as_json.exit_code == status
    assert json.loads(as_json.stdout)["gate"] == gate.to_dict()
    assert f"Gate: {outcome}" in plain.stdout
    assert f"Gate: {outcome}" in Path("page.html").read_text(encoding="utf-8")


def test_attributes_that_are_all_blank_do_not_pass():
    labels = [0, 1] * 100
    assert wg.audit(labels, labels, {"site": [None] * 200}).gate(0.8).outcome != "pass"


def test_a_few_blanks_do_not_block_a_pass():
    labels = [0, 1] * 100
    assert wg.audit(labels, labels, {"site": [None] + ["a"] * 199}).gate(0.8)


@pytest.mark.parametrize("minimum", ["80", "-0.1", "nan"])
def test_a_minimum_that_is_no_share_is_bad_input(minimum):
    write(GOOD)
    result = run(f"{AUDIT} --min-worst-group={minimum}")
    assert result.exit_code == 2
    assert "0.8 is 80%" in result.stderr


def test_the_report_cannot_replace_the_data():
    table = write(GOOD)
    assert run(f"{AUDIT} --report rows.csv").exit_code == 2
    assert pl.read_csv("rows.csv").equals(table)


def test_the_id_column_names_rows_and_is_no_feature():
    table = patients(400).with_columns(code=pl.format("00{}", pl.int_range(400)))
    table.write_csv("rows.csv")
    line = "repair rows.csv --label outcome --method threshold --id code --show-rows --out run"
    assert str(Path("run/report.html")) in run(line).stderr
    assert {row.id for row in wg.load("run").heaviest_rows} <= set(table["code"])
    assert '"code"' not in Path("run/run.json").read_text(encoding="utf-8")
    assert "cannot be a feature" in run(f"{line} --features age,code").stderr
