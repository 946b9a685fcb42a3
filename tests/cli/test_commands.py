import json
import pickle
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from synthetic import patients, spurious, worst_accuracy, write_store
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app

PROBLEM = spurious(900)
TEST = PROBLEM.rows("test")


def run(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_json(line):
    return json.loads(run(f"{line} --json").stdout)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_store(PROBLEM, tmp_path / "store")
    table = pl.read_parquet("store/rows.parquet").with_columns(
        guess=PROBLEM.logits.argmax(axis=1), s0=PROBLEM.logits[:, 0], s1=PROBLEM.logits[:, 1],
        x=PROBLEM.features[:, 0], y=PROBLEM.features[:, 2],
    )  # fmt: skip
    table.write_csv("table.csv")
    table.write_parquet("table.parquet")


@pytest.mark.parametrize(
    "source", ["store", "table.csv --predictions guess", "table.parquet --scores s0,s1"]
)
def test_audit_judges_the_test_rows_of_any_source(source):
    found = run_json(f"audit {source} --label label --attributes place")
    test = PROBLEM.take(TEST)
    predicted = test.logits.argmax(axis=1)
    assert found["accuracy"] == np.mean(predicted == test.labels)
    assert found["worst_group_accuracy"] == worst_accuracy(test.labels, predicted, test.place)
    assert (len(found["worst_group_interval"]), len(found["groups"])) == (2, 4)


def test_audit_bins_and_can_judge_all_rows():
    found = run_json("audit table.csv --label label --predictions guess --attributes x "
                     "--bin x=3 --no-by-class --split none")  # fmt: skip
    assert [group["size"] for group in found["groups"]] == [300] * 3


def test_a_stores_class_order_is_followed(tmp_path):
    weight, bias = PROBLEM.head
    swapped = replace(PROBLEM, head=(weight[::-1], bias[::-1]))
    write_store(swapped, tmp_path / "swapped", {"classes": "[1, 0]"})
    found, expected = (run_json(f"audit {name} --label label") for name in ("swapped", "store"))
    assert found["accuracy"] == expected["accuracy"]


def test_tables_show_names_literally():
    names = ["[bold]x[/bold]", "\x1b[2Jy"]
    pl.DataFrame({"y": [0, 1], "site": names}).write_parquet("odd.parquet")
    shown = run("audit odd.parquet --label y --predictions y --attributes site").stdout
    assert names[0] in shown
    assert names[1] not in shown


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("store", ""),
        ("store", "--option rank=2,3 --option gamma=4 --option class-balanced=true"),
        ("table.csv", "--scores s0,s1 --features x,y"),
        ("table.parquet", "--scores s0,s1 --ignore guess"),
        ("table.csv", "--scores s0,s1 --ignore guess,x,y"),
    ],
)
def test_predict_reproduces_the_repair_that_was_saved(data, options):
    found = run_json(
        f"repair {data} --label label --audit-attributes place --method marla --out run {options}"
    )
    assert (found["method"], found["knowledge"]) == ("marla", "none")
    assert found == wg.load("run").to_dict()
    run(f"predict run {data} --out out.csv --keep label")
    out = pl.read_csv("out.csv").filter(TEST)
    assert out.columns == ["label", "prediction", "p_0", "p_1"]
    assert (out["label"] == out["prediction"]).mean() == pytest.approx(found["after"]["accuracy"])


def test_a_table_with_no_model_gets_one_and_predicts_without_labels_or_attributes():
    table = patients()
    table.write_csv("patients.csv")
    shown = run("repair patients.csv --label outcome --attributes sex --method marla --out run")
    assert all(text in shown.stdout for text in ("No base model", "Who was failing", "95%"))
    table.select("ward", "dose", "age").write_csv("new.csv")
    run("predict run new.csv --out out.parquet")
    right = pl.read_parquet("out.parquet")["prediction"] == table["outcome"]
    assert right.filter(table["split"] == "test").mean() == wg.load("run").after.accuracy


