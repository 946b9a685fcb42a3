"""From what the user named to a network and its rows; then fit, audit and save. It needs torch."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from worstgroup.core.columns import Column
from worstgroup.core.errors import InputError, listing, require_choice
from worstgroup.core.groups import Grouping
from worstgroup.core.rows import Rows
from worstgroup.core.splits import Split, Splitter
from worstgroup.core.types import Ints, Progress, Value, no_progress
from worstgroup.evaluation.auditor import Auditor
from worstgroup.evaluation.score_metrics import Scores
from worstgroup.export.files import writing_model_folder
from worstgroup.inputs.arrays import (
    count_rows,
    loose_key,
    match_classes,
)
from worstgroup.inputs.data import Data
from worstgroup.inputs.layouts.sources import Source
from worstgroup.inputs.read import read
from worstgroup.inputs.roles import Roles
from worstgroup.inputs.subjects import shared_id_column
from worstgroup.inputs.tables.files import as_polars
from worstgroup.methods.contract import Scorer
from worstgroup.methods.registry import make_rule
from worstgroup.methods.selection.rules import default_rule
from worstgroup.models.network_outputs import outputs_of
from worstgroup.neural.embedding.rows import read_source
from worstgroup.neural.features import digest
from worstgroup.neural.loader import leaves
from worstgroup.neural.pretrained import load_pretrained
from worstgroup.neural.training.checkpoints import Checkpoints
from worstgroup.neural.training.loop import Trainer, open_devices
from worstgroup.neural.training.methods import TrainingMethod
from worstgroup.neural.training.networks import (
    Network,
    dataset_network,
    pretrained_network,
    table_network,
)
from worstgroup.neural.training.settings import Settings
from worstgroup.neural.training.tracking import announce, tracked
from worstgroup.report.curves import settings_of, training_page
from worstgroup.results.audit import AuditResult
from worstgroup.results.train import RECORD, REPORT, TrainResult, require_place
from worstgroup.storage.files import is_as_listed, read_receipt

_OPTIONS = {
    "table": ("features", "ignore"),
    "text": ("text", "text_pair", "max_length", "allow_pickle"),
    "image": ("image", "allow_pickle"),
    "dataset": ("rows",),
}
_SAMPLES = 8


@dataclass(frozen=True)
class TrainingInput:
    """The model and its inputs, checked against each other but not yet loaded."""

    model: Any
    data: Any
    source: Source
    kind: str
    options: dict[str, Any]

    @classmethod
    def of(cls, model: Any, data: Any, **options: Any) -> Self:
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

    def in_own_order(self, labels: Column) -> Column:
        """A module whose `id2label` names the classes is trained in that order."""
        names = outputs_of(self.model).names if self.kind == "dataset" else None
        classes = {loose_key(value): value for value in labels.values}
        keys = [loose_key(name) for name in names or ()]
        if len(keys) != len(labels.values) or set(keys) != classes.keys():
            return labels
        return match_classes(labels, [classes[key] for key in keys])

    def read(self, roles: Roles) -> Data:
        """Texts and image paths are what tells their rows apart."""
        table = self.source.rows
        if self.kind in ("text", "image"):
            roles = replace(roles, columns=pl.DataFrame({"input": map(str, self.source.inputs)}))
        elif self.kind == "dataset":  # its items are not read, so only ids can show its copies
            roles = replace(roles, columns=pl.DataFrame({"item": range(len(table))}))
        ids = None if self.kind == "table" else shared_id_column(table)
        return read(table, replace(roles, ids=ids))

    def network(self, classes: Sequence[Value], train: Ints, roles: Roles) -> Network:
        if self.kind == "dataset":
            return dataset_network(self.model, self.data)
        if self.kind == "table":
            table = pl.DataFrame(self.read(roles).features)
            return table_network(table, train, classes)
        max_length, allow_pickle = self.options["max_length"], bool(self.options["allow_pickle"])
        pretrained = load_pretrained(
            self.name, self.kind, classes, max_length=max_length, allow_pickle=allow_pickle
        )
        return pretrained_network(pretrained, self.source)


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
class TrainingRows:
    """Every row, with the attributes that are `known` to training and those that are `audited`.

    `table` is the user's, with the final `split`.
    """

    known: Rows
    audited: Rows
    table: pl.DataFrame
    split: Split
    notes: tuple[str, ...]

    def scorer(self, selection: str | None) -> Scorer:
        """A selection rule bound to the 'val' rows."""
        rows = self.known.take(self.split.val)
        if selection is None:
            return default_rule(rows).scorer(rows)
        require_choice("selection rule for training", selection, ("worst-class", "worst-group"))
        return make_rule(selection).scorer(rows)


def training_rows(
    trainee: TrainingInput,
    roles: Roles,
    groupings: Sequence[Grouping],
    adapt_share: float,
    seed: int,
) -> TrainingRows:
    """`groupings` are those of the known attributes and of the audited ones."""
    table = trainee.source.rows
    draw = partial(Splitter.for_training, adapt_share=adapt_share)
    data = trainee.read(roles).with_split(draw, np.random.default_rng(seed), None)
    labels, split = data.labels, data.parts
    classes = labels.take(split.train).values
    if len(classes) < 2 or not len(split.val):
        raise InputError(
            f"There are {len(split.train)} 'train' rows, of the classes [{listing(classes)}], and "
            f"{len(split.val)} 'val' rows. Training needs both, and two classes. Check the split."
        )
    labels = trainee.in_own_order(match_classes(labels, classes))
    others = table.drop(name for name in table.columns if name.strip().casefold() == "split")
    return TrainingRows(
        Rows.of(labels, data.attributes, groupings[0]),
        Rows.of(labels, data.audit_attributes, groupings[1], subjects=data.sampling.subjects),
        others.with_columns(split=pl.Series(split.marks(len(table)))),
        split,
        data.notes,
    )


@dataclass(frozen=True)
class TrainingRun:
    """`asked` is whatever else of the user's request decides the weights."""

    network: Network
    rows: TrainingRows
    method: TrainingMethod
    settings: Settings
    scorer: Scorer
    asked: dict[str, Any]
    trackers: Sequence[Any]

    def is_saved_in(self, out: Path) -> bool:
        """Whether `out` holds this very run, with its audit, as it was written."""
        plan = json.loads(json.dumps(self._whole_plan))
        return plan.items() <= read_receipt(out / RECORD).items() and is_as_listed(out / RECORD)

    def announce(self, message: str) -> None:
        announce(open_devices(), message)

    def execute(self, out: Path, progress: Progress, *, overwrite: bool) -> TrainResult:
        numbers, seen = self._seen_rows()
        trainer = self._trainer(self.network.take(numbers), out, progress)
        plan, devices, checkpoints = self._plan(), trainer.devices, trainer.checkpoints
        trainer.require_classes(seen.n_classes)
        require_place(out, self._whole_plan, overwrite=overwrite)
        checkpoints.require_same(plan, overwrite=overwrite)
        devices.wait_for_everyone()
        if devices.is_main_process:
            checkpoints.start(plan)
        devices.wait_for_everyone()

        with tracked(devices, settings_of(plan)):
            module = self.method.fit(trainer, seen, self.scorer)
        test = self._audit(trainer, module)
        result = TrainResult(
            module.cpu(),
            seen.classes,
            test,
            self._whole_plan,
            trainer.stages,
            (*self.rows.notes, *trainer.notes),
            devices.is_main_process,
        )
        devices.wait_for_everyone()
        if devices.is_main_process:
            require_place(out, self._whole_plan, overwrite=overwrite)
            with writing_model_folder(out, RECORD, record := result.to_dict()) as folder:
                self.network.save(module, self.rows.table, folder)
                (folder / REPORT).write_bytes(training_page(record, test).encode())
            checkpoints.remove()
        devices.wait_for_everyone()
        return result

    def _trainer(self, network: Network, out: Path, progress: Progress) -> Trainer:
        devices = open_devices(self.trackers, out.with_name(f"{out.name}.logs"))
        if self.settings.batch_size < 2 * devices.num_processes:
            raise InputError(
                f"{devices.num_processes} processes share each batch, so batch_size must be at "
                f"least {2 * devices.num_processes}."
            )
        checkpoints = Checkpoints(out.with_name(f"{out.name}.checkpoints"))
        shown = progress if devices.is_main_process else no_progress
        return Trainer(network, self.settings, devices, checkpoints, shown)

    def _seen_rows(self) -> tuple[Ints, Rows]:
        """The training rows and then the 'val' rows, which are all that a method is handed."""
        known, split = self.rows.known, self.rows.split
        numbers = np.concatenate([split.train, split.val])
        seen = known.take(numbers)
        attributes = seen.attributes if self.method.fits_on_attributes else {}
        return numbers, replace(seen, attributes=attributes, is_adapt=np.isin(numbers, split.train))

    def _audit(self, trainer: Trainer, module: Any) -> AuditResult | None:
        split = self.rows.split
        if not len(split.test):
            return None
        # The saved model is float32, so it is judged in float32.
        exact = replace(trainer, network=self.network, settings=replace(self.settings, bf16=False))
        logits = exact.logits(module, split.test).astype(np.float64)
        judged = Auditor.of(self.rows.audited, Split(split.train, test=split.test))
        return judged.measure(logits.argmax(axis=1), Scores(logits), into=AuditResult)

    @cached_property
    def _whole_plan(self) -> dict[str, Any]:
        """With what resuming does not need: a script may build its module afresh, at random."""
        return self._plan() | {
            "starting_weights": digest(self.network.module.state_dict().values()),
            "test_data": self._digest(self.rows.split.test),
        }

    def _digest(self, rows: Ints) -> str:
        return hashlib.sha256(self.rows.table[rows].hash_rows().to_numpy().tobytes()).hexdigest()

    def _plan(self) -> dict[str, Any]:
        """What a resumed run must share with the run that it goes on from."""
        rows, grouping = self.rows, self.rows.known.grouping
        shapes = [(name, each.shape) for name, each in self.network.module.state_dict().items()]
        return self.asked | {
            "options": {k: v for k, v in asdict(self.method).items() if v is not None},
            "settings": asdict(self.settings),
            "grouping": {"kind": grouping.kind, "by_class": grouping.by_class},
            "selection": self.scorer.name,
            "attributes_seen": {
                "fitting": list(rows.known.attributes) if self.method.fits_on_attributes else [],
                "selection": list(self.scorer.attributes),
                "audit": list(rows.audited.attributes),
            },
            "rows": {name: len(part) for name, part in rows.split._asdict().items()},
            "data": self._digest(rows.split.outside_test),
            "architecture": digest([shapes]),
            "layers": digest([re.sub(r"0x\w+", "", repr(self.network.module))]),
            "samples": self._samples,
        }

    @cached_property
    def _samples(self) -> str:
        """The table does not show what a dataset or an image file holds, but a few inputs do."""
        train = self.rows.split.train
        numbers, digests = train[:: -(-len(train) // _SAMPLES)], set()
        for _ in range(2):
            with self.settings.seeded("samples"):
                digests.add(digest(leaves(self.network.load(numbers))))
        return digests.pop() if len(digests) == 1 else "random"
