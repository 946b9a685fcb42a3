"""A repair as an ONNX model, from a matrix of features or from one input a column.

Each gives `logits`, `probabilities` and `label`. `offsets` move the first two, so that they decide
at the user's threshold. A graph has no NULL, so it fails on a value that `predict` refuses.
A repair with a budget for review also gives `needs_review`, and any may be asked for `risk`.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from onnx import NodeProto, TensorProto, ValueInfoProto, checker, helper, numpy_helper

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.core.review import ReviewRule
from worstgroup.core.types import Floats, Value
from worstgroup.export.formula import FLOOR, TINY, Category, Formula, Number, Score, unused_name
from worstgroup.methods.fitting.risk import Risk
from worstgroup.models.scores import ROUNDING, TAIL_SLOPE

Precision: TypeAlias = type[np.floating[Any]]

# The newest versions that onnx writes are refused by runtimes that are only a little older.
_ML_DOMAIN = "ai.onnx.ml"
_OPSETS, _IR_VERSION = {"": 17, _ML_DOMAIN: 2}, 8
_PADDINGS = ("{}", " {}", "{} ", " {} ")  # opset 17 cannot trim text
# A runtime names the node that failed, so this is the message that a user gets.
_REFUSAL = "a feature, an answer or a base score is missing, infinite or out of range"


class Extras(NamedTuple):
    """What a graph of a matrix may have besides its head.

    The `mark` of no answer is the head's last feature. A `risk` needs any `base` head.
    """

    review: ReviewRule | None
    mark: Category | None
    risk: Risk | None
    base: Head | None
    header: Mapping[str, str]


def of_matrix(
    head: Head,
    score: Score | Category | None,
    classes: Sequence[Value],
    offsets: Floats,
    dtype: Precision,
    extras: Extras,
) -> bytes:
    """From `features` and, with a `score`, from `base_logits` or a judge's answer too."""
    review, mark, risk, base_head, header = extras
    names = ["features", score.name if isinstance(score, Category) else "base_logits"]
    node = _Graph(names, dtype, header)
    features = node.input("features", dtype, head.weight.shape[1] - (mark is not None))
    if mark is not None:
        features = node("Concat", features, _category(node, mark), axis=1)
    total, base = node("Gemm", features, head.weight, head.bias, transB=1), ""
    if isinstance(score, Category):
        if risk is not None:
            raise InputError("A graph of a judge's answers gives no risk. Use predict_risk.")
        total = node("Add", total, _category(node, score))
    elif score is not None:
        given = node.input("base_logits", dtype, len(classes))
        logits = _with_tail(node, node("Max", given, np.log(TINY)))
        logits = logits if score.is_probability else _unmasked(node, given, score)
        base = node("Where", node("LessOrEqual", given, node.largest), logits, np.nan)
        total = node("Add", total, node("Mul", base, score.scale))
    elif risk is not None and base_head is not None:
        base = node("Gemm", features, *base_head, transB=1)
    band = None if review is None else node("Gemm", features, *review.band, transB=1)
    odds = None if risk is None else _risk_odds(node, risk, base, total)
    return node.serialised(total, classes, offsets, band=band, odds=odds)


def of_table(formula: Formula, offsets: Floats, header: Mapping[str, str]) -> bytes:
    """In double precision, since single would lose a score that lies exactly at the threshold."""
    node = _Graph(formula.columns, np.float64, header)
    about = "\n".join(formula.describe_score())
    total, odds = _total(node, formula), None
    band = node("Gather", _total(node, formula.band), [1], axis=-1) if formula.band else None
    if formula.risk is not None:
        odds = _risk_odds(node, formula.risk[0], _total(node, formula.risk[1]), total)
    return node.serialised(total, formula.classes, offsets, about, band, odds)


def _risk_odds(node: "_Graph", risk: Risk, *logits: str) -> str:
    """From the base model's logits, and the repaired ones."""
    odds = node("Add", node("Mul", _margin(node, logits[1]), 0.0), risk.lowest)
    for line, own in enumerate(logits):
        if segments := risk.segments(line):
            starts, ends, slopes = np.transpose(segments)
            held = node("Min", node("Max", _margin(node, own), starts), ends)
            odds = node("Add", odds, node("MatMul", node("Sub", held, starts), slopes[:, None]))
    return odds


