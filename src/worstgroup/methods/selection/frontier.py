"""The frontier: the candidates that no other beats on both its gain and overall accuracy."""

from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

MOST_POINTS = 12
_IN_HAND = 3 * MOST_POINTS  # each holds its margins, so a long frontier is thinned as it grows

Candidate = TypeVar("Candidate")


class Frontier(Generic[Candidate]):
    """The Pareto frontier, built one candidate at a time. Of two that tie, the first stays."""

    def __init__(self) -> None:
        self._seen: list[tuple[float, float]] = []
        self._kept: dict[tuple[float, float], Candidate] = {}

    def add(self, candidate: Candidate, accuracy: float, gain: float) -> None:
        place = accuracy, gain
        if any(at[0] >= accuracy and at[1] >= gain for at in self._seen):
            return
        self._seen = [place, *(at for at in self._seen if at[0] > accuracy or at[1] > gain)]
        self._kept = {
            at: each for at, each in self._kept.items() if at[0] > accuracy or at[1] > gain
        }
        self._kept[place] = candidate
        if len(self._kept) > _IN_HAND:
            self._kept = {at: self._kept[at] for at in _spread(list(self._kept), _IN_HAND)}

    def points(self, count: int, chosen: Candidate, place: tuple[float, float]) -> list[Candidate]:
        """At most `count`, the most accurate first. `chosen` is one, unless another beats it."""
        kept = dict(self._kept)
        if place in self._seen:
            kept[place] = chosen
        return [kept[at] for at in _spread(list(kept), count, place)]


def _spread(
    places: Sequence[tuple[float, float]], count: int, *first: tuple[float, float]
) -> list[tuple[float, float]]:
    """`first` and the two ends, and then each time the place that is farthest from those taken."""
    ordered = sorted(places, reverse=True)
    if len(ordered) <= max(count, 1):
        return ordered[:count]
    scaled = np.array(ordered) / np.ptp(ordered, axis=0)
    along = scaled[:, 1] - scaled[:, 0]
    taken = [*(ordered.index(at) for at in first if at in ordered), len(ordered) - 1, 0]
    taken = list(dict.fromkeys(taken))[:count]
    apart = np.abs(along[:, None] - along)
    nearest = apart[taken].min(axis=0, initial=np.inf)
    while len(taken) < count:
        taken.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, apart[taken[-1]])
    return [ordered[j] for j in sorted(taken)]
