"""A Hugging Face model with the tokenizer or image processor that makes its batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note, warn
from worstgroup.core.types import FilePath, Value
from worstgroup.inputs.arrays import loose_key
from worstgroup.models.network_outputs import class_names
from worstgroup.neural.agreement import settle_padding
from worstgroup.neural.checkpoint import BAD_FILES, Checkpoint, open_checkpoint, quiet
from worstgroup.neural.collate import ImageFiles
from worstgroup.neural.features import head_layers
from worstgroup.neural.standalone import Texts

# Given a few rows and their features, a head's weight and bias.
MakeHead = Callable[[Sequence[Any], Tensor], tuple[Tensor, Tensor]]

_CLASSIFIERS = {"image": "ForImageClassification", "text": "ForSequenceClassification"}
_TOKENS_IF_UNSTATED = 512
_NO_LIMIT = 10**9  # a tokenizer with no limit states a vast one
ADVICE = (
    "Give a Hugging Face name, or a folder from save_pretrained with the tokenizer or image "
    "processor."
)


@dataclass(frozen=True)
class LoadedNetwork:
    """A transformers classifier, or an Encoder, for which words may `make_head`.

    `collate` turns a list of a Source's inputs into the module's keyword arguments.
    """

    module: Any
    collate: ImageFiles | Texts
    make_head: MakeHead | None = None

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
) -> LoadedNetwork:
    """A model in float32 and evaluation mode. Its own code is never run.

    Given `classes`, output i is for `classes[i]`: the checkpoint's head is kept if it names the
    same classes, and is fresh otherwise. Without them, a checkpoint that is no classifier gives
    its bare backbone.
    """
    name = str(name_or_folder)
    if kind not in _CLASSIFIERS:
        raise InputError(
            f"{name} needs text or images. Name the column with text= (--text) or image= (--image)."
        )
    with open_checkpoint(name, f"a model for {kind} input", ADVICE, allow_pickle) as checkpoint:
        return read_pretrained(checkpoint, kind, classes, max_length)


def read_pretrained(
    checkpoint: Checkpoint, kind: str, classes: Sequence[Value] | None, max_length: int | None
) -> LoadedNetwork:
    module = _module(checkpoint, kind, classes).eval()
    if kind == "image":
        return LoadedNetwork(module, read_images(checkpoint, module))
    if classes is None and getattr(module.config, "pad_token_id", None) is None:
        # With no such id, a decoder scores the very last token, even an end mark. −1 keeps that.
        module.config.pad_token_id = -1
    return LoadedNetwork(module, read_texts(checkpoint, module, max_length))


def load_as_saved(name: str, *, allow_pickle: bool) -> Any:
    """The model under the class that saved it; an Auto class could add a fresh head."""
    advice = "Name the folder that save_pretrained wrote, or in Python pass the loaded model."
    with open_checkpoint(name, "a transformers model", advice, allow_pickle) as checkpoint:
        if (kind := getattr(transformers, checkpoint.saved_as, None)) is None:
            raise ValueError("its config names no architecture of transformers.")
        return checkpoint.read_model(kind)


def read_images(checkpoint: Checkpoint, module: Any) -> ImageFiles:
    return ImageFiles(_image_processor(checkpoint.home_of("preprocessor_config.json")), module)


def read_texts(checkpoint: Checkpoint, module: Any, max_length: int | None = None) -> Texts:
    """With a padding token, and cut to what the module takes."""
    tokenizer = _tokenizer(checkpoint.home_of("tokenizer_config.json"))
    pad = getattr(module.config, "pad_token_id", None)
    if tokenizer.pad_token is None:
        is_token = pad is not None and 0 <= pad < len(tokenizer)
        tokenizer.pad_token = (
            tokenizer.convert_ids_to_tokens(pad) if is_token else tokenizer.eos_token
        )
    if pad is None:
        module.config.pad_token_id = tokenizer.pad_token_id
    limit = token_limit(module, tokenizer.model_max_length, max_length)
    tokenizer.model_max_length = limit or _TOKENS_IF_UNSTATED
    return Texts(tokenizer)


def token_limit(module: Any, *stated: int | None) -> int | None:
    """The least of the stated limits and of the tokens that the module's positions hold."""
    positions = getattr(module.config, "max_position_embeddings", None)
    for name, part in module.named_modules():
        # RoBERTa and its kin count positions from after the padding token's id.
        if name.endswith("position_embeddings") and getattr(part, "padding_idx", None) is not None:
            positions = len(part.weight) - part.padding_idx - 1
    return min((n for n in (positions, *stated) if n and 0 < n < _NO_LIMIT), default=None)


