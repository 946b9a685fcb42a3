"""The second stage of Correct-n-Contrast (Zhang et al. 2022), on given attributes.

    side  = −mean over positives of log[ exp(s⁺) / (Σ exp(s⁺) + Σ exp(s⁻)) ],   s = cosine / τ
    total = λ (side 1 + side 2) + (1 − λ) CE

Positives share the anchor's class but not its attribute; negatives share only its attribute. The
paper has one anchor a side and averages 32 batches an update. Here every row of a side is one.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch.nn import functional

from worstgroup.core.types import Ints, Mask
from worstgroup.training.objectives import Objective, steps_for


@dataclass
class ContrastiveLoss(Objective):
    """A batch is four equal parts: two sides of one class, and each side's negatives."""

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
        for first in rng.integers(len(cells), size=steps_for(len(self.rows), size)):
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
