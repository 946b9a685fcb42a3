"""Search half of some rows for failing slices, and confirm them on the other half."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note
from worstgroup.core.types import Ints, Mask, Value, dense
from worstgroup.evaluation.intervals import exact_bounds
from worstgroup.evaluation.slices.confirmation import Errors, confirm
from worstgroup.evaluation.slices.rules import Grid, Rule, best_condition, search_rules
from worstgroup.groups.clusters import Cluster, cluster_members, search_clusters
from worstgroup.groups.search_rows import SearchRows
from worstgroup.inputs.arrays import as_column, is_wide_and_sparse, take_rows
from worstgroup.inputs.data import Data
from worstgroup.models.view import SPARSE_RANK
from worstgroup.report.preview.galleries import RowSample
from worstgroup.results.discovery import DiscoveryResult, Slice, Trait

_MOST_SEARCH_ROWS, _MOST_SEARCH_CELLS, _MOST_CANDIDATES = 100_000, 1 << 26, 50
_EXAMPLES, _EXAMPLE_POOL, _TRAITS, _CLASSES_SHOWN = 5, 500, 3, 3
_FEW_ERRORS = 50
_LEAST_TRAIT_SCORE = 4.0

Candidate: TypeAlias = tuple[float, int, Rule | Cluster]
"""A score from the search, a class, and the part of it that may be a slice."""


def find_slices(rows: SearchRows, source: Data, rng: np.random.Generator) -> DiscoveryResult:
    """`source` has the user's rows, of which these are some."""
    # By class alone: the halves must not depend on which rows are wrong.
    share = min(0.5, _most_search_rows(rows) / len(rows))
    halves = rows.splitter(rows.labels, rng).part(rows.all_rows, share)
    rows, left_out = rows.with_usable_columns(halves[0])
    if rows.all_features is None and not rows.table:
        raise InputError(f"No column is left to search. {' '.join(left_out)} Pass other columns.")
    searched, fresh = map(rows.take, halves)
    if not len(fresh):
        raise InputError(
            "One row or subject cannot be used both to search and to confirm. Pass more rows."
        )
    candidates = _rules(searched) if rows.all_features is None else search_clusters(searched, rng)
    best = sorted(candidates, key=lambda candidate: -candidate[0])[:_MOST_CANDIDATES]
    slices = tuple(_confirmed(best, fresh, searched, source))
    return DiscoveryResult(
        slices,
        accuracy=float(1 - rows.mean(rows.wrong)),
        search_rows=len(searched),
        confirmation_rows=len(fresh),
        candidates=len(best),
        notes=(*left_out, *_notes(rows, slices)),
        _classes=rows.classes,
        _errors=() if slices else tuple(_errors(rows, source)),
    )


