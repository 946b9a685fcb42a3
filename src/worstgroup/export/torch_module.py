"""Merge a repair into a torch module's last linear layer."""

from collections.abc import Sequence

import torch
from torch import nn

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError, listing, warn
from worstgroup.core.types import Floats, Value
from worstgroup.export.layer import Layer, LinearRepair, needs_bias


def merge_module(repair: LinearRepair, module: nn.Module) -> None:
    """Changes `module` in place."""
    linear, layer = find_layer(repair, module)
    head = repair.merged(layer)
    set_layer(linear, head)
    if layer.bias is None and needs_bias(head):
        linear.bias = _parameter(head.bias, linear.weight)
        warn(
            "The last layer had no bias and the repair needs one, so the copy has one. To load its "
            "state_dict, build that layer with bias=True."
        )


def find_layer(
    repair: LinearRepair, module: nn.Module, names: Sequence[Value] | None = None
) -> tuple[nn.Linear, Layer]:
    """Searched by content: the layer defined last may be an auxiliary head."""
    classes, width = repair.correction.weight.shape
    found = {}
    for name, part in module.named_modules():
        # A parametrised or quantised weight cannot simply be replaced.
        if not isinstance(part, nn.Linear) or type(part.weight) is not nn.Parameter:
            continue
        if (max(part.out_features, 2), part.in_features) != (classes, width):
            continue
        bias = None if part.bias is None else _array(part.bias)
        layer = Layer(_array(part.weight), bias, names, torch.finfo(part.weight.dtype).eps)
        if repair.fits(layer):
            found[name] = part, layer
    if not found:
        raise repair.mismatch()
    if len(found) > 1:
        raise InputError(
            f"The layers {listing(found)} could each be the one that was repaired. Pass that "
            "layer alone, and put the merged copy in its place."
        )
    return next(iter(found.values()))


def set_layer(linear: nn.Linear, head: Head) -> None:
    """New parameters, not new values in the old ones, which another layer may share."""
    if torch.finfo(linear.weight.dtype).bits < 32:
        warn(
            f"The merged layer is rounded to {linear.weight.dtype}, so rows near the boundary may "
            "be predicted differently. For exact agreement, merge into a float32 model."
        )
    linear.weight = _parameter(head.weight, linear.weight)
    if linear.bias is not None:
        linear.bias = _parameter(head.bias, linear.bias)


def _array(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()


def _parameter(values: Floats, like: torch.Tensor) -> nn.Parameter:
    tensor = torch.tensor(values, dtype=like.dtype, device=like.device).contiguous()
    return nn.Parameter(tensor, like.requires_grad)
