"""What a training run gives back, and the record that it leaves in its folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.core.types import Value
from worstgroup.export.files import require_model_folder
from worstgroup.report.curves import seeds_page, seeds_table, seeds_words, training_page
from worstgroup.report.figures import Chart
from worstgroup.report.summary import Summary
from worstgroup.report.tables import Table
from worstgroup.results.audit import AuditResult
from worstgroup.results.base import Result
from worstgroup.storage.files import read_receipt, surviving

RECORD, REPORT = "training.json", "report.html"
FORMAT_VERSION = 1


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
    seeds : dict or None
        With `seeds`: the test figures of all `runs`, and their `mean` and sample `deviation`, as
        in `seeds["mean"]["worst_group_accuracy"]`. The other fields are of the last seed.
    """

    model: Any
    classes: tuple[Value, ...]
    test: AuditResult | None
    plan: dict[str, Any]
    stages: dict[str, dict[str, Any]]
    notes: tuple[str, ...]
    is_main_process: bool
    seeds: dict[str, Any] | None = None
    _seed_records: tuple[dict[str, Any], ...] = ()

    def _findings(self) -> object:
        return {
            "format_version": FORMAT_VERSION,
            **self.plan,
            "classes": list(self.classes),
            "stages": self.stages,
            "test": self.test,
            "notes": list(self.notes),
        } | ({"seeds": self.seeds} if self.seeds else {})

    def to_frame(self) -> pl.DataFrame:
        epochs = [
            {
                "stage": name,
                "epoch": number,
                "loss": epoch["loss"],
                "worst_group_accuracy": epoch.get("merit"),
                "accuracy": epoch.get("accuracy"),
                "kept": number == stage["best_epoch"],
                "val_loss": epoch.get("val_loss"),
            }
            for name, stage in self.stages.items()
            for number, epoch in enumerate(stage["epochs"], start=1)
        ]
        return pl.DataFrame(epochs, infer_schema_length=None)

    def _chart(self) -> Chart:
        epochs = self.to_frame().filter(stage="model").rows(named=True)
        names = [f"epoch {each['epoch']}" + (" (kept)" if each["kept"] else "") for each in epochs]
        columns = {"all rows": "accuracy", self.plan["selection"]: "worst_group_accuracy"}
        series = {
            title: [(each[column], None, None) for each in epochs]
            for title, column in columns.items()
        }
        return Chart(names, series, "Accuracy on the 'val' rows")

    def summary(self) -> Summary:
        if self.seeds:
            return seeds_words(self.seeds)
        return self.test.summary() if self.test else Summary("No test rows", {})

    def tables(self) -> list[Table]:
        if self.seeds:
            headings, *lines = seeds_table(self.seeds)
            return [Table(headings, lines, printed=len(lines))]
        return self.test.tables() if self.test else []

    def _brief(self) -> str:
        return f"{self.plan['method']}. {self.summary().headline}"

    def _page(self) -> str:
        if self._seed_records:
            return seeds_page(self._seed_records)
        return training_page(self.to_dict(), self.test)


def require_place(
    out: Path, plan: dict[str, Any] | None = None, *, overwrite: bool = False
) -> None:
    """A finished model gives way only to the run that made it, once that `plan` is known."""
    require_model_folder(out, RECORD, overwrite=overwrite)
    if overwrite or plan is None or not (earlier := read_receipt(surviving(out) / RECORD)):
        return
    old, new = _deciding_weights(earlier), _deciding_weights(json.loads(json.dumps(plan)))
    if changed := [name for name, value in new.items() if old.get(name, value) != value]:
        raise InputError(
            f"{out} holds a finished model whose run differs in {', '.join(changed)}. Name a new "
            "folder, or replace it with --overwrite (overwrite=True in Python)."
        )


def _deciding_weights(plan: dict[str, Any]) -> dict[str, Any]:
    """Without what only the audit sees. `data` stands for the other rows."""
    seen = plan.get("attributes_seen", {}) | {"audit": None}
    return plan | {"attributes_seen": seen, "rows": None, "test_data": None}
