"""How much of the attributes each method of a comparison is shown."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from worstgroup.core.columns import UNKNOWN, Column
from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.options import Count, check_option, with_flag
from worstgroup.core.splits import Splitter
from worstgroup.core.types import (
    Mask,
)
from worstgroup.jobs.repair.prepare import Task
from worstgroup.results.repair_record import Knowledge

_LABELLED = 200


@dataclass(frozen=True)
class KnowledgeSettings:
    """What methods are shown: `labelled` rows' attributes under 'few', `known` under 'partial'."""

    names: tuple[Knowledge, ...]
    labelled: int
    known: tuple[str, ...]

    @classmethod
    def of(cls, knowledge: Any, labelled: int | None, known: Any) -> "KnowledgeSettings":
        names, kept = as_list(knowledge), tuple(as_list(known))
        if not names:
            raise InputError(
                "knowledge= (--knowledge) is empty. Name a setting, such as 'none' or 'complete'."
            )
        for name in names:
            require_choice("knowledge setting", name, get_args(Knowledge))
        if ("partial" in names) != bool(kept):
            raise InputError(
                "knowledge='partial' (--knowledge partial) and known= (--known) go together. Give "
                "both or neither."
            )
        if labelled is not None:
            if "few" not in names:
                raise InputError(
                    "labelled= (--labelled) has no effect without knowledge='few' (--knowledge "
                    "few). Leave it out."
                )
            check_option(with_flag("labelled"), labelled, Count)
        return cls(tuple(dict.fromkeys(names)), labelled or _LABELLED, kept)

    def detail(self, name: Knowledge) -> object:
        """What a trial under this setting depends on, besides its name."""
        return {"few": self.labelled, "partial": self.known}.get(name)

    def view(self, task: Task, name: Knowledge, rng: np.random.Generator) -> Task:
        """The task with the attributes that this setting hides taken away from the methods."""
        attributes = task.rows.attributes
        if name == "none":
            attributes = {}
        elif name == "partial":
            for attribute in self.known:
                require_choice("attribute", attribute, attributes)
            attributes = {attribute: attributes[attribute] for attribute in self.known}
        elif name == "few":
            is_kept = _draw_evenly_by_class(task, self.labelled, rng)
            attributes = {
                attribute: Column(column.values, np.where(is_kept, column.codes, UNKNOWN))
                for attribute, column in attributes.items()
            }
        return replace(task, rows=replace(task.rows, attributes=attributes))


def as_list(given: Any) -> list[Any]:
    """An argument that is nothing, one item or several."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _draw_evenly_by_class(task: Task, count: int, rng: np.random.Generator) -> Mask:
    """Of the shuffled held-out rows: the first of each class, then the second, and so on."""
    rows, turn = Splitter(task.rows.labels, rng).turns(task.split.held_out)
    is_drawn = np.zeros(len(task.rows), dtype=bool)
    is_drawn[rows[np.argsort(turn, kind="stable")[:count]]] = True
    return is_drawn
