"""A network that is given by its name or folder, of any kind, ready for raw rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from worstgroup.core.errors import InputError
from worstgroup.inputs.stores.network import Network
from worstgroup.models.network_outputs import Outputs, outputs_of
from worstgroup.neural.checkpoint import quiet
from worstgroup.neural.collate import Images, Texts
from worstgroup.neural.encoders import prompted, sentence, zero_shot
from worstgroup.neural.image_text import ImageText
from worstgroup.neural.pretrained import load_pretrained
from worstgroup.neural.standalone import SLOTS, Encoder

# Given a few rows and their features, the weight and bias.
MakeHead = Callable[[Sequence[Any], Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Named:
    """`module` is a transformers classifier, or an Encoder, to which words may give a head."""

    module: nn.Module
    collate: Images | Texts
    outputs: Outputs
    make_head: MakeHead | None = None
    was_widened: bool = False
    is_sentence_model: bool = False

    @property
    def network(self) -> Any:
        return self.module.network if isinstance(self.module, Encoder) else self.module


def load_named(used: Network, device: str | None, allow_pickle: bool) -> Named:
    classes = list(dict(used.answers or used.prompts))
    prompts = [[words for own, words in used.prompts if own == name] for name in classes]
    if used.answers:
        named = _prompted(used, allow_pickle)
    elif used.prompts and used.kind == "image":
        named = _image_text(used, prompts, device, allow_pickle)
    else:
        named = _pretrained(used, prompts, allow_pickle)
    if isinstance(texts := named.collate, Texts) and texts.template is not None:
        needed, limit = (
            len(texts.tokens(SLOTS.sub("", texts.template))),
            texts.processor.model_max_length,
        )
        if needed >= limit:
            raise InputError(
                f"The template takes {needed:,} tokens, and the limit is {limit:,}, so no text "
                "fits. Shorten it, or raise --max-length."
            )
    return replace(named, outputs=Outputs(classes)) if classes else named


def _prompted(used: Network, allow_pickle: bool) -> Named:
    encoder, texts = prompted.load_prompted(
        used.model, used.template or "{text}", used.chat, used.max_length, allow_pickle
    )

    def make_head(rows: Sequence[Any], _: Tensor) -> tuple[Tensor, Tensor]:
        with quiet():
            return prompted.answer_head(encoder, texts, [word for _, word in used.answers], rows)

    return Named(encoder, texts, Outputs(), make_head)


def _image_text(
    used: Network, prompts: list[list[str]], device: str | None, allow_pickle: bool
) -> Named:
    model = ImageText(used.model, allow_pickle=allow_pickle, device=device)
    return Named(
        Encoder(model.module, ["image"], ["normalize"]),
        model.collate,
        Outputs(),
        lambda rows, features: zero_shot.image_head(model, prompts, features, model.collate(rows)),
    )


def _pretrained(used: Network, prompts: list[list[str]], allow_pickle: bool) -> Named:
    name, limit = used.model, used.max_length
    loaded = load_pretrained(name, used.kind, max_length=limit, allow_pickle=allow_pickle)
    network, collate = loaded.module, loaded.collate
    was_widened = loaded.stored_as in (torch.float16, torch.bfloat16)
    if "Classification" in type(network).__name__:
        if prompts or used.template is not None or used.pooling is not None:
            raise InputError(
                f"{name} is a classifier, so prompts, a template and pooling have no effect. "
                "Leave them out."
            )
        return Named(network, collate, outputs_of(network), was_widened=was_widened)
    has_pooler = getattr(network, "pooler", True) is not None
    encoder = Encoder(network, ["summary" if has_pooler else "summary without pooler"])
    if isinstance(collate, Images):
        return Named(encoder, collate, Outputs(), was_widened=was_widened)
    texts = replace(collate, template=used.template)
    if is_sentence_model := used.pooling != "mean" and sentence.is_sentence_model(name):
        encoder, texts = sentence.sentence_encoder(
            name, network, texts, has_limit=limit is not None, allow_pickle=allow_pickle
        )
    make_head = (lambda *_: zero_shot.text_head(encoder, texts, prompts)) if prompts else None
    return Named(encoder, texts, Outputs(), make_head, was_widened, is_sentence_model)
