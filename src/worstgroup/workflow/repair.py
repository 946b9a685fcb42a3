"""`repair`: split the rows, fit candidates, select one and judge it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.errors import InputError, listing, warn
from worstgroup.core.groups import Grouping, GroupingKind
from worstgroup.core.types import Ints, Progress, Value, no_progress
from worstgroup.data.attributes import Bins
from worstgroup.data.executors import executor_for
from worstgroup.data.scores import ScoreKind
from worstgroup.evaluation.comparison import Verdict
from worstgroup.methods.base import Job, Method
from worstgroup.methods.choice import Choice, choose
from worstgroup.methods.details import Spread
from worstgroup.methods.held_out import HeldOut
from worstgroup.methods.registry import make_method, make_rule, name_of
from worstgroup.methods.selection import SelectionRule
from worstgroup.report.record import Seen
from worstgroup.workflow.diagnostics import base_model_warnings
from worstgroup.workflow.heaviest import heaviest_rows
from worstgroup.workflow.judge import Judgement, judge
from worstgroup.workflow.population import Population
from worstgroup.workflow.prepare import Task, prepare
from worstgroup.workflow.result import RepairResult
from worstgroup.workflow.settle_model import ModelArguments


def repair(
    features: Any,
    labels: Any,
    *,
    logits: Any = None,
    head: Any = None,
    model: Any = None,
    attributes: Any = None,
    audit_attributes: Any = None,
    split: Any = None,
    ids: Any = None,
    method: str | Method = "auto",
    selection: str | SelectionRule | None = None,
    max_accuracy_drop: float | None = None,
    grouping: GroupingKind = "crossed",
    by_class: bool = True,
    bins: Bins | None = None,
    classes: Any = None,
    score_kind: ScoreKind | None = None,
    threshold: float | None = None,
    positive: Value | None = None,
    reads_attributes: bool = False,
    random_state: int | None = 0,
    progress: Progress | None = None,
    executor: Any = None,
) -> RepairResult:
    """Raise a classifier's worst-group accuracy, and judge the result on untouched test rows.

    Parameters
    ----------
    features : the model's last hidden layer (n × d), or a table's raw frame.
    labels : the true class of each row.
    logits, head, model : the base model, as its scores (n × C), its last layer (weight, bias) or
        a fitted scikit-learn classifier. With none of them, one is fitted on the 'train' rows.
    attributes : what fitting and selection may see. Blanks are unknown.
    audit_attributes : what the final audit alone sees. Default: `attributes`.
    split : 'train', 'adapt', 'val', 'test' or 'unused' for each row. Default: a stratified split.
    ids : what the report calls each row when it lists possible label errors. Default: row numbers.
    method : a name such as 'marla', or an object from `worstgroup.methods` that sets its options.
    selection : 'worst-class', 'worst-group', 'worst-inferred-group' or a rule object.
        Default: by the method and what is known.
    max_accuracy_drop : the share of plain accuracy that selection may give up, such as 0.02.
    grouping, by_class, bins, classes, score_kind : as in `audit`.
    threshold, positive : as in `audit`. For a head or a model, the threshold is a probability.
        Default: a model is judged by its own `predict`.
    reads_attributes : whether a column of a frame that is among `attributes` is a feature too.
    random_state : seeds the split and the method. None draws a fresh seed.
    progress : called with a step's name, the units done and the units in all.
    executor : where passes over the rows run: a `concurrent.futures.Executor`, a Dask client or a
        Dask scheduler's address. Default: local threads.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> labels = rng.integers(2, size=3000)
    >>> features = rng.normal(size=(3000, 5)) + labels[:, None]
    >>> biased_head = (np.ones((1, 5)), [0.0])
    >>> str(repair(features, labels, head=biased_head).verdict)
    'improved'
    """
    chosen_method = make_method(method)
    rule = None if selection is None else make_rule(selection)
    if max_accuracy_drop is not None and not (
        isinstance(max_accuracy_drop, int | float | np.number) and 0 <= max_accuracy_drop < 1
    ):
        raise InputError(
            f"max_accuracy_drop is {max_accuracy_drop!r}. Give a share below 1: 0.02 is two points."
        )
    for_split, for_method = seeded(random_state).spawn(2)
    task = prepare(
        features,
        labels,
        ModelArguments(
            logits, head, model, classes, score_kind, threshold, positive, reads_attributes
        ),
        attributes=attributes,
        audit_attributes=audit_attributes,
        split=split,
        grouping=Grouping(grouping, by_class),
        bins=bins,
        rng=for_split,
        ids=ids,
    )
    with executor_for(executor) as pool:
        task = replace(task, executor=pool)
        result = run_repair(
            task, chosen_method, for_method, rule, max_accuracy_drop, progress or no_progress
        )
    for message in result.warnings:
        warn(message)
    return result


def seeded(random_state: int | None) -> np.random.Generator:
    if random_state is not None and not (
        isinstance(random_state, int | np.integer) and random_state >= 0
    ):
        raise InputError(f"The seed must be a whole number of at least 0, not {random_state!r}.")
    return np.random.default_rng(random_state)


def run_repair(
    task: Task,
    method: Method,
    rng: np.random.Generator,
    rule: SelectionRule | None = None,
    max_accuracy_drop: float | None = None,
    progress: Progress = no_progress,
    *,
    shift_as_fallback: bool = True,
) -> RepairResult:
    population = Population.of(task, method, rng)
    rows = population.rows
    if method.supervision == "groups" and not rows.attributes:
        raise InputError(
            f"The method {name_of(method)} needs attributes on held-out rows. Pass some, or use "
            "a method that needs none, such as auto."
        )
    job = Job(rows, rng, progress, population.stream if population.is_sampled else None)
    choice = choose(method, job, rule, max_accuracy_drop, shift_as_fallback=shift_as_fallback)

    progress("Judging on the test rows", 0, 1)
    correction = population.widen(choice.fitted.correction)
    judged = judge(population, choice, correction)
    spreads = choice.search.spreads
    thresholds = tuple(group for spread in spreads.values() for group in spread.thresholds)
    stage_rows = _stage_rows(population, rows, choice)
    stage_attributes = _stage_attributes(population, method, choice, judged)
    return RepairResult(
        method=name_of(method),
        knowledge=task.knowledge,
        verdict=Verdict.NOT_ASSESSED if judged.change is None else judged.change.verdict,
        judged_on=judged.judged_on,
        before=judged.before,
        after=judged.after,
        threshold_shift=judged.threshold_shift,
        change=judged.change,
        selection=choice.selection,
        details=replace(choice.fitted.details, thresholds=thresholds),
        seen={
            stage: Seen(_counts_by_part(task, numbers), stage_attributes.get(stage, ()))
            for stage, numbers in stage_rows.items()
        },
        notes=tuple(_notes(population, choice, judged)),
        warnings=(
            *task.warnings,
            *base_model_warnings(population.whole, judged.before),
            *_label_warnings(rows, method, choice),
        ),
        heaviest_rows=heaviest_rows(population.whole, population.sample, task.ids),
        suspected=judged.suspected,
        correction=correction,
        rows=stage_rows,
        spread_attributes={
            name: _spread_table(population.sample, spread) for name, spread in spreads.items()
        },
        _base=task.base,
    )


def _notes(population: Population, choice: Choice, judged: Judgement) -> Iterator[str]:
    yield from population.task.notes
    if population.is_sampled:
        step = "The search" if _was_streamed(population, choice) else "The repair"
        yield f"{step} used a sample of {len(population.sample):,} held-out rows."
    if not (is_present := population.view.is_present).all():
        absent = listing(compress(population.whole.classes, ~is_present))
        yield (
            f"No held-out row has the class {absent}. The repair was fitted on the other classes, "
            "and aims to leave this one where it stood."
        )
    if (axes := population.view.axes) is not None:
        yield f"The sparse features were repaired along their {axes.shape[1]} leading directions."
    yield from choice.fitted.details.notes
    if choice.search.declined:
        yield choice.search.declined
    if judged.before:
        yield from judged.before.notes


def _label_warnings(rows: HeldOut, method: Method, choice: Choice) -> Iterator[str]:
    for name, column in rows.attributes.items():
        if len(column.values) == 1 and not column.known.all():
            yield (
                f"Every labelled held-out row has {name} = {column.values[0]!r}, so it separates "
                "no groups. Label rows that have other values too."
            )
    labelled = rows.has_all_attributes
    if method.supervision == "groups" and not choice.search.spreads and labelled.mean() < 0.5:
        yield (
            f"{name_of(method)} learns groups from the {labelled.sum():,} held-out rows that have "
            "attributes. The methods auto and ssa would use the other rows too."
        )


def _spread_table(rows: Ints, spread: Spread) -> pl.DataFrame:
    given, chances = spread.given, spread.probabilities
    values = pl.Series(given.values, strict=False).gather(chances.argmax(axis=1))
    return pl.DataFrame(
        {"row": rows, "value": values, "confidence": chances.max(axis=1), "labelled": given.known}
    )


def _was_streamed(population: Population, choice: Choice) -> bool:
    return (
        population.is_sampled
        and choice.search.streams
        and choice.selection.chosen.source == "method"
    )


def _stage_rows(population: Population, rows: HeldOut, choice: Choice) -> dict[str, Ints]:
    split, fitting = population.task.split, choice.search.fitting_rows
    streamed = split.adapt if rows.is_adapt[fitting].all() else split.held_out
    return {
        **({"base model": split.train} if population.task.trained_base else {}),
        "fitting": streamed if _was_streamed(population, choice) else population.sample[fitting],
        "selection": population.sample[choice.search.selection_rows],
        "audit": split.test,
    }


def _stage_attributes(
    population: Population, method: Method, choice: Choice, judged: Judgement
) -> dict[str, tuple[str, ...]]:
    visible = tuple(population.task.visible_attributes)
    # A sample keeps more rows of small groups, so attributes reach whatever is done with it.
    is_blind = method.supervision == "classes" and not population.is_sampled
    return {
        "fitting": () if is_blind else visible,
        "selection": visible if population.is_sampled else choice.scorer.attributes,
        "audit": judged.attributes,
    }


def _counts_by_part(task: Task, rows: Ints) -> dict[str, int]:
    is_seen = np.bincount(rows, minlength=len(task.labels)) > 0
    counts = {name: int(is_seen[part].sum()) for name, part in vars(task.split).items()}
    return {name: count for name, count in counts.items() if count}
