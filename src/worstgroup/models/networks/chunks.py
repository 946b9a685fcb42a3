"""Embed a run of rows with a Hugging Face model, in this process or in a worker."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats, Ints
from worstgroup.data.executors import in_order
from worstgroup.data.io.images import read_image
from worstgroup.models.networks.agreement import (
    TRIAL_TEXTS,
    checked,
    of_all_lengths,
    with_harmless_padding,
)
from worstgroup.models.networks.collate import Images, Texts
from worstgroup.models.networks.features import Extracted, Extractor, choose_device, digest, place
from worstgroup.models.networks.outputs import outputs_of
from worstgroup.models.networks.pretrained import load_pretrained

_PROBE_ROWS = 2
_REVISION = 2  # raised when the same model and rows give other features, so no old part is reused


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to build the same Embedder."""

    model: str
    kind: str
    batch_size: int
    max_length: int | None
    bf16: bool
    device: str | None
    allow_pickle: bool


class Embedder:
    def __init__(self, recipe: Recipe) -> None:
        device = choose_device(recipe.device)
        loaded = load_pretrained(
            recipe.model,
            recipe.kind,
            max_length=recipe.max_length,
            allow_pickle=recipe.allow_pickle,
        )
        module, processor = loaded.module, loaded.collate.processor
        if module.config.is_encoder_decoder and module is module.base_model:
            module = module.get_encoder()
        self.batch_size, self.collate = recipe.batch_size, loaded.collate
        self.outputs = outputs_of(loaded.module)
        self.was_widened = loaded.stored_as in (torch.float16, torch.bfloat16)
        self.fingerprint = digest(
            [
                *module.state_dict().values(),
                loaded.module.config.to_json_string(),
                processor.to_json_string() if recipe.kind == "image" else _described(processor),
                recipe.bf16,
                _REVISION,
            ]
        )
        is_classifier = "Classification" in type(module).__name__
        channels_last = recipe.bf16 or device.type == "cpu"
        module = place(module, device, channels_last)
        self._extract = Extractor(module, device, recipe.bf16, channels_last, is_classifier)

    def probe(self, inputs: Sequence[Any]) -> Extracted:
        """Settle the padding, and try a few rows, so that a model that will not do fails now."""
        if isinstance(texts := self.collate, Texts):
            exact = replace(self._extract, bf16=False)
            trial = of_all_lengths(inputs, min(TRIAL_TEXTS, self.batch_size))
            self.collate = (
                with_harmless_padding(texts, trial, lambda batch: exact(batch).features)
                if self.batch_size > 1
                else replace(texts, side=None)
            )
            inputs = of_all_lengths(inputs, _PROBE_ROWS)
        size = 1 if self._is_unpadded else min(_PROBE_ROWS, self.batch_size)
        for start in range(0, len(inputs), size):
            rows, batch = self._prepared(inputs, np.arange(start, len(inputs))[:size])
            if batch is not None:
                return checked(self._extract, batch, [self.collate([inputs[row]]) for row in rows])
        raise InputError(f"None of the images can be read. The first is {inputs[0]}; check it.")

    def embed(
        self, inputs: Sequence[Any], width: int, advance: Callable[[int], None] | None = None
    ) -> Floats:
        """One row an input, in their order. That of an unreadable image is NaN."""
        is_text = not isinstance(self.collate, Images)
        batches = self._batches(inputs)
        features = np.full((len(inputs), width), np.nan, dtype=np.float32)
        # Threads prepare the next batches while the model runs. A tokenizer allows only one.
        with ThreadPoolExecutor(1) if is_text else nullcontext() as thread:
            for rows, batch in in_order(thread, lambda rows: self._prepared(inputs, rows), batches):
                if batch is not None:
                    features[rows] = self._extract(batch).features
                if advance is not None:
                    advance(len(rows))
        return features

    @property
    def _is_unpadded(self) -> bool:
        return isinstance(self.collate, Texts) and self.collate.side is None

    def _batches(self, inputs: Sequence[Any]) -> list[Ints]:
        if isinstance(self.collate, Images):
            runs = [np.arange(len(inputs))]
        elif self._is_unpadded:
            lengths = np.array(self.collate.lengths(inputs))
            runs = [np.flatnonzero(lengths == length) for length in np.unique(lengths)[::-1]]
        else:
            # Like lengths together, to pad less; the longest first, to run out of memory early.
            runs = [np.argsort([-sum(map(len, texts)) for texts in inputs], kind="stable")]
        size = self.batch_size
        return [run[start : start + size] for run in runs for start in range(0, len(run), size)]

    def _prepared(self, inputs: Sequence[Any], rows: Ints) -> tuple[Ints, Any]:
        """The rows that can be read, and their batch."""
        with suppress(InputError):
            return rows, self.collate([inputs[row] for row in rows])
        rows = rows[[_is_readable(inputs[row]) for row in rows]]
        return rows, self.collate([inputs[row] for row in rows]) if len(rows) else None


@dataclass(frozen=True)
class Chunk:
    recipe: Recipe
    fingerprint: str
    width: int
    side: str | None
    inputs: Sequence[Any]


# A worker keeps its last model. Its threads take turns, as the hooks on that model are shared.
_loaded: dict[tuple[Recipe, str], Embedder] = {}
_turn = threading.Lock()


def embed_chunk(chunk: Chunk) -> Floats:
    key = (chunk.recipe, chunk.fingerprint)
    with _turn:
        if key not in _loaded:
            _loaded.clear()
            embedder = Embedder(chunk.recipe)
            if embedder.fingerprint != chunk.fingerprint:
                raise InputError(
                    f"A worker found a different model under {chunk.recipe.model}. Give every "
                    "machine the same model files and the same version of transformers."
                )
            _loaded[key] = embedder
        embedder = _loaded[key]
        if isinstance(embedder.collate, Texts):
            embedder.collate = replace(embedder.collate, side=chunk.side)
        return embedder.embed(chunk.inputs, chunk.width)


def _described(tokenizer: Any) -> tuple[Any, ...]:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    rules = sorted(tokenizer.get_vocab().items()) if backend is None else backend.to_str()
    return rules, tokenizer.model_max_length, tokenizer.padding_side, tokenizer.truncation_side


def _is_readable(path: Any) -> bool:
    try:
        read_image(path)
    except InputError:
        return False
    return True
