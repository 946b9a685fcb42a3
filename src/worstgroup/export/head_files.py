"""The repaired last layer alone, as safetensors or ONNX."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from worstgroup.core.correction import Head
from worstgroup.core.errors import MissingExtraError
from worstgroup.core.types import Value
from worstgroup.data.io.files import holds, require_own_file, writing_file

# The newest versions that onnx writes are refused by runtimes that are only a little older.
_OPSET, _IR_VERSION = 17, 8
_PRODUCER = "worstgroup"


def write_safetensors(head: Head, classes: Sequence[Value], path: Path, *, overwrite: bool) -> None:
    """The same layout as a feature store's head."""
    arrays = {name: np.ascontiguousarray(a, np.float32) for name, a in head._asdict().items()}
    metadata = {"classes": json.dumps(list(classes))}

    def is_ours(path: Path) -> bool:
        # The first release named no producer, so its file gives way only to the same head.
        return _producer(path) == _PRODUCER or holds(path, save(arrays, metadata))

    require_own_file(path, is_ours, overwrite=overwrite)
    with writing_file(path) as new:
        new.write_bytes(save(arrays, metadata | {"producer": _PRODUCER}))


def write_onnx(
    head: Head,
    classes: Sequence[Value],
    path: Path,
    base_scale: float | None = None,
    *,
    overwrite: bool,
) -> None:
    """From `features` to `logits`, `probabilities` and `label`.

    With `base_scale`, a second input `base_logits` is multiplied by it and added.
    """
    try:
        import onnx
        from onnx import helper, numpy_helper
    except ImportError as error:
        raise MissingExtraError("onnx", "Exporting to ONNX") from error

    require_own_file(path, _is_exported_onnx, overwrite=overwrite)
    n_classes, width = head.weight.shape
    is_text = any(isinstance(value, str) for value in classes)
    constants = {
        "weight": head.weight.astype(np.float32),
        "bias": head.bias.astype(np.float32),
        "classes": np.array(list(map(str, classes)), object) if is_text else np.array(classes),
    }
    inputs = {"features": width}
    if base_scale is None:
        nodes = [helper.make_node("Gemm", ["features", "weight", "bias"], ["logits"], transB=1)]
    else:
        inputs["base_logits"], constants["scale"] = n_classes, np.array(base_scale, np.float32)
        nodes = [
            helper.make_node("Gemm", ["features", "weight", "bias"], ["change"], transB=1),
            helper.make_node("Mul", ["base_logits", "scale"], ["scaled"]),
            helper.make_node("Add", ["scaled", "change"], ["logits"]),
        ]
    nodes += [
        helper.make_node("Softmax", ["logits"], ["probabilities"], axis=1),
        helper.make_node("ArgMax", ["logits"], ["code"], axis=1, keepdims=0),
        helper.make_node("Gather", ["classes", "code"], ["label"]),
    ]
    tensors = {name: numpy_helper.from_array(array, name) for name, array in constants.items()}

    def matrix(name: str, columns: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", columns])

    graph = helper.make_graph(
        nodes,
        "repaired_head",
        [matrix(name, columns) for name, columns in inputs.items()],
        [
            matrix("logits", n_classes),
            matrix("probabilities", n_classes),
            helper.make_tensor_value_info("label", tensors["classes"].data_type, ["rows"]),
        ],
        list(tensors.values()),
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name=_PRODUCER,
    )
    helper.set_model_props(model, {"classes": json.dumps(list(classes))})
    onnx.checker.check_model(model)
    with writing_file(path) as new:
        new.write_bytes(model.SerializeToString())


def _producer(path: Path) -> object:
    try:
        with safe_open(path, framework="numpy") as file:
            return (file.metadata() or {}).get("producer")
    except SafetensorError:
        return None


def _is_exported_onnx(path: Path) -> bool:
    """Protobuf writes fields in order: the IR version, then the producer's name."""
    with path.open("rb") as file:
        return _PRODUCER.encode() in file.read(16)
