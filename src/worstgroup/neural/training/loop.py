"""The one training loop. Each batch is shared out between the processes, if there are several."""

import copy
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from scipy.special import log_softmax
from torch import nn

from worstgroup.core.correction import margins
from worstgroup.core.errors import InputError
from worstgroup.core.executors import in_order
from worstgroup.core.notes import Note
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Ints, Progress
from worstgroup.methods.contract import Scorer
from worstgroup.neural.features import head_layers, logits_of, moved
from worstgroup.neural.training.checkpoints import Checkpoints, Position, Tensors, copied
from worstgroup.neural.training.networks import Forward, Network
from worstgroup.neural.training.objectives import Objective, augmented
from worstgroup.neural.training.records import Epoch, StageRecord, val_rank
from worstgroup.neural.training.settings import Settings
from worstgroup.neural.training.tracking import announce, log_epoch

CHECKPOINT_SECONDS = 300.0
_MOMENTUM = 0.9
_WARM_UP = 0.05  # of the steps


@dataclass(frozen=True)
class Stage:
    """One fit, from the starting weights, to the labels of `rows`.

    `scorer` is bound to their 'val' rows, and chooses the epoch; without it the last is kept.
    Its `settings` stand in for the run's. A stage draws the random numbers of its name, or of the
    stage that it is a `candidate_for`.
    """

    name: str
    objective: Objective
    rows: Rows
    scorer: Scorer | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    has_new_head: bool = False
    candidate_for: str | None = None


@dataclass(frozen=True)
class Trainer:
    """Fits the stages that a method asks for, and keeps their record in `stages` and `notes`."""

    network: Network
    settings: Settings
    devices: Accelerator
    checkpoints: Checkpoints
    progress: Progress
    stages: dict[str, StageRecord] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    def require_ready(self, n_classes: int) -> None:
        """Check the batch size and try the model on two rows, before any time is spent."""
        if self.settings.batch_size < 2 * (processes := self.devices.num_processes):
            raise InputError(
                f"{processes} processes share each batch, so batch_size= (--batch-size) must be at "
                f"least {2 * processes}."
            )
        module = copy.deepcopy(self.network.module).to(self.devices.device).eval()
        with self.settings.seeded("trial", on=self.devices.device):
            batch = next(self.batches([np.arange(2)]))
            with torch.no_grad():
                shape = tuple(logits_of(module, batch).shape)
        if shape != (2, n_classes):
            raise InputError(
                f"For 2 rows of {n_classes} classes the model's output has the shape {shape}. Give "
                f"it a last layer with {n_classes} outputs, one for each class in sorted order."
            )

    def fit(self, stage: Stage) -> nn.Module:
        self.checkpoints.require_shared()
        module = self._starting_module(stage)
        position, parts = self.checkpoints.load(stage.name)
        if position.step:
            self._say_resumed(stage, position)
        if not position.is_done:
            _Learner(self, stage, module, position).run(parts)
            self.devices.free_memory()
            # Read back, because batch-norm statistics differ between the processes' copies.
            self.devices.wait_for_everyone()
            _, parts = self.checkpoints.load(stage.name)
        module.load_state_dict(parts["best"])
        self.stages[stage.name] = {"best_epoch": position.best_epoch, "epochs": position.history}
        return module.eval()

    def logits(self, module: nn.Module, rows: Ints) -> Floats:
        """Every process predicts a share of `rows`, and gets them all."""
        forward = Forward(module, bf16=self.settings.bf16).eval()
        processes = self.devices.num_processes
        size = 1 if self.network.reads_padding else self.settings.batch_size // processes
        # Repeats fill up the shares of processes that outnumber the rows.
        padded = np.resize(rows, max(len(rows), processes))
        own = padded[self.share]
        chunks = [own[start : start + size] for start in range(0, len(own), size)]
        blocks = []
        with torch.no_grad(), self.settings.seeded("predict", on=self.devices.device):
            for done, batch in enumerate(self.batches(chunks)):
                self.progress("Predicting", done, len(chunks))
                blocks.append(forward(batch)[0])
            whole = self.whole_batch(torch.cat(blocks), len(padded))
        return np.asarray(whole[: len(rows)].cpu().numpy())

    def batches(self, chunks: list[Ints]) -> Iterator[Any]:
        load = self.network.load
        loaded = in_order(None, load, chunks) if self.network.reads_ahead else map(load, chunks)
        return (moved(batch, self.devices.device) for batch in loaded)

    @property
    def share(self) -> slice:
        """This process's rows of a batch."""
        return slice(self.devices.process_index, None, self.devices.num_processes)

    def whole_batch(self, own: torch.Tensor, size: int) -> torch.Tensor:
        """Every process's rows in the batch's order. Gradients flow to this process's rows only."""
        if self.devices.num_processes == 1 or not own.numel():
            return own
        whole = own.new_zeros(size, own.shape[1])
        whole[self.share] = own.detach()
        summed: torch.Tensor = self.devices.reduce(whole, "sum")
        summed[self.share] = own
        return summed

    def _say_resumed(self, stage: Stage, position: Position) -> None:
        where = f"goes on in epoch {len(position.history) + 1}, after {position.step:,} steps"
        state = "is finished" if position.is_done else where
        announce(self.devices, f"Resuming from {self.checkpoints.folder}: {stage.name} {state}.")
        if (note := Note("resumed", "The run was resumed from its checkpoints.")) not in self.notes:
            self.notes.append(note)

    def _starting_module(self, stage: Stage) -> nn.Module:
        module = copy.deepcopy(self.network.module)
        if stage.has_new_head:
            with self.settings.seeded(f"{stage.name} head"):
                for layer in head_layers(module):
                    new = nn.Linear(layer.in_features, stage.rows.n_classes)
                    layer.weight, layer.bias = new.weight, new.bias
                    layer.out_features = new.out_features
        return module.to(self.devices.device)


