"""Embed raw rows with a named network, in this process or in a worker."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import islice
from threading import Lock
from typing import Any

import numpy as np
import torch
from PIL import Image

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.core.executors import in_order, this_machine
from worstgroup.core.types import Floats, Progress, no_progress
from worstgroup.inputs.stores.network import NetworkSpec
from worstgroup.neural.agreement import checked, with_harmless_padding
from worstgroup.neural.checkpoint import open_checkpoint
from worstgroup.neural.collate import ImageFiles
from worstgroup.neural.encoders.reading import read_named
from worstgroup.neural.encoders.sentence import is_sentence_model
from worstgroup.neural.features import Extractor, choose_device, digest_tensors
from worstgroup.neural.pretrained import ADVICE
from worstgroup.neural.standalone import SLOTS, Encoder, Texts

STEP = "Embedding"
_REVISION = 4  # raised when the same model and rows give other features, so no old part is reused
_MARK_LENGTH = 64
_turn = Lock()  # hooks and tokenizers serve one thread at a time


@dataclass(frozen=True)
class Runtime:
    """How a network is loaded and run."""

    batch_size: int = 32
    bf16: bool = False
    device: str | None = None
    allow_pickle: bool = False


class Embedder:
    """A named network, ready for rows. Its `spec` gains what loading showed.

    A spec that has a mark already is refused if its name now stands for another network.
    """

    def __init__(self, spec: NetworkSpec, runtime: Runtime) -> None:
        device, wanted = choose_device(runtime.device), f"a model for {spec.kind} input"
        with open_checkpoint(spec.model, wanted, ADVICE, runtime.allow_pickle) as checkpoint:
            self.was_16_bit = checkpoint.config.dtype in (torch.float16, torch.bfloat16)
            loaded = read_named(checkpoint, spec)
            pooling = spec.pooling or ("own" if is_sentence_model(checkpoint) else None)
        self.module, self.collate = loaded.module.eval(), loaded.collate
        self.runtime, self._make_head = runtime, loaded.make_head
        self._preprocessing = _described(self.collate)  # before use, which changes a tokenizer
        if isinstance(self.collate, Texts):
            _require_room(self.collate)
        # The mark is made on the CPU, since a GPU may round convolutions to TF32.
        exact, batch = Extractor(self.module, torch.device("cpu")), self.collate([_made_up(spec)])
        if not isinstance(self.module, Encoder):
            exact = exact.with_head([batch], is_needed=True)
        if exact.location and exact.location.product:
            raise InputError(
                f"The head of {spec.model} is not a separate layer. Load it, and pass the module."
            )
        features = exact(batch).features[0]
        mark = tuple(features[:_MARK_LENGTH].tolist())
        if spec.mark and not spec.has_mark(mark):
            raise InputError(
                f"{spec.model} does not give the features that were repaired. Name the model that "
                "was embedded, with model= (--model)."
            )
        layers = exact.location.layers if exact.location else ()
        self.spec = replace(spec, mark=mark, layers=layers, pooling=pooling)
        self.width, self.head = len(features), exact.head
        self._exact = exact = exact.on(device, channels_last=runtime.bf16 or device.type == "cpu")
        self._extract = replace(exact, bf16=runtime.bf16)
        if isinstance(texts := self.collate, Texts):
            self.collate = (
                with_harmless_padding(texts, lambda batch: exact(batch).features, spec.is_paired)
                if runtime.batch_size > 1
                else replace(texts, side=None)
            )

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that decides a row's features."""
        module = self.module
        steps = (module.pooling, module.steps) if isinstance(module, Encoder) else None
        settings = (self._config.to_json_string(), steps, self._preprocessing, self.runtime.bf16)
        return digest_tensors([*module.state_dict().values(), settings, _REVISION])

    def probe(self, inputs: Sequence[Any]) -> None:
        """Tries two rows, so that a model that will not do fails now. Words become the head."""
        collate = self.collate
        if isinstance(collate, Texts):
            # Empty texts are passed over: a single token can hide a shift of positions.
            worded = [row for row in inputs if any(row)] or inputs
            trial = [max(worded, key=_characters), min(worded, key=_characters)]
        elif not (trial := list(islice((x for x in inputs if not collate.fault(x)), 2))):
            raise InputError(f"None of the images can be read. {collate.fault(inputs[0])}")
        trial = [trial[row] for row in self._batches(trial)[0]]
        batch = collate(trial)
        checked(self._extract, batch, [collate([row]) for row in trial])
        if self._make_head is not None:
            made = self._make_head(trial, torch.from_numpy(self._exact(batch).features))
            self.head = Head(*(part.float().cpu().numpy() for part in made))

    def embed(self, inputs: Sequence[Any], progress: Progress = no_progress) -> Floats:
        """One row per input, in their order. That of an unreadable image is NaN."""
        features = np.full((len(inputs), self.width), np.nan, dtype=np.float32)
        prepare, batches, done = partial(self._prepared, inputs), self._batches(inputs), 0
        # Threads prepare the next batches while the model runs. A tokenizer allows only one.
        with ThreadPoolExecutor(1) if isinstance(self.collate, Texts) else nullcontext() as thread:
            for rows, batch in in_order(thread, prepare, batches):
                if rows:
                    features[rows] = self._extract(batch).features
                progress(STEP, done := done + len(rows), len(inputs))
        return features

    @property
    def _config(self) -> Any:
        return getattr(self.module, "network", self.module).config

    def _batches(self, inputs: Sequence[Any]) -> list[list[int]]:
        collate, size = self.collate, self.runtime.batch_size
        order, kinds = list(range(len(inputs))), np.zeros(len(inputs), dtype=int)
        if isinstance(collate, Texts):
            # Like lengths together, to pad less; the longest first, to run out of memory early.
            order.sort(key=lambda row: -_characters(inputs[row]))
            if collate.side is None:
                kinds += collate.lengths(inputs)
            end_id = getattr(self._config, "eos_token_id", None)
            if self._config.is_encoder_decoder and isinstance(end_id, int):
                # BART and T5 classify only a batch whose texts have equally many end marks.
                end = collate.processor.decode([end_id])
                alone = np.flatnonzero([end in "".join(row) for row in inputs])
                kinds[alone] = -1 - alone
        runs: dict[int, list[int]] = {}
        for row in order:
            runs.setdefault(kinds[row], []).append(row)
        return [run[at : at + size] for run in runs.values() for at in range(0, len(run), size)]

    def _prepared(self, inputs: Sequence[Any], rows: list[int]) -> tuple[list[int], Any]:
        if isinstance(self.collate, ImageFiles):
            return self.collate.readable(inputs, rows)
        return rows, self.collate([inputs[row] for row in rows])


