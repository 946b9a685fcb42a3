"""What differs between methods inside the loop: which rows make a batch, and their loss."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch.nn import functional

from worstgroup.core.groups import Groups
from worstgroup.core.types import Floats, Ints, Mask
from worstgroup.methods.published.group_dro import updated_log_weights
from worstgroup.methods.ssa.pseudo_labels import CONFIDENCE, ThresholdKind, accept
from worstgroup.neural.training.records import Epoch

_SMALLEST_SIDE = 0.7  # of an image, in a crop
_NOISE = 0.1  # of a standardised column's deviation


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
            return _shuffled(np.arange(len(self.rows)), size, rng)
        shape = (_steps_for(len(self.rows), size), size)
        return rng.choice(len(self.rows), shape, p=self.weights / self.weights.sum())

    def loss(self, batch: Ints, logits: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        return _cross_entropies(logits, self.targets[batch]).mean()

    def describe(self, epoch: Epoch) -> None:
        """Add the objective's own figures to the record of an epoch."""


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
        losses, groups = _cross_entropies(logits, self.targets[batch]), self.groups.take(batch)
        counts = np.maximum(groups.sizes, 1)
        means = groups.totals(losses.detach().cpu().numpy()) / counts
        self.state["log_weights"] = updated_log_weights(
            self.state["log_weights"], means, self.groups.sizes, self.adjustment, self.step
        )
        return losses @ losses.new_tensor(
            groups.to_rows(np.exp(self.state["log_weights"]) / counts)
        )

    def describe(self, epoch: Epoch) -> None:
        names = [key.name for key in self.groups.keys]
        weights = np.exp(self.state["log_weights"]).tolist()
        epoch["group_weights"] = dict(zip(names, weights, strict=True))