class _Learner:
    """The changing state of one stage: weights, optimiser, and the best weights so far."""

    def __init__(self, trainer: Trainer, stage: Stage, module: nn.Module, at: Position) -> None:
        self.trainer, self.devices = trainer, trainer.devices
        self.settings = replace(trainer.settings, **stage.settings)
        self.stage, self.objective = stage, stage.objective
        self.module, self.position = module, at
        self.best: Tensors = {}
        forward = Forward(module, self.settings.bf16, self.objective.needs_features)
        self.parameters = [each for each in forward.parameters() if each.requires_grad]
        if not self.parameters:
            raise InputError("Every parameter of the model is frozen. Set requires_grad on some.")
        self.forward, self.optimizer = self.devices.prepare(forward, self._new_optimizer())

    def run(self, checkpoint: dict[str, Tensors]) -> None:
        if checkpoint:
            self._restore(checkpoint)
        while not self.position.is_done:
            self._end_epoch(self._run_epoch())

    def _run_epoch(self) -> int:
        name, position = self.stage.candidate_for or self.stage.name, self.position
        epoch, saved = len(position.history), time.monotonic()
        batches = self.objective.batches(self.settings.batch_size, self.settings.rng(name, epoch))
        total = self.settings.epochs * len(batches)
        left = batches[position.step - epoch * len(batches) :]
        inputs = self.trainer.batches(list(self.objective.rows[left[:, self.trainer.share]]))
        self.forward.train(not self.objective.freezes_statistics)
        title = f"Training {self.stage.name}, epoch {epoch + 1}"
        for batch in left:
            self.trainer.progress(title, position.step, total)
            step = (f"{name} step", position.step, self.devices.process_index)
            with self.settings.seeded(*step, on=self.devices.device), torch.set_grad_enabled(True):
                loss = self._loss(batch, next(inputs))
                self._descend(loss, (position.step + 0.5) / total)
            position.step += 1
            position.loss_total += loss.item()
            if time.monotonic() - saved > CHECKPOINT_SECONDS:
                self._save()
                saved = time.monotonic()
        return len(batches)

    def _loss(self, batch: Ints, inputs: Any) -> torch.Tensor:
        outputs = self.forward(augmented(inputs) if self.objective.augments else inputs)
        logits, features = (self.trainer.whole_batch(own, len(batch)) for own in outputs)
        if not logits.isfinite().all():
            raise InputError(
                "The model's logits became NaN or infinite. Check the inputs for such values, or "
                "lower the learning rate."
            )
        return self.objective.loss(batch, logits, features)

    def _descend(self, loss: torch.Tensor, done: float) -> None:
        """One update, with the rate warmed up and then lowered linearly. `done` is in (0, 1)."""
        for group in self.optimizer.param_groups:
            factor = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
            group["lr"] = self.settings.learning_rate * factor
        # Each process differentiates its own rows of the one loss, and gradients are averaged.
        self.devices.backward(loss * self.devices.num_processes)
        if self.settings.optimizer == "adamw":
            self.devices.clip_grad_norm_(self.parameters, 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def _end_epoch(self, steps: int) -> None:
        position, rows = self.position, self.stage.rows
        entry, is_best = Epoch(loss=position.loss_total / steps), True
        self.objective.describe(entry)
        if self.stage.scorer is not None:
            logits = self.trainer.logits(self.module, rows.val_rows)
            labels = rows.labels[rows.val_rows]
            margin = margins(logits.T, labels)
            losses = -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
            entry["val_loss"] = float(losses.mean())
            entry["val_accuracy"] = float(np.mean(margin > 0))
            entry["val_worst_group_accuracy"] = float(self.stage.scorer.score(margin))
            is_best = val_rank(entry) == max(map(val_rank, [*position.history, entry]))
        position.history.append(entry)
        position.loss_total, epoch = 0.0, len(position.history)
        if is_best:
            position.best_epoch, self.best = epoch, copied(self.module.state_dict())
        waited = epoch - position.best_epoch
        position.is_done = epoch == self.settings.epochs or waited == self.settings.patience
        self._save()
        earlier = sum(len(each["epochs"]) for each in self.trainer.stages.values())
        log_epoch(self.devices, self.stage.name, position.history, self.settings.epochs, earlier)

    def _save(self) -> None:
        if not self.devices.is_main_process:
            return
        parts = {"best": self.best}
        if not self.position.is_done:
            moments = self.optimizer.state_dict()["state"].items()
            parts["module"] = self.module.state_dict()
            parts["optimizer"] = {f"{i}/{k}": v for i, each in moments for k, v in each.items()}
            parts["objective"] = {k: torch.from_numpy(v) for k, v in self.objective.state.items()}
        self.trainer.checkpoints.save(self.stage.name, self.position, parts)

    def _restore(self, parts: dict[str, Tensors]) -> None:
        self.best = parts.get("best", {})
        self.module.load_state_dict(parts["module"])
        moments: dict[int, Any] = {}
        for key, value in parts.get("optimizer", {}).items():
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = value
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.objective.state.update({k: v.numpy() for k, v in parts.get("objective", {}).items()})

    def _new_optimizer(self) -> torch.optim.Optimizer:
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        if self.settings.optimizer == "sgd":
            return torch.optim.SGD(self.parameters, rate, _MOMENTUM, weight_decay=decay)
        return torch.optim.AdamW(self.parameters, rate, weight_decay=decay)
