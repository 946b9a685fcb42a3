"""The one place that reads a Hugging Face checkpoint: whole, in float32, and never a pickle."""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from worstgroup.core.errors import InputError

BAD_FILES = (OSError, ValueError, ImportError)
_BAD_WEIGHTS = (RuntimeError, EOFError, SafetensorError, pickle.UnpicklingError)
_UNUSED = ("pooler.", "position_ids")
_ADAPTER, _ADAPTER_WEIGHTS = (
    "adapter_config.json",
    ("adapter_model.safetensors", "adapter_model.bin"),
)
_HEAD_WEIGHTS = ("classifier.weight", "out_proj.weight", "score.weight", "classifier.1.weight")


@contextmanager
def open_checkpoint(
    name: str, wanted: str, advice: str, allow_pickle: bool
) -> Iterator["Checkpoint"]:
    """Words any failure to load it, within the block, as bad input."""
    try:
        with quiet():
            yield Checkpoint(name, allow_pickle)
    except InputError:
        raise
    except (*BAD_FILES, *_BAD_WEIGHTS) as error:
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        raise InputError(
            f"Cannot load {name} as {wanted}: {cause} {advice} Weights must be safetensors, unless "
            "you pass allow_pickle=True (--allow-pickle)."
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


class Checkpoint:
    """A model's files, in a folder or on the hub. A PEFT adapter borrows from its `base` model."""

    def __init__(self, name: str, allow_pickle: bool) -> None:
        self.name, self.allow_pickle = name, allow_pickle
        self._adapter = None if self.find("model.safetensors") else self.read_json(_ADAPTER)
        self.base: str = self._adapter["base_model_name_or_path"] if self._adapter else name

    @cached_property
    def config(self) -> Any:
        home = self.home_of("config.json")
        config = transformers.AutoConfig.from_pretrained(home, trust_remote_code=False)
        # Without an id2label beside it, some releases replace label2id by placeholders.
        config.label2id = config.get_config_dict(home)[0].get("label2id", config.label2id)
        if self._adapter:
            self._adapt_config(config, self._adapter)
        return config

    @property
    def saved_as(self) -> str:
        """The name of the class that saved it. timm's own checkpoints name none."""
        config = self.config
        if config.model_type == "timm_wrapper" and not config.architectures:
            return "TimmWrapperForImageClassification" if config.num_labels else "TimmWrapperModel"
        return str((config.architectures or [""])[0])

    def find(self, file: str) -> str | None:
        found: str | None = transformers.utils.hub.cached_file(
            self.name, file, _raise_exceptions_for_missing_entries=False
        )
        return found

    def home_of(self, file: str) -> str:
        return self.name if self.base == self.name or self.find(file) else self.base

    def read_json(self, file: str) -> Any:
        return json.loads(Path(found).read_bytes()) if (found := self.find(file)) else None

    def read_tensors(self, file: str, pickled: str) -> dict[str, Tensor]:
        if found := self.find(file):
            return load_file(found)
        if not self.allow_pickle or not (found := self.find(pickled)):
            raise ValueError(f"it has no {file}.")
        return dict(torch.load(found, map_location="cpu", weights_only=True))

    def read_model(self, kind: Any, *, to_train: bool = False) -> Any:
        """The model of class `kind`. Only one that is `to_train` may differ from its checkpoint."""
        if self.base != self.name:
            return self._adapted(kind)
        saved_as = self.saved_as
        module, report = self._from_pretrained(kind, self.config, may_differ=to_train)
        if to_train:
            return module
        self._require_trained(module, set(report["missing_keys"]))
        # A user's subclass loads as its parent, which drops the layers that the subclass added.
        extra = [key for key in report["unexpected_keys"] if not any(u in key for u in _UNUSED)]
        if extra and module is not module.base_model and type(module).__name__ != saved_as:
            raise InputError(
                f"{self.name} was saved by a class of its own, and {type(module).__name__} has no "
                f"place for its {min(extra)}. Load it yourself, and pass the module with a "
                "DataLoader."
            )
        return module

    def _from_pretrained(self, kind: Any, config: Any, may_differ: bool) -> Any:
        if not self.allow_pickle and (file := self._indirect_pickle(config)):
            raise InputError(
                f"{self.name} keeps its weights in the pickle {file}, and loading a pickle can run "
                "code. If you trust it, pass allow_pickle=True (--allow-pickle)."
            )
        return kind.from_pretrained(
            self.name,
            config=config,
            dtype=torch.float32,
            use_safetensors=None if self.allow_pickle else True,
            trust_remote_code=False,
            ignore_mismatched_sizes=may_differ,
            output_loading_info=True,
        )

    def _indirect_pickle(self, config: Any) -> str | None:
        """`use_safetensors` does not cover a file that a config, an index or an adapter names."""
        files = [getattr(config, "transformers_weights", None) or "model.safetensors.index.json"]
        if files[0].endswith(".index.json"):
            files = list((self.read_json(files[0]) or {}).get("weight_map", {}).values())
        if self.find(_ADAPTER) and not self.find(_ADAPTER_WEIGHTS[0]):
            files.append(_ADAPTER_WEIGHTS[1])
        return next((file for file in files if not file.endswith(".safetensors")), None)

    def _require_trained(self, module: Any, missing: set[str]) -> None:
        """Transformers fills missing weights at random, which would make the features noise."""
        if unused := {key for key in missing if key.startswith("pooler.")}:
            module.pooler = None
        if lacking := missing - unused:
            raise InputError(
                f"{self.name} has no weights for {min(lacking)}. Save the whole model again."
            )

    def _adapt_config(self, config: Any, adapter: dict[str, Any]) -> None:
        """The base model's config knows nothing of a classifier that the adapter added."""
        built = (adapter.get("auto_mapping") or {}).get("base_model_class")
        classifiers = transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
        if adapter.get("task_type") == "SEQ_CLS" and type(config) in classifiers:
            built = classifiers[type(config)].__name__
        if built is None:
            return
        config.architectures = [built]
        weights = self.read_tensors(*_ADAPTER_WEIGHTS).items()
        counts = [len(w) for key, w in weights if key.endswith(_HEAD_WEIGHTS) and "pre_" not in key]
        if "Classification" in built and counts and counts[-1] != config.num_labels:
            config.num_labels = counts[-1]

    def _adapted(self, kind: Any) -> Any:
        """The base model with the adapter merged in, so that an export does not need peft."""
        if not find_spec("peft"):
            raise InputError(
                f"{self.name} is a PEFT adapter, which needs its package. Run: pip install peft"
            )
        from peft import PeftModel

        weights = self.read_tensors(*_ADAPTER_WEIGHTS)
        saved = {key.removeprefix("base_model.model."): w for key, w in weights.items()}
        base = Checkpoint(self.base, self.allow_pickle)
        module, report = base._from_pretrained(kind, self.config, may_differ=True)
        mismatched = {key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]}
        self._require_trained(module, {*report["missing_keys"], *mismatched} - saved.keys())
        if module.main_input_name == "input_ids":
            self._add_tokens(module, saved)
        adapted = PeftModel.from_pretrained(module, self.name)
        if adapted.active_peft_config.is_prompt_learning:
            raise InputError(
                f"{self.name} learns a prompt, which cannot be merged into its base model. Load it "
                "yourself, and pass the module with a DataLoader."
            )
        module = adapted.merge_and_unload()
        module.name_or_path = self.name
        return module

    def _add_tokens(self, module: Any, saved: dict[str, Tensor]) -> None:
        """Makes room for the tokens that an adapter added. `saved` are its tensors."""
        layer = module.get_input_embeddings()
        name = next(name for name, part in module.named_modules() if part is layer)
        rows = saved.get(f"{name}.weight", saved.get(f"{name}.base_layer.weight"))
        count, had = None if rows is None else len(rows), len(layer.weight)
        if count is None and self.find("tokenizer_config.json"):
            auto: Any = transformers.AutoTokenizer
            count = max(had, len(auto.from_pretrained(self.name, trust_remote_code=False)))
        if count not in (None, had):
            # Zeros, since rows that the adapter does not fill would differ from load to load.
            module.resize_token_embeddings(count, mean_resizing=False).weight.data[had:] = 0
