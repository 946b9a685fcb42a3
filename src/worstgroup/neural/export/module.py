"""Merge a repair into the head of a torch module or a transformers classifier."""

from collections.abc import Callable, Iterator, Sequence
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedModel

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError, listing
from worstgroup.core.notes import Note, warn
from worstgroup.core.types import Floats, Value
from worstgroup.export.layer import Layer, LinearRepair
from worstgroup.inputs.stores.network import NetworkSpec
from worstgroup.neural.features import evaluating
from worstgroup.neural.heads.layers import (
    Affine,
    copy_of,
    is_plain,
    put_layer,
    read_layer,
    read_plain,
)
from worstgroup.neural.heads.products import RepairedModule

_MULTILABEL = "multi_label_classification"
_READ_RESOLUTION = 1e-5  # of a layer that is known by its answers, or through a temperature


class _Place(NamedTuple):
    """Where a module's head is: scores are `scale` × the mean of `parts`, or `layer` as a whole."""

    parts: dict[str, Affine]
    layer: Layer
    scale: float = 1.0


def merge_module(repair: LinearRepair, module: nn.Module, spec: NetworkSpec | None) -> nn.Module:
    """A copy of the module with the repair in its head, or else a wrapper around the copy."""
    if spec is not None and spec.model and not spec.layers:
        raise InputError(
            f"{spec.model} has no classifier to merge into. Export to transformers, which writes "
            "it with the repaired head."
        )
    module, is_pretrained = copy_of(module), isinstance(module, PreTrainedModel)
    if spec is not None and spec.written_out:
        return _wrapped(repair, module)
    if is_pretrained:
        merge_pretrained(repair, module)
        return module
    place = _find_place(repair, module, () if spec is None else spec.layers)
    head = repair.merged(place.layer)
    gains_bias = place.layer.bias is None and repair.needs_bias(head)
    if not all(is_plain(module.get_submodule(name)) for name in place.parts):
        text = (
            f"The head {listing(place.parts)} could not hold the repair, so the copy has plain "
            "torch layers in its place. Save the whole copy, since its state_dict fits only it."
        )
        warn(Note("replaced-head", text))
    elif gains_bias:
        text = (
            "The last layer had no bias and the repair needs one, so the copy has one. To load its "
            "state_dict, build that layer with bias=True."
        )
        warn(Note("added-bias", text))
    return _put(module, place, head, has_bias=gains_bias or place.layer.bias is not None)


def merge_pretrained(
    repair: LinearRepair, model: Any, *, widen: bool = False, feeds: Sequence[str] = ()
) -> None:
    """Changes `model` in place, in a way that `from_pretrained` restores.

    Placeholder label names become the repair's classes.
    `widen` makes a 16-bit model float32, since rounding the merged layer changes decisions.
    `feeds` are layers known to read the repaired features: they take a head that is not theirs.
    """
    config = model.config
    names = [name for _, name in sorted((config.id2label or {}).items())]
    is_new = bool(feeds) and repair.head is not None and not any(_places(repair, model, names))
    if (
        len(names) > 1
        and config.problem_type == _MULTILABEL
        and not (repair.is_multilabel and not is_new)
    ):
        raise InputError(
            f"This is a multi-label model, and an export would drop or change its labels "
            f"{listing(names)}. Embed again with the model's own head, or export to head or onnx."
        )
    if is_new and repair.head is not None:
        parts = {name: read_plain(model.get_submodule(name)) for name in feeds}
        place, head = _Place(parts, _mean_of(parts, None)), repair.correction.merge(repair.head)
        order: Any = range(len(repair.classes))
        config.problem_type = _MULTILABEL if repair.is_multilabel else "single_label_classification"
    else:
        place = _find_place(repair, model, (), names)
        head, order = repair.merged(place.layer), repair.order(place.layer)
    if widen and place.layer.resolution > _READ_RESOLUTION:
        model.float()
    _put(model, place, head, has_bias=place.layer.bias is not None)
    if is_new or names == [f"LABEL_{j}" for j in range(len(repair.classes))]:
        config.id2label = {j: str(repair.classes[k]) for j, k in enumerate(order)}
        config.label2id = {name: j for j, name in config.id2label.items()}
    if place.layer.bias is None and repair.needs_bias(head):
        _fold_bias(model, head, repair.deciding)


def _find_place(
    repair: LinearRepair,
    module: nn.Module,
    ran: Sequence[str],
    names: Sequence[Value] | None = None,
) -> _Place:
    """Searched by content: the layer defined last may be an auxiliary head.

    If several fit, those that `embed` saw run are meant.
    """
    found = {frozenset(place.parts): place for place in _places(repair, module, names)}
    if not found:
        raise repair.mismatch()
    seen = [key for key in found if all(any(f".{n}".endswith(f".{r}") for r in ran) for n in key)]
    # A layer around the head, or inside it, answers as the head does.
    inner = [key for key in found if not any(_is_around(key, other) for other in found)]
    if len(keys := seen or inner) > 1:
        raise InputError(
            f"The layers {listing(' and '.join(sorted(key)) for key in keys)} could each be the "
            "one that was repaired. Pass that layer alone, and put the merged copy in its place."
        )
    return found[keys[0]]


def _is_around(one: frozenset[str], other: frozenset[str]) -> bool:
    return one != other and all(any(not a or b.startswith(f"{a}.") for a in one) for b in other)


