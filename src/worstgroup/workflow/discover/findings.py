"""From candidates to confirmed slices, each with its figures, examples and traits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from worstgroup.core.types import Ints, Mask, Value, dense
from worstgroup.data.validation.inputs import as_column, as_features, take_rows
from worstgroup.evaluation.intervals import exact_bounds
from worstgroup.evaluation.slices.conditions import Grid
from worstgroup.evaluation.slices.confirmation import confirm
from worstgroup.evaluation.slices.rules import Rule, best_condition
from worstgroup.workflow.discover.clusters import Cluster
from worstgroup.workflow.discover.result import Slice, Trait
from worstgroup.workflow.discover.rows import SearchRows
from worstgroup.workflow.discover.variables import cluster_members

_EXAMPLES, _EXAMPLE_POOL = 5, 500
_TRAITS = 3
_LEAST_TRAIT_SCORE = 4.0


@dataclass(frozen=True)
class Candidate:
    score: float
    label: int
    definition: Rule | Cluster


def confirmed_slices(
    candidates: Sequence[Candidate], rows: SearchRows, features: Any, ids: Any
) -> tuple[Slice, ...]:
    """The candidates that hold up on `rows`, least accurate first."""
    definitions, labels = [c.definition for c in candidates], [c.label for c in candidates]
    covered = [d.holds(rows.table) for d in definitions if isinstance(d, Rule)] or cluster_members(
        [d for d in definitions if isinstance(d, Cluster)], features, rows.numbers
    )
    members = [m & (rows.labels.codes == label) for m, label in zip(covered, labels, strict=True)]
    wrong = rows.wrong
    p_values = confirm(members, labels, rows.labels.codes, wrong)
    slices = []
    for rank, j in enumerate(sorted(p_values, key=lambda j: -wrong[members[j]].mean()), start=1):
        inside, in_class, is_rule = members[j], rows.labels.codes == labels[j], features is None
        low, high = exact_bounds(np.sum(inside & ~wrong, dtype=float), np.sum(inside, dtype=float))
        found = Slice(
            label=rows.labels.values[labels[j]],
            description=str(definitions[j]) if is_rule else f"cluster {rank}",
            size=int(inside.sum()),
            accuracy=float(np.mean(~wrong[inside])),
            interval=(float(low), float(high)),
            rest_accuracy=float(np.mean(~wrong[in_class & ~inside])),
            p_value=p_values[j],
            examples=_examples(rows.numbers[inside & wrong], features, ids),
            traits=()
            if is_rule
            else _traits(rows.take(np.flatnonzero(in_class)), inside[in_class]),
            _definition=definitions[j],
        )
        slices.append(found)
    return tuple(slices)


def _examples(errors: Ints, features: Any, ids: Any) -> tuple[Value | None, ...]:
    """A few of the slice's errors: for a cluster, the most typical."""
    if features is not None:
        points = as_features(take_rows(features, errors[:_EXAMPLE_POOL]))
        points = dense(points[:, np.flatnonzero(abs(points).sum(axis=0))])
        errors = errors[np.argsort(np.linalg.norm(points - points.mean(axis=0), axis=1))]
    if ids is None:
        return tuple(errors[:_EXAMPLES].tolist())
    return tuple(as_column(take_rows(ids, errors[:_EXAMPLES]), "ids").to_list())


def _traits(rows: SearchRows, inside: Mask) -> tuple[Trait, ...]:
    """The conditions, one a column, that best tell a cluster from the rest of its class."""
    scored = []
    for name, variable in rows.table.items():
        grid = Grid.of(name, variable)
        score, index = best_condition(grid, inside, np.ones_like(inside))
        if score - np.log(len(rows.table)) > _LEAST_TRAIT_SCORE:
            holds = grid.covers(index)
            shares = float(holds[inside].mean()), float(holds[~inside].mean())
            scored.append((score, Trait(str(grid.condition(index)), *shares)))
    return tuple(trait for _, trait in sorted(scored, key=lambda pair: -pair[0])[:_TRAITS])
