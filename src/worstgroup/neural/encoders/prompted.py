"""A language model as a classifier: a template, and one answer word a class.

The features are the state from which it picks its next word, and the head is the answers' rows of
its output layer.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import transformers
from torch import Tensor

from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import warn
from worstgroup.neural.collate import Texts
from worstgroup.neural.pretrained import load_to_ask
from worstgroup.neural.standalone import SLOTS, Encoder

_ADVICE = "Name a model that writes text, such as google/flan-t5-small."
_TOLERANCE = 2e-3
_LITTLE = 0.05  # of the model's chance for its next word


def writer_class(config: Any) -> Any:
    """The Auto class of a model that writes text, or None."""
    saved_as = "".join(config.architectures or ())
    if not any(end in saved_as for end in ("ConditionalGeneration", "CausalLM", "LMHead")):
        return None
    is_translator = config.is_encoder_decoder
    return (
        transformers.AutoModelForSeq2SeqLM if is_translator else transformers.AutoModelForCausalLM
    )


def as_chat(tokenizer: Any, question: str) -> str:
    turns = [{"role": "user", "content": question}]
    return str(tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False))


def load_prompted(
    name: str, template: str, chat: bool | None, max_length: int | None, allow_pickle: bool
) -> tuple[Encoder, Texts]:
    """A decoder that has a chat template gets the question as a user's turn, unless told not to."""

    def choose(config: Any) -> Any:
        if (kind := writer_class(config)) is None:
            raise InputError(f"{name} does not write text, so it has no answer words. {_ADVICE}")
        return kind

    network, texts, _ = load_to_ask(
        name, "text", choose, _ADVICE, allow_pickle=allow_pickle, max_length=max_length
    )
    if chat and not texts.processor.chat_template:
        raise InputError(f"{name} has no chat template. Leave out --chat.")
    if chat is None:
        chat = bool(texts.processor.chat_template) and not network.config.is_encoder_decoder
    # A space belongs to the word after it.
    template = as_chat(texts.processor, template) if chat else template.rstrip(" ")
    return Encoder(network, ["answer"]), replace(texts, template=template, has_marks=chat)


def answer_head(
    encoder: Encoder, texts: Texts, words: Sequence[str], rows: Sequence[tuple[str, ...]]
) -> tuple[Tensor, Tensor]:
    """Checked on `rows` against the scores that the model generates by."""
    network = encoder.network
    tokens = [_first_token(texts, word, network.config.is_encoder_decoder) for word in words]
    if len(set(tokens)) < len(tokens):
        raise InputError(
            f"The answers {listing(words)} must begin with different tokens, but the model reads "
            f"{listing(texts.processor.convert_ids_to_tokens(tokens))}. Choose other words."
        )
    layer = network.get_output_embeddings()
    # Cohere multiplies its scores, Granite divides them, and BART adds to them.
    config = network.config
    scale = (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)
    weight = layer.weight[tokens].detach()
    offsets = (layer.bias, getattr(network, "final_logits_bias", None))
    bias = sum(
        (b.flatten()[tokens] for b in offsets if b is not None), weight.new_zeros(len(tokens))
    )
    weight, bias = scale * weight, scale * bias.detach()
    with torch.inference_mode():
        batches = [{k: v.to(weight.device) for k, v in texts([row]).items()} for row in rows]
        ours = torch.cat([encoder(**batch) for batch in batches]) @ weight.T + bias
        own = torch.cat([_next_word(network, batch) for batch in batches])
    if cap := getattr(config, "final_logit_softcapping", None):
        ours = cap * torch.tanh(ours / cap)  # which changes no decision
    if not torch.allclose(ours, own[:, tokens], rtol=_TOLERANCE, atol=_TOLERANCE):
        raise InputError(
            f"The scores of {type(network).__name__} are not those of its output layer, so no head "
            "gives its decisions. Name another model."
        )
    chances = own.softmax(dim=1).mean(dim=0)
    if chances[tokens].sum() < _LITTLE:
        likeliest = texts.processor.decode([int(chances.argmax())])
        warn(
            f"The model gives the answers {chances[tokens].sum():.1%} of its chance, and would "
            f"rather go on with {likeliest!r}. It is judged on the answers alone. Check their "
            "spelling and case, or end the template so that one comes next."
        )
    return weight, bias


def _first_token(texts: Texts, word: str, is_new_text: bool) -> int:
    """As the word is split where it stands: after a space, or at the start of a line."""
    asked = "" if is_new_text else SLOTS.sub("a", texts.template or "")
    space = " " if asked and not texts.has_marks and not asked[-1].isspace() else ""
    bare = replace(texts, has_marks=True)
    before, after = bare.tokens(asked), bare.tokens(asked + space + word.strip())
    tokenizer = texts.processor
    token = after[len(before)] if after[: len(before)] == before != after else None
    if token is None or token == tokenizer.unk_token_id or not tokenizer.decode([token]).strip():
        raise InputError(
            f"The answer {word!r} does not begin with a token of its own. Choose a common word, "
            "such as yes or no."
        )
    return token


def _next_word(network: Any, batch: dict[str, Tensor]) -> Tensor:
    inputs = {name: batch[name] for name in ("input_ids", "attention_mask") if name in batch}
    options = {"do_sample": False, "num_beams": 1, "pad_token_id": network.config.pad_token_id}
    written = network.generate(
        **inputs, **options, max_new_tokens=1, output_logits=True, return_dict_in_generate=True
    )
    logits: Tensor = written.logits[0]
    return logits
