"""Hugging Face models by name or folder, with what turns raw inputs into their batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from worstgroup.core.errors import InputError
from worstgroup.core.types import Value
from worstgroup.data.validation.inputs import loose_key
from worstgroup.models.networks.collate import Images, Texts
from worstgroup.models.networks.outputs import Outputs
from worstgroup.models.networks.weights import (
    LOAD_ERRORS,
    first_line,
    quiet,
    read_config,
    read_weights,
)

_CLASSIFIERS = {"image": "ForImageClassification", "text": "ForSequenceClassification"}
_TOKENS_IF_UNSTATED = 512
_NO_LIMIT = 10**9  # a tokenizer with no limit states a vast one


@dataclass(frozen=True)
class Pretrained:
    """`collate` turns a list of a Source's inputs into the module's keyword arguments."""

    module: Any
    collate: Images | Texts
    stored_as: Any = None  # the number type of the checkpoint's weights

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a folder that transformers alone loads."""
        with quiet():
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
        with quiet():
            config = read_config(name)
            stored_as = config.dtype
            module = _module(name, config, kind, classes, allow_pickle)
            to_train = classes is not None
            collate = (
                _images(name) if kind == "image" else _texts(name, module, max_length, to_train)
            )
    except InputError:
        raise
    except LOAD_ERRORS as error:
        raise InputError(
            f"Cannot load {name} as a model for {kind} input: {first_line(error)} "
            "Give a Hugging Face name, or a folder from save_pretrained with the tokenizer or "
            "image processor. Weights must be safetensors, unless you pass --allow-pickle."
        ) from error
    return Pretrained(module.eval(), collate, stored_as)


def logits_of(module: nn.Module, batch: Any) -> Tensor:
    """The class scores, whether the module returns them bare or as transformers does."""
    output = module(**batch) if isinstance(batch, Mapping) else module(batch)
    logits: Tensor = output if isinstance(output, Tensor) else output["logits"]
    return logits


def head_layers(module: nn.Module) -> list[nn.Linear]:
    """The last linear layer; of a distilled model, the two that it averages."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
    if not layers:
        raise InputError(f"{type(module).__name__} has no torch.nn.Linear layer to be its head.")
    return layers[-2:] if type(module).__name__.endswith("WithTeacher") else layers[-1:]


def class_names(config: Any) -> list[str] | None:
    """A head's classes in the order of its outputs, or None for transformers' placeholders."""
    names = [str(name) for _, name in sorted(config.id2label.items())]
    placeholders = [f"LABEL_{i}" for i in range(len(names))]
    by_output = {str(i): str(name) for name, i in (config.label2id or {}).items()}
    if names == placeholders and by_output.keys() == set(map(str, range(len(names)))):
        names = [by_output[str(i)] for i in range(len(names))]
    return None if names == placeholders else names


def outputs_of(module: nn.Module) -> Outputs:
    config = getattr(module, "config", None)
    names = class_names(config) if getattr(config, "id2label", None) else None
    return Outputs(names, getattr(config, "problem_type", None))


def token_limit(module: Any, tokenizer: Any) -> int | None:
    """The most tokens that the model takes, if it or its tokenizer says."""
    positions = getattr(module.config, "max_position_embeddings", None) or 0
    for name, part in module.named_modules():
        # RoBERTa and its kin count positions from after the padding token's id.
        if name.endswith("position_embeddings") and getattr(part, "padding_idx", None) is not None:
            positions = len(part.weight) - part.padding_idx - 1
    limits = (positions, tokenizer.model_max_length)
    return min((limit for limit in limits if 0 < limit < _NO_LIMIT), default=None)


def _module(
    name: str, config: Any, kind: str, classes: Sequence[Value] | None, allow_pickle: bool
) -> Any:
    has_head = any(_CLASSIFIERS[kind] in built for built in config.architectures or ())
    known = [loose_key(value) for value in class_names(config) or ()]
    if classes is not None:
        config.id2label = dict(enumerate(map(str, classes)))
        config.label2id = {label: i for i, label in config.id2label.items()}
        config.problem_type = "single_label_classification"
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0
    suffix = _CLASSIFIERS[kind] if has_head or classes is not None else ""
    auto = getattr(transformers, f"AutoModel{suffix}")
    module = read_weights(
        auto, name, config, allow_pickle=allow_pickle, to_train=classes is not None
    )
    if (module.main_input_name == "pixel_values") != (kind == "image"):
        raise InputError(f"{name} is no model for {kind} input. Name one that is.")
    if config.model_type == "vit_mae":
        module.register_forward_pre_hook(_patches_in_order, with_kwargs=True)
    if classes is not None and has_head and known:
        for layer in head_layers(module):
            _reorder_head(layer, known, [loose_key(value) for value in classes])
    return module


def _patches_in_order(module: Any, given: Any, named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Even with nothing masked, ViT-MAE shuffles the patches by its noise."""
    images, count = named["pixel_values"], module.embeddings.patch_embeddings.num_patches
    noise = torch.arange(count, device=images.device).expand(len(images), -1)
    return given, named | {"noise": noise}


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


def _texts(name: str, module: Any, max_length: int | None, to_train: bool) -> Texts:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise InputError(f"{name} has no tokenizer. Save the model's tokenizer to that folder.")
    pad = getattr(module.config, "pad_token_id", None)
    if tokenizer.pad_token is None:
        is_token = pad is not None and 0 <= pad < len(tokenizer)
        tokenizer.pad_token = (
            tokenizer.convert_ids_to_tokens(pad) if is_token else tokenizer.eos_token
        )
    if pad is None:
        # With no such id, a decoder scores the very last token, even an end mark. −1 keeps that.
        module.config.pad_token_id = tokenizer.pad_token_id if to_train else -1
    limit = token_limit(module, tokenizer) or max_length or _TOKENS_IF_UNSTATED
    tokenizer.model_max_length = min(limit, max_length or limit)
    return Texts(tokenizer)
