"""From what the user named as the model and the data to a network. Imported only with torch.

Fit, audit and save. Imported only with torch.
"""

import hashlib
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.columns import take_attributes
from worstgroup.core.errors import InputError
from worstgroup.core.groups import Grouping
from worstgroup.core.rows import Rows
from worstgroup.core.splits import Split
from worstgroup.core.types import Progress
from worstgroup.data.io.files import listed_files, surviving, write_receipt, writing_folder
from worstgroup.data.io.tables import as_polars
from worstgroup.data.layouts.sources import Source
from worstgroup.data.stores.store import Dataset
from worstgroup.data.validation.inputs import count_rows, loose_key, match_classes
from worstgroup.evaluation.audit import Auditor
from worstgroup.evaluation.score_metrics import Scores
from worstgroup.methods.contract import Scorer
from worstgroup.models.networks.features import digest
from worstgroup.models.networks.pretrained import outputs_of
from worstgroup.training import networks
from worstgroup.training.checkpoints import Checkpoints
from worstgroup.training.forward import open_devices
from worstgroup.training.loop import Trainer, Validation
from worstgroup.training.methods import Job, Recipe
from worstgroup.training.networks import Network
from worstgroup.training.settings import Settings
from worstgroup.workflow.audit import AuditResult
from worstgroup.workflow.files.arguments import Roles, feature_columns
from worstgroup.workflow.train.result import RECORD, TrainResult, require_place
from worstgroup.workflow.train.rows import TrainingRows, read_source

_OPTIONS = {
    "table": ("features", "ignore"),
    "text": ("text", "text_pair", "max_length", "allow_pickle"),
    "image": ("image", "allow_pickle"),
    "dataset": ("rows",),
}


@dataclass(frozen=True)
class Subject:
    """The model and its inputs, checked against each other but not yet loaded."""

    model: Any
    data: Any
    source: Source
    kind: str
    options: dict[str, Any]

    @classmethod
    def of(cls, model: Any, data: Any, **options: Any) -> "Subject":
        if isinstance(model, str | PathLike):
            columns = {name: options[name] for name in ("text", "text_pair", "image")}
            source = read_source(data, **columns)
            kind: str = source.kind
            if model == "mlp" and kind != "table":
                raise InputError(f"mlp reads tables. For {kind} input, name a Hugging Face model.")
            if model != "mlp" and kind == "table":
                raise InputError(
                    f"{model} needs text or images: name the column with --text or --image. For a "
                    "table of numbers and categories, the model is 'mlp'."
                )
        else:
            source, kind = _dataset_source(model, data, options["rows"]), "dataset"
        for name, value in options.items():
            if value is not None and name not in _OPTIONS[kind]:
                raise InputError(f"{name} has no effect on {kind} input. Leave it out.")
        if options["max_length"] is not None and options["max_length"] < 4:
            raise InputError(f"max_length is {options['max_length']}. Allow at least 4 tokens.")
        return cls(model, data, source, kind, options)

    @property
    def name(self) -> str:
        return type(self.model).__name__ if self.kind == "dataset" else str(self.model)

    def in_own_order(self, rows: TrainingRows) -> TrainingRows:
        """A module whose `id2label` names the classes is trained in that order."""
        names = outputs_of(self.model).names if self.kind == "dataset" else None
        classes = {loose_key(value): value for value in rows.labels.values}
        keys = [loose_key(name) for name in names or ()]
        if len(keys) != len(rows.labels.values) or set(keys) != classes.keys():
            return rows
        return replace(rows, labels=match_classes(rows.labels, [classes[key] for key in keys]))

    def network(self, rows: TrainingRows, roles: Roles, seed: int) -> networks.Network:
        classes = rows.labels.values
        if self.kind == "dataset":
            return networks.dataset_network(self.model, self.data)
        if self.kind == "table":
            table = pl.DataFrame(feature_columns(Dataset(self.source.rows), roles))
            return networks.table_network(table, rows.split.train, classes, seed)
        return networks.pretrained_network(
            self.name,
            self.source,
            classes,
            seed,
            max_length=self.options["max_length"],
            allow_pickle=bool(self.options["allow_pickle"]),
        )


def _dataset_source(model: Any, data: Any, rows: Any) -> Source:
    if not hasattr(model, "named_parameters"):
        raise InputError(
            f"model is a {type(model).__name__}. Pass a Hugging Face name or folder, 'mlp' or a "
            "torch.nn.Module."
        )
    is_table = isinstance(data, str | PathLike) or hasattr(data, "columns")
    if rows is None or is_table or not hasattr(data, "__getitem__"):
        raise InputError(
            "With a torch module, pass a dataset that can be indexed as data, and a frame of its "
            "labels, attributes and split as rows."
        )
    table, size = as_polars(rows, "rows"), count_rows(data, "data")
    if size != len(table):
        raise InputError(f"data has {size} items but rows has {len(table)}. Pass one row an item.")
    return Source(table, "table")


