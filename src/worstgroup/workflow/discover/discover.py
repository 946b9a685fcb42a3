"""`discover`: where a model fails, when nobody has named the groups."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.errors import InputError
from worstgroup.core.rows import Rows
from worstgroup.core.splits import Splitter, seeded
from worstgroup.core.types import Value
from worstgroup.data.validation.attributes import named_columns
from worstgroup.data.validation.inputs import (
    as_features,
    count_rows,
    is_wide_and_sparse,
    require_aligned,
    take_rows,
)
from worstgroup.data.validation.subjects import Repeats, is_named_as_id
from worstgroup.evaluation.slices.conditions import as_floats
from worstgroup.evaluation.slices.rules import Rule, search_rules
from worstgroup.models.base import as_inputs
from worstgroup.models.reading import Stated
from worstgroup.models.scores import ScoreKind
from worstgroup.models.view import SPARSE_RANK, View
from worstgroup.workflow.discover.clusters import search_clusters
from worstgroup.workflow.discover.findings import Candidate, confirmed_slices
from worstgroup.workflow.discover.result import DiscoveryResult, Slice
from worstgroup.workflow.discover.rows import SearchRows, read_rows

_MOST_SEARCH_ROWS = 100_000
_MOST_SEARCH_CELLS = 1 << 26
_MOST_CANDIDATES = 50
_FEW_ERRORS = 50


def discover(
    labels: Any,
    predictions: Any = None,
    *,
    scores: Any = None,
    threshold: float | None = None,
    positive: Value | None = None,
    table: Any = None,
    features: Any = None,
    ids: Any = None,
    split: Any = None,
    classes: Any = None,
    score_kind: ScoreKind | None = None,
    random_state: int | None = 0,
) -> DiscoveryResult:
    """Find slices of a class on which a model does worse than on the rest of that class.

    Half the rows are searched and the other half confirm. The chance of reporting any slice that
    is really no worse is at most 5%.

    Parameters
    ----------
    labels, predictions, scores, threshold, positive, classes, score_kind : as in `audit`.
    table : a frame or a dict of columns, searched for rules over one or two of them.
    features : n × d, searched for clusters. `table` then only describes those clusters.
    ids : a name for each row, for the examples. Default: its number, counting from 0.
    split : if given, only the 'adapt' and 'val' rows are used, so that a repair can be tested.
    random_state : seeds the halves and the clusters. None draws a fresh seed.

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
        split=split, scores=scores,
    )  # fmt: skip
    rng = seeded(random_state)
    stated = Stated(classes, score_kind, threshold, positive)
    rows, notes = read_rows(labels, predictions, scores, columns, split, stated)
    features = None if features is None else as_inputs(features, None).data
    accuracy, n_rows = float(1 - rows.wrong.mean()), len(rows.wrong)
    rows = _one_a_subject(rows, features, ids, rng)
    if len(rows.wrong) < n_rows:
        notes.append(
            f"{n_rows - len(rows.wrong):,} rows repeat another or share its id, and are left out: "
            "they would confirm what the search had already seen."
        )
    # By class alone: the halves must not depend on which rows are wrong.
    share = min(0.5, _most_search_rows(features, rows) / len(rows.wrong))
    halves = Splitter(rows.labels.codes, rng).part(np.arange(len(rows.wrong)), share)
    rows, left_out = rows.with_usable_columns(halves[0])
    if features is None and not rows.table:
        raise InputError(f"No column is left to search. {' '.join(left_out)} Pass other columns.")
    searched, fresh = map(rows.take, halves)
    if not len(fresh.wrong):
        raise InputError("One row cannot be both searched and confirmed on. Pass more rows.")

    candidates = _rules(searched) if features is None else _clusters(searched, features, rng)
    best = sorted(candidates, key=lambda candidate: -candidate.score)[:_MOST_CANDIDATES]
    slices = confirmed_slices(best, fresh, features, ids)
    return DiscoveryResult(
        slices,
        accuracy=accuracy,
        search_rows=len(searched.wrong),
        confirmation_rows=len(fresh.wrong),
        candidates=len(best),
        notes=(*notes, *left_out, *_notes(rows, slices, None if split is None else n_rows)),
        _classes=rows.labels.values,
    )


def _one_a_subject(
    rows: SearchRows, features: Any, ids: Any, rng: np.random.Generator
) -> SearchRows:
    """The confirmation's test needs independent rows."""
    everyone = np.arange(len(rows.wrong))
    # Rows of a coarse table that match by chance differ in their class, or in being wrong.
    outcomes = 2 * rows.labels.codes + rows.wrong
    if features is None:
        named = [v for name, v in rows.table.items() if not is_named_as_id(name)]
        cells = [v.codes if isinstance(v, Column) else as_floats(v) for v in named]
        ids = None if ids is None else take_rows(ids, rows.numbers)
        repeats = Repeats.find(np.column_stack(cells or [everyone]), rows.logits, outcomes, ids)
        subjects = repeats.subjects(everyone)
    else:
        of_all = np.zeros(count_rows(features, "features"), dtype=int)
        of_all[rows.numbers] = outcomes
        subjects = Repeats.find(features, None, of_all, ids).subjects(rows.numbers)
        subjects = None if subjects is None else subjects[rows.numbers]
    if subjects is None:
        return rows
    order = rng.permutation(everyone)
    return rows.take(np.sort(order[np.unique(subjects[order], return_index=True)[1]]))


def _most_search_rows(features: Any, rows: SearchRows) -> int:
    """Rows past this number go to confirmation, which is cheap and reads them in blocks."""
    if features is None:
        return _MOST_SEARCH_ROWS
    one = as_features(take_rows(features, rows.numbers[:1]))
    width = SPARSE_RANK if is_wide_and_sparse(one) else one.shape[1]
    return min(_MOST_SEARCH_ROWS, int(_MOST_SEARCH_CELLS // width))


def _rules(rows: SearchRows) -> Iterator[Candidate]:
    for label, members in rows.failing_classes():
        part = rows.take(members)
        for score, rule in search_rules(part.table, part.wrong):
            yield Candidate(score, label, rule)


def _clusters(rows: SearchRows, features: Any, rng: np.random.Generator) -> Iterator[Candidate]:
    points, classes = as_features(take_rows(features, rows.numbers)), rows.labels.values
    if not (failing := list(rows.failing_classes())):
        return
    view = View(None, np.ones(len(classes), dtype=bool))
    if is_wide_and_sparse(points):
        view = view.fitted_to(points, int(rng.integers(2**31)))
    points = view.features(points)
    # Bare predictions stand in as logits: all that is needed is that errors weigh more.
    logits = (
        rows.predicted[:, None] == np.arange(len(classes)) if rows.logits is None else rows.logits
    )
    held_out = Rows(rows.labels.codes, classes, points, logits.astype(np.float32))
    for score, label, cluster in search_clusters(held_out, rows.wrong, failing, rng):
        yield Candidate(score, label, cluster if view.axes is None else cluster.through(view.axes))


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
