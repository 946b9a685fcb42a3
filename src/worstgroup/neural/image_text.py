"""A model such as SigLIP or CLIP, which puts images and phrases in one space."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats, Progress, no_progress
from worstgroup.neural.features import choose_device
from worstgroup.neural.images import read_image
from worstgroup.neural.pretrained import load_to_ask

_IMAGES_IN_BATCH, _PHRASES_IN_BATCH = 16, 64
_ADVICE = "Name an image-text model, such as google/siglip-base-patch16-224 or a CLIP."


def is_sentence(description: str) -> bool:
    """A description that ends as a sentence does is put to a model as it is."""
    return description.endswith((".", "!", "。"))


class ImageText:
    """Both kinds of embedding have unit length, so their product is a cosine."""

    def __init__(self, name: str, *, allow_pickle: bool = False, device: str | None = None) -> None:
        def choose(config: Any) -> Any:
            kind = transformers.MODEL_MAPPING.get(type(config), None)
            # A model that writes about images has towers too, but no space that they share.
            towers = ("get_image_features", "get_text_features")
            if not (hasattr(config, "text_config") and all(hasattr(kind, t) for t in towers)):
                raise InputError(f"{name} cannot match images with words. {_ADVICE}")
            return kind

        module, texts, images = load_to_ask(
            name, "image", choose, _ADVICE, allow_pickle=allow_pickle
        )
        assert images is not None
        self.name, self._device = name, choose_device(device)
        self.module, self.collate = module.to(self._device), images
        self._tokenizer = texts.processor

    def descriptions(self, descriptions: Sequence[str], progress: Progress = no_progress) -> Floats:
        # Such models learned from captions, and do worse on a bare word.
        phrases = [each if is_sentence(each) else f"a photo of {each}." for each in descriptions]
        return self.phrases([phrase.lower() for phrase in phrases], progress)

    def phrases(self, phrases: Sequence[str], progress: Progress = no_progress) -> Floats:
        """Word for word."""
        parts = []
        for start in range(0, len(phrases), _PHRASES_IN_BATCH):
            progress("Reading the words", start, len(phrases))
            batch = self.tokens(phrases[start : start + _PHRASES_IN_BATCH])
            parts.append(self._embedded(self.module.get_text_features, batch))
        return np.concatenate(parts)

    def tokens(self, phrases: Sequence[str]) -> Any:
        # SigLIP reads its last position, and was trained with every text padded to the full length.
        is_siglip = "siglip" in self.module.config.model_type
        options = {"padding": "max_length" if is_siglip else True, "truncation": True}
        batch = self._tokenizer(list(phrases), return_tensors="pt", **options)
        if is_siglip:
            batch.pop("attention_mask", None)
        return batch

    def images(self, paths: Sequence[Path], progress: Progress = no_progress) -> dict[int, Floats]:
        """By place in `paths`, for those that can be read."""
        found: dict[int, Floats] = {}
        for start in range(0, len(paths), _IMAGES_IN_BATCH):
            progress("Looking at the images", start, len(paths))
            read = {}
            for place in range(start, min(start + _IMAGES_IN_BATCH, len(paths))):
                with suppress(InputError):
                    read[place] = read_image(paths[place])
            if read:
                batch = self.collate.processor(list(read.values()), return_tensors="pt")
                embedded = self._embedded(self.module.get_image_features, batch)
                found.update(zip(read, embedded, strict=True))
        progress("Looking at the images", len(paths), len(paths))
        return found

    def _embedded(self, tower: Any, batch: Any) -> Floats:
        with torch.inference_mode():
            output = tower(**batch.to(self._device))
        pooled = getattr(output, "pooler_output", output)
        return torch.nn.functional.normalize(pooled, dim=-1).cpu().numpy()