def labels_of_matrix(
    head: Head,
    scores: Sequence[Score],
    labels: Sequence[str],
    offsets: Floats,
    dtype: Precision,
    header: Mapping[str, str],
) -> bytes:
    """With one output per label. Any `scores` are read from the columns of `base_scores`."""
    node = _Graph(("features", "base_scores"), dtype, header)
    features = node.input("features", dtype, head.weight.shape[1])
    total = node("Gemm", features, head.weight, head.bias, transB=1)
    if scores:
        given = node.input("base_scores", dtype, len(labels))
        columns = (node("Slice", given, [j], [j + 1], [1]) for j in range(len(labels)))
        pairs = zip(scores, columns, strict=True)
        base = [_margin(node, _logits_of(node, score, own, is_single=True)) for score, own in pairs]
        scales = [score.scale for score in scores]
        total = node("Add", total, node("Mul", node("Concat", *base, axis=1), scales))
    return node.of_labels(total, labels, offsets)


def labels_of_table(
    formulas: Mapping[str, Formula], offsets: Floats, header: Mapping[str, str]
) -> bytes:
    node = _Graph([name for each in formulas.values() for name in each.columns], np.float64, header)
    margins = [_margin(node, _total(node, each)) for each in formulas.values()]
    about = "\n".join(line for each in formulas.values() for line in each.describe_score())
    return node.of_labels(node("Concat", *margins, axis=1), list(formulas), offsets, about)


def _margin(node: "_Graph", logits: str) -> str:
    return node("MatMul", logits, [[-1.0], [1.0]])


def _total(node: "_Graph", formula: Formula) -> Any:
    total: Any = formula.bias
    score = formula.score
    for term in formula.terms:
        part = _category(node, term) if isinstance(term, Category) else _number(node, term)
        total = node("Add", total, part)
    if score is None:
        return total
    return node("Add", total, node("Mul", _base_logits(node, score), score.scale))


