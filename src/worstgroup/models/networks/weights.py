"""The one place that reads a Hugging Face checkpoint: whole, in float32, and never a pickle."""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from worstgroup.core.errors import InputError

LOAD_ERRORS = (
    OSError,
    ValueError,
    ImportError,
    RuntimeError,
    EOFError,
    SafetensorError,
    pickle.UnpicklingError,
)
_UNUSED = ("pooler.", "position_ids")


def read_config(name: str) -> Any:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    # Without an id2label beside it, some releases replace label2id by placeholders.
    config.label2id = config.get_config_dict(name)[0].get("label2id", config.label2id)
    return config


def read_weights(
    kind: Any, name: str, config: Any, *, allow_pickle: bool, to_train: bool = False
) -> Any:
    """The model of class `kind`. Only one that is `to_train` may differ from its checkpoint."""
    if not allow_pickle and (file := _indirect_pickle(name, config)):
        raise InputError(
            f"{name} keeps its weights in the pickle {file}, and loading a pickle can run code. "
            "If you trust it, pass --allow-pickle (allow_pickle=True in Python)."
        )
    saved_as = config.architectures or ()
    module, report = kind.from_pretrained(
        name,
        config=config,
        dtype=torch.float32,
        use_safetensors=None if allow_pickle else True,
        trust_remote_code=False,
        ignore_mismatched_sizes=to_train,
        output_loading_info=True,
    )
    if not to_train:
        _require_trained(name, module, set(report["missing_keys"]))
        if module is not module.base_model and type(module).__name__ not in saved_as:
            _require_all_used(name, module, report["unexpected_keys"])
    return module


def load_as_saved(name: str, *, allow_pickle: bool) -> Any:
    """The model under the class that saved it; an Auto class could add a fresh head."""
    try:
        with quiet():
            config = read_config(name)
            kind = getattr(transformers, (config.architectures or [""])[0], None)
            if kind is None:
                raise ValueError("its config names no architecture of transformers.")
            return read_weights(kind, name, config, allow_pickle=allow_pickle)
    except InputError:
        raise
    except LOAD_ERRORS as error:
        raise InputError(
            f"Cannot load {name} as a transformers model: {first_line(error)} Name the folder that "
            "save_pretrained wrote, or load the model yourself and export it from Python. Weights "
            "must be safetensors, unless you pass --allow-pickle."
        ) from error


def first_line(error: Exception) -> str:
    return (str(error).strip() or repr(error)).splitlines()[0]


@contextmanager
def quiet() -> Iterator[None]:
    """Transformers reports a fresh head as a fault, and draws bars over ours."""
    logging: Any = transformers.logging
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


def _indirect_pickle(name: str, config: Any) -> str | None:
    """`use_safetensors` does not cover a file that a config, an index or an adapter names."""

    def find(file: str) -> str | None:
        return transformers.utils.hub.cached_file(
            name, file, _raise_exceptions_for_missing_entries=False
        )

    files = [getattr(config, "transformers_weights", None) or "model.safetensors.index.json"]
    if files[0].endswith(".index.json"):
        index = find(files.pop())
        if index is not None:
            files = list(json.loads(Path(index).read_bytes()).get("weight_map", {}).values())
    if find("adapter_config.json") and not find("adapter_model.safetensors"):
        files.append("adapter_model.bin")
    return next((file for file in files if not file.endswith(".safetensors")), None)


def _require_trained(name: str, module: Any, missing: set[str]) -> None:
    """Transformers fills missing weights at random, which would make the features noise."""
    unused = {key for key in missing if key.startswith("pooler.")}
    if unused:
        module.pooler = None
    if lacking := sorted(missing - unused):
        raise InputError(f"{name} has no weights for {lacking[0]}. Save the whole model again.")


def _require_all_used(name: str, module: Any, unexpected: set[str]) -> None:
    """A user's subclass loads as its parent, which drops the layers that the subclass added."""
    if extra := sorted(key for key in unexpected if not any(part in key for part in _UNUSED)):
        raise InputError(
            f"{name} was saved by a class of its own, and {type(module).__name__} has no place for "
            f"its {extra[0]}. Load it yourself, and pass the module with a DataLoader."
        )
