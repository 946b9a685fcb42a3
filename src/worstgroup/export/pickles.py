"""A scikit-learn model as a pickle that can be known again without loading it."""

import pickle
from pathlib import Path
from typing import Any

from worstgroup.core.errors import InputError
from worstgroup.data.io.files import holds, require_own_file, writing_file

_SIGNATURE = b"\nexported by worstgroup\n"  # loading ignores what follows the pickle


def write_pickle(model: Any, path: Path, *, overwrite: bool) -> None:
    try:
        content = pickle.dumps(model)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"The model cannot be pickled: {error}. Call merge_into, and save the copy as you "
            "saved the original."
        ) from error
    # The first release signed nothing, so its file must be our wrapper or the same model.
    require_own_file(path, lambda old: _is_signed(old) or holds(old, content), overwrite=overwrite)
    with writing_file(path) as new:
        new.write_bytes(content + _SIGNATURE)


def _is_signed(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(_SIGNATURE), 0))
        if file.read() == _SIGNATURE:
            return True
        file.seek(0)
        return b"worstgroup.export.wrapper" in file.read(64)
