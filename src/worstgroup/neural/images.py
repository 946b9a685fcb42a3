"""An image file as a person should see it. Import this late: it needs pillow."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from worstgroup.core.errors import InputError


@contextmanager
def reading_image(path: object) -> Iterator[None]:
    """Words any failure to read it as bad input."""
    try:
        yield
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the image {path}: {reason}.") from error


def read_image(path: Path) -> Image.Image:
    """Upright, in RGB and on white. Deep grey is stretched from its darkest to its brightest."""
    with reading_image(path), Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith(("I", "F")):
            pixels = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
            image = Image.fromarray(np.interp(pixels, (pixels.min(), pixels.max()), (0, 255)))
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