class _Graph:
    """Collects nodes, under names that no input has. Its fractions are of the type `dtype`."""

    def __init__(self, names: Sequence[str], dtype: Precision, header: Mapping[str, str]) -> None:
        self.header = header
        self.names, self.dtype, self.largest = names, dtype, np.finfo(dtype).max
        self.inputs: list[ValueInfoProto] = []
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._prefix = "_"
        while any(name.startswith(self._prefix) for name in names):
            self._prefix += "_"

    def input(self, name: str, dtype: DTypeLike, *width: int) -> str:
        """An input, as a matrix: one with no `width` becomes rows × 1."""
        if not name:
            raise InputError("ONNX cannot name the column ''. Rename it, and repair again.")
        if all(each.name != name for each in self.inputs):  # several labels read the same
            self.inputs.append(_tensor(name, dtype, *width))
        return name if width else self("Unsqueeze", name, [1])

    def __call__(self, op: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Adds a node, and names its output. An input that is no name becomes a constant."""
        names = [
            part if isinstance(part, str) else self._constant(part, self.dtype) for part in inputs
        ]
        output = output or f"{self._prefix}n{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [output], **attributes))
        return output

    def is_finite(self, value: str) -> str:
        return self("LessOrEqual", self("Abs", value), self.largest)

    def serialised(
        self,
        total: str,
        classes: Sequence[Value],
        offsets: Floats,
        about: str = "",
        band: str | None = None,
        odds: str | None = None,
    ) -> bytes:
        """The model in which the largest of `total` decides."""
        count, is_text = len(classes), any(isinstance(value, str) for value in classes)
        values = np.array(list(map(str, classes)), object) if is_text else np.array(classes)
        names = [unused_name(name, self.names) for name in ("logits", "probabilities", "label")]
        logits = self("Add", total, offsets, output=names[0])
        self("Softmax", logits, axis=1, output=names[1])
        # A place beyond the classes is what makes the run fail.
        is_sound = self.is_finite(self("ReduceSum", logits, [1], keepdims=0))
        place = self("Where", is_sound, self("ArgMax", total, axis=1, keepdims=0), count)
        self("Gather", self._constant(values, values.dtype), place, output=names[2], name=_REFUSAL)
        outputs = [_tensor(name, self.dtype, count) for name in names[:2]]
        outputs.append(_tensor(names[2], values.dtype))
        if band is not None:
            outputs.append(_tensor(self._reviewed(total, band), bool))
        if odds is not None:
            name = unused_name("risk", self.names)
            outputs.append(
                _tensor(self("Squeeze", self("Sigmoid", odds), [1], output=name), self.dtype)
            )
        return self._model(outputs, classes, about)

    def of_labels(
        self, total: str, labels: Sequence[str], offsets: Floats, about: str = ""
    ) -> bytes:
        """The model in which each label is 1 where its `total` is above 0."""
        names = [unused_name(name, self.names) for name in ("logits", "probabilities", "label")]
        self("Sigmoid", self("Add", total, offsets, output=names[0]), output=names[1])
        decided = self("Cast", self("Greater", total, 0.0), to=TensorProto.INT64)
        place = self("Where", self.is_finite(total), decided, 2)
        self("Gather", [0, 1], place, output=names[2], name=_REFUSAL)
        types: list[DTypeLike] = [self.dtype, self.dtype, np.int64]
        outputs = [_tensor(*each, len(labels)) for each in zip(names, types, strict=True)]
        return self._model(outputs, labels, about)

    def _model(self, outputs: list[ValueInfoProto], classes: Sequence[Value], about: str) -> bytes:
        domains = sorted({node.domain for node in self.nodes})
        model = helper.make_model(
            helper.make_graph(self.nodes, "repair", self.inputs, outputs, self.constants, about),
            opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
            ir_version=_IR_VERSION,
            producer_name="worstgroup",
        )
        helper.set_model_props(model, {"classes": json.dumps(list(classes)), **self.header})
        checker.check_model(model)
        return bytes(model.SerializeToString())

    def _reviewed(self, total: str, band: str) -> str:
        best = self("TopK", total, [2])
        self.nodes[-1].output.append(f"{best}_places")
        top_margin = self("MatMul", best, [[1.0], [-1.0]])
        name = unused_name("needs_review", self.names)
        return self("Squeeze", self("Less", top_margin, band), [1], output=name)

    def _constant(self, value: Any, fractions: DTypeLike) -> str:
        name, array = f"{self._prefix}c{len(self.constants)}", np.asarray(value)
        array = array.astype(fractions) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def _tensor(name: str, dtype: DTypeLike, *width: int) -> ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["rows", *width])


def _number(node: _Graph, term: Number) -> str:
    value = node.input(term.name, float)
    standard = node("Div", node("Sub", value, float(term.mean)), float(term.deviation))
    if term.limit is not None:
        standard = node("Clip", standard, -term.limit, term.limit)
    missing = np.nan if term.missing is None else term.missing
    return node("Where", node.is_finite(value), node("Mul", standard, term.weight), missing)


def _category(node: _Graph, term: Category) -> str:
    paddings = _PADDINGS[:1] if term.is_exact else _PADDINGS
    places = {pad.format(text): j for text, j in term.places.items() for pad in paddings}
    place = node(
        "LabelEncoder",
        node.input(term.name, object),
        domain=_ML_DOMAIN,
        keys_strings=list(places),
        values_int64s=list(places.values()),
        default_int64=len(term.weights),
    )
    missing = np.full_like(term.weights[0], np.nan) if term.missing is None else term.missing
    weights = np.vstack([term.weights, missing])
    return node("Gather", weights, node("Squeeze", place, [1]))


def _base_logits(node: _Graph, score: Score) -> str:
    given = node("Concat", *(node.input(name, float) for name in score.names), axis=1)
    return _logits_of(node, score, given, is_single=len(score.names) == 1)


def _logits_of(node: _Graph, score: Score, given: str, *, is_single: bool) -> str:
    """As `to_logits` gives them, but for a constant per row. NaN where it refuses."""
    if score.is_probability:
        is_valid = node("LessOrEqual", node("Abs", node("Sub", given, 0.5)), 0.5 + ROUNDING)
        both = node("Concat", node("Sub", 1.0, given), given, axis=1) if is_single else given
        logits = _with_tail(node, node("Log", node("Max", both, float(np.finfo(node.dtype).tiny))))
    else:
        is_valid = node("LessOrEqual", given, node.largest)
        both = node("Min", node("Mul", given, [-1.0, 1.0]), 0.0) if is_single else given
        logits = _unmasked(node, both, score)
    return node("Where", is_valid, logits, np.nan)


def _with_tail(node: _Graph, logs: str) -> str:
    return node("Max", logs, node("Add", node("Mul", node("Sub", logs, FLOOR), TAIL_SLOPE), FLOOR))


def _unmasked(node: _Graph, logits: str, score: Score) -> str:
    best = node("ReduceMax", logits, axes=[1])
    reach = min(score.reach, float(node.largest))
    is_masked = node("GreaterOrEqual", node("Sub", best, logits), reach)
    return node("Where", is_masked, node("Sub", best, score.far), logits)
