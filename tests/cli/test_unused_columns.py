import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from worstgroup.cli.app import app
from worstgroup.inputs.layouts.sources import open_source

MODEL = "t.csv --label y --scores p"
REPAIR = f"repair {MODEL} --method threshold --out run"


@pytest.fixture(autouse=True, params=["lost", "0,5", "5%"])
def table(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    weights = [request.param, *(f"{n}.5" for n in range(199))]
    columns = {"y": [0, 1] * 100, "p": rng.random(200), "x": rng.random(200), "kg": weights}
    columns["split"] = ["val"] * 140 + ["test"] * 60
    pl.DataFrame(columns).write_csv("t.csv")


def run(command):
    return CliRunner().invoke(app, command.split())


@pytest.mark.parametrize(
    "command", [f"audit {MODEL}", f"discover {MODEL} --id kg", f"{REPAIR} --features x"]
)
def test_a_slip_in_an_unused_column_is_no_obstacle(command):
    result = run(command)
    assert result.exit_code == 0, result.output
    assert "line" not in result.stderr


def test_predict_copies_an_unused_column_as_typed():
    assert run(f"{REPAIR} --ignore KG").exit_code == 0
    assert run("predict run t.csv --keep kg --out p.parquet").exit_code == 0
    assert pl.read_parquet("p.parquet")["kg"].equals(pl.read_csv("t.csv", infer_schema=False)["kg"])


@pytest.mark.parametrize(
    "command", [f"audit {MODEL} --attributes KG --bin kg=2", f"discover {MODEL}", REPAIR]
)
def test_a_slip_in_a_used_column_is_refused_with_its_line(command):
    result = run(command)
    assert result.exit_code == 2
    assert "t.csv, line" in result.stderr


def test_a_table_of_texts_keeps_a_doubtful_column_as_text():
    assert open_source("t.csv", text="y").rows["kg"].dtype == pl.String
