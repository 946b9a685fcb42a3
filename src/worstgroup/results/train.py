"""What a training run gives back, and the record that it leaves in its folder."""

from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any, Self, TypedDict

import polars as pl

from worstgroup.core.notes import Note
from worstgroup.core.types import Value
from worstgroup.evaluation.formatting import percent
from worstgroup.neural.training.records import Plan, StageRecord
from worstgroup.report.curves import flat_settings, stage_curves
from worstgroup.report.figures import Chart
from worstgroup.report.metrics import Metrics, audit_metrics
from worstgroup.report.pages import render
from worstgroup.report.summary import Summary
from worstgroup.report.tables import Table
from worstgroup.results.audit import AuditResult
from worstgroup.results.base import Result
from worstgroup.storage.artifact import Artifact

RECORD, REPORT = "training.json", "report.html"
MODEL_FOLDER = Artifact("trained model", 2, ("model.safetensors*", "model-*-of-*.safetensors"))
SEEDS_FOLDER = Artifact("folder of seeds", 1)

_FIGURES = {
    "worst_group_accuracy": "Worst group",
    "accuracy": "Overall accuracy",
    "group_balanced_accuracy": "Group-balanced",
}


class Seeds(TypedDict):
    """Test figures by name, which are None with no test rows. One seed has no deviation."""

    runs: list[dict[str, Any]]
    mean: dict[str, float | None]
    deviation: dict[str, float | None]


class _Stored(Plan):
    classes: tuple[bool | int | float | str, ...]
    stages: dict[str, StageRecord]
    test: AuditResult | None
    notes: tuple[Note, ...]


