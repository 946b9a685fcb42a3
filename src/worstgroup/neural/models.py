"""Hugging Face models by name or folder, with what turns raw inputs into their batches."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor, nn

from worstgroup.core.errors import InputError
from worstgroup.core.types import Value
from worstgroup.data.inputs import loose_key
from worstgroup.neural.collate import Images, Texts

_CLASSIFIERS = {"image": "ForImageClassification", "text": "ForSequenceClassification"}
_TOKENS_IF_UNSTATED = 512


@dataclass(frozen=True)
class Pretrained:
    """`collate` turns a list of a Source's inputs into the module's keyword arguments."""

    module: Any
    collate: Images | Texts

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a folder that transformers alone loads."""
        with _quiet():
            self.module.save_pretrained(folder)
            self.collate.processor.save_pretrained(folder)


def load_pretrained(
    name_or_folder: str | PathLike[str],
    kind: str,
    classes: Sequence[Value] | None = None,
    *,
    max_length: int | None = None,
    allow_pickle: bool = False,
) -> Pretrained:
    """A model in float32 and evaluation mode. Its own code is never run.

    Given `classes`, output i is for `classes[i]`: the checkpoint's head is kept if it names the
    same classes, and is fresh otherwise. Without them, a checkpoint that is no classifier gives
    its bare backbone.
    """
    name = str(name_or_folder)
    if kind not in _CLASSIFIERS:
        raise InputError(f"{name} needs text or images. Name the column with --text or --image.")
    try:
        with _quiet():
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            module = _module(name, config, kind, classes, allow_pickle)
            collate = _images(name) if kind == "image" else _texts(name, module, max_length)
    except InputError:
        raise
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"Cannot load {name} as a model for {kind} input: {str(error).strip().splitlines()[0]} "
            "Give a Hugging Face name, or a folder from save_pretrained with the tokenizer or "
            "image processor. Weights must be safetensors, unless you pass --allow-pickle."
        ) from error
    return Pretrained(module.eval(), collate)


def logits_of(module: nn.Module, batch: Any) -> Tensor:
    """The class scores, whether the module returns them bare or as transformers does."""
    output = module(**batch) if isinstance(batch, Mapping) else module(batch)
    logits: Tensor = output if isinstance(output, Tensor) else output["logits"]
    return logits


def last_linear(module: nn.Module) -> nn.Linear:
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
    if not layers:
        raise InputError(f"{type(module).__name__} has no torch.nn.Linear layer to be its head.")
    return layers[-1]


def class_names(config: Any) -> list[str] | None:
    """A head's classes in the order of its outputs, or None for transformers' placeholders."""
    names = [str(name) for _, name in sorted(config.id2label.items())]
    return None if names == [f"LABEL_{i}" for i in range(len(names))] else names


def _module(
    name: str, config: Any, kind: str, classes: Sequence[Value] | None, allow_pickle: bool
) -> Any:
    has_head = any(_CLASSIFIERS[kind] in built for built in config.architectures or ())
    known = [loose_key(value) for value in class_names(config) or ()]
    if classes is not None:
        config.id2label = dict(enumerate(map(str, classes)))
        config.label2id = {label: i for i, label in config.id2label.items()}
        config.problem_type = "single_label_classification"
    suffix = _CLASSIFIERS[kind] if has_head or classes is not None else ""
    module, report = getattr(transformers, f"AutoModel{suffix}").from_pretrained(
        name,
        config=config,
        dtype=torch.float32,
        use_safetensors=None if allow_pickle else True,
        trust_remote_code=False,
        ignore_mismatched_sizes=classes is not None,
        output_loading_info=True,
    )
    if (module.main_input_name == "pixel_values") != (kind == "image"):
        raise InputError(f"{name} is no model for {kind} input. Name one that is.")
    if classes is None:
        _require_trained(name, module, set(report["missing_keys"]))
    elif has_head and known:
        _reorder_head(last_linear(module), known, [loose_key(value) for value in classes])
    return module


def _require_trained(name: str, module: Any, missing: set[str]) -> None:
    """Transformers fills missing weights at random, which would make the features noise."""
    unused = {key for key in missing if key.startswith("pooler.")}
    if unused:
        module.pooler = None
    if lacking := sorted(missing - unused):
        raise InputError(f"{name} has no weights for {lacking[0]}. Save the whole model again.")


def _reorder_head(layer: nn.Linear, known: list[str | float], wanted: list[str | float]) -> None:
    if set(known) != set(wanted) or len(known) != len(wanted):
        layer.reset_parameters()
        return
    for parameter in layer.parameters():
        parameter.data = parameter.data[[known.index(key) for key in wanted]]


def _images(name: str) -> Images:
    # The torchvision backend resizes differently, so features would depend on what is installed.
    auto: Any = transformers.AutoImageProcessor
    return Images(auto.from_pretrained(name, backend="pil", trust_remote_code=False))


def _texts(name: str, module: Any, max_length: int | None) -> Texts:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise InputError(f"{name} has no tokenizer. Save the model's tokenizer to that folder.")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    if getattr(module.config, "pad_token_id", None) is None:
        module.config.pad_token_id = tokenizer.pad_token_id
    positions = getattr(module.config, "max_position_embeddings", _TOKENS_IF_UNSTATED)
    limits = (tokenizer.model_max_length, positions, max_length or 0)
    tokenizer.model_max_length = min(limit for limit in limits if limit > 0)
    return Texts(tokenizer)


@contextmanager
def _quiet() -> Iterator[None]:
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
