"""How raw rows became a store's features, so that a run can do the same to new rows."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from worstgroup.core.errors import InputError

_TOLERANCE = 5e-3


@dataclass(frozen=True)
class NetworkSpec:
    """How a store was embedded: a Hugging Face name or folder and its use, or the user's module.

    `columns` held the inputs. `prompts` and `answers` pair a class with its words. `layers` are
    the head's, unless a module's `forward` has it `written_out` as a product. `mark` is the start
    of the features of a made-up row, and `weights` the digest of a module's.
    """

    kind: Literal["image", "text", "module"]
    model: str = ""
    columns: tuple[str, ...] = ()
    is_paired: bool = False
    max_length: int | None = None
    prompts: tuple[tuple[str, str], ...] = ()
    template: str | None = None
    answers: tuple[tuple[str, str], ...] = ()
    chat: bool | None = None
    pooling: str | None = None
    layers: tuple[str, ...] = ()
    written_out: bool = False
    mark: tuple[float, ...] = ()
    weights: str = ""
    has_16_bit_images: bool = False

    def has_mark(self, mark: tuple[float, ...]) -> bool:
        """Unlike a digest of the weights, this outlives a release of transformers."""
        if len(mark) != len(self.mark):
            return False
        gap = np.linalg.norm(np.subtract(mark, self.mark))
        return bool(gap <= _TOLERANCE * np.linalg.norm(mark))

    def require_same_features(self, other: "NetworkSpec") -> None:
        is_same = self.has_mark(other.mark) and self.weights == other.weights
        if not is_same or (self.kind, self.max_length) != (other.kind, other.max_length):
            raise InputError(
                "This store was embedded with another model, template or length limit than the "
                "rows that were repaired. Embed it as those were, or pass the raw rows."
            )
