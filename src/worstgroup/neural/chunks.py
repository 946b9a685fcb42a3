"""Embed a run of rows with a Hugging Face model, in this process or in a worker."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.core.executors import in_order
from worstgroup.core.types import Floats, Ints
from worstgroup.inputs.stores.network import Network
from worstgroup.neural.agreement import (
    TRIAL_TEXTS,
    checked,
    made_up_texts,
    of_all_lengths,
    with_harmless_padding,
)
from worstgroup.neural.collate import Images, Texts
from worstgroup.neural.features import Extractor, choose_device, digest, place
from worstgroup.neural.images import read_image
from worstgroup.neural.named import load_named
from worstgroup.neural.standalone import Encoder

_PROBE_ROWS = 2
_REVISION = 3  # raised when the same model and rows give other features, so no old part is reused
_MARK_LENGTH = 64


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to build the same Embedder."""

    network: Network
    batch_size: int = 32
    bf16: bool = False
    device: str | None = None
    allow_pickle: bool = False


class Embedder:
    """`network` is the recipe's, with what loading it showed."""

    def __init__(self, recipe: Recipe) -> None:
        device, used = choose_device(recipe.device), recipe.network
        self.named = load_named(used, recipe.device, recipe.allow_pickle)
        self.recipe, self.collate = recipe, self.named.collate
        self.batch_size = recipe.batch_size
        self._preprocessing = _described(self.collate)  # before use, which changes a tokenizer
        channels_last = recipe.bf16 or device.type == "cpu"
        module = place(self.named.module, device, channels_last)
        exact = Extractor(module, device, False, channels_last)
        batch = self.collate([_made_up(used)])
        if not isinstance(module, Encoder):
            exact = exact.with_head([batch], is_needed=True)
        features = exact(batch).features[0]
        if exact.tap is not None and exact.tap.product:
            raise InputError(f"The head of {used.model} is no layer. Load it, and pass the module.")
        self.width, self.head = len(features), exact.head
        self._exact, self._extract = exact, replace(exact, bf16=recipe.bf16)
        mark = tuple(features[:_MARK_LENGTH].tolist())
        layers = exact.tap.layers if exact.tap else ()
        pooling = "own" if self.named.is_sentence_model else used.pooling
        self.network = replace(used, mark=mark, layers=layers, pooling=pooling)

    @cached_property
    def fingerprint(self) -> str:
        module = self.named.module
        return digest(
            [
                *module.state_dict().values(),
                self.named.network.config.to_json_string(),
                (module.pooling, module.steps) if isinstance(module, Encoder) else None,
                self._preprocessing,
                self.recipe.bf16,
                _REVISION,
            ]
        )

    def settle_padding(self, inputs: Sequence[Any] = ()) -> None:
        """On these texts, or else on made-up ones."""
        if isinstance(texts := self.collate, Texts):
            inputs = inputs or made_up_texts(texts.processor, self.network.is_paired)
            trial = of_all_lengths(inputs, min(TRIAL_TEXTS, self.batch_size))
            self.collate = (
                with_harmless_padding(texts, trial, lambda batch: self._exact(batch).features)
                if self.batch_size > 1
                else replace(texts, side=None)
            )

    def probe(self, inputs: Sequence[Any]) -> None:
        """Try a few rows, so that a model that will not do fails now. Words become the head."""
        self.settle_padding(inputs)
        if isinstance(self.collate, Texts):
            inputs = of_all_lengths(inputs, _PROBE_ROWS)
        size = 1 if self._is_unpadded else min(_PROBE_ROWS, self.batch_size)
        for start in range(0, len(inputs), size):
            rows, batch = self._prepared(inputs, np.arange(start, len(inputs))[:size])
            if batch is None:
                continue
            some = [inputs[row] for row in rows]
            checked(self._extract, batch, [self.collate([row]) for row in some])
            if self.named.make_head is not None:
                made = self.named.make_head(some, torch.from_numpy(self._exact(batch).features))
                self.head = Head(*(part.float().cpu().numpy() for part in made))
            return
        raise InputError(f"None of the images can be read. The first is {inputs[0]}; check it.")

    def embed(self, inputs: Sequence[Any], advance: Callable[[int], None] | None = None) -> Floats:
        """One row an input, in their order. That of an unreadable image is NaN."""
        is_text = not isinstance(self.collate, Images)
        batches = self._batches(inputs)
        features = np.full((len(inputs), self.width), np.nan, dtype=np.float32)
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
                    f"A worker found a different model under {chunk.recipe.network.model}. Give "
                    "every machine the same model files and the same version of transformers."
                )
            _loaded[key] = embedder
        embedder = _loaded[key]
        if isinstance(embedder.collate, Texts):
            embedder.collate = replace(embedder.collate, side=chunk.side)
        return embedder.embed(chunk.inputs)


def _made_up(used: Network) -> Any:
    if used.kind == "text":
        return ("The 3 quick brown foxes, and a dog.", "They ran.")[: 1 + used.is_paired]
    return Image.fromarray((np.arange(64 * 64 * 3) % 251).astype(np.uint8).reshape(64, 64, 3))


def _described(collate: Images | Texts) -> Any:
    if isinstance(collate, Images):
        return collate.processor.to_json_string()
    tokenizer = collate.processor
    backend = getattr(tokenizer, "backend_tokenizer", None)
    rules = sorted(tokenizer.get_vocab().items()) if backend is None else backend.to_str()
    sides = tokenizer.padding_side, tokenizer.truncation_side
    return rules, tokenizer.model_max_length, sides, collate.template, collate.is_lowered


def _is_readable(path: Any) -> bool:
    try:
        isinstance(path, Image.Image) or read_image(path)
    except InputError:
        return False
    return True


def as_repaired(recipe: Recipe) -> Embedder:
    """The network that a run was made with, or an error if that name now stands for another."""
    embedder, used = Embedder(recipe), recipe.network
    if not used.has_mark(embedder.network.mark):
        raise InputError(
            f"{used.model} does not give the features that were repaired. Name the model that was "
            "embedded, with --model (model= in Python)."
        )
    embedder.settle_padding()
    return embedder
