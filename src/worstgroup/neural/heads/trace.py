"""One batch through a module, keeping what went into each place that could be its head."""

from collections import deque
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, fields, is_dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from worstgroup.neural.heads.products import Products

Key = str | int | None  # of an output; None if there is only one
_LAST_BY_TOKEN = 4  # calls on every token are large, and a head is among the last of them
_LAST_PRODUCTS = 8


class Arguments(tuple[Any, ...]):
    """Several inputs of one call, where a plain tuple would be one input."""


class Call(NamedTuple):
    given: Tensor
    made: Tensor


@dataclass
class Trace:
    """The record of one forward pass. `calls` has each layer's last call, in order of return."""

    batch: Any
    output: Any = None
    calls: dict[str, Call] = field(default_factory=dict)
    products: deque[Call] = field(default_factory=lambda: deque(maxlen=_LAST_PRODUCTS))
    watched: Any = None
    squashed: Tensor | None = None  # what the last sigmoid or softmax gave

    @property
    def mask(self) -> Any:
        return self.batch.get("attention_mask") if isinstance(self.batch, Mapping) else None

    @property
    def outputs(self) -> dict[Key, Tensor]:
        output = self.output
        if hasattr(output, "_asdict"):
            output = output._asdict()
        elif is_dataclass(output) and not isinstance(output, Mapping):
            output = {each.name: getattr(output, each.name) for each in fields(output)}
        elif isinstance(output, tuple | list):
            output = dict(enumerate(output))
        elif not isinstance(output, Mapping):
            output = (
                {None: output} if isinstance(output, Tensor) else getattr(output, "__dict__", {})
            )
        return {key: part for key, part in output.items() if isinstance(part, Tensor) and part.ndim}


def call(module: nn.Module, batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return module(**batch)
    return module(*batch) if isinstance(batch, Arguments) else module(batch)


def trace(
    module: nn.Module,
    batch: Any,
    layers: Collection[str] | None,
    *,
    products: bool,
    watch: str | None,
) -> Trace:
    """Of the named `layers`, or with None of all. The layer to `watch` has its output kept."""
    found, by_token = Trace(batch), deque[str]()

    def record(name: str, _: Any, given: tuple[Any, ...], named: dict[str, Any], made: Any) -> None:
        if name == watch:
            found.watched = made.clone() if isinstance(made, Tensor) else made
        first = next(iter((*given, *named.values())), None)
        if not isinstance(first, Tensor) or not isinstance(made, Tensor):
            return
        first, made = _unpointed(first), _unpointed(made)
        if first.is_floating_point() and first.ndim == made.ndim and first.ndim in (2, 3):
            found.calls.pop(name, None)
            found.calls[name] = Call(first, made)
            if first.ndim == 3 and name not in by_token:
                by_token.append(name)
                if len(by_token) > _LAST_BY_TOKEN:
                    del found.calls[by_token.popleft()]

    def multiplied(features: Tensor, weight: Tensor, result: Tensor) -> Tensor:
        found.products.append(Call(features, weight))
        return result

    class Watching(Products):
        def __torch_function__(self, func: Any, *others: Any, **named: Any) -> Any:
            result = super().__torch_function__(func, *others, **named)
            if getattr(func, "__name__", "") in ("sigmoid", "sigmoid_", "softmax"):
                found.squashed = result
            return result

    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            is_wanted = layers is None or name in layers or name == watch
            if is_wanted and not isinstance(layer, torch.jit.ScriptModule):
                hook = layer.register_forward_hook(partial(record, name), with_kwargs=True)
                hooks.enter_context(hook)
        if products:
            hooks.enter_context(Watching(multiplied))
        found.output = call(module, batch)
    return found


def _unpointed(tensor: Tensor) -> Tensor:
    """A convolution on an image of one pixel is a linear layer."""
    return tensor.flatten(1) if tensor.ndim == 4 and tensor.shape[2:] == (1, 1) else tensor
