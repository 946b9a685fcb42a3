"""Merge the repairs of some labels into their own rows of a multi-label model's last layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from worstgroup.core.correction import Correction, Head
from worstgroup.export.layer import Layer, LinearRepair


@dataclass(frozen=True)
class LabelRepairs(LinearRepair):
    """Some labels' binary repairs: `classes` name the outputs, and `parts` are by their indices.

    `thresholds` are the outputs' probabilities at which the merged model is to be read.
    """

    parts: Mapping[int, LinearRepair] = field(default_factory=dict)
    thresholds: tuple[float, ...] = ()
    is_multilabel: ClassVar[bool] = True

    @classmethod
    def of(
        cls,
        parts: Mapping[int, LinearRepair],
        names: Sequence[str],
        head: Head | None = None,
        thresholds: Sequence[float] = (),
    ) -> Self:
        """With the whole `head`, the correction is what the parts add to it."""
        added = Correction.zero(len(names), next(iter(parts.values())).correction.width)
        for place, part in parts.items() if head is not None else ():
            assert part.head is not None
            new, old = map(margin_of, (part.correction.merge(part.head), part.head))
            added.weight[place], added.bias[place] = (
                new.weight - old.weight,
                (new.bias - old.bias)[0],
            )
        return cls(added, tuple(names), head, None, parts, tuple(thresholds))

    @property
    def threshold(self) -> float:
        return 0.0

    def fits(self, layer: Layer) -> bool:
        if layer.weight.shape != self.correction.weight.shape or not super().fits(layer):
            return False
        return all(part.fits(row) for _, part, row in self._rows(layer))

    def merged(self, layer: Layer) -> Head:
        if not self.fits(layer):
            raise self.mismatch()
        weight, bias = layer.head(0)
        for at, part, row in self._rows(layer):
            weight[at], bias[at] = part.merged(row)
        return Head(weight, bias)

    def _rows(self, layer: Layer) -> list[tuple[slice, LinearRepair, Layer]]:
        (weight, bias), found = layer.head(0), []
        for row, place in enumerate(self.order(layer)):
            if place in self.parts:
                at = slice(row, row + 1)
                found.append(
                    (at, self.parts[place], Layer(weight[at], bias[at], None, layer.resolution))
                )
        return found


def margin_of(head: Head) -> Head:
    """Of two classes, as one output."""
    return Head(*(np.diff(part, axis=0) for part in head))


def stacked(heads: Sequence[Head]) -> Head:
    """Heads of two classes, as one output each."""
    return Head(*map(np.concatenate, zip(*map(margin_of, heads), strict=True)))
