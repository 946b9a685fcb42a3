"""An image file as a network or a person should see it. Import this late: it needs pillow."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from worstgroup.core.errors import InputError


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
