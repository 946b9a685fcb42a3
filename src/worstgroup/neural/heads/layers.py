"""A head that is a layer of its own: read it, and put another in its place."""

from copy import deepcopy
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

AnyModule = TypeVar("AnyModule", bound=nn.Module)
_RMS_EPSILON = 1e-24  # the square of the least length that torch's normalize divides by


class Affine(NamedTuple):
    """A head: scores = features · weightᵀ + bias. A cosine head first normalises its input."""

    weight: Tensor
    bias: Tensor | None
    is_cosine: bool = False


def is_plain(layer: nn.Module) -> bool:
    """Whether it computes with its own `weight` and `bias`, as they are."""
    forward = type(layer).forward
    is_pointwise = isinstance(layer, nn.Conv2d) and (*layer.kernel_size, layer.groups) == (1, 1, 1)
    is_linear = forward is (nn.Conv2d if is_pointwise else nn.Linear).forward
    return is_linear and type(layer._parameters.get("weight")) is nn.Parameter


def read_plain(layer: nn.Module) -> Affine:
    return Affine(layer.get_parameter("weight").flatten(1), layer._parameters["bias"])


@torch.no_grad()
def read_layer(layer: nn.Module, width: int) -> Affine | None:
    """What the layer computes, if it is linear or a cosine. The caller checks that on real rows.

    A layer that is not plain, such as one with an adapter, is read from its answers to ± each
    unit vector. It is in evaluation mode.
    """
    if is_plain(layer):
        return plain if (plain := read_plain(layer)).weight.shape[1] == width else None
    like = next((t for t in (*layer.parameters(), *layer.buffers()) if width in t.shape), None)
    if like is None or not like.is_floating_point():
        return None
    units = torch.eye(width, dtype=like.dtype, device=like.device)
    try:
        plus, minus, double = (layer(sign * units) for sign in (1, -1, 2))
    except Exception:  # the user's layer may take other arguments, and is then no head
        return None
    if not isinstance(plus, Tensor) or plus.ndim != 2 or len(plus) != width:
        return None
    weight, bias = (plus - minus).T / 2, (plus + minus).mean(dim=0) / 2
    is_cosine = bool((double - plus).norm() < weight.norm() / 2)
    return Affine(weight, bias, is_cosine)


def put_layer(module: nn.Module, name: str, head: Affine) -> nn.Module:
    """`module`, changed in place. A layer that is not plain gives way to torch's own layers.

    Parameters are new, not new values in the old ones, which another layer may share.
    """
    layer = old = module.get_submodule(name)
    like = next(t for t in (*old.parameters(), *old.buffers()) if t.is_floating_point())
    outputs, width = head.weight.shape
    if not is_plain(old):
        layer = nn.Linear(width, outputs, device="meta")
    shape = (outputs, *layer.get_parameter("weight").shape[1:])
    # RMSNorm scales to the length √width.
    weight = head.weight / width**0.5 if head.is_cosine else head.weight
    layer.weight = _parameter(weight.reshape(shape), like)
    layer.register_parameter("bias", None if head.bias is None else _parameter(head.bias, like))
    setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", outputs)
    if layer is old:
        return module
    if head.is_cosine:
        layer = nn.Sequential(nn.RMSNorm(width, _RMS_EPSILON, elementwise_affine=False), layer)
    layer.train(old.training)
    if not name:
        return layer
    parent, _, own = name.rpartition(".")
    setattr(module.get_submodule(parent), own, layer)
    return module


def copy_of(module: AnyModule, *, share_weights: bool = False) -> AnyModule:
    """`deepcopy` refuses the weight that the older `weight_norm` leaves on a layer."""
    attributes = (value for part in module.modules() for value in vars(part).values())
    computed = (t for t in attributes if isinstance(t, Tensor) and not t.is_leaf)
    memo = {id(tensor): tensor.detach().clone() for tensor in computed}
    if share_weights:
        memo |= {id(parameter): parameter for parameter in module.parameters()}
    return deepcopy(module, memo)


def _parameter(values: Tensor, like: Tensor) -> nn.Parameter:
    return nn.Parameter(values.detach().to(like, copy=True).contiguous(), like.requires_grad)
