"""One batch through a network, keeping the input of its last linear layer."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats
from worstgroup.data.inputs import as_head

# Rounding error allowed in a logit, as a share of the sizes of the terms that it sums.
_TOLERANCE, _BF16_TOLERANCE = 1e-3, 2**-6


class Extracted(NamedTuple):
    features: Floats
    layer: nn.Linear | None

    @property
    def head(self) -> Head | None:
        if self.layer is None:
            return None
        bias = self.layer.bias
        return as_head((_array(self.layer.weight), None if bias is None else _array(bias)))


@dataclass(frozen=True)
class Extractor:
    """`module` is on `device`. Unless it `needs_head`, it may be a bare backbone."""

    module: nn.Module
    device: torch.device
    bf16: bool
    channels_last: bool
    needs_head: bool

    def __call__(self, batch: Any) -> Extracted:
        batch = self._placed(batch)
        precision = torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)
        with torch.inference_mode(), precision, _last_linear_call(self.module) as call:
            output = self.module(**batch) if isinstance(batch, Mapping) else self.module(batch)
        with torch.inference_mode():
            scores = output.get("logits") if isinstance(output, Mapping) else output
            scores = scores[0] if isinstance(scores, tuple | list) else scores
            if scores is not None and not scores.isfinite().all():
                raise InputError("The model gives NaN or infinity. Check its weights and inputs.")
            if call and (features := self._behind(scores, *call)) is not None:
                return Extracted(_array(features), call[0])
            if self.needs_head:
                raise InputError(
                    f"The output of {type(self.module).__name__} is not that of its last linear "
                    "layer. Remove what follows that layer, such as a softmax. For a backbone "
                    "with no classifier, pass head=False (--no-head)."
                )
            features = _pooled(output, batch) if scores is None else scores.flatten(1)
            if not features.isfinite().all():
                raise InputError("The model gives NaN or infinity. Check its weights and inputs.")
            return Extracted(_array(features), None)

    def _placed(self, batch: Any) -> Any:
        if isinstance(batch, Mapping):
            return {name: self._placed(value) for name, value in batch.items()}
        if not isinstance(batch, Tensor):
            return batch
        is_image = self.channels_last and batch.ndim == 4
        layout = torch.channels_last if is_image else torch.preserve_format
        return batch.to(self.device, memory_format=layout)

    def _behind(
        self, scores: Tensor | None, layer: nn.Linear, given: Tensor, made: Tensor
    ) -> Tensor | None:
        """The layer's input, if the layer alone turns it into the model's scores."""
        if scores is None or scores.numel() != len(given) * layer.out_features:
            return None
        scores = scores.reshape(len(given), -1).float()
        if given.ndim == 3:
            # A decoder scores every token, and then reports one token's scores.
            tokens = (made - scores[:, None]).abs().sum(dim=2).argmin(dim=1)
            given = given[torch.arange(len(given), device=given.device), tokens]
        if given.ndim != 2:
            return None
        features, weight = given.float(), layer.weight.float()
        bias = scores.new_zeros(1) if layer.bias is None else layer.bias.float()
        gap = features @ weight.T + bias - scores
        if layer.out_features > 1:
            gap = gap - gap.mean(dim=1, keepdim=True)  # a log-softmax shifts each row, harmlessly
        size = (features.abs() @ weight.abs().T + bias.abs()).amax(dim=1, keepdim=True)
        is_coarse = self.bf16 or made.element_size() < 4
        allowed = size * (_BF16_TOLERANCE if is_coarse else _TOLERANCE) + 1e-6
        return features if (gap.abs() <= allowed).all() else None


def choose_device(name: str | None) -> torch.device:
    if name is None:
        has_mps = torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"Torch cannot use the device {name!r} here. Leave it out to use the best one."
        ) from error


def place(module: nn.Module, device: torch.device, channels_last: bool) -> nn.Module:
    """In place. Convolutions are faster with their channels last, in bf16 and on a CPU."""
    module.to(device).eval()
    for layer in module.modules():
        if channels_last and isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
    return module


def digest(values: Iterable[Any]) -> str:
    """Of tensors by their content, and of anything else by its repr."""
    state = hashlib.sha256()
    for value in values:
        if isinstance(value, Tensor):
            state.update(repr((value.shape, value.dtype)).encode())
            state.update(value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        else:
            state.update(repr(value).encode())
    return state.hexdigest()


@contextmanager
def _last_linear_call(module: nn.Module) -> Iterator[list[Any]]:
    """The layer, input and output of the last one to run, which need not be the last defined."""
    call: list[Any] = []

    def record(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        call[:] = (layer, inputs[0], output) if inputs else ()

    with ExitStack() as hooks:
        for layer in module.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(record))
        yield call


def _pooled(output: Mapping[str, Tensor], batch: Any) -> Tensor:
    """Text: the mean over tokens, as sentence encoders take. Images: the model's own summary."""
    hidden, pooled = output.get("last_hidden_state"), output.get("pooler_output")
    if hidden is not None and isinstance(batch, Mapping) and "attention_mask" in batch:
        mask: Tensor = batch["attention_mask"][..., None].float()
        return (hidden * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)
    if pooled is not None:
        return pooled.flatten(1)
    if hidden is None:
        raise InputError(
            f"The model gives {list(output)}, but no logits or hidden state. Wrap it in a module "
            "that returns one tensor."
        )
    return hidden[:, 0] if hidden.ndim == 3 else hidden.flatten(2).mean(dim=2)


def _array(tensor: Tensor) -> Floats:
    return tensor.detach().float().cpu().numpy()