def embed_rows(
    spec: NetworkSpec, runtime: Runtime, inputs: Sequence[Any], progress: Progress = no_progress
) -> Floats:
    """Embeds with a network that stays loaded until this process is asked for another."""
    with _turn:
        return _loaded(spec, runtime, None).embed(inputs, progress)


def embed_on_worker(
    spec: NetworkSpec, runtime: Runtime, fingerprint: str, inputs: Sequence[Any]
) -> tuple[Floats, str]:
    """With the worker's name: only the caller knows whose fault an unreadable image is."""
    with _turn:
        try:
            choose_device(runtime.device)
        except InputError as error:
            raise InputError(f"On the {this_machine()}: {error.message}") from error
        try:
            embedder = _loaded(spec, runtime, fingerprint)
        except InputError as error:
            raise InputError(
                f"The {this_machine()} cannot load {spec.model}, or finds a different model there. "
                "Give every worker the same model files under the same path, and the same version "
                "of transformers."
            ) from error
        return embedder.embed(inputs), this_machine()


@lru_cache(maxsize=1)
def _loaded(spec: NetworkSpec, runtime: Runtime, fingerprint: str | None) -> Embedder:
    _loaded.cache_clear()  # two networks may not fit in memory
    embedder = Embedder(spec, runtime)
    if fingerprint is not None and fingerprint != embedder.fingerprint:
        raise InputError(f"{spec.model} has other weights or settings than the caller's.")
    return embedder


def _require_room(texts: Texts) -> None:
    needed = len(texts.tokens(SLOTS.sub("", texts.template))) if texts.template else 0
    if needed >= (limit := texts.processor.model_max_length):
        raise InputError(
            f"The template takes {needed:,} tokens, and the limit is {limit:,}, so no text fits. "
            "Shorten it, or raise max_length= (--max-length)."
        )


def _characters(texts: tuple[str, ...]) -> int:
    return sum(map(len, texts))


def _made_up(spec: NetworkSpec) -> Any:
    if spec.kind == "text":
        return ("The 3 quick brown foxes, and a dog.", "They ran.")[: 1 + spec.is_paired]
    return Image.fromarray((np.arange(64 * 64 * 3) % 251).astype(np.uint8).reshape(64, 64, 3))


def _described(collate: ImageFiles | Texts) -> Any:
    if isinstance(collate, ImageFiles):
        return collate.processor.to_json_string()
    tokenizer = collate.processor
    backend = getattr(tokenizer, "backend_tokenizer", None)
    rules = sorted(tokenizer.get_vocab().items()) if backend is None else backend.to_str()
    limit = tokenizer.model_max_length, tokenizer.truncation_side
    return rules, limit, collate.template, collate.is_lowered
