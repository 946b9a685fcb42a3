"""From images' paths, or texts, to a batch of tensors. Picklable, for loader processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from worstgroup.core.errors import InputError


@dataclass(frozen=True)
class Images:
    processor: Any

    def __call__(self, paths: Sequence[Path]) -> dict[str, Tensor]:
        return dict(self.processor([read_image(path) for path in paths], return_tensors="pt"))


@dataclass(frozen=True)
class Texts:
    processor: Any

    def __call__(self, rows: Sequence[tuple[str, ...]]) -> dict[str, Tensor]:
        columns = map(list, zip(*rows, strict=True))
        return dict(self.processor(*columns, padding=True, truncation=True, return_tensors="pt"))


def read_image(path: Path) -> Image.Image:
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):
                # Pillow would clip at 255, which turns a 16-bit radiograph white.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot read the image {path} ({reason}). Replace it, or drop its row."
        ) from error
