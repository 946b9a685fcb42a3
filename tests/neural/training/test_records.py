"""What a researcher reads of a run: its log, curves, trackers and seeds, and its recipe."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from planted import planted_table
from sklearn.metrics import log_loss
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.results.train import TrainResult

pytest.importorskip("transformers")
torch = pytest.importorskip("torch")
nn = torch.nn
tracking = pytest.importorskip("accelerate.tracking")
recipes = pytest.importorskip("worstgroup.jobs.train.recipe")

TABLE = planted_table()[::8]
BRIEF = {"label": "y", "attributes": "a", "epochs": 2}


def test_a_tracker_gets_each_epoch_and_the_report_draws_it(tmp_path):
    class Kept(tracking.GeneralTracker):
        name, requires_logging_directory, tracker = "kept", False, None

        def store_init_configuration(self, values):
            logged["settings"] = values

        def log(self, values, step=None, **_):
            logged[step] = values

    logged = {}
    result = wg.train("mlp", TABLE, out=tmp_path / "model", log_with=Kept(), **BRIEF)
    frame = result.to_frame()
    assert logged.pop("settings")["epochs"] == 2
    assert [logged[step]["model/loss"] for step in (1, 2)] == frame["loss"].to_list()

    model, val = wg.load_mlp(tmp_path / "model"), TABLE.filter(split="val")
    leads = np.diff(model.head(model.features(val)))[:, 0]
    expected = log_loss(val["y"], 1 / (1 + np.exp(-leads)))
    assert frame.filter("kept")["val_loss"].item() == pytest.approx(expected, abs=1e-5)
    assert (tmp_path / "model/report.html").read_text().count("<svg") == 2
    with pytest.raises(wg.InputError, match="Did you mean 'tensorboard'"):
        wg.train("mlp", TABLE, out=tmp_path / "other", log_with="tensorbord", **BRIEF)


def test_seeds_are_the_runs_of_each_seed_and_are_not_trained_twice(tmp_path):
    TABLE.write_csv(tmp_path / "rows.csv")
    (tmp_path / "own.toml").write_text('label = "y"\nattributes = "a"\nepochs = 9\nseeds = 2')
    line = ["train", "mlp", tmp_path / "rows.csv", "--recipe", tmp_path / "own.toml", "--json"]
    line = [*map(str, line), "--epochs", "2", "--seed", "4", "--out", str(tmp_path / "runs")]
    first, again = (CliRunner().invoke(app, line, catch_exceptions=False) for _ in range(2))
    assert first.stderr.count("model, epoch 2 of 2: loss") == 2
    assert "Seed 4 (1 of 2) is finished" in again.stderr
    assert again.stdout == first.stdout

    alone = [
        wg.train("mlp", tmp_path / "rows.csv", out=tmp_path / str(seed), random_state=seed, **BRIEF)
        for seed in (4, 5)
    ]
    accuracies, seeds = [each.test.accuracy for each in alone], json.loads(first.stdout)["seeds"]
    assert seeds["mean"]["accuracy"] == pytest.approx(np.mean(accuracies))
    assert seeds["deviation"]["accuracy"] == pytest.approx(np.std(accuracies, ddof=1))
    assert json.loads((tmp_path / "runs/seeds.json").read_text())["runs"] == seeds["runs"]


@pytest.mark.parametrize("name", sorted(path.stem for path in recipes.SHIPPED.glob("*.toml")))
def test_each_shipped_recipe_is_read(name):
    assert recipes.read_recipe(name)["method"] == ("erm" if name.startswith("marla") else "ssa")


def test_a_recipe_lends_another_method_the_options_that_it_has(tmp_path):
    asked = {"recipe": "ssa-waterbirds", "method": "group-dro", **BRIEF}
    plan = wg.train("mlp", TABLE, out=tmp_path / "model", **asked).plan
    assert plan["options"] == {"step": 0.01, "adjustment": 2}
    assert (plan["settings"]["optimizer"], plan["settings"]["epochs"]) == ("sgd", 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "Did you mean 'epochs'"),
        ('epochs = "many"', "Expected `int"),
        ("allow_pickle = true", "allow_pickle"),
        ("epochs: 3", "line 1"),
        ('method = "jtt"\n[options]\nfolds = 2', "no option of jtt"),
    ],
)
def test_a_bad_recipe_is_named(text, message, tmp_path):
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(wg.InputError, match=message):
        wg.train("mlp", TABLE, out=tmp_path / "model", recipe=tmp_path / "own.toml")


def test_other_inputs_or_layers_are_another_run(tmp_path):
    class Net(nn.Sequential):
        def forward(self, x):
            return super().forward(x), x

    def train(activation, inputs):
        torch.manual_seed(0)
        module, items = Net(nn.Linear(2, 2), activation), [{"x": x, "id": 0} for x in inputs]
        wg.train(module, items, rows={"y": [0, 1] * 30}, label="y", epochs=1, out=tmp_path / "m")

    inputs = torch.randn(60, 2)
    train(nn.Tanh(), inputs)
    train(nn.Tanh(), inputs)
    with pytest.raises(wg.InputError, match="differs in layers"):
        train(nn.ReLU(), inputs)
    with pytest.raises(wg.InputError, match="differs in samples"):
        train(nn.Tanh(), 2 * inputs)


def test_every_option_is_a_flag_and_is_documented():
    shown = CliRunner().invoke(app, ["train", "--help"]).stdout
    for name in recipes.Recipe.__annotations__:
        assert f"--{name.replace('_', '-').removesuffix('s')}" in shown
        assert re.search(rf"^ *(\w+, )*{name}(,| :|$)", wg.train.__doc__, re.MULTILINE)


def test_a_folder_of_version_1_gives_its_record():
    folder = Path(__file__).parents[2] / "saved/networks/trained"
    runs = tuple(TrainResult.read(folder / f"seed-{seed}") for seed in (0, 1))
    stored = json.loads((folder / "seeds.json").read_text())
    assert replace(runs[-1], runs=runs).seeds | {"format_version": 1} == stored
    (epoch,) = json.loads((folder / "seed-0/training.json").read_text())["stages"]["model"][
        "epochs"
    ]
    assert runs[0].to_frame()["worst_group_accuracy", "accuracy"].row(0) == (
        epoch["merit"],
        epoch["accuracy"],
    )
