"""The one training loop."""

import copy
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import nn

from worstgroup.core.correction import margins
from worstgroup.core.errors import InputError
from worstgroup.core.goal import Goal
from worstgroup.core.types import Floats, Ints, Progress
from worstgroup.methods.contract import Scorer
from worstgroup.models.networks.pretrained import head_layers
from worstgroup.training.augment import augmented
from worstgroup.training.checkpoints import Checkpoints, Position
from worstgroup.training.forward import Forward, whole_batch
from worstgroup.training.learner import Learner
from worstgroup.training.networks import Network, require_class_scores
from worstgroup.training.objectives import Objective
from worstgroup.training.randomness import generator, seeded
from worstgroup.training.settings import Settings

CHECKPOINT_SECONDS = 300.0


@dataclass(frozen=True)
class Validation:
    rows: Ints
    targets: Ints
    scorer: Scorer


@dataclass(frozen=True)
class Stage:
    """One fit from the starting weights. With `outputs`, the last layer is a new one that wide."""

    name: str
    objective: Objective
    validation: Validation | None
    epochs: int
    outputs: int | None = None


@dataclass(frozen=True)
class Trainer:
    network: Network
    settings: Settings
    devices: Accelerator
    checkpoints: Checkpoints
    progress: Progress
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)

    def require_classes(self, n_classes: int, rows: Ints) -> None:
        """Try the model on two rows, before any time is spent."""
        module = copy.deepcopy(self.network.module).to(self.devices.device)
        with seeded(self._rng("trial"), self.devices.device):
            require_class_scores(module, next(self._batches([rows[:2]])), n_classes)

    def fit(self, stage: Stage) -> nn.Module:
        """The stage's best epoch by its validation rows, or with none its last."""
        module = self._starting_module(stage)
        position, parts = self.checkpoints.load(stage.name)
        if not position.is_done:
            objective = stage.objective
            forward = Forward(
                module, bf16=self.settings.bf16, with_features=objective.needs_features
            )
            learner = Learner(forward, objective.state, self.settings, self.devices)
            if parts:
                learner.restore(parts)
            while not position.is_done:
                steps = self._run_epoch(stage, learner, position)
                self._end_epoch(stage, learner, position, steps)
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
        size = 1 if self.network.reads_padding else self._own_batch_size
        # Repeats fill up the shares of processes that outnumber the rows.
        padded = np.resize(rows, max(len(rows), self.devices.num_processes))
        own = self._own(padded)
        chunks = [own[start : start + size] for start in range(0, len(own), size)]
        blocks = []
        with torch.no_grad(), seeded(self._rng("predict"), self.devices.device):
            for done, batch in enumerate(self._batches(chunks)):
                self.progress("Predicting", done, len(chunks))
                blocks.append(forward(batch)[0])
            whole = whole_batch(torch.cat(blocks), len(padded), self.devices)
        return np.asarray(whole[: len(rows)].cpu().numpy())

    def _run_epoch(self, stage: Stage, learner: Learner, position: Position) -> int:
        objective, epoch, saved = stage.objective, len(position.history), time.monotonic()
        batches = objective.batches(self.settings.batch_size, self._rng(stage.name, epoch))
        total, left = stage.epochs * len(batches), batches[position.step - epoch * len(batches) :]
        inputs = self._batches([self._own(objective.rows[batch]) for batch in left])
        learner.forward.train(not objective.freezes_statistics)
        for batch in left:
            self.progress(f"Training {stage.name}, epoch {epoch + 1}", position.step, total)
            rng = self._rng(f"{stage.name} step", position.step, self.devices.process_index)
            with seeded(rng, self.devices.device), torch.set_grad_enabled(True):
                loss = self._loss(objective, learner, batch, next(inputs))
                learner.descend(loss, (position.step + 0.5) / total)
            position.step += 1
            position.loss_total += loss.item()
            if time.monotonic() - saved > CHECKPOINT_SECONDS:
                self._save(stage, learner, position)
                saved = time.monotonic()
        return len(batches)

    def _loss(
        self, objective: Objective, learner: Learner, batch: Ints, inputs: Any
    ) -> torch.Tensor:
        outputs = learner.forward(augmented(inputs) if objective.augments else inputs)
        logits, features = (whole_batch(own, len(batch), self.devices) for own in outputs)
        if not logits.isfinite().all():
            raise InputError(
                "The model's logits became NaN or infinite. Check the inputs for such values, or "
                "lower the learning rate."
            )
        return objective.loss(batch, logits, features)

    def _end_epoch(self, stage: Stage, learner: Learner, position: Position, steps: int) -> None:
        entry = {"loss": position.loss_total / steps, **stage.objective.summary()}
        is_best = True
        if (validation := stage.validation) is not None:
            leads = margins(self.logits(learner.module, validation.rows).T, validation.targets)
            entry["merit"] = float(validation.scorer.score(Goal(), leads))
            entry["accuracy"] = float(np.mean(leads > 0))
            # Small groups tie often, and then plain accuracy decides.
            scores = [(each["merit"], each["accuracy"]) for each in [*position.history, entry]]
            is_best = scores[-1] == max(scores)
        position.history.append(entry)
        position.loss_total, epoch = 0.0, len(position.history)
        if is_best:
            position.best_epoch = epoch
            learner.keep_as_best()
        waited = epoch - position.best_epoch
        position.is_done = epoch == stage.epochs or waited == self.settings.patience
        self._save(stage, learner, position)

    def _save(self, stage: Stage, learner: Learner, position: Position) -> None:
        if self.devices.is_main_process:
            parts = {"best": learner.best} if position.is_done else learner.parts()
            self.checkpoints.save(stage.name, position, parts)

    def _starting_module(self, stage: Stage) -> nn.Module:
        module = copy.deepcopy(self.network.module)
        if stage.outputs is not None:
            with seeded(self._rng(f"{stage.name} head")):
                for layer in head_layers(module):
                    new = nn.Linear(layer.in_features, stage.outputs)
                    layer.weight, layer.bias = new.weight, new.bias
                    layer.out_features = stage.outputs
        return module.to(self.devices.device)

    def _batches(self, chunks: list[Ints]) -> Iterator[Any]:
        return (send_to_device(batch, self.devices.device) for batch in self.network.read(chunks))

    def _own(self, rows: Ints) -> Ints:
        return rows[self.devices.process_index :: self.devices.num_processes]

    @property
    def _own_batch_size(self) -> int:
        return int(self.settings.batch_size // self.devices.num_processes)

    def _rng(self, name: str, *position: int) -> np.random.Generator:
        return generator(self.settings.seed, name, *position)
