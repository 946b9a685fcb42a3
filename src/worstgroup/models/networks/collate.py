"""From images' paths, or texts, to a batch of tensors. Picklable, for loader processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from worstgroup.data.io.images import read_image


@dataclass(frozen=True)
class Images:
    processor: Any

    def __call__(self, paths: Sequence[Path]) -> dict[str, Tensor]:
        return dict(self.processor([read_image(path) for path in paths], return_tensors="pt"))


@dataclass(frozen=True)
class Texts:
    """With no `side` to pad on, a batch's texts must have as many tokens."""

    processor: Any
    side: str | None = "right"

    def __call__(self, rows: Sequence[tuple[str, ...]]) -> dict[str, Tensor]:
        padding = {"padding": True, "padding_side": self.side} if self.side else {}
        return dict(self._encoded(rows, return_tensors="pt", **padding))

    def lengths(self, rows: Sequence[tuple[str, ...]]) -> list[int]:
        return [len(tokens) for tokens in self._encoded(rows)["input_ids"]]

    def _encoded(self, rows: Sequence[tuple[str, ...]], **options: Any) -> Any:
        if not self.processor.num_special_tokens_to_add():
            # A blank would have no token for the model to score.
            blank = self.processor.eos_token or self.processor.unk_token or ""
            rows = [row if any(row) else (blank, *row[1:]) for row in rows]
        return self.processor(*map(list, zip(*rows, strict=True)), truncation=True, **options)
