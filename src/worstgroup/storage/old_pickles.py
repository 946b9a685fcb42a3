"""Read a pickled wrapper or estimator as a run, though the classes that it names are long gone.

Releases before 0.2 pickled their own objects. Each is read as a plain record of its fields, which
are those of `run.json` in that release. Nothing here may depend on a live class.
"""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from joblib.numpy_pickle import NumpyUnpickler
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline, make_pipeline

from worstgroup.core.errors import InputError
from worstgroup.storage.arrays import as_bits, encode_arrays
from worstgroup.storage.pickles import unpickle

# joblib's compressions, by a file's first byte.
_DECOMPRESS: dict[bytes, Callable[[bytes], bytes]] = {
    b"x": zlib.decompress,
    b"\x1f": gzip.decompress,
    b"B": bz2.decompress,
    b"\xfd": lzma.decompress,
    b"]": lzma.decompress,
}
_VERDICTS = ("improved", "inconclusive", "worse", "not assessed")
_Verdict = StrEnum("_Verdict", {v.upper().replace(" ", "_"): v for v in _VERDICTS})  # type: ignore[misc]


class _Record:
    """Any old class or function. A named tuple's fields are its `items`."""

    __slots__ = ("__dict__", "items")
    items: tuple[Any, ...]

    def __new__(cls, *items: Any) -> Self:
        record = super().__new__(cls)
        record.items = items
        return record


class _Unpickler(NumpyUnpickler):  # type: ignore[misc]
    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("worstgroup."):
            return super().find_class(module, name)
        return _Verdict if name == "Verdict" else _Record


def read_pickle(path: Path) -> Any:
    """The repair in a file of `pickle` or `joblib`, with the user's model if the file has it."""
    try:
        content = path.read_bytes()
        file = io.BytesIO(_DECOMPRESS.get(content[:1], bytes)(content))
        steps, last = _steps(_Unpickler(str(path), file, ensure_native_byte_order=True).load())
    except Exception as error:  # a pickle can raise anything
        raise InputError(
            f"Cannot unpickle {path} ({error}). Install what its model needs, or name a run."
        ) from error
    result = getattr(last, "repair", None) or getattr(last, "result_", last)
    if isinstance(result, _Record) and hasattr(result, "_base"):
        return _as_run(vars(result), steps)
    if steps or not hasattr(result, "base_model"):
        raise InputError(f"{path} holds no repair to open as a run. Open it with joblib.load.")
    return result


def _steps(model: Any) -> tuple[list[Any], Any]:
    """The transformers and the last step, from inside any searches and pipelines."""
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, Pipeline):
        return [], model
    inner, last = _steps(model.steps[-1][1])
    return [step for _, step in model.steps[:-1]] + inner, last


def _as_run(result: dict[str, Any], steps: list[Any]) -> Any:
    base, correction, rows = (result.pop(name) for name in ("_base", "correction", "rows"))
    del result["spread_attributes"]
    spec, model = vars(base.spec), _model(base, steps)
    if steps:
        spec |= {"columns": getattr(model, "feature_names_in_", None), "needs_estimator": True}
        spec |= {"raw_source": None, "text_columns": (), "number_columns": ()}
    record = {"format_version": 2 if "own_rule" in spec else 1, "base": spec, "result": result}
    layers = {
        f"{j}.{name}": array
        for j, layer in enumerate(filter(None, [*base.hidden, base.head]))
        for name, array in zip(("weight", "bias"), layer.items, strict=True)
    }
    files = {
        "run.json": msgspec.json.encode(record, enc_hook=_plain),
        "correction.safetensors": encode_arrays(vars(correction)),
        "base.safetensors": encode_arrays(layers),
        "rows.safetensors": encode_arrays({stage: as_bits(rows[stage]) for stage in rows}),
    }
    return unpickle(1, "RepairResult", {"files": files, "model": model})


def _model(base: Any, steps: list[Any]) -> Any:
    """The user's model, put together from the two partial functions that held its parts."""
    if base.estimator is not None:
        own = [step for step in base.estimator.transform.args[0] if not isinstance(step, _Record)]
        steps, last = steps + own, base.estimator.logits.args[0]
    elif steps:  # the run's own layers give the logits, so the last step only names the classes
        last = DummyClassifier().fit(base.spec.classes, base.spec.classes)
    else:
        return None
    return make_pipeline(*steps, last) if steps else last


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return vars(value) if isinstance(value, _Record) else str(value)