def _places(
    repair: LinearRepair, module: nn.Module, names: Sequence[Value] | None
) -> Iterator[_Place]:
    """Two layers are found where the model averages them, as DeiT with its teacher does."""
    classes, width = repair.correction.weight.shape
    plain = {name: read_plain(part) for name, part in module.named_modules() if is_plain(part)}
    plain = {name: part for name, part in plain.items() if max(len(part.weight), 2) == classes}
    choices = [{name: part} for name, part in plain.items()]
    if repair.head is not None:
        choices += map(dict, permutations(plain.items(), 2))
        choices += ({name: part} for name, part in _other_layers(module, classes, width))
    for parts in choices:
        is_alike = len({(len(part.weight), part.bias is None) for part in parts.values()}) == 1
        if not is_alike or sum(part.weight.shape[1] for part in parts.values()) != width:
            continue
        layer = _mean_of(parts, names)
        if not all(is_plain(module.get_submodule(name)) for name in parts):
            layer = layer.scaled(1, _READ_RESOLUTION)
        if repair.fits(layer):
            yield _Place(parts, layer)
        elif repair.head is not None and (
            own := np.linalg.norm(layer.head(repair.threshold).weight)
        ):
            scale = float(np.linalg.norm(repair.head.weight) / own)
            if repair.fits(tempered := layer.scaled(scale, _READ_RESOLUTION)):
                yield _Place(parts, tempered, scale)


def _other_layers(module: nn.Module, classes: int, width: int) -> Iterator[tuple[str, Affine]]:
    """Cosine heads, and linear ones under an adapter or a norm. Only small layers are run."""
    shapes = {(count, width) for count in ((1, 2) if classes == 2 else (classes,))}
    shapes |= {shape[::-1] for shape in shapes}
    with evaluating(module):
        for name, part in module.named_modules():
            tensors = [*part.parameters(), *part.buffers()]
            is_small = sum(t.numel() for t in tensors) <= (4 * classes + 512) * (width + classes)
            if is_small and not is_plain(part) and any(t.shape in shapes for t in tensors):
                read = read_layer(part, width)
                yield from [] if read is None else [(name, read)]


def _put(module: nn.Module, place: _Place, head: Head, has_bias: bool) -> nn.Module:
    start = 0
    for name, part in place.parts.items():
        dtype = next(module.get_submodule(name).parameters(), part.weight).dtype
        if torch.finfo(dtype).bits < 32:
            text = (
                f"The merged layer is rounded to {dtype}, so rows near the boundary may "
                "be predicted differently. For exact agreement, merge into a float32 model."
            )
            warn(Note("rounded-head", text))
        own = head.weight[:, start : (start := start + part.weight.shape[1])]
        weight = torch.tensor(own * len(place.parts) / place.scale)
        bias = torch.tensor(head.bias / place.scale) if has_bias else None
        module = put_layer(module, name, Affine(weight, bias, part.is_cosine))
    return module


def _wrapped(repair: LinearRepair, module: nn.Module) -> nn.Module:
    """For a head that `forward` writes out."""
    if repair.head is None or isinstance(module, RepairedModule):
        raise repair.mismatch()
    text = (
        f"The head of {type(module).__name__} is not a layer that could be replaced, so the result "
        "is a wrapper around the copy. It needs worstgroup installed."
    )
    warn(Note("wrapper", text))
    old, new = (
        np.column_stack(head) for head in (repair.head, repair.correction.merge(repair.head))
    )
    device = next(module.parameters(), torch.empty(0)).device
    head, change = (torch.tensor(t, dtype=torch.float32, device=device) for t in (old, new - old))
    return RepairedModule(module, head[:, :-1], change)


def _fold_bias(model: Any, head: Head, centred: Callable[[Floats], Floats]) -> None:
    """`from_pretrained` would drop a new bias, so move the last norm's by δ, with W δ = bias."""
    norms = [
        part
        for part in model.modules()
        if isinstance(part, nn.LayerNorm)
        and part.bias is not None
        and part.bias.shape == head.weight.shape[1:]
    ]
    if norms and model.main_input_name == "input_ids":
        wanted, offset = centred(head.bias), norms[-1].bias
        shift = np.linalg.lstsq(centred(head.weight), wanted, rcond=1e-6)[0]
        before = _probe(model)
        with torch.no_grad():
            offset.add_(torch.as_tensor(shift).to(offset))
        # Only a run shows that nothing stands between that norm and the head.
        slack = max(1e-4, 8 * torch.finfo(offset.dtype).eps) * (1 + np.abs(before).max())
        if np.allclose(centred(_probe(model) - before), wanted, rtol=0, atol=slack):
            return
    raise InputError(
        f"The repair needs a bias, and {type(model).__name__} has no place for one that "
        "from_pretrained would restore. Export to head or onnx, and apply that layer to the "
        "model's features."
    )


def _probe(model: Any) -> Floats:
    with torch.no_grad(), evaluating(model):
        return _array(model(input_ids=torch.arange(1, 4, device=model.device)[None]).logits[0])


def _mean_of(parts: dict[str, Affine], names: Sequence[Value] | None) -> Layer:
    """The one layer that reads their inputs side by side."""
    weight = np.hstack([_array(part.weight) for part in parts.values()]) / len(parts)
    biases = [_array(part.bias) for part in parts.values() if part.bias is not None]
    resolution = max(torch.finfo(part.weight.dtype).eps for part in parts.values())
    return Layer(weight, np.mean(biases, axis=0) if biases else None, names, resolution)


def _array(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()