def _most_search_rows(rows: SearchRows) -> int:
    """Rows beyond this number go to confirmation, which is cheap and reads them in blocks."""
    if rows.all_features is None:
        return _MOST_SEARCH_ROWS
    one = rows.read_features(np.arange(1))
    width = SPARSE_RANK if is_wide_and_sparse(one) else one.shape[1]
    return min(_MOST_SEARCH_ROWS, int(_MOST_SEARCH_CELLS // width))


def _rules(rows: SearchRows) -> Iterator[Candidate]:
    for label, members in rows.failing_classes():
        part = rows.take(members)
        for score, rule in search_rules(part.table, part.wrong, rows.search_weights(members)):
            yield score, label, rule


def _members(candidates: Sequence[Candidate], rows: SearchRows) -> list[Mask]:
    definitions = [definition for _, _, definition in candidates]
    covered = [d.holds(rows.table) for d in definitions if isinstance(d, Rule)] or cluster_members(
        [d for d in definitions if isinstance(d, Cluster)], rows.all_features, rows.numbers
    )
    return [
        m & (rows.labels == label) for m, (_, label, _) in zip(covered, candidates, strict=True)
    ]


def _confirmed(
    candidates: Sequence[Candidate], rows: SearchRows, searched: SearchRows, source: Data
) -> Iterator[Slice]:
    """The candidates that hold up on `rows`, least accurate first."""
    labels = [label for _, label, _ in candidates]
    definitions = [definition for _, _, definition in candidates]
    members = _members(candidates, rows)
    wrong, is_rule = rows.wrong, rows.all_features is None
    errors = Errors(wrong, rows.weights, rows.subjects)
    p_values = confirm(members, labels, rows.labels, errors)
    # Rows to show come from both halves, since a small slice has few enough to find words in.
    seen = dict(zip(p_values, _members([candidates[j] for j in p_values], searched), strict=True))
    numbers = source.table.in_source(np.append(rows.numbers, searched.numbers))
    classes, is_wrong = np.append(rows.labels, searched.labels), np.append(wrong, searched.wrong)
    for rank, j in enumerate(sorted(p_values, key=lambda j: errors.accuracy(members[j])), start=1):
        inside, in_class = members[j], rows.labels == labels[j]
        missed, size = np.array(errors.counts(inside))
        low, high = exact_bounds(size - missed, size)
        traits = () if is_rule else _traits(rows.take(np.flatnonzero(in_class)), inside[in_class])
        in_slice = np.append(inside, seen[j])
        # Only a few are drawn, so a large class is thinned before it is shuffled.
        pool = in_slice.copy()
        pool[:: -(-len(pool) // _MOST_SEARCH_ROWS)] = True
        yield Slice(
            label=rows.classes[labels[j]],
            description=str(definitions[j]) if is_rule else f"cluster {rank}",
            size=int(inside.sum()),
            accuracy=errors.accuracy(inside),
            interval=(float(low), float(high)),
            rest_accuracy=errors.accuracy(in_class & ~inside),
            p_value=p_values[j],
            examples=_examples(rows, np.flatnonzero(inside & wrong), source),
            traits=traits,
            no_answer_rate=float(rows.mean(inside & rows.unanswered) / rows.mean(inside)),
            _definition=definitions[j],
            _rows=RowSample.draw(
                numbers[pool],
                in_slice[pool],
                classes[pool] == labels[j],
                is_wrong[pool],
                source.total,
            ),
        )


def _errors(rows: SearchRows, source: Data) -> Iterator[tuple[Value, RowSample]]:
    """Of the classes with the most. Rows too few to confirm a slice may still show a pattern."""
    wrong = rows.wrong
    failing = sorted(rows.failing_classes(), key=lambda found: -wrong[found[1]].sum())
    for label, members in failing[:_CLASSES_SHOWN]:
        own, whole = wrong[members], np.ones(len(members), dtype=bool)
        numbers = source.table.in_source(rows.numbers[members])
        yield rows.classes[label], RowSample.draw(numbers, own, whole, own, source.total)


def _examples(rows: SearchRows, errors: Ints, source: Data) -> tuple[Value | None, ...]:
    """A few of the slice's errors: for a cluster, the most typical."""
    if rows.all_features is not None:
        points = rows.read_features(errors[:_EXAMPLE_POOL])
        points = dense(points[:, np.flatnonzero(abs(points).sum(axis=0))])
        errors = errors[np.argsort(np.linalg.norm(points - points.mean(axis=0), axis=1))]
    numbers = rows.numbers[errors[:_EXAMPLES]]
    if rows.all_ids is None:
        return tuple(source.table.in_source(numbers).tolist())
    return tuple(as_column(take_rows(rows.all_ids, numbers), "ids").to_list())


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


def _notes(rows: SearchRows, slices: Sequence[Slice]) -> Iterator[Note]:
    if not slices and (errors := int(rows.wrong.sum())) < _FEW_ERRORS:
        yield Note(
            "few-errors",
            f"The model is wrong on {errors} of these rows, which is little to go on. If it was "
            "trained on them, pass rows that it has not seen.",
        )
    if any(s.accuracy == 0 and isinstance(s._definition, Rule) for s in slices):
        yield Note(
            "always-wrong",
            "A slice is wrong on every row. If one of its columns was made from the model's "
            "output, leave that column out.",
        )
