"""A model answers in place of a person: which of several descriptions fits each row.

A row's answer never depends on the other rows that were asked. Centring each description's scores
over the rows would, and it gives a rare value to rows that lack it.
"""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from worstgroup.core.errors import InputError
from worstgroup.core.types import Ints, Progress, no_progress
from worstgroup.inputs.stores.media import Media
from worstgroup.models.network_outputs import class_names
from worstgroup.neural.checkpoint import open_checkpoint
from worstgroup.neural.encoders.prompted import as_chat, writer_class
from worstgroup.neural.features import choose_device
from worstgroup.neural.image_text import ImageText, is_sentence
from worstgroup.neural.pretrained import read_texts
from worstgroup.neural.standalone import Texts

UNREADABLE = -1
_MOST_TOKENS = 1024  # whatever the model takes, since memory and time grow faster than the length
_ADVICE = (
    "Name an entailment model, such as facebook/bart-large-mnli, or one that follows instructions, "
    "such as google/flan-t5-small."
)


def model_answers(
    model: str,
    media: Media,
    rows: Ints,
    descriptions: Sequence[str],
    *,
    attribute: str,
    allow_pickle: bool = False,
    progress: Progress = no_progress,
) -> Ints:
    """Each row's place among the descriptions, or −1 for an image that cannot be read."""
    descriptions = [description.strip() for description in descriptions]
    if not all(descriptions) or not 1 < len(set(descriptions)) == len(descriptions):
        raise InputError("A model chooses among descriptions. Give two or more, all different.")
    inputs = media.inputs(rows)
    answers = np.full(len(inputs), UNREADABLE)
    if media.kind == "image":
        looker = ImageText(model, allow_pickle=allow_pickle)
        described = looker.descriptions(descriptions)
        for place, image in looker.images(inputs, progress).items():
            answers[place] = np.argmax(described @ image)
        return answers
    score = _scorer(model, descriptions, attribute.replace("_", " "), allow_pickle)
    for place, texts in enumerate(inputs):
        progress("Reading the texts", place, len(inputs))
        answers[place] = int(score("\n".join(texts)).argmax())
    progress("Reading the texts", len(inputs), len(inputs))
    return answers


def _scorer(
    name: str, descriptions: Sequence[str], attribute: str, allow_pickle: bool
) -> Callable[[str], Tensor]:
    """Scores each description for a text, without generating: so every text gets an answer."""
    with open_checkpoint(name, "a model that answers", _ADVICE, allow_pickle) as checkpoint:
        names = [each.casefold() for each in class_names(checkpoint.config) or ()]
        entailed = next((at for at, each in enumerate(names) if each.startswith("entail")), None)
        judges = entailed is not None and "ForSequenceClassification" in checkpoint.saved_as
        kind = (
            transformers.AutoModelForSequenceClassification if judges else writer_class(checkpoint)
        )
        if kind is None:
            raise InputError(f"{name} cannot answer a question about a text. {_ADVICE}")
        module = checkpoint.read_model(kind).eval()
        tokenizer = read_texts(checkpoint, module).processor
    module.to(choose_device(None))
    claims = [d if is_sentence(d) else f"The {attribute} is {d}." for d in descriptions]
    options = "".join(f"\n- {description}" for description in descriptions)
    question = f"{{text}}\n\nWhich describes the {attribute} in this text?\nOPTIONS:{options}"
    if chats := not (judges or module.config.is_encoder_decoder):
        if not tokenizer.chat_template:
            raise InputError(f"{name} has no chat template, so takes no instructions. {_ADVICE}")
        question = as_chat(tokenizer, question)
    texts = Texts(tokenizer, None, "{text}" if judges else question, has_marks=chats)
    asked = len(texts.tokens("" if judges else question.replace("{text}", "")))
    longest = max(len(texts.tokens(claim)) for claim in claims)
    if (room := min(tokenizer.model_max_length - asked - longest, _MOST_TOKENS)) < 1:
        raise InputError(f"The descriptions leave {name} no room for a text. Shorten them.")
    tokenizer.model_max_length = asked + room + longest * judges
    if judges:
        return lambda text: _entailment(module, tokenizer, text, claims)[:, entailed]
    # Small chat models are at chance on a bare option, but can finish a sentence.
    replies = [texts.tokens(reply) for reply in (claims if chats else descriptions)]
    return lambda text: _likelihoods(module, texts([(text,)])["input_ids"], replies)


@torch.inference_mode()
def _entailment(module: Any, tokenizer: Any, text: str, claims: Sequence[str]) -> Tensor:
    # BART needs as many end marks in each pair, and a decoder the right side: so no batches.
    pairs = (tokenizer(text, c, truncation="only_first", return_tensors="pt") for c in claims)
    return torch.cat([module(**pair.to(module.device)).logits for pair in pairs]).log_softmax(dim=1)


@torch.inference_mode()
def _likelihoods(module: Any, prompt: Tensor, replies: Sequence[list[int]]) -> Tensor:
    """The log probability of each reply to the prompt."""
    prompt, found = prompt.to(module.device), []
    encoded = module.get_encoder()(input_ids=prompt) if module.config.is_encoder_decoder else None
    for tokens in replies:
        reply = torch.tensor([tokens], device=module.device)
        if encoded is None:
            # Scores for the whole vocabulary at every position could fill the memory.
            can_skip = "logits_to_keep" in signature(module.forward).parameters
            last = {"logits_to_keep": len(tokens)} if can_skip else {}
            whole = torch.cat([prompt, reply[:, :-1]], dim=1)
            logits = module(whole, **last).logits[:, -len(tokens) :]
        else:
            logits = module(encoder_outputs=encoded, labels=reply).logits
        found.append(logits.log_softmax(dim=2).gather(2, reply[..., None]).sum())
    return torch.stack(found)
