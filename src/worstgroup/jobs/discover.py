"""`discover`: where a model fails, when nobody has named the groups."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.splits import seeded
from worstgroup.core.types import ArrayLike, Frame, Ints, Mask, Value, dense
from worstgroup.evaluation.intervals import exact_bounds
from worstgroup.evaluation.slices.confirmation import Errors, confirm
from worstgroup.evaluation.slices.rules import Grid, Rule, best_condition, search_rules
from worstgroup.groups.clusters import Cluster, cluster_members, search_clusters
from worstgroup.groups.search_rows import SearchRows, read_rows
from worstgroup.inputs.arrays import (
    as_column,
    count_rows,
    is_wide_and_sparse,
    require_aligned,
    take_rows,
)
from worstgroup.inputs.attributes import named_columns
from worstgroup.jobs.files.names import Data, takes_names
from worstgroup.models.base import as_inputs, unpacked
from worstgroup.models.reading import Stated
from worstgroup.models.scores import ScoreKind
from worstgroup.models.view import SPARSE_RANK
from worstgroup.report.preview.galleries import RowSample
from worstgroup.results.discovery import DiscoveryResult, Slice, Trait

_MOST_SEARCH_ROWS = 100_000
_MOST_SEARCH_CELLS = 1 << 26
_MOST_CANDIDATES = 50
_FEW_ERRORS = 50
_EXAMPLES, _EXAMPLE_POOL = 5, 500
_TRAITS = 3
_CLASSES_SHOWN = 3
_LEAST_TRAIT_SCORE = 4.0

Candidate: TypeAlias = tuple[float, int, Rule | Cluster]
"""A score from the search, a class, and the part of it that may be a slice."""


@takes_names
def discover(
    labels: ArrayLike | Data,
    predictions: ArrayLike | None = None,
    *,
    scores: ArrayLike | None = None,
    threshold: float | None = None,
    positive: Value | None = None,
    table: Frame | Sequence[str] | None = None,
    features: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    subjects: ArrayLike | None = None,
    split: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    score_kind: ScoreKind | None = None,
    random_state: int | None = 0,
) -> DiscoveryResult:
    """Find slices of a class on which a model does worse than on the rest of that class.

    Half the rows are searched and the other half confirm. The chance of reporting any slice that
    is really no worse is at most 5%.

    A store or a frame may come first, as in `discover(frame, "y", scores="p")`. Any argument with
    one entry a row may then name its columns. By default, a store's features or a frame's column
    of vectors are searched, or else the columns that have no other role.

    Parameters
    ----------
    labels : array-like of shape (n,)
        The true class of each row. A few may be blank, and are left out.
    predictions : array-like of shape (n,) or (n, n_classes), optional
        The model's predicted labels, or its scores. Pass these, `scores`, or both.
    scores : array-like of shape (n,) or (n, n_classes), optional
        The model's scores. With `predictions` too, those decide.
    threshold : float, optional
        A score at or above it is positive. It is on the scale of a single score, such as 7 for
        deciles. With a column for each of two classes, it is a probability.
    positive : str, int, float or bool, optional
        The class that a single score rises with. Default: the class in the score's name, or the
        last in sorted order.
    table : frame, dict of columns or list of str, optional
        Searched for rules over one or two columns. Ids, free text and copies of the model's output
        are left out, with a note.
    features : array-like of shape (n, d), optional
        Searched for clusters. `table` then only describes those clusters.
    ids : array-like of shape (n,), optional
        A name for each row, for the examples. Default: its number, counting from 0. Of rows that
        share an id, one is used.
    sample_weight, subjects
        How the rows were sampled, as in `audit`. A subject's rows are all searched, or all confirm.
    split : array-like of shape (n,), optional
        If given, only the 'adapt' and 'val' rows are used, so that a repair can be tested.
    classes : array-like of shape (n_classes,), optional
        The class of each score column. Default: by column name, or in sorted order.
    score_kind : {'logits', 'probabilities'}, optional
        What the scores are. Default: detected.
    random_state : int or None, default 0
        Seeds the halves and the clusters. None draws a fresh seed.

    Returns
    -------
    DiscoveryResult
        The confirmed slices, least accurate first. Its `groups` gives them to `repair`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> labels, site = rng.integers(2, size=4000), rng.choice(["a", "b", "c"], size=4000)
    >>> is_wrong = rng.random(4000) < np.where((site == "b") & (labels == 1), 0.5, 0.1)
    >>> found = discover(labels, labels ^ is_wrong, table={"site": site})
    >>> [piece.name for piece in found.slices]
    ['class 1, site = b']
    """
    columns = named_columns(table)
    if not columns and features is None:
        raise InputError("There is nothing to search. Pass a table of columns, or features.")
    require_aligned(
        labels=labels, predictions=predictions, table=columns, features=features, ids=ids,
        split=split, scores=scores, sample_weight=sample_weight, subjects=subjects,
    )  # fmt: skip
    rng = seeded(random_state)
    stated = Stated(classes, score_kind, threshold, positive)
    rows, notes = read_rows(
        labels, predictions, scores, columns, split, stated, sample_weight, subjects
    )
    features, vector_column = unpacked(features)
    features = None if features is None else as_inputs(features, None).data
    accuracy, n_rows = float(1 - rows.mean(rows.wrong)), len(rows)
    rows = replace(rows, all_features=features, all_ids=ids).one_a_subject(rng)
    if len(rows) < n_rows:
        notes.append(
            f"{n_rows - len(rows):,} rows repeat another or share its id, and are left out: "
            "they would confirm what the search had already seen."
        )
    # By class alone: the halves must not depend on which rows are wrong.
    share = min(0.5, _most_search_rows(rows) / len(rows))
    halves = rows.splitter(rows.labels, rng).part(rows.all_rows, share)
    rows, left_out = rows.with_usable_columns(halves[0])
    if features is None and not rows.table:
        raise InputError(f"No column is left to search. {' '.join(left_out)} Pass other columns.")
    searched, fresh = map(rows.take, halves)
    if not len(fresh):
        raise InputError("One row or subject cannot be both searched and confirmed on. Pass more.")

    candidates = _rules(searched) if features is None else search_clusters(searched, rng)
    best = sorted(candidates, key=lambda candidate: -candidate[0])[:_MOST_CANDIDATES]
    total = count_rows(labels, "labels")
    slices = tuple(_confirmed(best, fresh, searched, total))
    return DiscoveryResult(
        slices,
        accuracy=accuracy,
        search_rows=len(searched),
        confirmation_rows=len(fresh),
        candidates=len(best),
        notes=(*notes, *left_out, *_notes(rows, slices, None if split is None else n_rows)),
        _classes=rows.classes,
        _errors=() if slices else tuple(_errors(rows, total)),
        _vector_column=vector_column,
    )


def _most_search_rows(rows: SearchRows) -> int:
    """Rows past this number go to confirmation, which is cheap and reads them in blocks."""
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
    candidates: Sequence[Candidate], rows: SearchRows, searched: SearchRows, total: int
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
    for rank, j in enumerate(sorted(p_values, key=lambda j: errors.accuracy(members[j])), start=1):
        inside, in_class = members[j], rows.labels == labels[j]
        missed, size = np.array(errors.counts(inside))
        low, high = exact_bounds(size - missed, size)
        traits = () if is_rule else _traits(rows.take(np.flatnonzero(in_class)), inside[in_class])
        yield Slice(
            label=rows.classes[labels[j]],
            description=str(definitions[j]) if is_rule else f"cluster {rank}",
            size=int(inside.sum()),
            accuracy=errors.accuracy(inside),
            interval=(float(low), float(high)),
            rest_accuracy=errors.accuracy(in_class & ~inside),
            p_value=p_values[j],
            examples=_examples(rows, np.flatnonzero(inside & wrong)),
            traits=traits,
            _definition=definitions[j],
            _rows=RowSample.draw(
                np.append(rows.numbers, searched.numbers),
                np.append(inside, seen[j]),
                np.append(in_class, searched.labels == labels[j]),
                np.append(wrong, searched.wrong),
                total,
            ),
        )


def _errors(rows: SearchRows, total: int) -> Iterator[tuple[Value, RowSample]]:
    """Of the classes with the most. Rows too few to confirm a slice may still show a pattern."""
    wrong = rows.wrong
    failing = sorted(rows.failing_classes(), key=lambda found: -wrong[found[1]].sum())
    for label, members in failing[:_CLASSES_SHOWN]:
        own, whole = wrong[members], np.ones(len(members), dtype=bool)
        yield rows.classes[label], RowSample.draw(rows.numbers[members], own, whole, own, total)


def _examples(rows: SearchRows, errors: Ints) -> tuple[Value | None, ...]:
    """A few of the slice's errors: for a cluster, the most typical."""
    if rows.all_features is not None:
        points = rows.read_features(errors[:_EXAMPLE_POOL])
        points = dense(points[:, np.flatnonzero(abs(points).sum(axis=0))])
        errors = errors[np.argsort(np.linalg.norm(points - points.mean(axis=0), axis=1))]
    numbers = rows.numbers[errors[:_EXAMPLES]]
    if rows.all_ids is None:
        return tuple(numbers.tolist())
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


def _notes(rows: SearchRows, slices: Sequence[Slice], n_held_out: int | None) -> Iterator[str]:
    if n_held_out is not None:
        yield f"Only the {n_held_out:,} rows marked 'adapt' or 'val' were used."
    elif slices:
        yield (
            "No split was given, so every row was used. To test a repair on rows that played no "
            "part here, give discover and repair the same split."
        )
    if not slices and (errors := int(rows.wrong.sum())) < _FEW_ERRORS:
        yield (
            f"The model is wrong on {errors} of these rows, which is little to go on. If it was "
            "trained on them, pass rows that it has not seen."
        )
    if any(s.accuracy == 0 and isinstance(s._definition, Rule) for s in slices):
        yield (
            "A slice is wrong on every row. If one of its columns was made from the model's "
            "output, leave that column out."
        )
