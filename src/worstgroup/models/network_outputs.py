"""What a network's outputs mean, and how a head of two classes holds one output's threshold."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from worstgroup.core.correction import Head
from worstgroup.core.types import Value
from worstgroup.inputs.arrays import as_head, loose_key


class Outputs(NamedTuple):
    """A network's outputs, as its config states them in `id2label` and `problem_type`."""

    names: Sequence[str] | None = None
    problem: str | None = None

    @property
    def are_independent(self) -> bool:
        return self.problem in ("regression", "multi_label_classification")

    def threshold(self, classes: Sequence[Value]) -> float:
        """One output's threshold: 0 for a logit, and the targets' midpoint for a regression."""
        if self.problem != "regression":
            return 0.0
        targets = [key for key in map(loose_key, classes) if isinstance(key, float)]
        return sum(targets) / 2 if len(targets) == 2 else 0.5


def outputs_of(module: object) -> Outputs:
    config = getattr(module, "config", None)
    names = class_names(config) if getattr(config, "id2label", None) else None
    return Outputs(names, getattr(config, "problem_type", None))


def class_names(config: Any) -> list[str] | None:
    """A head's classes in the order of its outputs, or None for transformers' placeholders."""
    names = [str(name) for _, name in sorted(config.id2label.items())]
    placeholders = placeholder_names(len(names))
    by_output = {str(i): str(name) for name, i in (config.label2id or {}).items()}
    if names == placeholders and by_output.keys() == set(map(str, range(len(names)))):
        names = [by_output[str(i)] for i in range(len(names))]
    return None if names == placeholders else names


def placeholder_names(count: int) -> list[str]:
    return [f"LABEL_{i}" for i in range(count)]


def with_threshold(output: Head, threshold: float) -> Head:
    """Two classes from one output. The first scores the threshold, so an export can read it."""
    if not threshold:
        return as_head(output)
    weight = np.vstack([np.zeros_like(output.weight), output.weight])
    return Head(weight, np.array([threshold, output.bias[0]], dtype=weight.dtype))


def held_threshold(head: Head) -> float | None:
    """The threshold that `with_threshold` put in a head, in either order of its classes."""
    is_constant = ~head.weight.any(axis=1)
    return float(head.bias[is_constant][0]) if is_constant.tolist() in ([1, 0], [0, 1]) else None
