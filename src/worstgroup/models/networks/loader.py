"""Embed with any torch module, from the batches of the user's own DataLoader."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.utils.data import IterableDataset, SequentialSampler

from worstgroup.core.errors import InputError
from worstgroup.models.networks.features import Extractor, choose_device, digest, evaluating, place

_LABEL_KEYS = ("labels", "label")


class Batch(NamedTuple):
    inputs: Any
    labels: list[Any]
    fingerprint: str


@contextmanager
def borrowed(module: Any, device: str | None, bf16: bool, needs_head: bool) -> Iterator[Extractor]:
    """The user's module is left as it was: on its device, and in its mode."""
    if not isinstance(module, nn.Module):
        raise InputError(
            "model must be a Hugging Face name, a folder or a torch.nn.Module, not a "
            f"{type(module).__name__}."
        )
    home = next((parameter.device for parameter in module.parameters()), choose_device("cpu"))
    target = home if device is None and home.type != "cpu" else choose_device(device)
    if target != home or bf16:
        module = place(deepcopy(module), target, channels_last=bf16)
    with evaluating(module):
        yield Extractor(module, target, bf16, channels_last=bf16, needs_head=needs_head)


def require_every_row_in_order(loader: Any) -> None:
    batches = getattr(loader, "batch_sampler", None)
    sampler = getattr(batches, "sampler", batches) or getattr(loader, "sampler", None)
    is_stream = sampler is None or isinstance(getattr(loader, "dataset", None), IterableDataset)
    is_ordered = is_stream or isinstance(sampler, SequentialSampler | range)
    if not is_ordered or not getattr(loader, "in_order", True):
        raise InputError(
            "The DataLoader may reorder rows, so features would not match them. Build it with "
            "shuffle=False and no sampler."
        )
    if getattr(batches, "drop_last", False):
        raise InputError("The DataLoader drops its last rows. Build it with drop_last=False.")


def unpack(batch: Any) -> Batch:
    """From inputs, (inputs, labels, ...), or a dict of keyword arguments and perhaps labels."""
    inputs, labels = batch, None
    if isinstance(batch, tuple | list):
        inputs, labels = batch[0], batch[1] if len(batch) > 1 else None
    if isinstance(inputs, Mapping):
        labels = next((inputs[key] for key in _LABEL_KEYS if key in inputs), labels)
        inputs = {key: value for key, value in inputs.items() if key not in _LABEL_KEYS}
    elif not isinstance(inputs, Tensor):
        raise InputError(
            f"A batch's inputs must be a tensor or a dict of them, not a {type(inputs).__name__}. "
            "Check the DataLoader's transform and collate_fn."
        )
    if isinstance(labels, Tensor):
        labels = labels.reshape(len(labels), -1).squeeze(1).tolist()
    content = inputs.values() if isinstance(inputs, Mapping) else [inputs]
    return Batch(inputs, [] if labels is None else list(labels), digest(content))
