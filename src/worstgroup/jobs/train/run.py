"""One training run: fit, audit and save. It needs torch."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.columns import Column
from worstgroup.core.errors import require_choice
from worstgroup.core.notes import warn
from worstgroup.core.rows import Rows
from worstgroup.core.splits import Split, Splitter
from worstgroup.core.types import Progress, no_progress
from worstgroup.evaluation.auditor import Auditor
from worstgroup.evaluation.score_metrics import Scores
from worstgroup.inputs.data import Data
from worstgroup.inputs.tables.cells import only
from worstgroup.jobs.train.inputs import TrainingInput
from worstgroup.methods.contract import Scorer
from worstgroup.methods.registry import make_rule
from worstgroup.methods.selection.rules import default_rule
from worstgroup.neural.features import digest_tensors
from worstgroup.neural.loader import leaves
from worstgroup.neural.training.checkpoints import Checkpoints
from worstgroup.neural.training.loop import Trainer
from worstgroup.neural.training.methods import TrainingMethod
from worstgroup.neural.training.networks import Network
from worstgroup.neural.training.records import Plan, deciding_terms, differences
from worstgroup.neural.training.settings import Settings
from worstgroup.neural.training.tracking import open_devices, tracked
from worstgroup.report.curves import flat_settings
from worstgroup.results.audit import AuditResult
from worstgroup.results.train import MODEL_FOLDER, TrainResult
from worstgroup.storage.digest import digest
from worstgroup.storage.files import other_output

_SAMPLES = 8


@dataclass(frozen=True)
class TrainingRun:
    inputs: TrainingInput
    method: TrainingMethod
    settings: Settings

    def execute(
        self, out: Path, trackers: Sequence[Any], progress: Progress, *, overwrite: bool
    ) -> TrainResult:
        # A method is handed the training rows and then the 'val' rows, and can load no others.
        numbers = np.concatenate([self._split.train, self._split.val])
        seen = replace(self._known.take(numbers), is_adapt=np.isin(numbers, self._split.train))
        seen = seen if self.method.fits_on_attributes else replace(seen, attributes={})
        terms = deciding_terms(self.plan)
        # A script that resumes may have built its module afresh, at random.
        checkpoints = Checkpoints(Path(f"{out}.checkpoints"), terms | {"starting_weights": None})
        devices = open_devices(trackers, f"{out}.logs")
        shown = progress if devices.is_main_process else no_progress
        trainer = Trainer(self._network.take(numbers), self.settings, devices, checkpoints, shown)
        trainer.require_ready(seen.n_classes)
        if not overwrite and (found := MODEL_FOLDER.manifest(out)) and found.job != digest(terms):
            changed = differences(terms, deciding_terms(TrainResult.read(out).plan))
            raise other_output(out, f"a finished model whose run differs in {changed}")
        MODEL_FOLDER.require_place(out, digest(terms), overwrite=overwrite)
        checkpoints.require_place(overwrite=overwrite)
        devices.wait_for_everyone()
        if devices.is_main_process:
            checkpoints.start()
        devices.wait_for_everyone()

        for warning in self._data.warnings:
            warn(warning)
        with tracked(devices, flat_settings(self.plan)):
            module = self.method.fit(trainer, seen, self._scorer)
        test, notes = self._audit(trainer, module), (*self._data.notes, *trainer.notes)
        result = TrainResult(
            module.cpu(), seen.classes, test, self.plan, trainer.stages, notes,
            devices.is_main_process,
        )  # fmt: skip
        devices.wait_for_everyone()
        if devices.is_main_process:
            with MODEL_FOLDER.writing(out, digest(terms), overwrite=overwrite) as folder:
                self._network.save(module, self._table, folder)
                result.write_record(folder)
            checkpoints.remove()
        devices.wait_for_everyone()
        return result

    def saved_in(self, out: Path) -> TrainResult | None:
        """This very run with its audit, but without its model, if `out` holds it unchanged."""
        if not MODEL_FOLDER.is_finished(out, digest(deciding_terms(self.plan))):
            return None
        saved = TrainResult.read(out)
        return saved if digest(saved.plan) == digest(self.plan) else None

    @cached_property
    def plan(self) -> Plan:
        data, grouping, module = self._data, self._known.grouping, self._network.module
        shapes = [(name, tuple(each.shape)) for name, each in module.state_dict().items()]
        return Plan(
            method=self.inputs.recipe.get("method") or "erm",
            model=self.inputs.name,
            label=data.roles.labels[0],
            inputs=self.inputs.options,
            bins={name: np.asarray(each).tolist() for name, each in data.bins.items()},
            options={k: v for k, v in asdict(self.method).items() if v is not None},
            settings=asdict(self.settings),
            grouping={"kind": grouping.kind, "by_class": grouping.by_class},
            selection=self._scorer.name,
            attributes_seen={
                "fitting": list(data.attributes) if self.method.fits_on_attributes else [],
                "selection": list(self._scorer.attributes),
                "audit": list(data.audit_attributes),
            },
            rows={name: len(part) for name, part in self._split._asdict().items()},
            digests={
                "data": digest(self._table[self._split.outside_test]),
                "test_data": digest(self._table[self._split.test], data.sampling.subjects),
                "layers": digest(shapes, re.sub(r"0x\w+", "", repr(module))),
                "samples": self._digest_of_samples(),
                "starting_weights": digest_tensors(module.state_dict().values()),
            },
        )

    @cached_property
    def _data(self) -> Data:
        draw = partial(Splitter.for_training, adapt_share=self.method.adapt_share)
        return self.inputs.data.with_split(draw, np.random.default_rng(self.settings.seed), None)

    @property
    def _split(self) -> Split:
        return self._data.parts

    @cached_property
    def _table(self) -> pl.DataFrame:
        """The user's rows, with the labels as they were read and the final split."""
        table = self.inputs.source.rows
        marks = pl.Series("split", self._split.marks(len(table)))
        table = table.drop(name for name in table.columns if only("split")(name))
        return table.with_columns(self._data.values.labels, marks)

    @cached_property
    def _labels(self) -> Column:
        return self.inputs.labels(self._data)

    @cached_property
    def _known(self) -> Rows:
        """Every row, with the attributes that training may see."""
        grouping = self.inputs.grouping(self._data.roles.attributes)
        return Rows.of(self._labels, self._data.attributes, grouping)

    @cached_property
    def _scorer(self) -> Scorer:
        rows = self._known.take(self._split.val)
        if (selection := self.inputs.recipe.get("selection")) is None:
            return default_rule(rows).scorer(rows)
        require_choice("selection rule for training", selection, ("worst-class", "worst-group"))
        return make_rule(selection).scorer(rows)

    @cached_property
    def _network(self) -> Network:
        with self.settings.seeded("start"):
            return self.inputs.network(self._data, self._labels)

    def _audit(self, trainer: Trainer, module: Any) -> AuditResult | None:
        data, split = self._data, self._split
        if not len(split.test):
            return None
        # The saved model is float32, so it is judged in float32.
        exact = replace(trainer, network=self._network, settings=replace(self.settings, bf16=False))
        logits = exact.logits(module, split.test).astype(np.float64)
        grouping = self.inputs.grouping(data.roles.audit_attributes or data.roles.attributes)
        rows = Rows.of(
            self._labels, data.audit_attributes, grouping, subjects=data.sampling.subjects
        )
        auditor = Auditor.of(rows, Split(split.train, test=split.test))
        return auditor.measure(logits.argmax(axis=1), Scores(logits), into=AuditResult)

    def _digest_of_samples(self) -> str:
        """The table does not show what a dataset or an image file holds, but a few inputs do."""
        train = self._split.train
        numbers, digests = train[:: -(-len(train) // _SAMPLES)], set()
        for _ in range(2):
            with self.settings.seeded("samples"):
                digests.add(digest_tensors(leaves(self._network.load(numbers))))
        return digests.pop() if len(digests) == 1 else "random"
