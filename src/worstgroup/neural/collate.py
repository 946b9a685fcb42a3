"""Batches of image files, some of which may not be readable. Picklable, for loader processes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from PIL import Image
from torch import Tensor

from worstgroup.core.errors import InputError
from worstgroup.neural.images import reading_image
from worstgroup.neural.standalone import Images


class ImageFiles(Images):
    def read(self, source: Any) -> Image.Image:
        with reading_image(source):
            return super().read(source)

    def fault(self, source: Any) -> str | None:
        """Why the image cannot be read, if it cannot."""
        try:
            self.read(source)
        except InputError as error:
            return str(error)
        return None

    def readable(
        self, sources: Sequence[Any], rows: Sequence[int]
    ) -> tuple[list[int], dict[str, Tensor]]:
        """Those of the rows that can be read, and their batch."""
        images = {}
        for row in rows:
            with suppress(InputError):
                images[row] = self.read(sources[row])
        batch = self.processor(list(images.values()), return_tensors="pt") if images else {}
        return list(images), dict(batch)