@dataclass(frozen=True, repr=False)
class TrainResult(Result):
    """A trained model, with the record of its training.

    `to_dict` is what `training.json` holds, with any `seeds`. `to_frame` has a row for each epoch
    of each stage: `stage`, `epoch`, the training `loss`, `worst_group_accuracy`, `accuracy`, `kept`
    and `val_loss`. The accuracies, which `plot` draws, and `val_loss` are of the rows that chose
    the epoch, and null if none did. The groups are the selection rule's, so may be the classes.

    Attributes
    ----------
    model : torch.nn.Module
        The trained copy, on the CPU.
    classes : tuple
        The class of each of the model's outputs.
    test : AuditResult or None
        The audit of the test rows, if there are any.
    plan : dict
        What decided the weights: the method, its options, the settings and digests of the data.
    stages : dict
        The `epochs` and the `best_epoch` of each fit. The one kept is named 'model'.
    notes : tuple of str
        What was decided on the way, such as which rows were set aside.
    is_main_process : bool
        Among several processes, True in the one that saved the model.
    runs : tuple of TrainResult
        With `seeds`, each one's result without its model. The other fields are of the last seed.
    """

    model: Any
    classes: tuple[Value, ...]
    test: AuditResult | None
    plan: Plan
    stages: dict[str, StageRecord]
    notes: tuple[str, ...]
    is_main_process: bool = True
    runs: tuple["TrainResult", ...] = ()

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The record in a folder that `train` wrote. Its `model` is None."""
        with MODEL_FOLDER.reading(folder):
            file = folder / RECORD
            stored: Any = MODEL_FOLDER.decode(file, file.read_bytes(), _Stored)
        own = {name: stored.pop(name) for name in ("classes", "test", "stages", "notes")}
        return cls(None, plan=stored, **own)

    def write_record(self, folder: Path) -> None:
        """Write `training.json` and the report, into a folder that exists."""
        (folder / RECORD).write_bytes(MODEL_FOLDER.encode(self._findings()))
        (folder / REPORT).write_bytes(self._page().encode())

    @property
    def seeds(self) -> Seeds | None:
        """With `seeds`: the test figures of all `runs`, and their `mean` and sample `deviation`.

        An example is `seeds["mean"]["worst_group_accuracy"]`.
        """
        if not self.runs:
            return None
        runs: list[dict[str, Any]] = [
            {"seed": run.plan["settings"]["seed"], "best_epoch": run.stages["model"]["best_epoch"]}
            | {name: getattr(run.test, name, None) for name in _FIGURES}
            for run in self.runs
        ]
        known = {name: [run[name] for run in runs if run[name] is not None] for name in _FIGURES}
        means = {name: mean(each) if each else None for name, each in known.items()}
        deviations = {name: stdev(each) if len(each) > 1 else None for name, each in known.items()}
        return Seeds(runs=runs, mean=means, deviation=deviations)

    def summary(self) -> Summary:
        plan, stage = self.plan, self.stages["model"]
        trained = f"{plan['model']}, by {plan['method']}, on {plan['rows']['train']:,} rows."
        answers = {"What was trained": trained}
        if self.test and (seeds := self.seeds):
            worst, accuracy, _ = _mean_cells(seeds)
            answers["Take care"] = (
                "The deviation is over seeds, and is not an interval for new rows. Each seed's own "
                "report has those."
            )
            over = f"Over {len(self.runs)} seed{'s' * (len(self.runs) > 1)}"
            headline = f"{over}, right on {accuracy} of all rows, and on {worst} of the worst group"
            return Summary(headline, answers)
        chosen = f" with {stage['chosen']}" if "chosen" in stage else ""
        answers["What was kept"] = (
            f"Epoch {stage['best_epoch']} of {len(stage['epochs'])}{chosen}, the best by "
            f"{plan['selection']} on {plan['rows']['val']:,} 'val' rows."
        )
        audit = self.test.summary() if self.test else Summary("No test rows, so no audit", {})
        return Summary(audit.headline, answers | audit.answers, (*self.notes, *audit.notes))

    def tables(self) -> list[Table]:
        if not (seeds := self.seeds):
            return self.test.tables() if self.test else []
        rows = [
            [str(run["seed"]), str(run["best_epoch"]), *(percent(run[name]) for name in _FIGURES)]
            for run in seeds["runs"]
        ]
        rows.append(["Mean ± deviation", "", *_mean_cells(seeds)])
        return [Table(["Seed", "Epoch kept", *_FIGURES.values()], rows)]

    def _metrics(self) -> Metrics:
        if seeds := self.seeds:
            return [("mean", seeds["mean"].items()), ("deviation", seeds["deviation"].items())]
        return audit_metrics(self.test) if self.test else ()

    def to_frame(self) -> pl.DataFrame:
        epochs = [
            {
                "stage": name,
                "epoch": number,
                "loss": epoch["loss"],
                "worst_group_accuracy": epoch.get("val_worst_group_accuracy"),
                "accuracy": epoch.get("val_accuracy"),
                "kept": number == stage["best_epoch"],
                "val_loss": epoch.get("val_loss"),
            }
            for name, stage in self.stages.items()
            for number, epoch in enumerate(stage["epochs"], start=1)
        ]
        return pl.DataFrame(epochs, infer_schema_length=None)

    def _findings(self) -> object:
        own = {name: getattr(self, name) for name in ("classes", "stages", "test", "notes")}
        seeds = {"seeds": self.seeds} if self.runs else {}
        return {"format_version": MODEL_FOLDER.version, **self.plan, **own, **seeds}

    def _chart(self) -> Chart:
        epochs = self.to_frame().filter(stage="model").rows(named=True)
        names = [f"epoch {each['epoch']}" + (" (kept)" if each["kept"] else "") for each in epochs]
        columns = {"all rows": "accuracy", self.plan["selection"]: "worst_group_accuracy"}
        series = {
            title: [(each[column], None, None) for each in epochs]
            for title, column in columns.items()
        }
        return Chart(names, series, "Accuracy on the 'val' rows")

    def _page(self) -> str:
        settings, stages = flat_settings(self.plan), {"model": self.stages["model"]} | self.stages
        if self.runs:
            by_seed = {str(run.plan["settings"]["seed"]): run.stages["model"] for run in self.runs}
            settings["seed"] = ", ".join(by_seed)
            stages = {f"seed {seed}": stage for seed, stage in by_seed.items()}
        return render(
            "training.html",
            summary=self.summary(),
            test=None if self.runs else self.test,
            seeds=self.tables() if self.runs else (),
            curves={name: stage_curves(name, stage) for name, stage in stages.items()},
            settings=Table(["Setting", "Value"], [[k, str(v)] for k, v in settings.items()]),
        )


def _mean_cells(seeds: Seeds) -> list[str]:
    return [
        percent(seeds["mean"][name]) + ("" if deviation is None else f" ± {100 * deviation:.1f}")
        for name, deviation in seeds["deviation"].items()
    ]