@pytest.mark.parametrize("has_names", [True, False], ids=["fitted on a frame", "on an array"])
@pytest.mark.parametrize("kind", [LogisticRegression, HistGradientBoostingClassifier])
def test_a_pickled_model_is_loaded_only_when_allowed(kind, has_names, tmp_path):
    frame = pl.read_csv("table.csv").select("x", "y")
    features = frame if has_names else frame.to_numpy()
    model = kind(max_iter=15).fit(features, PROBLEM.labels)
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(model))
    line = "repair table.csv --label label --method marla --model model.pkl --out run"
    assert "--allow-pickle" in run(line, 2).stderr
    line += " --allow-pickle"
    assert "--features" in run(f"{line} --features x,y" if has_names else line, 2).stderr
    found = run_json(line if has_names else f"{line} --features x,y")
    assert found["before"]["accuracy"] == np.mean((model.predict(features) == PROBLEM.labels)[TEST])
    shown = run("predict run table.csv --model model.pkl --allow-pickle --out out.csv")
    assert "Warning" not in shown.stderr
    right = pl.read_csv("out.csv")["prediction"].to_numpy() == PROBLEM.labels
    assert right[TEST].mean() == found["after"]["accuracy"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("audit nowhere.csv --label label --predictions guess", "nowhere.csv"),
        ("audit table.csv --label lable --predictions guess", "Did you mean 'label'"),
        ("audit table.csv --label label", "--predictions or --scores"),
        ("audit table.csv --label label --predictions guess --attributes x", "--bin x=4"),
        ("audit . --label label", "not a feature store"),
        ("repair store --label label --out store", "holds other files"),
        ("repair store --label label --out run --features place", "no effect"),
        ("repair table.csv --label label --out run --features x --ignore y", "no effect"),
        ("repair table.csv --label label --out run --features label", "cannot be a feature"),
        ("repair store --label label --out run --method threshold --option rank=2", "'rank'"),
        ("repair store --label label --out run --method marla --option rank=low", "rank"),
        ("predict store table.csv --out out.csv", "not a saved run"),
        ("predict run table.csv --out table.csv", "would destroy"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(line, message, tmp_path):
    before = set(tmp_path.rglob("*"))
    result = run(f"{line} --json", 2)
    assert message in result.stderr
    assert not result.stdout
    assert set(tmp_path.rglob("*")) == before


def test_a_threshold_holds_from_audit_to_predict():
    points = np.round(500 + 40 * (PROBLEM.logits[:, 0] - PROBLEM.logits[:, 1]))
    pl.read_csv("table.csv").with_columns(points=points).write_csv("table.csv")
    given = "table.csv --label label --scores points --threshold 600 --positive 0"
    test = PROBLEM.rows("test")
    accuracy = np.mean(((points >= 600) == (PROBLEM.labels == 0))[test])
    assert run_json(f"audit {given}")["accuracy"] == pytest.approx(accuracy)
    result = run_json(f"repair {given} --features x,y --out run")
    assert result["before"]["accuracy"] == pytest.approx(accuracy)
    run("predict run table.csv --out new.csv")
    is_right = pl.read_csv("new.csv")["prediction"].to_numpy() == PROBLEM.labels
    assert result["after"]["accuracy"] == pytest.approx(is_right[test].mean())


def test_predict_keeps_a_column_that_was_added_to_its_output():
    run("repair store --label label --method threshold --out run")
    run("predict run store --keep place --out new.csv")
    pl.read_csv("new.csv").select(pl.lit("checked").alias("review"), pl.all()).write_csv("new.csv")
    assert "--overwrite" in run("predict run store --keep place --out new.csv", 2).stderr


def test_a_groups_file_adds_no_features_and_is_not_joined_out_of_order():
    table = pl.read_csv("table.csv").with_columns(case=pl.int_range(pl.len()) // 3)
    table.drop("place").write_csv("table.csv")
    more = table.select("place", site=pl.col("place") + 1, subject="case")
    line = "repair table.csv --label label --groups g.csv --attributes place --out run"
    line += " --scores s0,s1"
    more.reverse().write_csv("g.csv")
    assert "another order" in run(line, 2).stderr
    more.write_csv("g.csv")
    run(line)
    run("predict run table.csv --out new.csv")


def test_blank_labels_are_left_out_of_discovery_and_a_mark_for_them_is_warned_of():
    table, is_blank = pl.read_csv("table.csv").drop("split"), pl.int_range(pl.len()) < 5
    table.with_columns(pl.when(~is_blank).then("label")).write_csv("table.csv")
    assert "in 5 of" in run("discover table.csv --label label --scores s0,s1 --out s.csv").stdout
    Path("t.csv").write_text("y,guess\n" + "cat,cat\ndog,dog\n" * 5 + "NA,cat\n")
    assert "'NA' is read as a class" in run("audit t.csv --label y --predictions guess").stderr


def test_a_crash_is_no_failed_gate(monkeypatch):
    monkeypatch.setattr(wg, "audit", lambda *_, **__: 1 / 0)
    assert "ZeroDivisionError" in run("audit store --label label", 4).stderr


def test_a_closed_pipe_ends_quietly():
    program = "from worstgroup.cli.app import app; app()"
    line = [sys.executable, "-c", program, "audit", "store", "--label", "label"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_warnings_stay_out_of_the_json():
    pl.read_csv("table.csv").with_columns(site=pl.lit("?")).write_csv("marked.csv")
    result = run("audit marked.csv --label label --scores s0,s1 --attributes site --json")
    assert "'?' is read as a group" in result.stderr
    assert json.loads(result.stdout)["accuracy"] > 0.5


def test_the_demo_improves_a_real_model_far_more_than_a_threshold_does():
    found = run_json("demo")
    after, shifted = (found[name]["worst_group_accuracy"] for name in ("after", "threshold_shift"))
    assert found["verdict"] == "improved" and after > shifted + 0.1


def test_starting_the_program_imports_nothing_heavy():
    code = "import sys, worstgroup.cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "polars", "scipy", "sklearn", "torch"} & set(loaded)


def test_the_version_is_that_of_the_installed_package():
    assert run("--version").stdout == f"worstgroup {version('worstgroup')}\n"
