"""Merge a correction into a model's last layer, in that layer's own class order and shape."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.spatial.distance import cdist

from worstgroup.core.columns import loose_key
from worstgroup.core.correction import Correction, Head
from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note, warn
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.inputs.arrays import as_head
from worstgroup.models.network_outputs import held_threshold, with_threshold
from worstgroup.models.rule import Threshold
from worstgroup.models.score_profile import Centres

# A stored head may have passed through single precision.
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Layer:
    """A model's linear layer as the model holds it. One output stands for two classes."""

    weight: Floats
    bias: Floats | None
    names: Sequence[Value] | None = None
    resolution: float = 0.0  # the relative rounding of its number type

    def scaled(self, scale: float, resolution: float) -> "Layer":
        """As the model's scores see it through a temperature."""
        bias = None if self.bias is None else scale * self.bias
        return Layer(scale * self.weight, bias, self.names, max(resolution, self.resolution))

    def head(self, threshold: float) -> Head:
        """One row per class. `threshold` is that of a single output."""
        if len(self.weight) > 1:
            return as_head((self.weight, self.bias))
        bias = np.zeros(1) if self.bias is None else self.bias
        return with_threshold(Head(self.weight, bias), threshold)


def at_threshold(correction: Correction, threshold: Threshold | None) -> Correction:
    """From a correction whose largest logit decides, to one that decides at `threshold`."""
    if threshold is None:
        return correction
    return replace(correction, bias=correction.bias + threshold.offsets)


@dataclass(frozen=True)
class LinearRepair:
    """A correction, the class of each of its rows, and the head it was made for, if known.

    The correction decides at the user's threshold. `centres` can confirm a head that is not known.
    """

    correction: Correction
    classes: tuple[Value, ...]
    head: Head | None
    centres: Centres | None = None
    is_multilabel: ClassVar[bool] = False

    @property
    def threshold(self) -> float:
        """The threshold on the repaired model's single output. A merge leaves that as it is."""
        return (self.head and held_threshold(self.head)) or 0.0

    def fits(self, layer: Layer) -> bool:
        """Whether this can be the layer that was repaired."""
        outputs, inputs = layer.weight.shape
        if (max(outputs, 2), inputs) != self.correction.weight.shape:
            return False
        return self.head is None or self._order_by_weights(layer) is not None

    def order(self, layer: Layer) -> Ints:
        """For each of a fitting layer's classes, its position in `classes`."""
        named = _order_by_names(self.classes, layer.names)
        weighed = self._order_by_weights(layer)
        if weighed is None:
            return np.arange(len(self.classes)) if named is None else named
        if named is not None and not np.array_equal(named, weighed):
            raise InputError(
                f"The model's outputs are {listing(layer.names or ())}, but the repair took them "
                f"for {listing(self.classes[j] for j in weighed)}. Repair again with the model's "
                "order as classes=[...] (--classes)."
            )
        return weighed

    def merged(self, layer: Layer) -> Head:
        """The repaired weight and bias, shaped like the layer's."""
        if not self.fits(layer):
            raise self.mismatch()
        order, whole = self.order(layer), self.correction
        if self.head is None and self.centres is not None:
            if not self.centres.are_given_by(
                Head(*(part[order.argsort()] for part in layer.head(0)))
            ):
                raise InputError(
                    "This model's last layer does not give the scores that were repaired, from "
                    "those features. Pass the model that gave them, or repair again with head=."
                )
        elif self.head is None:
            text = (
                "The repair was made from scores, so only the shape of the model's last layer "
                "could be checked. Make sure that this model gave those features and scores."
            )
            warn(Note("unchecked-layer", text))
        weight, bias = Correction(whole.weight[order], whole.bias[order], whole.scale).merge(
            layer.head(self.threshold)
        )
        if len(layer.weight) == 1:
            return Head(weight[1:] - weight[:1], bias[1:] - bias[:1] + self.threshold)
        return Head(weight, bias)

    def deciding(self, by_output: Floats) -> Floats:
        """Less any constant that is added to every class, which changes no probability."""
        is_alone = self.is_multilabel or len(by_output) == 1
        return by_output if is_alone else by_output - by_output.mean(axis=0)

    def needs_bias(self, head: Head) -> bool:
        return bool(np.abs(self.deciding(head.bias)).max() > 1e-9)

    def mismatch(self) -> InputError:
        classes, width = self.correction.weight.shape
        weights = "" if self.head is None else " with the weights that were repaired"
        return InputError(
            f"The model has no linear layer from {width} features to {classes} classes{weights}. "
            "Pass the model that the repair was made for, not a retrained or already merged one."
        )

    def _order_by_weights(self, layer: Layer) -> Ints | None:
        if self.head is None:
            return None
        own, repaired = np.column_stack(layer.head(self.threshold)), np.column_stack(self.head)
        slack = max(layer.resolution, _TOLERANCE) * np.abs(repaired).max()
        order = np.arange(len(own))
        if np.abs(own - repaired).max() <= slack:
            return order
        order = cdist(own, repaired, "chebyshev").argmin(axis=1)
        is_match = len(set(order)) == len(order) and np.abs(own - repaired[order]).max() <= slack
        return order if is_match else None


def _order_by_names(classes: Sequence[Value], names: Sequence[Value] | None) -> Ints | None:
    positions = {loose_key(value): j for j, value in enumerate(classes)}
    order = [positions.get(loose_key(name), -1) for name in names or ()]
    if len(order) == 1:  # one output rises with the class that it is named for
        order = [1 - order[0], order[0]]
    return np.array(order) if sorted(order) == list(range(len(classes))) else None
