"""From images' paths, or texts, to a batch of tensors. Picklable, for loader processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image
from torch import Tensor

from worstgroup.neural.images import read_image
from worstgroup.neural.standalone import Texts, upright

__all__ = ["Images", "Texts"]


@dataclass(frozen=True)
class Images:
    processor: Any

    def __call__(self, rows: Sequence[Any]) -> dict[str, Tensor]:
        images = [upright(row) if isinstance(row, Image.Image) else read_image(row) for row in rows]
        return dict(self.processor(images, return_tensors="pt"))
