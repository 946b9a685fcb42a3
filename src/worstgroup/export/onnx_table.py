"""A formula as an ONNX graph with one input a column.

It is in double precision, since single would lose a score that lies exactly at the threshold.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats
from worstgroup.export.files import ML_DOMAIN, class_array
from worstgroup.export.formula import (
    FLOOR,
    LARGEST,
    ROUNDING,
    TAIL_SLOPE,
    TINY,
    Category,
    Formula,
    Number,
    Score,
    unused_name,
)

_PADDINGS = ("{}", " {}", "{} ", " {} ")  # opset 17 cannot trim text
# A runtime names the node that failed, so this is the message that a user gets.
_REFUSAL = "a base score is blank, infinite or out of range"


class _Builder:
    """Collects nodes, under names that no column has."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.inputs: list[ValueInfoProto] = []
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._prefix = "_"
        while any(name.startswith(self._prefix) for name in columns):
            self._prefix += "_"

    def column(self, name: str, kind: int) -> str:
        """A new input, as rows × 1."""
        if not name:
            raise InputError("ONNX cannot name the column ''. Rename it, and repair again.")
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows"]))
        return self("Unsqueeze", name, [1])

    def __call__(self, op: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Adds a node, and names its output. An input that is no name becomes a constant."""
        names = [part if isinstance(part, str) else self._constant(part) for part in inputs]
        output = output or f"{self._prefix}n{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        name = f"{self._prefix}c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def graph_of(formula: Formula, offsets: Floats | None = None) -> GraphProto:
    """To `logits`, `probabilities` and `label`. The formula must read a column or a score.

    `offsets` move the first two, so that they decide at the user's threshold.
    """
    score, count = formula.score, len(formula.classes)
    columns = [term.name for term in formula.terms] + [*(score.names if score else ())]
    logits, chances, label = (unused_name(n, columns) for n in ("logits", "probabilities", "label"))
    node, classes = _Builder(columns), class_array(formula.classes)
    total: Any = formula.bias
    for term in formula.terms:
        part = _category(node, term) if isinstance(term, Category) else _number(node, term)
        total = node("Add", total, part)
    if score is not None:
        total = node("Add", total, node("Mul", _base_logits(node, score), float(score.scale)))
    node("Add", total, np.zeros(count) if offsets is None else offsets, output=logits)
    node("Softmax", logits, axis=1, output=chances)
    # A graph has no NULL. A place beyond the classes makes it fail, as `predict` does.
    is_sound = node("LessOrEqual", node("Abs", node("ReduceSum", logits, [1], keepdims=0)), LARGEST)
    place = node("Where", is_sound, node("ArgMax", total, axis=1, keepdims=0), count)
    node("Gather", classes, place, output=label, name=_REFUSAL)
    outputs = [
        helper.make_tensor_value_info(logits, TensorProto.DOUBLE, ["rows", count]),
        helper.make_tensor_value_info(chances, TensorProto.DOUBLE, ["rows", count]),
        helper.make_tensor_value_info(label, node.constants[-1].data_type, ["rows"]),
    ]
    about = "\n".join(formula.describe_score())
    return helper.make_graph(node.nodes, "repair", node.inputs, outputs, node.constants, about)


def _number(node: _Builder, term: Number) -> str:
    value = node.column(term.name, TensorProto.DOUBLE)
    standard = node("Div", node("Sub", value, float(term.mean)), float(term.deviation))
    if term.limit is not None:
        standard = node("Clip", standard, -term.limit, term.limit)
    is_finite = node("LessOrEqual", node("Abs", value), LARGEST)
    blank = np.nan if term.blank is None else term.blank
    return node("Where", is_finite, node("Mul", standard, term.weight), blank)


def _category(node: _Builder, term: Category) -> str:
    places = {pad.format(text): j for text, j in term.places.items() for pad in _PADDINGS}
    place = node(
        "LabelEncoder",
        node.column(term.name, TensorProto.STRING),
        domain=ML_DOMAIN,
        keys_strings=list(places),
        values_int64s=list(places.values()),
        default_int64=len(term.weights),
    )
    weights = np.vstack([term.weights, np.zeros_like(term.weights[0])])
    return node("Gather", weights, node("Squeeze", place, [1]))


def _base_logits(node: _Builder, score: Score) -> str:
    """As `to_logits` gives them, but for a constant a row. NaN where it refuses."""
    given = node("Concat", *(node.column(n, TensorProto.DOUBLE) for n in score.names), axis=1)
    is_single = len(score.names) == 1
    if score.is_probability:
        is_valid = node("LessOrEqual", node("Abs", node("Sub", given, 0.5)), 0.5 + ROUNDING)
        both = node("Concat", node("Sub", 1.0, given), given, axis=1) if is_single else given
        logs = node("Log", node("Max", both, TINY))
        tail = node("Add", node("Mul", node("Sub", logs, FLOOR), TAIL_SLOPE), FLOOR)
        return node("Where", is_valid, node("Max", logs, tail), np.nan)
    if is_single:
        gaps = node("Max", node("Mul", given, [1.0, -1.0]), 0.0)
    else:
        gaps = node("Sub", node("ReduceMax", given, axes=[1]), given)
    gaps = node("Where", node("GreaterOrEqual", gaps, score.reach), score.far, gaps)
    return node("Where", node("LessOrEqual", given, LARGEST), node("Neg", gaps), np.nan)
