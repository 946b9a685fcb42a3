"""A repaired classifier. It needs torch, transformers and pillow, and nothing else.

An export holds this file as `classifier.py`, beside the weights. From the folder above `repaired`:

    from repaired.classifier import Classifier

    Classifier().predict(["a text", "another"])  # or images, their paths, or pairs of texts

The features that were repaired were computed by this same code.
"""

import json
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch import Tensor, nn

SETTINGS, LAYERS = "classifier.json", "classifier.safetensors"
# Under this name, `from_pretrained` alone does not load the network without its repair.
VARIANT = "unrepaired"
SLOTS = re.compile(r"\{text(_pair)?\}")


@dataclass(frozen=True)
class Texts:
    """Collates rows of one or two texts. With no `side` to pad on, they must be equally long.

    A `template` has the slots {text} and perhaps {text_pair}. One from a chat `has_marks` already.
    """

    processor: Any
    side: str | None = "right"
    template: str | None = None
    has_marks: bool = False
    is_lowered: bool = False

    def __call__(self, rows: Sequence[tuple[str, ...]]) -> dict[str, Tensor]:
        padding = {"padding": True, "padding_side": self.side} if self.side else {}
        return dict(self._encoded(rows, return_tensors="pt", **padding))

    def lengths(self, rows: Sequence[tuple[str, ...]]) -> list[int]:
        return [len(tokens) for tokens in self._encoded(rows)["input_ids"]]

    def tokens(self, text: str) -> list[int]:
        """The tokens of a whole text, however long."""
        text = text.lower() if self.is_lowered else text
        found = self.processor(text, add_special_tokens=not self.has_marks, verbose=False)
        return list(found["input_ids"])

    def _filled(self, template: str, row: Sequence[str]) -> str:
        """The longer text is shortened until all fits, so that the question is never cut off."""
        texts, limit = list(row), self.processor.model_max_length
        # The tokenizer cuts exactly, where it can reach nothing but the text.
        is_at_end = template.endswith("{text}") and len(SLOTS.findall(template)) == 1
        is_safe = template == "{text}" or (is_at_end and self.processor.truncation_side == "right")
        while True:
            whole = SLOTS.sub(lambda slot: texts[bool(slot[1])], template)
            if is_safe or not any(texts) or (excess := len(self.tokens(whole)) - limit) <= 0:
                return whole
            at = int(len(texts[-1]) > len(texts[0]))
            share = min(excess / max(len(self.tokens(texts[at])), 1), 0.5)
            texts[at] = texts[at][: int(len(texts[at]) * (1 - share))]

    def _encoded(self, rows: Sequence[tuple[str, ...]], **options: Any) -> Any:
        if self.template is not None:
            rows = [(self._filled(self.template, row),) for row in rows]
        if self.is_lowered:
            rows = [tuple(text.lower() for text in row) for row in rows]
        if not self.processor.num_special_tokens_to_add():
            # A blank would have no token for the model to score.
            blank = self.processor.eos_token or self.processor.unk_token or ""
            rows = [row if any(row) else (blank, *row[1:]) for row in rows]
        options |= {"truncation": True, "add_special_tokens": not self.has_marks}
        return self.processor(*map(list, zip(*rows, strict=True)), **options)


