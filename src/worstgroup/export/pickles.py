"""A scikit-learn model as a pickle that can be known again without loading it."""

import pickle
from pathlib import Path
from typing import Any

from worstgroup.core.errors import InputError
from worstgroup.data.files import writing_file

_SIGNATURE = b"\nexported by worstgroup\n"  # loading ignores what follows the pickle


def write_pickle(model: Any, path: Path) -> None:
    try:
        content = pickle.dumps(model)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"The model cannot be pickled: {error}. Call merge_into, and save the copy as you "
            "saved the original."
        ) from error
    with writing_file(path) as new:
        new.write_bytes(content + _SIGNATURE)


def is_exported_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(_SIGNATURE), 0))
        return file.read() == _SIGNATURE
