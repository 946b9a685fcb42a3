import copy
import json
import random

import numpy as np
import polars as pl
import pytest
from kinds import kinds, warns
from matplotlib.figure import Figure
from planted import QUICK, planted_table
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.jobs.train.job import load_mlp

torch = pytest.importorskip("torch")
pytest.importorskip("accelerate")
pytest.importorskip("transformers")

TABLE = planted_table()
BRIEF_SSA = {"folds": 2, "first_epochs": 1}


def fit(out, table=TABLE, **options):
    return wg.train("mlp", table, out=out, **(QUICK | options))


def same_weights(one, other):
    pairs = zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    return all(torch.equal(a, b) for a, b in pairs)


class Killed(Exception):
    pass


def kill_at(wanted, step):
    def progress(name, done, total):
        if name.startswith(f"Training {wanted}") and done == step:
            raise Killed

    return progress


@pytest.fixture(scope="module")
def erm(tmp_path_factory):
    out = tmp_path_factory.mktemp("erm") / "model"
    return fit(out), out


@pytest.mark.parametrize("method", ["group-dro", "jtt", "cnc", "ssa", "ssa-cnc"])
def test_each_method_raises_the_worst_group(method, erm, tmp_path):
    result = fit(tmp_path / "model", method=method)
    assert result.test.worst_group_accuracy > erm[0].test.worst_group_accuracy + 0.15


def test_erm_keeps_a_fifth_and_its_folder_is_a_store(erm, tmp_path):
    result, out = erm
    store = wg.open_store(out)
    assert (store.rows["split"] == "adapt").sum() == 0.2 * (TABLE["split"] == "train").sum()
    assert json.loads((out / "training.json").read_text())["format_version"] == 2
    assert [path.name for path in out.parent.iterdir()] == ["model"]
    test = TABLE.filter(split="test")
    assert np.mean(load_mlp(out).predict(test) == test["y"].to_numpy()) == result.test.accuracy

    words = ["--label", "y", "--attributes", "a", "--method", "dfr", "--json"]
    done = CliRunner().invoke(app, ["repair", str(out), *words, "--out", str(tmp_path / "run")])
    assert json.loads(done.stdout)["before"]["accuracy"] == result.test.accuracy


def test_the_result_lists_and_draws_its_epochs(tmp_path):
    result = fit(tmp_path / "model", TABLE[::10], method="jtt", options={"copies": 5}, epochs=2)
    frame, stage = result.to_frame(), result.stages["model"]
    assert frame.select("stage", "epoch").rows() == [("errors", 1), ("model", 1), ("model", 2)]
    assert frame.filter("kept")["epoch"].to_list() == [1, stage["best_epoch"]]
    worst = [epoch["val_worst_group_accuracy"] for epoch in stage["epochs"]]
    assert frame["worst_group_accuracy"].to_list() == [None, *worst]

    ax = Figure().subplots()
    assert result.plot(ax) is ax
    assert [line.get_label() for line in ax.lines] == ["all rows", "worst group"]
    np.testing.assert_allclose(ax.lines[1].get_xdata(), 100 * np.array(worst))
    assert ax.get_yticklabels()[stage["best_epoch"] - 1].get_text().endswith("(kept)")
    assert repr(result).startswith("<TrainResult: ")


@pytest.mark.parametrize(
    ("method", "stage", "optimizer"),
    [("group-dro", "model", "adamw"), ("jtt", "copies-4", "sgd"), ("ssa", "attributes-2", "adamw")],
)
def test_a_killed_run_resumes_to_the_same_weights(method, stage, optimizer, tmp_path, monkeypatch):
    options = {"method": method, "optimizer": optimizer, "epochs": 2, "batch_size": 128}
    options["table"] = TABLE[::4]
    options["options"] = {"ssa": {"folds": 2}, "jtt": {"copies": [0, 4]}}.get(method)
    whole = fit(tmp_path / "whole", **options)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("worstgroup.neural.training.loop.CHECKPOINT_SECONDS", 0)
        fit(tmp_path / "cut", **options, progress=kill_at(stage, 5))
    with pytest.raises(wg.InputError, match="unfinished run that differs in settings"):
        fit(tmp_path / "cut", **options, weight_decay=0.5)
    steps = []
    resumed = fit(tmp_path / "cut", **options, progress=lambda *step: steps.append(step))
    assert next(done for name, done, _ in steps if name.startswith("Training")) == 5
    assert same_weights(whole.model, resumed.model)
    assert whole.stages == resumed.stages
    assert kinds(set(resumed.notes) - set(whole.notes)) == ["resumed"]