@dataclass(frozen=True)
class TrainingRun:
    """`asked` is whatever else of the user's request decides the weights."""

    network: Network
    rows: TrainingRows
    recipe: Recipe
    settings: Settings
    grouping: Grouping
    audit_grouping: Grouping
    scorer: Scorer
    asked: dict[str, Any]

    def execute(self, out: Path, progress: Progress, *, overwrite: bool) -> TrainResult:
        plan, job = self._plan(), self._job()
        trainer = self._trainer(out, progress)
        devices, checkpoints = trainer.devices, trainer.checkpoints
        trainer.require_classes(len(self.rows.labels.values), job.rows)
        # Not part of what resuming needs: a script may build its module afresh, at random.
        whole_plan = plan | {"starting_weights": digest(self.network.module.state_dict().values())}
        require_place(out, whole_plan, overwrite=overwrite)
        checkpoints.require_same(plan, overwrite=overwrite)
        devices.wait_for_everyone()
        if devices.is_main_process:
            checkpoints.start(plan)
        devices.wait_for_everyone()

        module = self.recipe.fit(trainer, job)
        test = self._audit(trainer, module)
        result = TrainResult(
            module.cpu(),
            self.rows.labels.values,
            test,
            whole_plan,
            trainer.stages,
            (*self.rows.notes, *job.notes),
            devices.is_main_process,
        )
        devices.wait_for_everyone()
        if devices.is_main_process:
            require_place(out, whole_plan, overwrite=overwrite)
            with writing_folder(out, listed_files(surviving(out) / RECORD)) as folder:
                self.network.save(module, self.rows.table, folder)
                write_receipt(folder / RECORD, result.to_dict())
            checkpoints.remove()
        devices.wait_for_everyone()
        return result

    def _trainer(self, out: Path, progress: Progress) -> Trainer:
        devices = open_devices()
        if self.settings.batch_size < 2 * devices.num_processes:
            raise InputError(
                f"{devices.num_processes} processes share each batch, so batch_size must be at "
                f"least {2 * devices.num_processes}."
            )
        checkpoints = Checkpoints(out.with_name(f"{out.name}.checkpoints"))
        shown = progress if devices.is_main_process else lambda *_: None
        return Trainer(self.network, self.settings, devices, checkpoints, shown)

    def _job(self) -> Job:
        labels, split = self.rows.labels, self.rows.split
        seen = np.concatenate([split.train, split.val])
        attributes = self.rows.attributes if self.recipe.fits_on_attributes else {}
        return Job(
            seen,
            labels.take(seen),
            take_attributes(attributes, seen),
            len(split.train),
            self.grouping,
            Validation(split.val, labels.codes[split.val], self.scorer),
        )

    def _audit(self, trainer: Trainer, module: Any) -> AuditResult | None:
        rows, split = self.rows, self.rows.split
        if not len(split.test):
            return None
        # The saved model is float32, so it is judged in float32.
        exact = replace(trainer, settings=replace(self.settings, bf16=False))
        logits = exact.logits(module, split.test).astype(np.float64)
        every = Rows.of(rows.labels, rows.audit_attributes, self.audit_grouping)
        judged = Auditor.of(every, Split(split.train, test=split.test))
        return AuditResult.of(judged.measure(logits.argmax(axis=1), Scores(logits)))

    def _plan(self) -> dict[str, Any]:
        """What a resumed run must share with the run that it goes on from."""
        rows = self.rows
        shapes = [(name, each.shape) for name, each in self.network.module.state_dict().items()]
        hashes = rows.table[rows.split.outside_test].hash_rows().to_numpy()
        return self.asked | {
            "options": asdict(self.recipe),
            "settings": asdict(self.settings),
            "grouping": asdict(self.grouping),
            "selection": self.scorer.name,
            "attributes_seen": {
                "fitting": list(rows.attributes) if self.recipe.fits_on_attributes else [],
                "selection": list(self.scorer.attributes),
                "audit": list(rows.audit_attributes),
            },
            "rows": {name: len(part) for name, part in rows.split._asdict().items()},
            "data": hashlib.sha256(hashes.tobytes()).hexdigest(),
            "architecture": hashlib.sha256(repr(shapes).encode()).hexdigest(),
        }