class Images:
    """Collates images, or their paths, into a batch for `network`."""

    def __init__(self, processor: Any, network: nn.Module) -> None:
        channels = (part.in_channels for part in network.modules() if isinstance(part, nn.Conv2d))
        self.processor, self.mode = processor, "L" if next(channels, 3) == 1 else "RGB"

    def __call__(self, rows: Sequence[Any]) -> dict[str, Tensor]:
        return dict(self.processor([self.read(row) for row in rows], return_tensors="pt"))

    def read(self, source: Any) -> Image.Image:
        """Upright and in 8 bits. An image is refused if that would leave nothing of its picture."""
        with nullcontext(source) if isinstance(source, Image.Image) else Image.open(source) as file:
            image = ImageOps.exif_transpose(file)
        if is_16_bit(file):
            # Pillow would clip at 255, which turns a radiograph white.
            plain = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if _is_flat(plain) and not _is_flat(image):
                raise ValueError("it uses too few of its 16 bits; save it in 8 bits")
            return plain.convert(self.mode)
        if image.mode in ("I", "F"):
            raise ValueError("32-bit pixels have no stated range; save it in 8 or 16 bits")
        if not image.has_transparency_data:
            return image.convert(self.mode)
        if getattr(self.processor, "do_convert_rgb", False):
            return image  # the processor has its own background
        if _is_flat(plain := image.convert(self.mode)) and not _is_flat(image.convert("RGBA")):
            raise ValueError("the model would not see its transparency; put it on a background")
        return plain


def is_16_bit(image: Image.Image) -> bool:
    """Pillow opens a 16-bit PGM in its 32-bit mode."""
    return image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")


def _is_flat(image: Image.Image) -> bool:
    return not np.ptp(np.asarray(image), axis=(0, 1)).any()