def test_jtt_keeps_the_copies_that_do_best_on_val(tmp_path):
    quick = {"table": TABLE[::4], "method": "jtt", "epochs": 2}
    alone = [fit(tmp_path / str(n), **quick, options={"copies": n}) for n in (0, 9)]
    best = [
        max(epoch["val_worst_group_accuracy"] for epoch in each.stages["model"]["epochs"])
        for each in alone
    ]
    chosen = fit(tmp_path / "both", **quick, options={"copies": [0, 9]})
    assert best[0] != best[1]
    assert same_weights(chosen.model, alone[np.argmax(best)].model)


def test_a_fixed_threshold_accepts_what_is_above_it(tmp_path):
    def accepted(confidence):
        options = BRIEF_SSA | {"confidence": confidence}
        quick = {"method": "ssa-fixed", "options": options, "epochs": 1}
        result = fit(tmp_path / str(confidence), TABLE[::4], **quick)
        return result.stages["attributes-1"]["epochs"][0]["accepted_rows"]

    assert accepted(0.0) == 250  # every training row outside the fold
    assert accepted(0.999) == 0


def test_test_rows_cannot_influence_the_model(erm, tmp_path):
    is_test = pl.col("split") == "test"
    changed = TABLE.with_columns(
        pl.when(is_test).then(1 - pl.col(name)).otherwise(name).alias(name)
        for name in ("y", "a", "core")
    )
    assert same_weights(erm[0].model, fit(tmp_path / "model", changed).model)
    without = fit(tmp_path / "model", TABLE.filter(~is_test))
    assert without.test is None
    assert same_weights(erm[0].model, without.model)


def test_patience_stops_early_and_keeps_the_best_epoch(tmp_path):
    result = fit(tmp_path / "model", method="group-dro", epochs=30, patience=1)
    stage = result.stages["model"]
    assert len(stage["epochs"]) == stage["best_epoch"] + 1 < 30
    val = TABLE.filter(split="val")
    audit = wg.audit(val["y"], load_mlp(tmp_path / "model").predict(val), val["a"])
    assert audit.worst_group_accuracy == max(
        epoch["val_worst_group_accuracy"] for epoch in stage["epochs"]
    )


def test_a_module_and_global_random_state_are_left_alone(tmp_path):
    nn = torch.nn
    module = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(16, 2)
    )
    rows = TABLE[::10]
    dataset = torch.utils.data.TensorDataset(torch.randn(len(rows), 1, 4, 4), rows["y"].to_torch())

    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    original, before = copy.deepcopy(module), states()
    options = QUICK | {"method": "ssa-cnc", "options": BRIEF_SSA, "epochs": 1, "bf16": True}
    result = wg.train(module, dataset, rows=rows, out=tmp_path / "model", **options)
    assert states() == before
    assert same_weights(module, original) and not same_weights(module, result.model)

    module[-1] = nn.Linear(16, 3)
    with pytest.raises(wg.InputError, match="last layer with 2 outputs"):
        wg.train(module, dataset, rows=rows, out=tmp_path / "model", **QUICK)


