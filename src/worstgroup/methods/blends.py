"""Blends of the original model and a head: the frontier along which an accuracy budget chooses."""

from dataclasses import dataclass

import numpy as np

from worstgroup.core.types import Floats, Mask
from worstgroup.methods.base import Search
from worstgroup.methods.heads import Heads
from worstgroup.methods.selection import Scorer

STRENGTHS = np.linspace(0.05, 1, 20)


@dataclass(frozen=True)
class Blends:
    heads: Heads
    strengths: Floats

    @classmethod
    def towards(cls, head: Heads) -> "Blends":
        ends = Heads.join([Heads.untouched(head.space), head])
        return cls(ends.blend(np.column_stack([1 - STRENGTHS, STRENGTHS])), STRENGTHS)

    def where(self, keep: Mask) -> "Blends":
        heads = Heads(self.heads.space, self.heads.logits[keep], self.heads.parameters[keep])
        return Blends(heads, self.strengths[keep])

    def search(self, scorer: Scorer) -> Search:
        rows = self.heads.space.rows.all_rows
        settings = [{"strength": round(strength, 2)} for strength in self.strengths.tolist()]
        return Search([self.heads.as_candidates(settings)], rows, rows, scorer)
