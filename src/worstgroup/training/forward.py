"""Run a model on a batch that is shared out between processes."""

from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import recursively_apply
from torch import nn

from worstgroup.core.errors import InputError
from worstgroup.models.networks.pretrained import head_layers, logits_of


def open_devices() -> Accelerator:
    """Whatever the launcher set up. Accelerate joins CPU processes only when told `cpu`."""
    backends = (torch.cuda, torch.backends.mps, torch.xpu)
    # Pretrained models often carry layers, such as a pooler, that the logits do not use.
    handler = DistributedDataParallelKwargs(find_unused_parameters=True)
    return Accelerator(
        cpu=not any(backend.is_available() for backend in backends), kwargs_handlers=[handler]
    )


class Forward(nn.Module):
    """Gives logits and, if asked, the input of the last linear layer; else an empty matrix."""

    def __init__(self, module: nn.Module, *, bf16: bool, with_features: bool = False) -> None:
        super().__init__()
        self.module, self._bf16, self._with_features = module, bf16, with_features
        if bf16:
            for layer in module.modules():
                if isinstance(layer, nn.Conv2d):
                    layer.weight.data = _channels_last(layer.weight.data)

    def forward(self, batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
        seen: list[torch.Tensor] = []
        layers = head_layers(self.module)[-1:] if self._with_features else []
        hooks = [each.register_forward_pre_hook(lambda _, x: seen.append(x[0])) for each in layers]
        try:
            logits = self._logits(batch).float()
        finally:
            for hook in hooks:
                hook.remove()
        if not self._with_features:
            return logits, logits[:, :0]
        if not seen or seen[-1].ndim != 2:
            raise InputError(
                "The model's last linear layer does not read one vector a row, so it has no "
                "features to contrast. Use the method ssa."
            )
        return logits, seen[-1].float()

    def _logits(self, batch: Any) -> torch.Tensor:
        if not self._bf16:
            return logits_of(self.module, batch)
        # Accelerate fixes its precision once a process, so a choice by call is made here.
        with torch.autocast(next(self.parameters()).device.type, torch.bfloat16):
            return logits_of(self.module, recursively_apply(_channels_last, batch))


def whole_batch(own: torch.Tensor, size: int, devices: Accelerator) -> torch.Tensor:
    """Every process's rows in the batch's order. Gradients flow to this process's rows only."""
    if devices.num_processes == 1 or not own.numel():
        return own
    places = slice(devices.process_index, None, devices.num_processes)
    whole = own.new_zeros(size, own.shape[1])
    whole[places] = own.detach()
    summed: torch.Tensor = devices.reduce(whole, "sum")
    summed[places] = own
    return summed


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor
