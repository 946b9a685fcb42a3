"""The records of a training run, as `training.json` holds them. They need no torch."""

from typing import Any, NotRequired, TypedDict

from worstgroup.storage.digest import digest


class Epoch(TypedDict):
    """One epoch's record: the loss, any figures on the 'val' rows, and the objective's own."""

    loss: float
    val_loss: NotRequired[float]
    val_accuracy: NotRequired[float]
    val_worst_group_accuracy: NotRequired[float]
    group_weights: NotRequired[dict[str, float]]
    accepted_rows: NotRequired[int]


class StageRecord(TypedDict):
    """One fit. If it won among several, `chosen` is its name as a candidate."""

    best_epoch: int
    epochs: list[Epoch]
    chosen: NotRequired[str]


class Plan(TypedDict):
    """All that decided the weights. `digests` stand for the data and for the starting model."""

    method: str
    model: str
    label: str
    inputs: dict[str, Any]
    bins: dict[str, Any]
    options: dict[str, Any]
    settings: dict[str, Any]
    grouping: dict[str, Any]
    selection: str
    attributes_seen: dict[str, list[str]]
    rows: dict[str, int]
    digests: dict[str, str]


def val_rank(epoch: Epoch) -> tuple[float, float]:
    """What ranks epochs. Small groups tie often, and then overall accuracy decides."""
    return epoch["val_worst_group_accuracy"], epoch["val_accuracy"]


def deciding_terms(plan: Plan) -> dict[str, Any]:
    """The plan without what only the audit sees, and with each digest as a term of its own."""
    seen: dict[str, list[str]] = plan["attributes_seen"] | {"audit": []}
    unseen = dict.fromkeys(("rows", "digests", "test_data"))
    return {**plan, **plan["digests"], "attributes_seen": seen, **unseen}


def differences(terms: dict[str, Any], earlier: dict[str, Any]) -> str:
    """The names of the terms that have changed since they were stored."""
    return ", ".join(name for name in terms if digest([terms[name]]) != digest([earlier.get(name)]))
