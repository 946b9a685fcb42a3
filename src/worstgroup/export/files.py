"""Write each format, in place of nothing but the same export."""

import json
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.core.notes import warn
from worstgroup.core.types import Floats, Value
from worstgroup.storage import files

if TYPE_CHECKING:
    from onnx import GraphProto

# Tells an earlier export, which may be replaced, from a model folder, which may not.
RECEIPT = "worstgroup.json"
# The newest versions that onnx writes are refused by runtimes that are only a little older.
_OPSET, _IR_VERSION = 17, 8
ML_DOMAIN, _ML_OPSET = "ai.onnx.ml", 2
_PRODUCER = "worstgroup"
_SQL_SIGNATURE = b"-- Exported by worstgroup."


def require_model_folder(path: Path, receipt: str, *, overwrite: bool) -> None:
    """A model's folder gives way only while it is as its `receipt` lists it."""
    old = files.surviving(path) / receipt
    own = _own_files(old)
    files.require_own_folder(
        old.parent, own, lambda _: files.is_as_listed(old), overwrite=overwrite
    )


def _own_files(receipt: Path) -> frozenset[str]:
    """Importing an export's code leaves Python's cache beside it."""
    listed = files.listed_files(receipt)
    return listed | {"__pycache__"} if "classifier.py" in listed else listed


@contextmanager
def writing_model_folder(path: Path, receipt: str, about: dict[str, Any]) -> Iterator[Path]:
    with files.writing_folder(path, files.listed_files(files.surviving(path) / receipt)) as folder:
        yield folder
        files.write_receipt(folder / receipt, about)


@contextmanager
def writing_export(path: Path, about: dict[str, Any], *, overwrite: bool) -> Iterator[Path]:
    """A model's folder, which replaces an earlier export only if no file would change."""
    earlier = files.read_receipt(files.surviving(path) / RECEIPT).get("files", [])
    with writing_model_folder(path, RECEIPT, about) as folder:
        yield folder
        kept = files.digests(files.surviving(path), set(earlier) - {RECEIPT})
        if not overwrite and files.digests(folder, kept) != kept:
            raise files.other_output(path, "another export")


def write_pretrained(
    model: Any, processor: Any, path: Path, about: dict[str, Any], *, overwrite: bool
) -> None:
    """A transformers classifier with its tokenizer or image processor."""
    with writing_export(path, about, overwrite=overwrite) as folder:
        model.save_pretrained(folder)
        if processor is not None:
            processor.save_pretrained(folder)
    if processor is None:
        warn(
            "No tokenizer or image processor was found where the model came from. Add yours with "
            f"its save_pretrained({str(path)!r})."
        )


def write_pickle(model: Any, path: Path, *, overwrite: bool) -> None:
    try:
        content = pickle.dumps(model)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"The model cannot be pickled: {error}. Call merge_into, and save the copy as you "
            "saved the original."
        ) from error
    _write(path, content, overwrite)


def write_safetensors(head: Head, classes: Sequence[Value], path: Path, *, overwrite: bool) -> None:
    """The same layout as a feature store's head."""
    arrays = {name: np.ascontiguousarray(a, np.float32) for name, a in head._asdict().items()}
    _write(path, save(arrays, {"classes": json.dumps(list(classes))}), overwrite)


def write_onnx(
    head: Head,
    classes: Sequence[Value],
    path: Path,
    offsets: Floats | None = None,
    base_scale: float | None = None,
    *,
    overwrite: bool,
) -> None:
    """From `features` to `logits`, `probabilities` and `label`.

    `offsets` move the first two, so that they decide at the user's threshold.
    With `base_scale`, a second input `base_logits` is multiplied by it and added.
    """
    import onnx
    from onnx import helper, numpy_helper

    n_classes, width = head.weight.shape
    constants = {
        "weight": head.weight.astype(np.float32),
        "bias": head.bias.astype(np.float32),
        "offsets": np.asarray(np.zeros(n_classes) if offsets is None else offsets, np.float32),
        "classes": class_array(classes),
    }
    inputs = {"features": width}
    if base_scale is None:
        nodes = [helper.make_node("Gemm", ["features", "weight", "bias"], ["deciding"], transB=1)]
    else:
        inputs["base_logits"], constants["scale"] = n_classes, np.array(base_scale, np.float32)
        nodes = [
            helper.make_node("Gemm", ["features", "weight", "bias"], ["change"], transB=1),
            helper.make_node("Mul", ["base_logits", "scale"], ["scaled"]),
            helper.make_node("Add", ["scaled", "change"], ["deciding"]),
        ]
    nodes += [
        helper.make_node("Add", ["deciding", "offsets"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["probabilities"], axis=1),
        helper.make_node("ArgMax", ["deciding"], ["code"], axis=1, keepdims=0),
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
    write_graph(graph, classes, path, overwrite=overwrite)


def class_array(classes: Sequence[Value]) -> NDArray[Any]:
    """As an ONNX tensor can hold them: all text, if any is."""
    is_text = any(isinstance(value, str) for value in classes)
    return np.array(list(map(str, classes)), object) if is_text else np.array(classes)


def write_graph(
    graph: "GraphProto", classes: Sequence[Value], path: Path, *, overwrite: bool
) -> None:
    import onnx
    from onnx import helper

    opsets = [helper.make_opsetid("", _OPSET)]
    if any(node.domain == ML_DOMAIN for node in graph.node):
        opsets.append(helper.make_opsetid(ML_DOMAIN, _ML_OPSET))
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name=_PRODUCER
    )
    helper.set_model_props(model, {"classes": json.dumps(list(classes))})
    onnx.checker.check_model(model)
    _write(path, model.SerializeToString(), overwrite)


def write_sql(expression: str, path: Path, *, overwrite: bool) -> None:
    _write(path, _SQL_SIGNATURE + b"\n" + expression.encode(), overwrite)


def _write(path: Path, content: bytes, overwrite: bool) -> None:
    files.require_own_file(path, lambda old: files.holds(old, content), overwrite=overwrite)
    with files.writing_file(path) as new:
        new.write_bytes(content)
