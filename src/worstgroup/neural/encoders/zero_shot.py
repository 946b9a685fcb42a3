"""A head from class prompts: each class's row is the embedding of its description."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from worstgroup.core.errors import InputError
from worstgroup.neural.features import moved
from worstgroup.neural.image_text import ImageText
from worstgroup.neural.standalone import Encoder, Texts

# What sentence-transformers multiplies cosines by in training. It changes no decision.
_SENTENCE_SCALE = 20.0
_TOLERANCE = 2e-3


def image_head(
    model: ImageText, prompts: Sequence[Sequence[str]], rows: Sequence[Any], features: Tensor
) -> tuple[Tensor, Tensor]:
    """`prompts` has one or more per class. Checked against the model's own scores for `rows`."""
    network, phrases = model.module, [phrase for some in prompts for phrase in some]
    embedded = torch.from_numpy(model.phrases(phrases))
    with torch.inference_mode():
        scale = float(network.logit_scale.exp()) if hasattr(network, "logit_scale") else 1.0
        shift = float(getattr(network, "logit_bias", 0.0))
        inputs = {**model.tokens(phrases[:2]), **model.collate(rows)}
        own = network(**moved(inputs, network.device)).logits_per_image
    ours = scale * features @ embedded[:2].T + shift
    if not torch.allclose(ours, own.cpu(), rtol=_TOLERANCE, atol=_TOLERANCE * scale):
        raise InputError(
            f"The scores of {model.name} are not the cosines of its embeddings, so no head gives "
            "its decisions. Name a model such as SigLIP or CLIP."
        )
    return scale * _by_class(embedded, prompts), torch.full((len(prompts),), shift)


def text_head(
    encoder: Encoder, texts: Texts, prompts: Sequence[Sequence[str]]
) -> tuple[Tensor, Tensor]:
    """A text's length scales all of its scores alike, so the nearest prompt by cosine wins."""
    batches = (texts([(phrase,)]) for some in prompts for phrase in some)
    with torch.inference_mode():
        embedded = torch.cat([encoder(**moved(b, encoder.network.device)) for b in batches]).cpu()
    scale = _SENTENCE_SCALE / embedded.norm(dim=1).mean()
    return scale * _by_class(normalize(embedded), prompts), torch.zeros(len(prompts))


def _by_class(embedded: Tensor, prompts: Sequence[Sequence[str]]) -> Tensor:
    """Several prompts of a class are averaged, as in CLIP's paper."""
    parts = torch.split(embedded, [len(some) for some in prompts])
    return normalize(torch.stack([part.mean(dim=0) for part in parts]))
