"""The checks that features and a head reproduce the network's own output."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note, warn
from worstgroup.core.types import Floats
from worstgroup.neural.features import Extracted, Extractor, logits_of, moved
from worstgroup.neural.standalone import Texts

# Rounding allowed between two runs of a row, as a share of the length of its features. Padding
# gets the least, because doing without it costs only time.
_PADDING_TOLERANCE, _TOLERANCE, _COARSE_TOLERANCE = 1e-4, 5e-3, 2**-3
_TRIAL_TEXTS = 8  # a saturated network can hide the effect of padding on any one text


def with_harmless_padding(
    collate: Texts, run: Callable[[Any], Floats], is_paired: bool = False
) -> Texts:
    """Padding on the side, if there is one, where a text gives what it gives alone.

    On the left it moves GPT-2's positions, on the right it hides XLNet's last token, and FNet
    reads it on either side. The texts are made up, so that no row has a say in how others are read.
    """
    tokenizer, unpadded, rng = (
        collate.processor,
        replace(collate, side=None),
        np.random.default_rng(0),
    )
    if tokenizer.pad_token is None:
        return unpadded
    tokens = (rng.integers(len(tokenizer), size=2 + 2 * i).tolist() for i in range(_TRIAL_TEXTS))
    rows = [(tokenizer.decode(ids, skip_special_tokens=True),) * (1 + is_paired) for ids in tokens]
    alone = np.concatenate([run(unpadded([row])) for row in rows])
    for padded in (replace(collate, side=side) for side in ("right", "left")):
        if _are_close(run(padded(rows)), alone, _PADDING_TOLERANCE):
            return padded
    return unpadded


def settle_padding(module: Any, tokenizer: Any) -> bool:
    """Makes the tokenizer pad where a classifier does not notice. False if no side will do."""

    @torch.no_grad()
    def run(batch: dict[str, Tensor]) -> Floats:
        return logits_of(module, moved(batch, module.device)).float().cpu().numpy()

    if (side := with_harmless_padding(Texts(tokenizer), run).side) is not None:
        tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = side
    return side is not None


def checked(extract: Extractor, batch: Any, rows_alone: Sequence[Any] = ()) -> Extracted:
    """A batch's features, if a second run gives the same: of its rows alone, or else of itself.

    `extract` has shown that the head turns each run's features into that run's own output.
    """
    found = extract(batch)
    again = np.concatenate([extract(each).features for each in rows_alone or [batch]])
    if _agree(found, again):
        return found
    name = type(getattr(extract.module, "network", extract.module)).__name__
    if _agree(found, extract(batch).features) and rows_alone:
        raise InputError(
            f"What {name} gives for a row depends on the other rows of its batch, so the store "
            "would not hold its decisions. Pass batch_size=1 (--batch-size 1)."
        )
    raise InputError(
        f"{name} gives different output on two runs of the same rows, so it has no decisions to "
        "audit. Turn off what is random in evaluation mode, such as dropout or a mask (for "
        "ViT-MAE, mask_ratio=0)."
    )


def warn_if_padding_counts(extract: Extractor, batch: Any, found: Extracted) -> None:
    """Only a warning: the user's own DataLoader may be how the model is served."""
    mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None
    if not isinstance(mask, Tensor) or mask.ndim != 2 or mask.all():
        return
    if any(getattr(part, "shape", None) != mask.shape for part in batch.values()):
        return
    row = int(mask.sum(dim=1).argmin())
    alone = {name: part[row][mask[row] != 0][None] for name, part in batch.items()}
    with suppress(RuntimeError, ValueError, IndexError):  # a model for one length only
        if not _agree(found._replace(features=found.features[[row]]), extract(alone).features):
            text = (
                "The DataLoader's padding changes what the model gives, so the store holds its "
                "decisions on these batches, not on each text alone. Pad on the other side, or "
                "use batch_size=1."
            )
            warn(Note("padding-counts", text))


def _agree(found: Extracted, again: Floats) -> bool:
    return _are_close(found.features, again, _COARSE_TOLERANCE if found.is_coarse else _TOLERANCE)


def _are_close(one: Floats, other: Floats, tolerance: float) -> bool:
    gaps, sizes = (np.linalg.norm(each, axis=1) for each in (one - other, other))
    return bool((gaps <= tolerance * sizes + 1e-6).all())
