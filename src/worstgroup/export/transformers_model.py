"""Merge a repair into a transformers classifier, so that `from_pretrained` restores it."""

from typing import Any

import numpy as np
import torch
from torch import nn

from worstgroup.core.correction import Head
from worstgroup.core.errors import InputError
from worstgroup.export.layer import LinearRepair, needs_bias
from worstgroup.export.torch_module import find_layer, set_layer


def merge_pretrained(repair: LinearRepair, model: Any, *, widen: bool = False) -> None:
    """Changes `model` in place. Placeholder label names become the repair's classes.

    `widen` makes a 16-bit model float32, since rounding the merged layer changes decisions.
    """
    config = model.config
    names = [name for _, name in sorted((config.id2label or {}).items())]
    linears, layer = find_layer(repair, model, names)
    head = repair.merged(layer)
    if widen and linears[0].weight.element_size() < 4:
        model.float()
    set_layer(linears, head)
    if layer.bias is None and needs_bias(head):
        _fold_bias(model, head)
    if names == [f"LABEL_{j}" for j in range(len(repair.classes))]:
        config.id2label = {j: str(repair.classes[k]) for j, k in enumerate(repair.order(layer))}
        config.label2id = {name: j for j, name in config.id2label.items()}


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


def _probe(model: Any) -> Any:
    modes = {part: part.training for part in model.modules()}
    with torch.no_grad():
        logits = model.eval()(input_ids=torch.arange(1, 4, device=model.device)[None]).logits
    for part, is_training in modes.items():
        part.training = is_training
    return logits[0].cpu().double().numpy()
