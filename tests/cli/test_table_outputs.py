"""A table that a command writes replaces only one with the same header."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from synthetic import spurious, write_store
from typer.testing import CliRunner

from worstgroup.cli.app import app

PROBLEM = spurious(600)
MODEL = "t.csv --label y --scores p"
COMMANDS = {
    "predict": "predict run t.csv --keep id --out",
    "discover": f"discover {MODEL} --id id --out",
    "spread": f"repair {MODEL} --id id --attributes place --method ssa --out other --spread-out",
}
MINE = [
    "notes",
    "id,slice\n1,thin\n",
    "id,prediction,p_no,p_yes\n1,1,0.8,0.2\n",
    "attribute,row,value\na,1,b\n",
]


def run(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = {
        "id": [f"r{row}" for row in range(600)],
        "y": PROBLEM.labels,
        "p": np.diff(PROBLEM.logits)[:, 0],
        "x": PROBLEM.features[:, 0],
        "place": pl.Series(PROBLEM.place).scatter(range(0, 600, 2), None),
    }
    pl.DataFrame(columns).write_csv("t.csv")
    run(f"repair {MODEL} --id id --method threshold --out run")


@pytest.mark.parametrize("name", COMMANDS)
def test_another_file_is_replaced_only_on_request(name):
    for content in MINE:
        Path("mine.csv").write_text(content)
        assert "--overwrite" in run(f"{COMMANDS[name]} mine.csv", 2).stderr
        assert Path("mine.csv").read_text() == content
    run(f"{COMMANDS[name]} mine.csv --overwrite")
    assert len(pl.read_csv("mine.csv")) > 100


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
@pytest.mark.parametrize("name", COMMANDS)
def test_an_earlier_output_is_replaced_by_its_own_command_alone(name, suffix):
    run(f"{COMMANDS[name]} out.{suffix}")
    run(f"{COMMANDS[name]} out.{suffix}")
    for other in COMMANDS.keys() - {name}:
        assert "--overwrite" in run(f"{COMMANDS[other]} out.{suffix}", 2).stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_an_input_is_never_replaced(name):
    Path("link.csv").symlink_to("t.csv")
    for out in ("t.csv", "link.csv"):
        assert "destroy the input" in run(f"{COMMANDS[name]} {out} --overwrite", 2).stderr


def test_the_slices_of_a_store_can_be_sorted_and_still_be_joined(tmp_path):
    write_store(spurious(1800), tmp_path / "store")
    pl.read_parquet("store/rows.parquet").with_row_index("id").write_parquet("store/rows.parquet")
    run("discover store --label label --id id --out g.csv")
    line = "repair store --label label --groups g.csv --attributes slice --method dfr --out sliced"
    in_order = json.loads(run(f"{line} --json").stdout)["after"]
    pl.read_csv("g.csv").sort("slice").write_csv("g.csv")
    assert json.loads(run(f"{line} --json").stdout)["after"] == in_order
