"""The one place that reads a Hugging Face checkpoint: whole, in float32, and never a pickle."""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file

from worstgroup.core.errors import InputError

_UNUSED = ("pooler.", "position_ids")
_BAD_WEIGHTS = (RuntimeError, EOFError, SafetensorError, pickle.UnpicklingError)
BAD_FILES = (OSError, ValueError, ImportError)
_ADAPTER, _ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_TASKS = {"SEQ_CLS": transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING}


def find_file(name: str, file: str) -> str | None:
    """In a folder, or on the hub."""
    found: str | None = transformers.utils.hub.cached_file(
        name, file, _raise_exceptions_for_missing_entries=False
    )
    return found


def home_of(name: str, *files: str) -> str:
    """An adapter borrows from its base model whatever it lacks."""
    adapter = _adapter(name)
    has_own = adapter is None or any(find_file(name, file) for file in files)
    return name if adapter is None or has_own else str(adapter["base_model_name_or_path"])


@contextmanager
def loading(name: str, wanted: str, advice: str, allow_pickle: bool) -> Iterator[Any]:
    """Gives the checkpoint's config, and words any failure to load it as bad input."""
    try:
        with quiet():
            home = home_of(name, "config.json")
            config = transformers.AutoConfig.from_pretrained(home, trust_remote_code=False)
            # Without an id2label beside it, some releases replace label2id by placeholders.
            config.label2id = config.get_config_dict(home)[0].get("label2id", config.label2id)
            if adapter := _adapter(name):
                _adapt_config(config, name, adapter, allow_pickle)
            yield config
    except InputError:
        raise
    except (*BAD_FILES, *_BAD_WEIGHTS) as error:
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        raise InputError(
            f"Cannot load {name} as {wanted}: {cause} {advice} Weights must be safetensors, unless "
            "you pass --allow-pickle."
        ) from error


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


def read_weights(kind: Any, name: str, config: Any, allow_pickle: bool, *, to_train: bool) -> Any:
    """The model of class `kind`. Only one that is `to_train` may differ from its checkpoint."""
    if (base := home_of(name)) != name:
        return _adapted(kind, name, base, config, allow_pickle)
    saved_as = config.architectures or ()
    module, report = _from_pretrained(kind, name, config, allow_pickle, may_differ=to_train)
    if not to_train:
        _require_trained(name, module, set(report["missing_keys"]))
        if module is not module.base_model and type(module).__name__ not in saved_as:
            _require_all_used(name, module, report["unexpected_keys"])
    return module


def _from_pretrained(
    kind: Any, name: str, config: Any, allow_pickle: bool, may_differ: bool
) -> Any:
    if not allow_pickle and (file := _indirect_pickle(name, config)):
        raise InputError(
            f"{name} keeps its weights in the pickle {file}, and loading a pickle can run code. "
            "If you trust it, pass --allow-pickle (allow_pickle=True in Python)."
        )
    return kind.from_pretrained(
        name,
        config=config,
        dtype=torch.float32,
        use_safetensors=None if allow_pickle else True,
        trust_remote_code=False,
        ignore_mismatched_sizes=may_differ,
        output_loading_info=True,
    )


def _indirect_pickle(name: str, config: Any) -> str | None:
    """`use_safetensors` does not cover a file that a config, an index or an adapter names."""
    files = [getattr(config, "transformers_weights", None) or "model.safetensors.index.json"]
    if files[0].endswith(".index.json"):
        index = find_file(name, files.pop())
        if index is not None:
            files = list(json.loads(Path(index).read_bytes()).get("weight_map", {}).values())
    if find_file(name, _ADAPTER) and not find_file(name, _ADAPTER_WEIGHTS):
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


def _adapter(name: str) -> dict[str, Any] | None:
    """The config of a PEFT adapter that was saved without its base model."""
    file = find_file(name, _ADAPTER)
    if file is None or find_file(name, "model.safetensors"):
        return None
    return dict(json.loads(Path(file).read_bytes()))


def _adapter_weights(name: str, allow_pickle: bool) -> dict[str, Any]:
    if file := find_file(name, _ADAPTER_WEIGHTS):
        return load_file(file)
    if not allow_pickle or not (file := find_file(name, "adapter_model.bin")):
        raise ValueError(f"it has no {_ADAPTER_WEIGHTS}.")
    return dict(torch.load(file, map_location="cpu", weights_only=True))


def _adapt_config(config: Any, name: str, adapter: dict[str, Any], allow_pickle: bool) -> None:
    """The base model's config knows nothing of a classifier that the adapter added."""
    kind = _TASKS.get(adapter.get("task_type") or "", {}).get(type(config), None)
    built = kind.__name__ if kind else (adapter.get("auto_mapping") or {}).get("base_model_class")
    if built is None:
        return
    config.architectures = [built]
    weights = _adapter_weights(name, allow_pickle)
    ends = ("classifier.weight", "out_proj.weight", "score.weight", "classifier.1.weight")
    counts = [len(w) for key, w in weights.items() if key.endswith(ends) and "pre_" not in key]
    if "Classification" in built and counts and counts[-1] != config.num_labels:
        config.num_labels = counts[-1]


def _adapted(kind: Any, name: str, base: str, config: Any, allow_pickle: bool) -> Any:
    """The base model with the adapter merged in, so that an export needs neither it nor peft."""
    if not find_spec("peft"):
        raise InputError(
            f"{name} is a PEFT adapter, which needs its package. Run: pip install peft"
        )
    from peft import PeftModel

    saved = {key.removeprefix("base_model.model.") for key in _adapter_weights(name, allow_pickle)}
    module, report = _from_pretrained(kind, base, config, allow_pickle, may_differ=True)
    mismatched = {key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]}
    _require_trained(name, module, {*report["missing_keys"], *mismatched} - saved)
    adapted = PeftModel.from_pretrained(module, name)
    if adapted.active_peft_config.is_prompt_learning:
        raise InputError(
            f"{name} learns a prompt, which cannot be merged into its base model. Load it "
            "yourself, and pass the module with a DataLoader."
        )
    module = adapted.merge_and_unload()
    module.name_or_path = name
    return module
