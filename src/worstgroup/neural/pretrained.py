"""A Hugging Face model with the tokenizer or image processor that makes its batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import nn

from worstgroup.core.errors import InputError
from worstgroup.core.notes import warn
from worstgroup.core.types import FilePath, Value
from worstgroup.inputs.arrays import loose_key
from worstgroup.models.network_outputs import class_names
from worstgroup.neural.agreement import settle_padding
from worstgroup.neural.checkpoint import BAD_FILES, home_of, loading, quiet, read_weights
from worstgroup.neural.collate import Images, Texts
from worstgroup.neural.features import head_layers

_CLASSIFIERS = {"image": "ForImageClassification", "text": "ForSequenceClassification"}
_TOKENS_IF_UNSTATED = 512
_NO_LIMIT = 10**9  # a tokenizer with no limit states a vast one


@dataclass(frozen=True)
class Pretrained:
    """`collate` turns a list of a Source's inputs into the module's keyword arguments."""

    module: Any
    collate: Images | Texts
    stored_as: Any = None  # the number type of the checkpoint's weights

    def save(self, folder: FilePath) -> None:
        """Write a folder that transformers alone loads."""
        with quiet():
            self.module.save_pretrained(folder)
            self.collate.processor.save_pretrained(folder)


def load_pretrained(
    name_or_folder: FilePath,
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
    advice = (
        "Give a Hugging Face name, or a folder from save_pretrained with the tokenizer or image "
        "processor."
    )
    with loading(name, f"a model for {kind} input", advice, allow_pickle) as config:
        stored_as = config.dtype
        module = _module(name, config, kind, classes, allow_pickle)
        collate = (
            Images(_read_image_processor(name))
            if kind == "image"
            else _texts(_read_tokenizer(name), module, max_length, to_train=classes is not None)
        )
    return Pretrained(module.eval(), collate, stored_as)


def load_as_saved(name: str, *, allow_pickle: bool) -> Any:
    """The model under the class that saved it; an Auto class could add a fresh head."""
    advice = (
        "Name the folder that save_pretrained wrote, or load the model yourself and export it from "
        "Python."
    )
    with loading(name, "a transformers model", advice, allow_pickle) as config:
        kind = getattr(transformers, _saved_as(config), None)
        if kind is None:
            raise ValueError("its config names no architecture of transformers.")
        return read_weights(kind, name, config, allow_pickle, to_train=False)


def load_to_ask(
    name: str,
    kind: str,
    choose: Callable[[Any], Any],
    advice: str,
    *,
    allow_pickle: bool,
    max_length: int | None = None,
) -> tuple[Any, Texts, Images | None]:
    """A model that reads words, and perhaps images. `choose` gives its class from its config."""
    with loading(
        name, f"a model that answers in words about {kind}s", advice, allow_pickle
    ) as config:
        module = read_weights(choose(config), name, config, allow_pickle, to_train=False)
        reader = module.text_model if kind == "image" else module
        texts = _texts(_read_tokenizer(name), reader, max_length, to_train=True)
        images = Images(_read_image_processor(name)) if kind == "image" else None
    return module.eval(), texts, images


def processor_for(module: Any, max_length: int | None, *, download: bool) -> Any:
    """From where the module was loaded, to serve what was audited; or None.

    The module is in evaluation mode.
    """
    if not module.name_or_path:
        return None
    try:
        if module.main_input_name == "pixel_values":
            return _read_image_processor(module.name_or_path, local_files_only=not download)
        tokenizer = _read_tokenizer(module.name_or_path, local_files_only=not download)
    except BAD_FILES:
        return None
    limit = _token_limit(module, tokenizer) or tokenizer.model_max_length
    tokenizer.model_max_length = min(limit, max_length or limit)
    is_classifier = type(module).__name__.endswith(_CLASSIFIERS["text"])
    can_pad = None not in (tokenizer.pad_token, getattr(module.config, "pad_token_id", None))
    if is_classifier and can_pad and not settle_padding(module, tokenizer):
        warn(
            f"Padding changes what {type(module).__name__} gives. To get the decisions that were "
            "reported, serve one text at a time."
        )
    return tokenizer


def _saved_as(config: Any) -> str:
    """The class of transformers. timm's own checkpoints name none."""
    if config.model_type == "timm_wrapper" and not config.architectures:
        return "TimmWrapperForImageClassification" if config.num_labels else "TimmWrapperModel"
    return str((config.architectures or [""])[0])


def _module(
    name: str, config: Any, kind: str, classes: Sequence[Value] | None, allow_pickle: bool
) -> Any:
    has_head = _CLASSIFIERS[kind] in _saved_as(config)
    known = [loose_key(value) for value in class_names(config) or ()]
    if classes is not None:
        config.id2label = dict(enumerate(map(str, classes)))
        config.label2id = {label: i for i, label in config.id2label.items()}
        config.problem_type = "single_label_classification"
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0
    suffix = _CLASSIFIERS[kind] if has_head or classes is not None else ""
    auto = getattr(transformers, f"AutoModel{suffix}")
    module = read_weights(auto, name, config, allow_pickle, to_train=classes is not None)
    if kind == "image" and hasattr(module, "get_text_features"):
        raise InputError(
            f"{name} matches images with words. Describe each class, as in --prompt "
            "'cat=a photo of a cat' (prompts= in Python)."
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


def _read_image_processor(name: str, **options: Any) -> Any:
    # The torchvision backend resizes differently, so features would depend on what is installed.
    auto: Any = transformers.AutoImageProcessor
    name = name if options.get("local_files_only") else home_of(name, "preprocessor_config.json")
    return auto.from_pretrained(name, backend="pil", trust_remote_code=False, **options)


def _read_tokenizer(name: str, **options: Any) -> Any:
    auto: Any = transformers.AutoTokenizer
    name = name if options.get("local_files_only") else home_of(name, "tokenizer_config.json")
    tokenizer = auto.from_pretrained(name, trust_remote_code=False, **options)
    # With no files to read, transformers makes up a tokenizer that knows no words.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise InputError(f"{name} has no tokenizer. Save the model's tokenizer to that folder.")
    return tokenizer


def _texts(tokenizer: Any, module: Any, max_length: int | None, to_train: bool) -> Texts:
    pad = getattr(module.config, "pad_token_id", None)
    if tokenizer.pad_token is None:
        is_token = pad is not None and 0 <= pad < len(tokenizer)
        tokenizer.pad_token = (
            tokenizer.convert_ids_to_tokens(pad) if is_token else tokenizer.eos_token
        )
    if pad is None:
        # With no such id, a decoder scores the very last token, even an end mark. −1 keeps that.
        module.config.pad_token_id = tokenizer.pad_token_id if to_train else -1
    limit = _token_limit(module, tokenizer) or max_length or _TOKENS_IF_UNSTATED
    tokenizer.model_max_length = min(limit, max_length or limit)
    return Texts(tokenizer)


def _token_limit(module: Any, tokenizer: Any) -> int | None:
    """The most tokens that the model takes, if it or its tokenizer says."""
    positions = getattr(module.config, "max_position_embeddings", None) or 0
    for name, part in module.named_modules():
        # RoBERTa and its kin count positions from after the padding token's id.
        if name.endswith("position_embeddings") and getattr(part, "padding_idx", None) is not None:
            positions = len(part.weight) - part.padding_idx - 1
    limits = (positions, tokenizer.model_max_length)
    return min((limit for limit in limits if 0 < limit < _NO_LIMIT), default=None)
