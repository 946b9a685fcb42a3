"""Merge a repair into the last linear layer of a torch module or a transformers classifier."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np
import torch
from torch import nn

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError, listing, warn
from worstgroup.core.types import Floats, Value
from worstgroup.export.layer import Layer, LinearRepair, needs_bias
from worstgroup.models.networks.features import evaluating


def merge_module(repair: LinearRepair, module: nn.Module) -> None:
    """Changes `module` in place."""
    linears, layer = _find_layer(repair, module)
    head = repair.merged(layer)
    _set_layer(linears, head)
    if layer.bias is None and needs_bias(head):
        for linear in linears:
            linear.bias = _parameter(head.bias, linear.weight)
        warn(
            "The last layer had no bias and the repair needs one, so the copy has one. To load its "
            "state_dict, build that layer with bias=True."
        )


def merge_pretrained(repair: LinearRepair, model: Any, *, widen: bool = False) -> None:
    """Changes `model` in place, in a way that `from_pretrained` restores.

    Placeholder label names become the repair's classes.
    `widen` makes a 16-bit model float32, since rounding the merged layer changes decisions.
    """
    config = model.config
    names = [name for _, name in sorted((config.id2label or {}).items())]
    linears, layer = _find_layer(repair, model, names)
    head = repair.merged(layer)
    if widen and linears[0].weight.element_size() < 4:
        model.float()
    _set_layer(linears, head)
    if layer.bias is None and needs_bias(head):
        _fold_bias(model, head)
    if names == [f"LABEL_{j}" for j in range(len(repair.classes))]:
        config.id2label = {j: str(repair.classes[k]) for j, k in enumerate(repair.order(layer))}
        config.label2id = {name: j for j, name in config.id2label.items()}


def _find_layer(
    repair: LinearRepair, module: nn.Module, names: Sequence[Value] | None = None
) -> tuple[list[nn.Linear], Layer]:
    """Searched by content: the layer defined last may be an auxiliary head.

    Two are found where the model averages them, as DeiT with its teacher does.
    """
    classes, width = repair.correction.weight.shape
    # A parametrised or quantised weight cannot simply be replaced.
    heads = {
        name: part
        for name, part in module.named_modules()
        if isinstance(part, nn.Linear)
        and type(part.weight) is nn.Parameter
        and max(part.out_features, 2) == classes
    }
    pairs = permutations(heads, 2) if repair.head is not None else ()
    found: dict[str, tuple[list[nn.Linear], Layer]] = {}
    for chosen in (*zip(heads), *pairs):
        parts = [heads[name] for name in chosen]
        is_alike = len({(part.out_features, part.bias is None) for part in parts}) == 1
        is_shaped = is_alike and sum(part.in_features for part in parts) == width
        if is_shaped and repair.fits(layer := _mean_of(parts, names)):
            found.setdefault(" and ".join(sorted(chosen)), (parts, layer))
    if not found:
        raise repair.mismatch()
    if len(found) > 1:
        raise InputError(
            f"The layers {listing(found)} could each be the one that was repaired. Pass that "
            "layer alone, and put the merged copy in its place."
        )
    return next(iter(found.values()))


def _set_layer(linears: Sequence[nn.Linear], head: Head) -> None:
    """New parameters, not new values in the old ones, which another layer may share."""
    if torch.finfo(dtype := linears[0].weight.dtype).bits < 32:
        warn(
            f"The merged layer is rounded to {dtype}, so rows near the boundary may "
            "be predicted differently. For exact agreement, merge into a float32 model."
        )
    weights = np.split(head.weight * len(linears), [linears[0].in_features], axis=1)
    for linear, weight in zip(linears, weights, strict=False):
        linear.weight = _parameter(weight, linear.weight)
        if linear.bias is not None:
            linear.bias = _parameter(head.bias, linear.bias)


def _fold_bias(model: Any, head: Head) -> None:
    """`from_pretrained` would drop a new bias, so move the last norm's by δ, with W δ = bias."""
    norms = [
        part
        for part in model.modules()
        if isinstance(part, nn.LayerNorm)
        and part.bias is not None
        and part.bias.shape == head.weight.shape[1:]
    ]
    if norms and model.main_input_name == "input_ids":
        wanted, offset = _centred(head.bias), norms[-1].bias
        shift = np.linalg.lstsq(_centred(head.weight), wanted, rcond=1e-6)[0]
        before = _probe(model)
        with torch.no_grad():
            offset.add_(torch.as_tensor(shift).to(offset))
        # Only a run shows that nothing stands between that norm and the head.
        slack = max(1e-4, 8 * torch.finfo(offset.dtype).eps) * (1 + np.abs(before).max())
        if np.allclose(_centred(_probe(model) - before), wanted, rtol=0, atol=slack):
            return
    raise InputError(
        f"The repair needs a bias, and {type(model).__name__} has no place for one that "
        "from_pretrained would restore. Export to head or onnx, and apply that layer to the "
        "model's features."
    )


def _centred(by_class: Any) -> Any:
    return by_class if len(by_class) == 1 else by_class - by_class.mean(axis=0)


def _probe(model: Any) -> Floats:
    with torch.no_grad(), evaluating(model):
        return _array(model(input_ids=torch.arange(1, 4, device=model.device)[None]).logits[0])


def _mean_of(parts: Sequence[nn.Linear], names: Sequence[Value] | None) -> Layer:
    """The one layer that reads their inputs side by side."""
    weight = np.hstack([_array(part.weight) for part in parts]) / len(parts)
    bias = None if parts[0].bias is None else np.mean([_array(p.bias) for p in parts], axis=0)
    return Layer(weight, bias, names, torch.finfo(parts[0].weight.dtype).eps)


def _array(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()


def _parameter(values: Floats, like: torch.Tensor) -> nn.Parameter:
    tensor = torch.tensor(values, dtype=like.dtype, device=like.device).contiguous()
    return nn.Parameter(tensor, like.requires_grad)
