"""What a batch of the user's own DataLoader holds: the module's inputs, and columns of rows."""

from collections.abc import Iterator, Mapping, Sequence
from inspect import Parameter, signature
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from worstgroup.core.errors import InputError, listing, unknown_name
from worstgroup.neural.features import digest_tensors
from worstgroup.neural.heads.trace import Arguments

INPUTS, LABEL = "inputs", "label"
_LABEL_KEYS = ("labels", "label")
_MOST_GROUP_COLUMNS = 32
Names = str | Sequence[str | None] | Mapping[str, str | None] | None


class Batch(NamedTuple):
    inputs: Any
    columns: dict[str, list[Any]]
    size: int
    fingerprint: str
    split: str | None = None


def unpack(module: nn.Module, names: Names, batch: Any) -> Batch:
    """The module's inputs, and the columns of the rows. `names` is `embed`'s `batch`."""
    if isinstance(batch, Mapping):
        inputs, others = _from_dict(module, batch, names)
    else:
        items = batch if isinstance(batch, tuple | list) else [batch]
        inputs, others = _from_items(module, items, names)
    parts = list(leaves(inputs))
    tensors = [leaf for leaf in parts if isinstance(leaf, Tensor) and leaf.ndim]
    if not tensors:
        raise InputError(
            f"A batch's inputs must be a tensor or a dict of them, not a {type(inputs).__name__}. "
            "Check the DataLoader's transform and collate_fn, or name the inputs with batch=."
        )
    columns: dict[str, list[Any]] = {}
    for name, values in others.items():
        columns |= _columns(name, values, is_asked=names is not None or name == LABEL)
    return Batch(inputs, columns, len(tensors[0]), digest_tensors(parts))


def inputs_of(module: nn.Module, batch: Mapping[str, Any]) -> Any:
    """For training: every key but the labels', if the module takes them all."""
    rest, taken = {k: v for k, v in batch.items() if k not in _LABEL_KEYS}, _parameters(module)
    return rest if "**" in taken or {*rest} <= {*taken} else _from_dict(module, batch, None)[0]


def _from_items(
    module: nn.Module, items: Sequence[Any], names: Names
) -> tuple[Any, dict[str, Any]]:
    if isinstance(names, Mapping | str):
        raise InputError("The batches are tuples, so batch must be a list with one name per item.")
    if names is not None and (len(names) != len(items) or INPUTS not in names):
        raise InputError(
            f"batch names {listing(names)}, and the batches have {len(items)} items. Give each a "
            "name, or None. What the model reads is named 'inputs'."
        )
    needed = _parameters(module, is_required=True)
    if names is None and len(needed) > 1 and isinstance(items[0], Tensor):
        raise InputError(
            f"The model takes {listing(needed)}. Name each item of a batch, as in "
            "batch=['inputs', 'inputs', 'label']."
        )
    named = list(zip(names or (INPUTS, LABEL, "group"), items, strict=False))
    given = [item for name, item in named if name == INPUTS]
    others = {name: item for name, item in named if name is not None and name != INPUTS}
    if len(given) > 1:
        return Arguments(given), others
    if isinstance(given[0], Mapping):
        inputs, within = _from_dict(module, given[0], None)
        return inputs, others | within
    is_several = isinstance(given[0], tuple | list) and len(needed) > 1
    return Arguments(given[0]) if is_several else given[0], others


def _from_dict(
    module: nn.Module, batch: Mapping[str, Any], names: Names
) -> tuple[Any, dict[str, Any]]:
    """Unless told, the keys that `forward` names are its inputs, and the rest are columns."""
    if isinstance(names, Sequence) and not isinstance(names, str):
        if all(name in batch for name in names):
            names = {str(key): key for key in names}
        elif len(names) == len(batch):
            names = dict(zip(batch, names, strict=True))
        else:
            raise InputError(
                f"The batches are dicts of {listing(batch)}. Give batch as a dict from those keys "
                "to 'inputs', 'label' or another column's name."
            )
    told = dict(names) if isinstance(names, Mapping) else {}
    for key in told.keys() - batch.keys():
        raise unknown_name("key of a batch", key, batch)
    roles = {key: told.get(key, LABEL if key in _LABEL_KEYS else key) for key in batch}
    others = {role: batch[key] for key, role in roles.items() if role not in (INPUTS, None)}
    if names == INPUTS:
        return Arguments([dict(batch)]), _by_row(others)
    free = {key: batch[key] for key, role in roles.items() if role == key != LABEL}
    taken = _parameters(module)
    keys = [key for key in batch if told.get(key) == INPUTS] or [k for k in free if k in taken]
    large = [key for key, value in free.items() if getattr(value, "ndim", 0) > 1]
    if INPUTS not in told.values() and "**" in taken:
        keys = [key for key in free if not keys or key in keys or key in large]
    if not keys and len(large) != 1:
        raise InputError(
            f"The batches are dicts of {listing(batch)}, but the model takes {listing(taken)}. "
            "Name its inputs, as in batch={'image': 'inputs', 'y': 'label'}. If it takes the whole "
            "dict, pass batch='inputs'."
        )
    keys = keys or large
    others = {role: values for role, values in others.items() if role not in keys}
    named = {str(role): values for role, values in others.items() if role in told.values()}
    others = named | _by_row(others)
    if "**" in taken or set(keys) <= set(taken):
        return {key: batch[key] for key in keys}, others
    return Arguments(batch[key] for key in keys), others


def _by_row(values: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(k): v for k, v in values.items() if k == LABEL or getattr(v, "ndim", 1) == 1}


def _parameters(module: Any, *, is_required: bool = False) -> list[str]:
    """Those of `forward`, where "**" stands for any keyword. An adapter passes them on."""
    module = module.get_base_model() if hasattr(module, "peft_type") else module
    found = signature(module.forward).parameters.values()
    plain = [p for p in found if p.kind not in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)]
    if is_required:
        return [p.name for p in plain if p.default is Parameter.empty]
    return [p.name for p in plain] + ["**" for p in found if p.kind is Parameter.VAR_KEYWORD]


def leaves(inputs: Any) -> Iterator[Any]:
    if isinstance(inputs, Mapping | tuple | list):
        for part in inputs.values() if isinstance(inputs, Mapping) else inputs:
            yield from leaves(part)
    else:
        yield inputs


def _columns(name: str, values: Any, is_asked: bool) -> dict[str, list[Any]]:
    """Several numbers per row, as in the metadata of WILDS, become `name_0`, `name_1` and so on."""
    if isinstance(values, Mapping):
        return {k: v for key in values for k, v in _columns(key, values[key], False).items()}
    if not isinstance(values, Tensor | np.ndarray):
        is_plain = isinstance(values, Sequence) and not isinstance(values, str)
        is_plain = is_plain and not any(isinstance(v, Tensor | list | tuple | dict) for v in values)
        return {name: list(values)} if is_plain else {}
    if not values.ndim:
        return {}
    table = values.reshape(len(values), -1)
    if not is_asked and table.shape[1] > (_MOST_GROUP_COLUMNS if name == "group" else 1):
        return {}
    if table.shape[1] == 1:
        return {name: table[:, 0].tolist()}
    if name == LABEL:
        return {name: table.tolist()}
    return {f"{name}_{place}": table[:, place].tolist() for place in range(table.shape[1])}
