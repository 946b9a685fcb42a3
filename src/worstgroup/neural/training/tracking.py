"""Accelerate's processes and trackers, and the package's log of each epoch."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, tracking
from accelerate.utils import GradientAccumulationPlugin

from worstgroup.core.errors import InputError, as_input_error, require_choice
from worstgroup.neural.training.records import Epoch

_LOG = logging.getLogger("worstgroup")


def open_devices(trackers: Sequence[Any] = (), logs: str | None = None) -> Accelerator:
    """The launcher's processes, but not its precision or accumulation, which change the weights."""
    backends = (torch.cuda, torch.backends.mps, torch.xpu)
    with as_input_error():
        return Accelerator(
            cpu=not any(each.is_available() for each in backends),  # or CPU processes stay apart
            mixed_precision="no",
            gradient_accumulation_plugin=GradientAccumulationPlugin(num_steps=1),
            # Pretrained models often carry layers, such as a pooler, that the logits do not use.
            kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
            log_with=list(trackers) or None,
            project_dir=logs,
        )


def as_trackers(log_with: Any) -> list[Any]:
    """Left to itself, Accelerate drops a tracker whose package is missing, and says nothing."""
    if log_with is None:
        return []
    trackers = list(log_with) if isinstance(log_with, list | tuple) else [log_with]
    for name in trackers:
        if isinstance(name, tracking.GeneralTracker):
            continue
        require_choice("tracker", name, tracking.LOGGER_TYPE_TO_CLASS)
        if name not in map(str, tracking.get_available_trackers()):
            raise InputError(f"The tracker {name} is not installed. Run: pip install {name}")
    return trackers


@contextmanager
def tracked(devices: Accelerator, settings: Mapping[str, Any]) -> Iterator[None]:
    devices.init_trackers("worstgroup", dict(settings))
    try:
        yield
    finally:
        # Not `end_training`, which also parts the processes: another run may follow.
        for tracker in devices.trackers:
            tracker.finish()


def announce(devices: Accelerator, message: str) -> None:
    if devices.is_main_process:
        _LOG.info(message)


def log_epoch(
    devices: Accelerator, stage: str, history: list[Epoch], epochs: int, earlier: int
) -> None:
    """Trackers' steps may only rise, so they count on from the `earlier` stages' epochs."""
    last = history[-1]
    figures = {f"{stage}/{name}": v for name, v in last.items() if isinstance(v, float)}
    devices.log(figures | {f"{stage}/epoch": len(history)}, step=earlier + len(history))
    line = f"{stage}, epoch {len(history)} of {epochs}: loss {last['loss']:.4f}"
    if "val_loss" in last:
        line += (
            f"; val loss {last['val_loss']:.4f}, accuracy {last['val_accuracy']:.1%}, "
            f"worst group {last['val_worst_group_accuracy']:.1%}"
        )
    announce(devices, line)