@dataclass
class PseudoLabelLoss(Objective):
    """The first stage of SSA (Nam et al. 2022), which learns to predict the attribute.

        loss = CE on a group-balanced labelled batch
             + mean over an unlabelled batch of  accepted(x) · CE(q(x'), argmax q(x))

    x and x' are two random views. `targets` are attribute codes, missing in the unlabelled rows;
    `labels` are the classes.
    """

    augments: ClassVar[bool] = True

    labels: Ints
    n_values: int
    thresholds: ThresholdKind = "adaptive"
    confidence: float = CONFIDENCE

    def __post_init__(self) -> None:
        self._labelled = np.flatnonzero(self.targets >= 0)
        self._unlabelled = np.flatnonzero(self.targets < 0)
        cells = (self.labels * self.n_values + self.targets)[self._labelled]
        self._counts = np.bincount(cells, minlength=(self.labels.max() + 1) * self.n_values)
        self._probabilities = 1 / self._counts[cells] / np.count_nonzero(self._counts)
        # Each row's latest prediction, from which the thresholds follow at every step.
        self.state["predictions"] = np.full((len(self.rows), self.n_values), 1 / self.n_values)

    def batches(self, size: int, rng: np.random.Generator) -> Ints:
        unlabelled = _shuffled(self._unlabelled, size, rng)
        labelled = rng.choice(self._labelled, unlabelled.shape, p=self._probabilities)
        return np.hstack([labelled, unlabelled, unlabelled])

    def loss(self, batch: Ints, logits: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        labelled, unlabelled, _ = np.split(batch, 3)
        of_labelled, first_view, second_view = logits.chunk(3)
        # In double precision, where fewer confidences tie at 1.
        predictions = first_view.detach().cpu().double().softmax(dim=1).numpy()
        self.state["predictions"][unlabelled] = predictions
        accepted = self._accepted()[np.searchsorted(self._unlabelled, unlabelled)]
        pseudo_labels = self.state["predictions"][unlabelled].argmax(axis=1)
        guessed = _cross_entropies(second_view, pseudo_labels)
        supervised = _cross_entropies(of_labelled, self.targets[labelled])
        return supervised.mean() + (guessed * guessed.new_tensor(accepted)).mean()

    def describe(self, epoch: Epoch) -> None:
        epoch["accepted_rows"] = int(self._accepted().sum())

    def _accepted(self) -> Mask:
        predictions = self.state["predictions"][self._unlabelled]
        groups = self.labels[self._unlabelled] * self.n_values + predictions.argmax(axis=1)
        rule = self.thresholds, self.confidence
        return accept(groups, predictions.max(axis=1), self._counts, *rule).accepted


@dataclass
class ContrastiveLoss(Objective):
    """The second stage of Correct-n-Contrast (Zhang et al. 2022), on given attributes.

        side  = −mean over positives of log[ exp(s⁺) / (Σ exp(s⁺) + Σ exp(s⁻)) ],   s = cosine / τ
        total = λ (side 1 + side 2) + (1 − λ) CE

    Positives share the anchor's class but not its attribute; negatives share only its attribute.
    The paper has one anchor a side and averages 32 batches an update. Here every row of a side is
    one. A batch is four equal parts: two sides of one class, and each side's negatives.
    """

    needs_features: ClassVar[bool] = True
    # Such batches are far from the data's mix, and would skew batch normalisation.
    freezes_statistics: ClassVar[bool] = True

    attribute: Ints
    temperature: float
    share: float

    def batches(self, size: int, rng: np.random.Generator) -> Ints:
        cells = np.unique(np.column_stack([self.targets, self.attribute]), axis=0)
        members = [np.flatnonzero((self.targets == y) & (self.attribute == a)) for y, a in cells]
        labels, values = cells.T

        def pick(wanted: Mask, otherwise: Mask) -> int:
            return int(rng.choice(np.flatnonzero(wanted if wanted.any() else otherwise)))

        batches = []
        for first in rng.integers(len(cells), size=_steps_for(len(self.rows), size)):
            same = labels == labels[first]
            sides = [first, pick(same & (values != values[first]), same)]
            negatives = [pick(~same & (values == values[side]), ~same) for side in sides]
            parts = [rng.choice(members[cell], -(-size // 4)) for cell in [*sides, *negatives]]
            batches.append(np.concatenate(parts))
        return np.stack(batches)

    def loss(self, batch: Ints, logits: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        one, two, against_one, against_two = functional.normalize(features, dim=1).chunk(4)
        contrast = self._side(one, two, against_one) + self._side(two, one, against_two)
        return self.share * contrast + (1 - self.share) * super().loss(batch, logits, features)

    def _side(
        self, anchors: torch.Tensor, positives: torch.Tensor, negatives: torch.Tensor
    ) -> torch.Tensor:
        similarity = anchors @ torch.cat([positives, negatives]).T / self.temperature
        return -similarity.log_softmax(dim=1)[:, : len(positives)].mean()


def augmented(batch: Any) -> Any:
    """A random view that keeps class and attributes: images cropped and flipped, vectors jittered.

    Tokens stay as they are, because one dropped word can be the attribute ("not", or an identity).
    Two views of a text differ by the model's dropout alone.
    """
    if isinstance(batch, Mapping):
        return {k: augmented(v) if k == "pixel_values" else v for k, v in batch.items()}
    if not isinstance(batch, torch.Tensor) or not batch.is_floating_point():
        return batch
    if batch.ndim == 4:
        return _crop_and_flip(batch)
    return batch + _NOISE * torch.randn_like(batch)


def _crop_and_flip(images: torch.Tensor) -> torch.Tensor:
    draws = torch.rand(len(images), 5, device=images.device, dtype=images.dtype)
    sides = _SMALLEST_SIDE + (1 - _SMALLEST_SIDE) * draws[:, :2]
    centres = (1 - sides) * (2 * draws[:, 2:4] - 1)
    sides[:, 0] *= torch.where(draws[:, 4] < 0.5, -1, 1)
    maps = torch.cat([torch.diag_embed(sides), centres[..., None]], dim=2)
    grid = functional.affine_grid(maps, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _cross_entropies(logits: torch.Tensor, targets: Ints) -> torch.Tensor:
    wanted = torch.tensor(targets, dtype=torch.long, device=logits.device)
    return functional.cross_entropy(logits, wanted, reduction="none")


def _steps_for(rows: int, size: int) -> int:
    return -(-rows // size)


def _shuffled(positions: Ints, size: int, rng: np.random.Generator) -> Ints:
    """The last batch wraps around, so that no process is ever left without rows."""
    return np.resize(rng.permutation(positions), (_steps_for(len(positions), size), size))
