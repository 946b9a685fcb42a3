"""Where each epoch's figures go as they come: the package's log, and Accelerate's trackers."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from accelerate import Accelerator, tracking

from worstgroup.core.errors import InputError, require_choice

_LOG = logging.getLogger("worstgroup")
# A stored epoch's figures, by the names that users see.
_NAMES = {
    "loss": "loss",
    "val_loss": "val_loss",
    "accuracy": "val_accuracy",
    "merit": "val_worst_group_accuracy",
}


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
    devices: Accelerator, stage: str, history: list[dict[str, Any]], epochs: int, earlier: int
) -> None:
    """Trackers' steps may only rise, so they count on from the `earlier` stages' epochs."""
    last = history[-1]
    figures = {f"{stage}/{name}": last[key] for key, name in _NAMES.items() if key in last}
    devices.log(figures | {f"{stage}/epoch": len(history)}, step=earlier + len(history))
    line = f"{stage}, epoch {len(history)} of {epochs}: loss {last['loss']:.4f}"
    if "merit" in last:
        line += (
            f"; val loss {last['val_loss']:.4f}, accuracy {last['accuracy']:.1%}, "
            f"worst group {last['merit']:.1%}"
        )
    announce(devices, line)
