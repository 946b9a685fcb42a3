"""Fit, audit and save. Imported only with torch."""

import hashlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from worstgroup.core.columns import take_attributes
from worstgroup.core.errors import InputError
from worstgroup.core.groups import Grouping
from worstgroup.core.types import Progress
from worstgroup.data.files import surviving, writing_folder
from worstgroup.data.receipts import listed_files, write_receipt
from worstgroup.evaluation.score_metrics import Scores
from worstgroup.methods.selection import Scorer
from worstgroup.neural.features import digest
from worstgroup.neural.training.checkpoints import Checkpoints
from worstgroup.neural.training.forward import open_devices
from worstgroup.neural.training.loop import Trainer, Validation
from worstgroup.neural.training.methods import Job, Recipe
from worstgroup.neural.training.networks import Network
from worstgroup.neural.training.settings import Settings
from worstgroup.workflow.audit import AuditResult
from worstgroup.workflow.audit_rows import audit_rows
from worstgroup.workflow.train_result import RECORD, TrainResult, require_place
from worstgroup.workflow.train_rows import TrainingRows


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
        judged = audit_rows(
            rows.labels, rows.audit_attributes, self.audit_grouping, split.test, split.train
        )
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
            "rows": {name: len(part) for name, part in vars(rows.split).items()},
            "data": hashlib.sha256(hashes.tobytes()).hexdigest(),
            "architecture": hashlib.sha256(repr(shapes).encode()).hexdigest(),
        }
