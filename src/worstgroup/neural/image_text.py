"""A model such as SigLIP or CLIP, which puts images and phrases in one space."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats, Progress, no_progress
from worstgroup.neural.checkpoint import open_checkpoint
from worstgroup.neural.features import choose_device, moved
from worstgroup.neural.pretrained import read_images, read_texts

_IMAGES_IN_BATCH, _PHRASES_IN_BATCH = 16, 64
_ADVICE = "Name an image-text model, such as google/siglip-base-patch16-224 or a CLIP."


def is_sentence(description: str) -> bool:
    """A description that ends as a sentence does is put to a model as it is."""
    return description.endswith((".", "!", "。"))


class ImageText:
    """An image-text model. Its embeddings have unit length, so their products are cosines."""

    def __init__(self, name: str, *, allow_pickle: bool = False, device: str | None = None) -> None:
        with open_checkpoint(name, "an image-text model", _ADVICE, allow_pickle) as checkpoint:
            kind = transformers.MODEL_MAPPING.get(type(checkpoint.config), None)
            # A model that writes about images has towers too, but no space that they share.
            has_towers = hasattr(kind, "get_image_features") and hasattr(kind, "get_text_features")
            if not (has_towers and hasattr(checkpoint.config, "text_config")):
                raise InputError(f"{name} cannot match images with words. {_ADVICE}")
            self.name, self.module = name, checkpoint.read_model(kind).eval()
            self.collate = read_images(checkpoint, self.module)
            self._tokenizer = read_texts(checkpoint, self.module.text_model).processor
        self.module.to(choose_device(device))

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
            rows, batch = self.collate.readable(paths, range(len(paths))[start:][:_IMAGES_IN_BATCH])
            if rows:
                embedded = self._embedded(self.module.get_image_features, batch)
                found.update(zip(rows, embedded, strict=True))
        progress("Looking at the images", len(paths), len(paths))
        return found

    def _embedded(self, tower: Any, batch: Any) -> Floats:
        with torch.inference_mode():
            output = tower(**moved(batch, self.module.device))
        pooled = getattr(output, "pooler_output", output)
        return torch.nn.functional.normalize(pooled, dim=-1).cpu().numpy()
