"""What differs between methods inside the loop: which rows make a batch, and their loss."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch.nn import functional

from worstgroup.core.groups import Groups
from worstgroup.core.types import Floats, Ints
from worstgroup.methods.published.group_dro import updated_log_weights


@dataclass
class Objective:
    """The mean cross-entropy of `rows`, shuffled or drawn in proportion to `weights`.

    A batch holds positions in `rows`. `loss` sees the whole batch in every process, so an objective
    need not know of processes. The arrays in `state` are saved in checkpoints.
    """

    augments: ClassVar[bool] = False
    needs_features: ClassVar[bool] = False
    freezes_statistics: ClassVar[bool] = False

    rows: Ints
    targets: Ints
    weights: Floats | None = field(default=None, kw_only=True)
    state: dict[str, Floats] = field(default_factory=dict, init=False)

    def batches(self, size: int, rng: np.random.Generator) -> Ints:
        """One epoch, steps × rows."""
        if self.weights is None:
            return shuffled(np.arange(len(self.rows)), size, rng)
        shape = (steps_for(len(self.rows), size), size)
        return rng.choice(len(self.rows), shape, p=self.weights / self.weights.sum())

    def loss(self, batch: Ints, logits: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        return cross_entropies(logits, self.targets[batch]).mean()

    def summary(self) -> dict[str, Any]:
        """Plain data for the record of an epoch."""
        return {}


@dataclass
class WorstGroupLoss(Objective):
    """Group DRO (Sagawa et al. 2020): Σ_g q_g L_g with the updated q, on group-balanced batches."""

    groups: Groups
    step: float
    adjustment: float

    def __post_init__(self) -> None:
        self.weights = self.groups.to_rows(1 / self.groups.sizes)
        self.state["log_weights"] = np.full(len(self.groups), -np.log(len(self.groups)))

    def loss(self, batch: Ints, logits: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        losses, groups = cross_entropies(logits, self.targets[batch]), self.groups.take(batch)
        counts = np.maximum(groups.sizes, 1)
        means = groups.totals(losses.detach().cpu().numpy()) / counts
        self.state["log_weights"] = updated_log_weights(
            self.state["log_weights"], means, self.groups.sizes, self.adjustment, self.step
        )
        return losses @ losses.new_tensor(
            groups.to_rows(np.exp(self.state["log_weights"]) / counts)
        )

    def summary(self) -> dict[str, Any]:
        names = [key.name for key in self.groups.keys]
        weights = np.exp(self.state["log_weights"]).tolist()
        return {"group_weights": dict(zip(names, weights, strict=True))}


def cross_entropies(logits: torch.Tensor, targets: Ints) -> torch.Tensor:
    wanted = torch.tensor(targets, dtype=torch.long, device=logits.device)
    return functional.cross_entropy(logits, wanted, reduction="none")


def steps_for(rows: int, size: int) -> int:
    return -(-rows // size)


def shuffled(positions: Ints, size: int, rng: np.random.Generator) -> Ints:
    """The last batch wraps around, so that no process is ever left without rows."""
    return np.resize(rng.permutation(positions), (steps_for(len(positions), size), size))
