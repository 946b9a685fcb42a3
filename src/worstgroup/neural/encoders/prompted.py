"""A language model as a classifier: a template, and one answer word per class.

The features are the state from which it picks its next word, and the head is the answers' rows of
its output layer.
"""

import re
import unicodedata
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import torch
import transformers
from torch import Tensor

from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note, warn
from worstgroup.inputs.stores.network import NetworkSpec
from worstgroup.neural.checkpoint import Checkpoint, quiet
from worstgroup.neural.features import moved
from worstgroup.neural.pretrained import LoadedNetwork, read_texts
from worstgroup.neural.standalone import SLOTS, Encoder, Texts

_TOLERANCE = 2e-3
_LOW_PROBABILITY = 0.05
# Some chat templates state the day. With the real one, every row's features would change overnight.
_CHAT_DAY = datetime(2024, 7, 26)
_CLOCK = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
# What a word follows with no space: a line break, a bracket, "=", a tag or an opening quote.
_OPENING = re.compile(r"""(\s|[(\[{<=“\u2018«„]|<\w+>|(^|[\s:=,(\[{])["'`*_]+)\Z""")


def writer_class(checkpoint: Checkpoint) -> Any:
    """The Auto class of a model that writes text, or None."""
    if not re.search("ConditionalGeneration|CausalLM|LMHead", checkpoint.saved_as):
        return None
    if checkpoint.config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM


def as_chat(tokenizer: Any, question: str) -> str:
    turns = [{"role": "user", "content": question}]
    own = _CLOCK.sub(lambda call: repr(_CHAT_DAY.strftime(call[2])), tokenizer.get_chat_template())
    options = {"add_generation_prompt": True, "chat_template": own}
    return str(tokenizer.apply_chat_template(turns, tokenize=False, **options))


def read_prompted(checkpoint: Checkpoint, spec: NetworkSpec) -> LoadedNetwork:
    """A decoder that has a chat template gets the question as a user's turn, unless told not to."""
    if (kind := writer_class(checkpoint)) is None:
        raise InputError(
            f"{spec.model} does not write text, so it has no answer words. Name a model that does, "
            "such as google/flan-t5-small."
        )
    network, template, chat = checkpoint.read_model(kind), spec.template or "{text}", spec.chat
    tokenizer = read_texts(checkpoint, network, spec.max_length).processor
    if chat and not tokenizer.chat_template:
        raise InputError(f"{spec.model} has no chat template. Leave out chat=True (--chat).")
    if chat is None:
        chat = bool(tokenizer.chat_template) and not network.config.is_encoder_decoder
    # A space belongs to the word after it.
    asked = as_chat(tokenizer, template) if chat else template.rstrip(" ")
    texts = Texts(tokenizer, template=asked, has_marks=chat)
    before = "" if network.config.is_encoder_decoder else SLOTS.sub("a", asked)
    has_space = bool(before) and not chat and _takes_space(before, template)
    words = [word for _, word in spec.answers]
    tokens = [_first_token(tokenizer, before, " " * has_space + word.strip()) for word in words]
    if len(set(tokens)) < len(tokens):
        raise InputError(
            f"The answers {listing(words)} must begin with different tokens, but the model reads "
            f"{listing(tokenizer.convert_ids_to_tokens(tokens))}. Choose other words."
        )
    encoder = Encoder(network, ["answer"])
    return LoadedNetwork(
        encoder, texts, lambda *trial: _answer_head(network, texts, tokens, *trial)
    )


def _takes_space(before: str, template: str) -> bool:
    """Whether a writer puts a space before the next word. Chinese and Japanese have none."""
    if template.endswith(" "):
        return not before[-1].isspace()
    return not _OPENING.search(before) and unicodedata.east_asian_width(before[-1]) not in "WF"


def _answer_head(
    network: Any, texts: Texts, tokens: list[int], rows: Sequence[Any], features: Tensor
) -> tuple[Tensor, Tensor]:
    """Checked on `rows` against the scores that the model generates by."""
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
    ours = features.to(weight) @ weight.T + bias
    own = torch.cat([_next_word(network, moved(texts([row]), weight.device)) for row in rows])
    if cap := getattr(config, "final_logit_softcapping", None):
        ours = cap * torch.tanh(ours / cap)  # which changes no decision
    if not torch.allclose(ours, own[:, tokens], rtol=_TOLERANCE, atol=_TOLERANCE):
        raise InputError(
            f"The scores of {type(network).__name__} are not those of its output layer, so no head "
            "gives its decisions. Name another model."
        )
    probabilities = own.softmax(dim=1).mean(dim=0)
    if (total := float(probabilities[tokens].sum())) < _LOW_PROBABILITY:
        likeliest = texts.processor.decode([int(probabilities.argmax())])
        text = (
            f"The model gives the answers a probability of {total:.1%}, and its likeliest next "
            f"token is {likeliest!r}. It is judged on the answers alone. Check their spelling and "
            "case, or end the template so that one comes next."
        )
        warn(Note("unlikely-answers", text))
    return weight, bias


def _first_token(tokenizer: Any, before: str, word: str) -> int:
    """The word's first token, as it is split where it stands."""
    asked, answered = map(Texts(tokenizer, has_marks=True).tokens, (before, before + word))
    token = answered[len(asked)] if answered[: len(asked)] == asked != answered else None
    if token is None or token == tokenizer.unk_token_id or not tokenizer.decode([token]).strip():
        raise InputError(
            f"The answer {word.strip()!r} does not begin with a token of its own after the "
            "template. Choose a common word, such as yes or no."
        )
    return token


@quiet()
def _next_word(network: Any, batch: dict[str, Tensor]) -> Tensor:
    inputs = {name: batch[name] for name in ("input_ids", "attention_mask") if name in batch}
    options = {"do_sample": False, "num_beams": 1, "pad_token_id": network.config.pad_token_id}
    written = network.generate(
        **inputs, **options, max_new_tokens=1, output_logits=True, return_dict_in_generate=True
    )
    logits: Tensor = written.logits[0]
    return logits
