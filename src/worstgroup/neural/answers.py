"""A model answers in place of a person: which of several descriptions fits each row.

A row's answer never depends on the other rows that were asked. Centring each description's scores
over the rows would, and it gives a rare value to rows that lack it.
"""

from collections.abc import Sequence
from inspect import signature
from typing import Any

import numpy as np
import torch
import transformers

from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats, Ints, Progress, no_progress
from worstgroup.inputs.stores.media import Media
from worstgroup.models.network_outputs import class_names
from worstgroup.neural.checkpoint import open_checkpoint
from worstgroup.neural.encoders.prompted import as_chat, writer_class
from worstgroup.neural.features import choose_device
from worstgroup.neural.image_text import ImageText, is_sentence
from worstgroup.neural.pretrained import read_texts

UNREADABLE = -1
_MOST_TOKENS = 1024  # of a text, whatever the model takes: memory and time grow faster than it
_SPARE_TOKENS = 8  # a text that is cut may not split into the same tokens again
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
    reader = _Reader(model, descriptions, attribute.replace("_", " "), allow_pickle)
    for place, texts in enumerate(inputs):
        progress("Reading the texts", place, len(inputs))
        answers[place] = np.argmax(reader.scores("\n".join(texts)))
    progress("Reading the texts", len(inputs), len(inputs))
    return answers


class _Reader:
    """Scores each description for a text, without generating: so every text gets an answer."""

    def __init__(
        self, name: str, descriptions: Sequence[str], attribute: str, allow_pickle: bool
    ) -> None:
        with open_checkpoint(name, "a model that answers", _ADVICE, allow_pickle) as checkpoint:
            self._entailment = _entailment(checkpoint.config)
            is_classifier = "ForSequenceClassification" in checkpoint.saved_as
            self._judges = is_classifier and self._entailment is not None
            judge = transformers.AutoModelForSequenceClassification
            if (kind := judge if self._judges else writer_class(checkpoint)) is None:
                raise InputError(f"{name} cannot answer a question about a text. {_ADVICE}")
            module = checkpoint.read_model(kind).eval()
            self._tokenizer = read_texts(checkpoint, module).processor
        self._device = choose_device(None)
        self._module = module.to(self._device)
        self._descriptions, self._attribute = descriptions, attribute
        self._chats = not (self._judges or module.config.is_encoder_decoder)
        if self._chats and not self._tokenizer.chat_template:
            raise InputError(f"{name} has no chat template, so takes no instructions. {_ADVICE}")
        asked = [] if self._judges else self._prompt("")
        longest = max(len(self._tokens(self._claim(each))) for each in descriptions)
        room = self._tokenizer.model_max_length - len(asked) - longest - _SPARE_TOKENS
        if room < 1:
            raise InputError(f"The descriptions leave {name} no room for a text. Shorten them.")
        self._room = min(room, _MOST_TOKENS)

    def scores(self, text: str) -> Floats:
        if len(tokens := self._tokens(text)) > self._room:
            text = self._tokenizer.decode(tokens[: self._room])
        return self._entailed(text) if self._judges else self._likelihoods(text)

    def _tokens(self, text: str) -> list[int]:
        return list(self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _claim(self, description: str) -> str:
        is_whole = is_sentence(description)
        return description if is_whole else f"The {self._attribute} is {description}."

    @torch.inference_mode()
    def _entailed(self, text: str) -> Floats:
        # BART needs as many end marks in each pair, and a decoder the right side: so no batches.
        pairs = (
            self._tokenizer(text, self._claim(each), return_tensors="pt").to(self._device)
            for each in self._descriptions
        )
        logits = torch.cat([self._module(**pair).logits for pair in pairs])
        return logits.log_softmax(dim=1)[:, self._entailment].cpu().numpy()

    def _prompt(self, text: str) -> list[int]:
        options = "".join(f"\n- {description}" for description in self._descriptions)
        question = (
            f"{text}\n\nWhich describes the {self._attribute} in this text?\nOPTIONS:{options}"
        )
        if not self._chats:
            return list(self._tokenizer(question, verbose=False)["input_ids"])
        return self._tokens(as_chat(self._tokenizer, question))

    @torch.inference_mode()
    def _likelihoods(self, text: str) -> Floats:
        """The log probability of each description as the reply."""
        prompt = torch.tensor([self._prompt(text)], device=self._device)
        module, found = self._module, []
        encoded = None if self._chats else module.get_encoder()(input_ids=prompt)
        for description in self._descriptions:
            # Small chat models are at chance on a bare option, but can finish a sentence.
            said = self._claim(description) if self._chats else description
            tokens = self._tokenizer(said, add_special_tokens=not self._chats)["input_ids"]
            reply = torch.tensor([tokens], device=self._device)
            if self._chats:
                # Scores for the whole vocabulary at every position could fill the memory.
                can_skip = "logits_to_keep" in signature(module.forward).parameters
                last = {"logits_to_keep": len(tokens)} if can_skip else {}
                whole = torch.cat([prompt, reply[:, :-1]], dim=1)
                logits = module(whole, **last).logits[:, -len(tokens) :]
            else:
                logits = module(encoder_outputs=encoded, labels=reply).logits
            found.append(float(logits.log_softmax(dim=2).gather(2, reply[..., None]).sum()))
        return np.array(found)


def _entailment(config: Any) -> int | None:
    names = [str(name).casefold() for name in class_names(config) or ()]
    return next((i for i, name in enumerate(names) if name.startswith("entail")), None)
