"""The held-out rows as methods get them: whole, or as a sample with a stream over the rest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from worstgroup.core.columns import take_attributes
from worstgroup.core.errors import InputError
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.data.splits import stratified_sample
from worstgroup.methods.base import Method
from worstgroup.methods.held_out import HeldOut, Result, RowStream
from worstgroup.workflow.prepare import Task

_LARGEST_FEATURE = 1e12


@dataclass(frozen=True)
class Population:
    """`sample` holds the row numbers that are read into memory: usually all the held-out ones."""

    task: Task
    sample: Ints

    @classmethod
    def of(cls, task: Task, method: Method, rng: np.random.Generator) -> "Population":
        """A sample is stratified by class, part of the split and attributes, blanks included."""
        rows = task.split.held_out
        width = task.base.width(task.inputs, rows[0])
        most = method.most_rows(width, len(task.labels.values))
        if len(rows) <= most:
            return cls(task, rows)
        cells = task.labels.codes[rows] * np.int64(2) + np.isin(rows, task.split.adapt)
        for column in task.visible_attributes.values():
            crossed = cells * (len(column.values) + 1) + column.codes
            _, cells = np.unique(crossed, return_inverse=True)
        return cls(task, rows[stratified_sample(cells, most, rng)])

    @property
    def is_sampled(self) -> bool:
        return len(self.sample) < len(self.task.split.adapt) + len(self.task.split.val)

    def held_out(self) -> HeldOut:
        task, rows = self.task, self.sample
        labels = task.labels.codes[rows]
        if len(np.unique(labels)) < 2:
            raise InputError(
                "The held-out rows hold one class. A repair needs rows of at least two."
            )
        blocks = task.base.map_blocks(
            _in_single_precision, task.inputs, rows, executor=task.executor
        )
        features, logits = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
        if max(features.max(), -features.min()) > _LARGEST_FEATURE:
            raise InputError("Some features are beyond ±1e12, too large to square. Rescale them.")
        attributes = take_attributes(
            {name: task.attributes[name] for name in task.visible_attributes}, rows
        )
        is_adapt = np.isin(rows, task.split.adapt)
        return HeldOut(
            features, logits, labels, task.labels.values, is_adapt, attributes, task.grouping
        )

    def stream(self, with_val: bool) -> tuple[RowStream, Ints]:
        """Over all `adapt` rows, and perhaps the `val` rows too. Also gives each class's size."""
        task = self.task
        rows = task.split.held_out if with_val else task.split.adapt
        labels, classes = task.labels.codes[rows], task.labels.values

        def over_blocks(function: Callable[[HeldOut], Result]) -> Iterator[Result]:
            on_block = partial(_as_held_out, function, classes)
            return task.base.map_blocks(on_block, task.inputs, rows, labels, task.executor)

        return over_blocks, np.bincount(labels, minlength=len(classes))


def _in_single_precision(features: Floats, logits: Floats, _: Ints) -> tuple[Floats, Floats]:
    return features.astype(np.float32, copy=False), logits.astype(np.float32, copy=False)


def _as_held_out(
    function: Callable[[HeldOut], Result],
    classes: tuple[Value, ...],
    features: Floats,
    logits: Floats,
    labels: Ints,
) -> Result:
    features, logits = _in_single_precision(features, logits, labels)
    return function(HeldOut(features, logits, labels, classes, np.ones(len(labels), dtype=bool)))