def test_blank_attributes_and_a_pandas_frame(tmp_path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(TABLE[::4].drop("split").to_dict(as_series=False))
    frame["a"] = frame["a"].map({0: "land", 1: "water"}).where(frame.index % 2 == 0)
    result = fit(tmp_path / "model", frame, method="group-dro", epochs=1)
    assert len(result.stages["model"]["epochs"][0]["group_weights"]) == 6
    assert fit(tmp_path / "ssa", frame, method="ssa", options=BRIEF_SSA, epochs=1).test


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "group_dro"}, "Did you mean 'group-dro'"),
        ({"method": "ssa", "attributes": None}, "needs attributes"),
        ({"options": {"copies": 3}}, "no option of erm"),
        ({"method": "ssa", "options": {"folds": 1}}, "at least 2"),
        ({"max_length": 64}, "no effect"),
        ({"patience": 9}, "no effect"),
        ({"epochs": 0}, "at least 1"),
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"bf16": "no"}, "true or false"),
        ({"seeds": 0}, "at least 1"),
        ({"label": None}, "Name the column"),
        ({"attributes": TABLE["a"]}, "names of columns"),
        ({"optimizer": "sgd", "learning_rate": 1e30}, "lower the learning rate"),
    ],
)
def test_bad_input_is_named(options, message, tmp_path):
    with pytest.raises(wg.InputError, match=message):
        fit(tmp_path / "model", **options)


def test_other_files_are_never_replaced(tmp_path):
    for name in ("one", "two.checkpoints"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes.txt").touch()
        with pytest.raises(wg.InputError, match="holds other files"):
            fit(tmp_path / name.removesuffix(".checkpoints"))


def test_a_run_that_diverged_at_once_leaves_no_obstacle(tmp_path):
    with pytest.raises(wg.InputError, match="learning rate"):
        fit(tmp_path / "model", optimizer="sgd", learning_rate=1e30)
    assert fit(tmp_path / "model", TABLE[::10], epochs=1).test


def test_a_datasets_copies_stay_together_though_it_augments_them(tmp_path):
    class Jittered(torch.utils.data.TensorDataset):
        def __getitem__(self, row):
            return self.tensors[0][row] + torch.randn(3)

    origin = np.resize(np.arange(80), 240)
    items, rows = Jittered(torch.randn(80, 3)[origin]), {"y": origin % 2}
    wg.train(torch.nn.Linear(3, 2), items, rows=rows, label="y", epochs=1, out=tmp_path / "m")
    marks = pl.read_parquet(tmp_path / "m/rows.parquet")["split"].to_numpy().reshape(3, 80)
    assert (marks == marks[0]).all()


def test_a_subjects_rows_stay_together(tmp_path):
    table = TABLE[:600].drop("split").with_columns(person=pl.int_range(600) // 4)
    fit(tmp_path / "model", table, subjects="person", epochs=1)
    sides = wg.open_store(tmp_path / "model").rows.group_by("person").n_unique()["split"]
    assert sides.max() == 1
    assert "person" not in [each.name for each in load_mlp(tmp_path / "model").encoder.columns]


def test_a_launchers_settings_do_not_change_the_weights(tmp_path, monkeypatch):
    from accelerate.state import AcceleratorState

    brief = {"table": TABLE[::10], "epochs": 1, "optimizer": "sgd"}
    plain = fit(tmp_path / "plain", **brief)
    AcceleratorState._reset_state(reset_partial_state=True)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    monkeypatch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "4")
    assert same_weights(plain.model, fit(tmp_path / "launched", **brief).model)


def test_the_weights_are_as_readable_as_the_other_files(erm):
    assert len({path.stat().st_mode for path in erm[1].iterdir()}) == 1


def test_a_file_is_read_by_its_columns_roles(tmp_path):
    table = TABLE[::10].with_columns(kg=pl.lit("5%"), y=pl.format("{}.10", "y"))
    table.with_columns(table["kg"].scatter(0, "7")).write_csv(tmp_path / "t.csv")
    result = fit(tmp_path / "model", tmp_path / "t.csv", ignore="kg", epochs=1)
    assert result.classes == ("0.10", "1.10")
    assert set(wg.open_store(tmp_path / "model").rows["y"]) == set(result.classes)


def test_a_split_that_parts_copies_is_reported(tmp_path):
    train = TABLE.filter(split="train")[:200]
    with warns("split-parts-subjects"):
        fit(tmp_path / "m", pl.concat([train, train.with_columns(split=pl.lit("test"))]), epochs=1)