def processor_for(module: Any, max_length: int | None, *, download: bool) -> Any:
    """The tokenizer or image processor that serves what was audited, if it can be found.

    The module is in evaluation mode.
    """
    name, is_image = module.name_or_path, module.main_input_name == "pixel_values"
    if not name:
        return None
    try:
        if download:
            file = "preprocessor_config.json" if is_image else "tokenizer_config.json"
            name = Checkpoint(name, allow_pickle=False).home_of(file)
        if is_image:
            return _image_processor(name, local_files_only=not download)
        tokenizer = _tokenizer(name, local_files_only=not download)
    except BAD_FILES:
        return None
    limit = tokenizer.model_max_length
    tokenizer.model_max_length = token_limit(module, limit, max_length) or limit
    is_classifier = type(module).__name__.endswith(_CLASSIFIERS["text"])
    can_pad = None not in (tokenizer.pad_token, getattr(module.config, "pad_token_id", None))
    if is_classifier and can_pad and not settle_padding(module, tokenizer):
        text = (
            f"Padding changes what {type(module).__name__} gives. To get the decisions that were "
            "reported, serve one text at a time."
        )
        warn(Note("padding-counts", text))
    return tokenizer


def _module(checkpoint: Checkpoint, kind: str, classes: Sequence[Value] | None) -> Any:
    name, config, saved_as = checkpoint.name, checkpoint.config, checkpoint.saved_as
    has_head = _CLASSIFIERS[kind] in saved_as
    known = [loose_key(value) for value in class_names(config) or ()]
    if classes is not None:
        config.id2label = dict(enumerate(map(str, classes)))
        config.label2id = {label: i for i, label in config.id2label.items()}
        config.problem_type = "single_label_classification"
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0
    suffix = _CLASSIFIERS[kind] if has_head or classes is not None else ""
    auto = getattr(transformers, f"AutoModel{suffix}")
    if not suffix and saved_as.endswith("EncoderModel"):  # AutoModel would add T5's decoder
        auto = getattr(transformers, saved_as, auto)
    module = checkpoint.read_model(auto, to_train=classes is not None)
    if kind == "image" and hasattr(module, "get_text_features"):
        raise InputError(
            f"{name} matches images with words. Describe each class, as in `prompts={{'cat': 'a "
            "photo of a cat'}` (--prompt 'cat=a photo of a cat')."
        )
    if (module.main_input_name == "pixel_values") != (kind == "image"):
        raise InputError(f"{name} is not a model for {kind} input. Name one that is.")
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


def _image_processor(name: str, **options: Any) -> Any:
    # The torchvision backend resizes differently, so features would depend on what is installed.
    auto: Any = transformers.AutoImageProcessor
    return auto.from_pretrained(name, backend="pil", trust_remote_code=False, **options)


def _tokenizer(name: str, **options: Any) -> Any:
    auto: Any = transformers.AutoTokenizer
    tokenizer = auto.from_pretrained(name, trust_remote_code=False, **options)
    # With no files to read, transformers makes up a tokenizer that knows no words.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise InputError(f"{name} has no tokenizer. Save the model's tokenizer to that folder.")
    return tokenizer
