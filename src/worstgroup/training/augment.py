"""A random view of a batch that keeps each row's class and attributes."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.nn import functional

_SMALLEST_SIDE = 0.7
_NOISE = 0.1  # of a standardised column's deviation


def augmented(batch: Any) -> Any:
    """Crop and flip images, and jitter vectors.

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