class Encoder(nn.Module):
    """From a batch to features: the network, a `pooling` of its states, and then `steps`.

    A step is "linear", "normalize" or an activation of torch.nn. Linear ones take their weight and
    bias from `layers`, under their place among the steps.
    """

    def __init__(
        self,
        network: Any,
        pooling: Sequence[str],
        steps: Sequence[str] = (),
        layers: dict[str, Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.network, self.pooling, self.steps = network, list(pooling), list(steps)
        self.layers = nn.ParameterDict(layers)

    def forward(self, **batch: Tensor) -> Tensor:
        features = self._pooled(batch)
        for place, step in enumerate(self.steps):
            if step == "linear":
                weight, bias = self.layers[f"weight_{place}"], self.layers.get(f"bias_{place}")
                features = nn.functional.linear(features, weight, bias)
            elif step == "normalize":
                features = nn.functional.normalize(features.float())
            else:
                features = getattr(nn, step)()(features)
        return features

    def _pooled(self, batch: dict[str, Tensor]) -> Tensor:
        network, mask = self.network, batch.get("attention_mask")
        if self.pooling == ["image"]:
            output = network.get_image_features(**batch)
            embedded: Tensor = getattr(output, "pooler_output", output)
            return embedded
        if self.pooling == ["answer"]:
            return self._before_answer(batch)
        output = (network.get_encoder() if network.config.is_encoder_decoder else network)(**batch)
        states = output.get("last_hidden_state")
        if self.pooling[0] in ("summary", "summary without pooler"):
            pooled = output.get("pooler_output") if self.pooling == ["summary"] else None
            return summary(states, pooled, mask)
        mask = torch.ones_like(batch["input_ids"]) if mask is None else mask
        return torch.cat([_pool(states, mask, mode) for mode in self.pooling], dim=1)

    def _before_answer(self, batch: dict[str, Tensor]) -> Tensor:
        """The state from which a language model picks its next word."""
        network, kept = self.network, []
        inputs = {name: v for name, v in batch.items() if name in ("input_ids", "attention_mask")}
        mask = inputs.get("attention_mask", torch.ones_like(inputs["input_ids"]))
        if network.config.is_encoder_decoder:
            mask = torch.ones_like(mask[:, :1])
            inputs["decoder_input_ids"] = mask * network.generation_config.decoder_start_token_id

        def keep(_: nn.Module, given: tuple[Tensor]) -> Tensor:
            kept.append(_pool(given[0], mask, "lasttoken"))
            return given[0][:1, :1]  # no scores are needed for the whole vocabulary

        with network.get_output_embeddings().register_forward_pre_hook(keep):
            network(**inputs, use_cache=False)
        return kept[0]


def summary(states: Tensor | None, pooled: Tensor | None, mask: Tensor | None) -> Tensor:
    """Text: the mean over tokens, as sentence encoders take. Images: the model's own summary."""
    if states is not None and mask is not None:
        return _pool(states, mask, "mean")
    if pooled is not None:
        return pooled.flatten(1)
    assert states is not None
    return states[:, 0] if states.ndim == 3 else states.flatten(2).mean(dim=2)


def _pool(states: Tensor, mask: Tensor, mode: str) -> Tensor:
    """The modes of sentence-transformers."""
    places = mask.cumsum(dim=1) * mask  # from 1, and 0 for padding
    if mode in ("cls", "lasttoken"):
        token = (places == 1).int().argmax(dim=1) if mode == "cls" else places.argmax(dim=1)
        return states[torch.arange(len(states), device=states.device), token]
    if mode == "max":
        return states.masked_fill(mask[..., None] == 0, -torch.inf).amax(dim=1)
    weights = (places if mode == "weightedmean" else mask)[..., None].float()
    total = weights.sum(dim=1).clamp(min=1)
    return (states * weights).sum(dim=1) / (
        total.sqrt() if mode == "mean_sqrt_len_tokens" else total
    )


class Classifier:
    """The repaired model in `folder`: by default, where this file is."""

    def __init__(self, folder: str | Path | None = None, device: str = "cpu") -> None:
        folder = Path(__file__).parent if folder is None else Path(folder)
        settings = json.loads((folder / SETTINGS).read_text(encoding="utf-8"))
        network = getattr(transformers, settings["architecture"]).from_pretrained(
            folder, variant=VARIANT, dtype=torch.float32, use_safetensors=True
        )
        layers = load_file(folder / LAYERS)
        self.classes, self.device = settings["classes"], device
        self.thresholds = settings["thresholds"]  # one a label, if there are several a row
        self.module = Encoder(network, settings["pooling"], settings["steps"], layers)
        self.module.eval().to(device)
        self.collate: Images | Texts
        if settings["texts"] is None:
            processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
            self.collate = Images(processor, network)
        else:
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
            self.collate = Texts(tokenizer, **settings["texts"])

    def predict(self, inputs: Sequence[Any], batch_size: int = 32) -> list[Any]:
        """Each row's class or, with several labels per row, its list of a 0 or 1 for each."""
        found = self.predict_proba(inputs, batch_size)
        if self.thresholds is not None:
            return list((found >= self.thresholds).astype(int).tolist())
        return [self.classes[at] for at in found.argmax(axis=1)]

    @torch.inference_mode()
    def predict_proba(self, inputs: Sequence[Any], batch_size: int = 32) -> Any:
        """An array with a column for each of `classes`."""
        if hasattr(inputs, "columns") or isinstance(inputs, dict):
            raise TypeError("Pass the column of texts or images alone, not the whole table.")
        rows: list[Any] = [inputs] if isinstance(inputs, str | Path | Image.Image) else list(inputs)
        if isinstance(self.collate, Texts):
            rows = [as_texts(row) for row in rows]
            batch_size = batch_size if self.collate.side else 1
        parts = [torch.empty(0, len(self.classes))]
        for start in range(0, len(rows), batch_size):
            batch = self.collate(rows[start : start + batch_size])
            logits = self.module(**{name: part.to(self.device) for name, part in batch.items()})
            parts.append((logits.sigmoid() if self.thresholds else logits.softmax(dim=1)).cpu())
        return torch.cat(parts).numpy()


def as_texts(row: Any) -> tuple[str, ...]:
    """A row of one or two texts. A missing one is the empty text."""
    return tuple(map(_as_text, row if isinstance(row, tuple | list | np.ndarray) else [row]))


def _as_text(cell: Any) -> str:
    if isinstance(cell, str | int) or (isinstance(cell, float | np.number) and cell == cell):
        return str(cell)
    if str(cell) in ("None", "nan", "<NA>"):
        return ""
    raise TypeError(f"The model reads texts, but a row is a {type(cell).__name__}.")
