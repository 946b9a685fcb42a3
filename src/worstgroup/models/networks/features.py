"""One batch through a network, keeping the input of its last linear layer."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats

# Rounding error allowed in a logit, as a share of the sizes of the terms that it sums.
_TOLERANCE, _BF16_TOLERANCE = 1e-3, 2**-6
_NOT_FINITE = "The model gives NaN or infinity. Check its weights and inputs."


class _Call(NamedTuple):
    layer: nn.Linear
    given: Tensor
    made: Tensor


class Extracted(NamedTuple):
    """The model's output is the mean of `layers`, whose inputs lie side by side in `features`."""

    features: Floats
    layers: Sequence[nn.Linear]
    is_coarse: bool

    @property
    def head(self) -> Head | None:
        """With as many outputs as the model has, which may be one."""
        return Head(*map(_array, _joined(self.layers))) if self.layers else None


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
        with torch.inference_mode(), precision, _last_linear_calls(self.module) as calls:
            output = self.module(**batch) if isinstance(batch, Mapping) else self.module(batch)
        with torch.inference_mode():
            scores = output.get("logits") if isinstance(output, Mapping) else output
            scores = scores[0] if isinstance(scores, tuple | list) else scores
            if scores is not None and not scores.isfinite().all():
                raise InputError(_NOT_FINITE)
            is_coarse = self.bf16 or any(call.made.element_size() < 4 for call in calls)
            # A distilled model, such as DeiT with its teacher, averages two heads.
            for count in range(1, min(len(calls), 2 if self.needs_head else 1) + 1):
                last = list(calls)[-count:]
                if (features := _behind(scores, last, batch, is_coarse)) is not None:
                    return Extracted(_array(features), [call.layer for call in last], is_coarse)
            if self.needs_head:
                raise InputError(
                    f"The output of {type(self.module).__name__} is not that of its last linear "
                    "layer. Remove what follows that layer, such as a softmax. For a backbone "
                    "with no classifier, pass head=False (--no-head)."
                )
            features = _pooled(output, batch) if scores is None else scores.flatten(1)
            if not features.isfinite().all():
                raise InputError(_NOT_FINITE)
            return Extracted(_array(features), (), is_coarse)

    def _placed(self, batch: Any) -> Any:
        if isinstance(batch, Mapping):
            return {name: self._placed(value) for name, value in batch.items()}
        if not isinstance(batch, Tensor):
            return batch
        is_image = self.channels_last and batch.ndim == 4
        layout = torch.channels_last if is_image else torch.preserve_format
        return batch.to(self.device, memory_format=layout)


def logits_of(module: nn.Module, batch: Any) -> Tensor:
    """The class scores, whether the module returns them bare or as transformers does."""
    output = module(**batch) if isinstance(batch, Mapping) else module(batch)
    logits: Tensor = output if isinstance(output, Tensor) else output["logits"]
    return logits


def head_layers(module: nn.Module) -> list[nn.Linear]:
    """The last linear layer; of a distilled model, the two that it averages."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
    if not layers:
        raise InputError(f"{type(module).__name__} has no torch.nn.Linear layer to be its head.")
    return layers[-2:] if type(module).__name__.endswith("WithTeacher") else layers[-1:]


@contextmanager
def evaluating(module: nn.Module) -> Iterator[nn.Module]:
    """Each layer gets its own mode back afterwards."""
    modes = {layer: layer.training for layer in module.modules()}
    try:
        yield module.eval()
    finally:
        for layer, mode in modes.items():
            layer.training = mode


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


def _behind(
    scores: Tensor | None, calls: Sequence[_Call], batch: Any, is_coarse: bool
) -> Tensor | None:
    """The layers' input, if they alone turn it into the model's scores."""
    shapes = {(len(call.given), call.layer.out_features) for call in calls}
    rows, outputs = shapes.pop()
    if shapes or scores is None or scores.numel() != rows * outputs:
        return None
    scores = scores.reshape(rows, outputs).float()
    inputs = [_scored_token(c, scores, batch) if c.given.ndim == 3 else c.given for c in calls]
    if any(each.ndim != 2 for each in inputs):
        return None
    features = torch.cat(inputs, dim=1).float()
    weight, bias = _joined([call.layer for call in calls])
    gap = features @ weight.T + bias - scores
    if outputs > 1:
        gap = gap - gap.mean(dim=1, keepdim=True)  # a log-softmax shifts each row, harmlessly
    size = (features.abs() @ weight.abs().T + bias.abs()).amax(dim=1, keepdim=True)
    allowed = size * (_BF16_TOLERANCE if is_coarse else _TOLERANCE) + 1e-6
    return features if (gap.abs() <= allowed).all() else None


def _scored_token(call: _Call, scores: Tensor, batch: Any) -> Tensor:
    """A decoder scores every token, and then reports one token's scores."""
    gaps = (call.made - scores[:, None]).abs().sum(dim=2)
    # Rounded scores tie often, and the token meant is then the last that is no padding.
    rank = torch.arange(1, gaps.shape[1] + 1, device=gaps.device).expand_as(gaps)
    mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None
    if isinstance(mask, Tensor) and mask.shape == gaps.shape:
        rank = rank * (mask != 0)
    tokens = torch.where(gaps == gaps.amin(dim=1, keepdim=True), rank, -1).argmax(dim=1)
    return call.given[torch.arange(len(tokens), device=tokens.device), tokens]


def _joined(layers: Sequence[nn.Linear]) -> tuple[Tensor, Tensor]:
    weight = torch.cat([layer.weight.float() for layer in layers], dim=1)
    biases = (layer.bias.float() for layer in layers if layer.bias is not None)
    return weight / len(layers), sum(biases, weight.new_zeros(len(weight))) / len(layers)


@contextmanager
def _last_linear_calls(module: nn.Module) -> Iterator[deque[_Call]]:
    """The last two to run, which need not be the last defined."""
    calls: deque[_Call] = deque(maxlen=2)

    def record(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if inputs:
            calls.append(_Call(layer, inputs[0], output))

    with ExitStack() as hooks:
        for layer in module.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(record))
        yield calls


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
