"""`discover`: where a model fails, when nobody has named the groups."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from worstgroup.core.errors import InputError, naming
from worstgroup.core.notes import Note
from worstgroup.core.splits import Splitter, seeded
from worstgroup.core.types import ArrayLike, FilePath, Frame, PerLabel, Value
from worstgroup.evaluation.slices.confirmation import LEVEL
from worstgroup.groups.search_rows import SearchRows
from worstgroup.inputs.data import Data
from worstgroup.inputs.large import read_sampled
from worstgroup.inputs.read import read
from worstgroup.inputs.roles import Roles
from worstgroup.inputs.table import Source
from worstgroup.inputs.tables.files import require_table_place, write_table
from worstgroup.jobs.discover.slices import find_slices
from worstgroup.models.multilabel import binary_problems
from worstgroup.models.outputs import read_output
from worstgroup.models.resolve import resolve
from worstgroup.models.scores import ScoreKind, as_scores
from worstgroup.models.spec import ModelSpec
from worstgroup.models.tokens import holds_tokens
from worstgroup.results.discovery import DiscoveryResult
from worstgroup.results.multilabel.audit import MultilabelDiscovery


def discover(
    *given: Source | ArrayLike,
    labels: ArrayLike | None = None,
    predictions: ArrayLike | None = None,
    scores: ArrayLike | None = None,
    threshold: PerLabel[float | None] = None,
    positive: Value | None = None,
    table: Frame | Sequence[str] | None = None,
    features: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    subjects: ArrayLike | None = None,
    split: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    score_kind: ScoreKind | None = None,
    ignore: Sequence[str] | None = None,
    rules: bool = False,
    out: FilePath | None = None,
    overwrite: bool = False,
    random_state: int | None = 0,
) -> DiscoveryResult | Any:
    """Find slices of a class on which a model does worse than on the rest of that class.

    Half the rows are searched and the other half confirm. The probability of reporting any slice
    that is really no worse is at most 5%.

    Parameters
    ----------
    *given
        `labels` and `predictions`, in that order. A store, a frame or the path of either may come
        before them, as in `discover(frame, "y", scores="p")`, and any argument with one entry per
        row may then name its columns. Its features or column of vectors are searched, or else the
        columns that have no other role. For features with no model, one is fitted, as in `repair`.
    labels : array-like of shape (n,)
        The true class of each row. A few may be missing, and are left out. For several labels per
        row, as in `repair`.
    predictions : array-like of shape (n,) or (n, n_classes), optional
        The model's predicted labels, or its scores. Pass these, `scores`, or both.
    scores : array-like of shape (n,) or (n, n_classes), optional
        The model's scores. With `predictions` too, the predictions are the decisions.
    threshold, positive, classes, score_kind
        How scores become predictions, as in `audit`.
    table : frame, dict of columns or list of str, optional
        Searched for rules over one or two columns. Ids, free text and copies of the model's output
        are left out, with a note.
    features : array-like of shape (n, d), optional
        Searched for clusters. `table` then only describes those clusters.
    ids : array-like of shape (n,), optional
        A name for each row, for the examples. Default: its number, counting from 0. Rows that
        share an id, and copies of a row, count as one subject.
    sample_weight, subjects
        How the rows were sampled, as in `audit`. A subject's rows are all searched, or all confirm.
    split : array-like of shape (n,), optional
        If given, only the 'adapt' and 'val' rows are used, so that a repair can be tested.
    ignore : list of str, optional
        Columns not to search.
    rules : bool, default False
        Search the columns for rules, even where there are features.
    out : path, optional
        A table to write, with each row's slice, for `repair` to take. With no `split`, test rows
        are set aside first, and the table has the split too.
    overwrite : bool, default False
        Replace `out` even if it is not such a table.
    random_state : int or None, default 0
        Seeds the halves and the clusters. None draws a fresh seed.

    Returns
    -------
    DiscoveryResult or MultilabelDiscovery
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
    arguments = dict(locals())
    roles = Roles.of(arguments, columns=table, vectors=features)
    reader = read_sampled if out is None else partial(read, takes_several_labels=True)
    data = reader(*roles.with_positional(given, "labels", "predictions"))
    if not data.label_columns:
        return _discover(data, ModelSpec.of(arguments), rules, random_state, out, overwrite)
    if out is not None:
        raise InputError("out= (--out) writes the slices of one label. Name that one alone.")
    if not ModelSpec().for_data(data).is_given(data) and data.matrix[0] is not None:
        draw = partial(Splitter.for_repair, needs_training=True)
        data = data.with_split(draw, seeded(random_state).spawn(1)[0], None)
    results = {}
    for label, problem in binary_problems(data, arguments).items():
        with naming(label):
            results[label] = _among(
                _discover(*problem, rules, random_state), len(data.label_columns)
            )
    return MultilabelDiscovery(results)


