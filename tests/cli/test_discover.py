import json
import shlex

import numpy as np
import polars as pl
import pytest
from synthetic import spurious, write_store
from typer.testing import CliRunner

from worstgroup.cli.app import app

PROBLEM = spurious(1800)


def run(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_json(line):
    return json.loads(run(f"{line} --json").stdout)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_store(PROBLEM, tmp_path / "store")
    pl.DataFrame(
        {
            "case id": [f"r{row}" for row in range(1800)],
            "label": PROBLEM.labels,
            "place": np.array(["[red]sea", "land"])[PROBLEM.place],
            "guess": PROBLEM.logits.argmax(axis=1),
            "s0": PROBLEM.logits[:, 0],
            "s1": PROBLEM.logits[:, 1],
        }
    ).write_csv("table.csv")


def test_rules_are_shown_as_typed_with_examples_by_id():
    shown = run("discover table.csv --label label --scores s0,s1 --id 'case id'").stdout
    assert "place = [red]sea" in shown
    assert "r" in shown.split("wrong:")[1][:60]


@pytest.mark.parametrize(
    "output", ["--scores s0,s1 --ignore guess", "--predictions guess --ignore s0,s1"]
)
def test_the_follow_up_command_repairs_a_table_on_rows_that_discovery_spared(output):
    found = run_json(f"discover table.csv --label label {output} --id 'case id' --out found.csv")
    spared = (pl.read_csv("found.csv")["split"] == "test").sum()
    assert found["search_rows"] + found["confirmation_rows"] == 1800 - spared < 1800
    repaired = run_json(found["next"].removeprefix("worstgroup "))
    assert any(found["slices"][0]["description"] in g["name"] for g in repaired["after"]["groups"])


def test_a_store_gives_clusters_or_rules():
    found = run_json("discover store --label label --out groups.csv")
    assert found["slices"][0]["traits"][0]["condition"].startswith("place = ")
    assert "cluster 1" in pl.read_csv("groups.csv")["slice"]
    assert "Rename one" in run("repair store --label label --groups table.csv --out run", 2).stderr
    assert "repair store --label label --groups groups.csv" in found["next"]
    assert run_json(found["next"].removeprefix("worstgroup "))["knowledge"] == "complete"
    rules = run_json("discover store --label label --rules")
    assert {piece["conditions"][0]["column"] for piece in rules["slices"]} == {"place"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--predictions or --scores"),
        ("--predictions guess --columns plaice", "Did you mean 'place'"),
        ("--predictions guess --columns guess", "given as predictions"),
        ("--predictions guess --columns place --ignore s0", "no effect"),
        ("--predictions guess --out table.csv", "destroy the input"),
    ],
)
def test_bad_input_exits_with_its_cause(options, message):
    assert message in run(f"discover table.csv --label label {options}", 2).stderr
