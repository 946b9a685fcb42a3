"""An exported model's folder, and the bytes of the formats that one call writes."""

import json
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.core.types import Value
from worstgroup.storage.arrays import encode_arrays
from worstgroup.storage.artifact import Artifact

# Whatever could serve another model must not outlast an overwrite.
_SERVED = ("model.safetensors", "model.safetensors.index.json", "classifier.py")
_ABOUT = "worstgroup.json"
EXPORT = Artifact("export", 1, _SERVED, about=_ABOUT)


@contextmanager
def writing_export(path: Path, about: dict[str, Any], *, overwrite: bool) -> Iterator[Path]:
    """A model's folder, which replaces an earlier export only if the model would not change."""
    with EXPORT.writing(path, None, overwrite=overwrite) as folder:
        yield folder
        (folder / _ABOUT).write_text(json.dumps(about, indent=2), encoding="utf-8")


def as_pickle(model: Any) -> bytes:
    try:
        return pickle.dumps(model)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"The model cannot be pickled: {error}. Call merge_into, and save the copy as you "
            "saved the original."
        ) from error


def as_safetensors(
    head: Head,
    names: Sequence[Value],
    dtype: DTypeLike,
    header: Mapping[str, str],
    key: str = "classes",
) -> bytes:
    """The same layout as a feature store's head, whose outputs are 'classes' or 'labels'."""
    arrays = {name: array.astype(dtype) for name, array in head._asdict().items()}
    return encode_arrays(arrays, {key: json.dumps(list(names)), **header})