def _among(result: DiscoveryResult, count: int) -> DiscoveryResult:
    """The slices that still stand out among as many labels."""
    slices = (replace(each, p_value=each.p_value * count) for each in result.slices)
    return replace(result, slices=tuple(each for each in slices if each.p_value <= LEVEL))


def _discover(
    data: Data,
    spec: ModelSpec,
    rules: bool,
    random_state: int | None,
    out: FilePath | None = None,
    overwrite: bool = False,
) -> DiscoveryResult:
    if data.roles.labels is None:
        raise InputError("Discovery needs the true classes. Give them with labels= (--label).")
    if out is not None:
        require_table_place(Path(out), data.table.path, overwrite=overwrite)
    for_split = seeded(random_state).spawn(1)[0]  # as in a repair, which then draws the same split
    has_output = spec.for_data(data).is_given(data)
    if not has_output and data.matrix[0] is not None:
        data, spec = _with_fitted_model(data, spec, for_split)
    elif data.split is None and out is not None:
        data = _with_drawn_split(data, for_split, needs_training=not has_output)
    else:
        data = data.using(np.arange(len(data)) if data.split is None else data.split.held_out)
    if not len(numbers := np.arange(len(data)) if data.split is None else data.split.held_out):
        raise InputError(
            "split marks no row 'adapt' or 'val', and discovery leaves 'train' and 'test' rows "
            "alone. Mark some, or pass only rows that the model has not seen and no split."
        )
    numbers = numbers[data.labels.known[numbers]]
    output = read_output(data, numbers, spec, "labelled" if data.split is None else "held-out")
    rows, data = SearchRows.of_data(data, numbers, output, has_features=not rules)
    result = find_slices(rows, data, seeded(random_state))
    notes = (*data.notes, *output.notes, *result.notes, *_split_notes(data, result, len(rows)))
    result = replace(result, notes=notes, _vector_column=data.matrix[1])
    return result if out is None else _write(result, rows, data, Path(out), overwrite=overwrite)


def _with_fitted_model(
    data: Data, spec: ModelSpec, rng: np.random.Generator
) -> tuple[Data, ModelSpec]:
    """With the scores of the base model that a repair would fit on the features."""
    features_alone = replace(data, roles=replace(data.roles, columns=None, ignore=None))
    fitted, inputs, base, *_ = resolve(features_alone, spec, rng)
    values = replace(data.values, scores=base.logits(inputs, np.arange(len(data))))
    notes = tuple(note for note in fitted.notes if note.kind != "scores")
    spec = replace(spec, classes=base.spec.classes, score_kind="logits")
    return replace(fitted, roles=data.roles, values=values, notes=notes), spec


def _with_drawn_split(data: Data, rng: np.random.Generator, *, needs_training: bool) -> Data:
    """Its 'train' rows are for a model that a repair would fit, so they can be searched too."""
    given = data.values.scores
    scores = None if given is None or holds_tokens(given) else as_scores(given, "scores")
    data = data.with_split(partial(Splitter.for_repair, needs_training=needs_training), rng, scores)
    return replace(
        data, split=data.parts._replace(adapt=np.union1d(data.parts.train, data.parts.adapt))
    )


def _split_notes(data: Data, result: DiscoveryResult, n_rows: int) -> list[Note]:
    if data.split is not None:
        return [
            Note("held-out-rows", f"Only the {n_rows:,} rows marked 'adapt' or 'val' were used.")
        ]
    text = (
        "No split was given, so every row was used. To test a repair on rows that played no part "
        "here, give discover and repair the same split."
    )
    return [Note("no-split", text)] if result.slices else []


def _write(
    result: DiscoveryResult, rows: SearchRows, data: Data, out: Path, *, overwrite: bool
) -> DiscoveryResult:
    """A table's own columns or a store's ids, with each row's slice and any split drawn here."""
    table, searched = data.table, data.searched if rows.all_features is None else rows.all_features
    groups = result.groups(searched, data.values.labels).rename({"slice": table.free_name("slice")})
    if data.given_split is None:
        marks = data.parts.marks(len(data), "train")  # a row with no label is in no part
        marks[data.parts.train] = "train"  # also those that were searched
        groups = groups.with_columns(**{table.free_name("split"): marks})
    # With its ids, a store's file can be sorted and still be joined.
    ids = [name for name in data.roles.names().get("ids", ()) if table.is_key(name)]
    copied = table.copied(
        table.names if table.features is None else ids, out, data.searched, data.values.scores
    )
    whole = copied.hstack(groups) if copied.width else groups
    require_table_place(out, header=whole.columns, overwrite=overwrite)
    write_table(whole, out)
    return replace(result, out_columns=tuple(groups.columns))
