"""`repair`: split the rows, fit candidates, select one and judge it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.executors import executor_for
from worstgroup.core.goal import AccuracyDrop, Goal, as_goal
from worstgroup.core.groups import Grouping, GroupingKind
from worstgroup.core.notes import warn
from worstgroup.core.splits import seeded
from worstgroup.core.types import (
    ArrayLike,
    AttributesLike,
    Classifier,
    ExecutorLike,
    FilePath,
    HeadLike,
    PerLabel,
    Progress,
    Value,
    no_progress,
)
from worstgroup.inputs.annotations import Annotations
from worstgroup.inputs.attributes import Bins
from worstgroup.inputs.data import Data
from worstgroup.inputs.large import read_sampled
from worstgroup.inputs.proxy import Proxy
from worstgroup.inputs.roles import Roles
from worstgroup.inputs.table import Source, features_in
from worstgroup.jobs.repair.extra import with_extra, with_extra_if_it_gains
from worstgroup.jobs.repair.findings import Findings
from worstgroup.jobs.repair.judge import Contender, judge
from worstgroup.jobs.repair.multilabel import repair_labels
from worstgroup.jobs.repair.point import goal_of, take_point
from worstgroup.jobs.repair.prepare import Task, prepare
from worstgroup.jobs.repair.provenance import profiles, provenance_of
from worstgroup.jobs.repair.sample import Sample
from worstgroup.methods.contract import Method, SelectionRule
from worstgroup.methods.registry import make_method, make_rule, name_of
from worstgroup.methods.review import with_review
from worstgroup.methods.selection.choice import choose
from worstgroup.methods.selection.ratio import RatioTarget
from worstgroup.models.scores import ScoreKind
from worstgroup.models.spec import ModelSpec
from worstgroup.results.multilabel.repair import MultilabelRepair
from worstgroup.results.repair import FrontierPoint, RepairResult

Warned = TypeVar("Warned", RepairResult, MultilabelRepair)


def repair(
    features: ArrayLike | Source | None,
    labels: ArrayLike,
    *,
    logits: ArrayLike | None = None,
    predictions: ArrayLike | None = None,
    head: HeadLike | None = None,
    model: Classifier | None = None,
    extra_features: ArrayLike | Source | None = None,
    attributes: AttributesLike | Annotations | Proxy | None = None,
    audit_attributes: AttributesLike | Annotations | Proxy | None = None,
    split: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    method: str | Method | FrontierPoint = "auto",
    selection: str | SelectionRule | None = None,
    goal: PerLabel[Goal | str | None] = None,
    max_accuracy_drop: AccuracyDrop = None,
    sample_weight: ArrayLike | None = None,
    subjects: ArrayLike | None = None,
    grouping: GroupingKind = "crossed",
    by_class: bool = True,
    bins: Bins | None = None,
    min_group_size: int = 1,
    reference: Mapping[str, Value] | None = None,
    classes: ArrayLike | None = None,
    score_kind: ScoreKind | None = None,
    threshold: PerLabel[float | None] = None,
    positive: Value | None = None,
    columns: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    join: FilePath | None = None,
    reads_attributes: bool = False,
    random_state: int | None = 0,
    progress: Progress | None = None,
    executor: ExecutorLike | None = None,
) -> RepairResult | Any:
    """Raise a classifier's worst-group accuracy, and judge the result on untouched test rows.

    With a store or a frame, any argument with one entry per row may name its columns, as in
    `repair(store, "label", attributes="group")`. Those columns are then not features. A store's
    head is the base model, and a column named 'split' is the split, unless `split="none"`.

    Parameters
    ----------
    features : array-like of shape (n, d), frame, store or path
        The model's last hidden layer, a table's raw columns, or a column of embeddings. With
        scores and None here, only the thresholds can move.
    labels : array-like of shape (n,), or str
        The true class of each row. A few may be missing, and are left out. For several labels per
        row, a frame or matrix of 0 and 1, or a list of names. The model then has one output per
        label, and `threshold` and `goal` may each be a list in the labels' order, or a dict.
    logits : array-like of shape (n, n_classes) or (n,), optional
        The base model as its scores: logits, probabilities or, with `threshold`, points. For a
        judge, each row's likeliest tokens with their log-probabilities.
    predictions : array-like of shape (n,), optional
        The base model as its answers alone, beside any embedding or table as `features`. An answer
        that is missing or is not a class counts as wrong.
    head : (weight, bias), optional
        The base model as its last layer.
    model : classifier, optional
        The base model as a fitted scikit-learn classifier or Pipeline. With none of these four,
        one is fitted on the 'train' rows.
    extra_features : array-like of shape (n, k), store or str, optional
        A second embedding of the same rows, for a model whose own features only repeat its
        prediction. It is kept only if it gains on held-out rows, as the result's
        `uses_extra_features` says.
    attributes : array-like, frame, dict, Labels or Proxy, optional
        What fitting and selection may see. A missing value is unknown. Of the result of `label`,
        they see the repair's answers, and the final audit sees the audit's.
    audit_attributes : array-like, frame, dict, Labels or Proxy, optional
        What the final audit alone sees. By default, `attributes`.
    split : array-like, optional
        'train', 'adapt', 'val', 'test' or 'unused' for each row. By default, a stratified split is
        drawn.
    ids : array-like, optional
        What the report calls each row when it lists possible label errors. Rows that share an id
        stay on one side of a split.
    method : str or Method, default 'auto'
        A name such as 'marla', or an object from `worstgroup.methods` or of your own. With
        `result.point(k)`, that point of an earlier result's frontier is judged on the same data.
    selection : str or rule, optional
        'worst-class', 'worst-group', 'worst-inferred-group' or a rule object. By default, it
        follows the method and what is known.
    goal : Goal or str, optional
        What to raise in the worst group, and within what limits. By default, accuracy.
    max_accuracy_drop : float or 'any', optional
        The share of overall accuracy that may be given up, such as 0.02. It replaces the default
        limit, of 5 points of the goal's figure over all rows. 'any' lifts that limit.
    sample_weight, subjects
        How the rows were sampled, as in `audit`. A subject's rows stay together in every split
        and fold that is drawn here.
    grouping, by_class, bins, min_group_size, reference
        How attributes define groups and gaps, as in `audit`.
    classes, score_kind, threshold, positive
        How scores become predictions, as in `audit`. For a head or a model, the threshold is a
        probability; without one, a model is judged by its own `predict`.
    columns, ignore : list of str, optional
        A table's columns to read, or those to leave out. By default, all that have no role.
    join : path, optional
        A file of more columns for the same rows, matched by `ids` or by the column that both have.
    reads_attributes : bool, default False
        Whether a column of a frame that is among `attributes` is a feature too.
    random_state : int or None, default 0
        Seeds the split and the method. None draws a fresh seed.
    progress : callable, optional
        Called with a step's name, the units done and the units in all.
    executor : Executor, Dask client or str, optional
        Where passes over the rows run. Text is the address of a Dask scheduler. By default, local
        threads.

    Returns
    -------
    RepairResult or MultilabelRepair
        The repaired model, with its verdict.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> labels = rng.integers(2, size=3000)
    >>> features = rng.normal(size=(3000, 5)) + labels[:, None]
    >>> biased_head = (np.ones((1, 5)), [0.0])
    >>> str(repair(features, labels, head=biased_head).verdict)
    'improved'
    """
    if random_state is None:  # drawn here, so that the run can say how to repeat it
        random_state = int(seeded(None).integers(2**31))
    arguments = dict(locals())
    roles = Roles.of(
        arguments, scores=logits, extra_features=features_in(extra_features)
    ).with_proxies()
    rule = None if selection is None else make_rule(selection)
    chosen = method if isinstance(method, FrontierPoint) else make_method(method)
    data, report = read_sampled(features, roles), progress or no_progress
    groups = Grouping(grouping, by_class, min_group_size)
    with executor_for(executor) as pool:

        def task_of(data: Data, spec: ModelSpec, goal: Goal, rng: np.random.Generator) -> Task:
            task = prepare(data, spec, groups, goal, rng)
            return replace(task, reference=task.data.by_attribute(reference), executor=pool)

        def recorded(task: Task, result: RepairResult) -> RepairResult:
            provenance = provenance_of(task, int(random_state))
            return replace(result, provenance=provenance, profiles=profiles(task))

        if data.label_columns and extra_features is not None:
            raise InputError(
                "extra_features= (--extra-features) are for one label. Name that one alone."
            )
        if data.label_columns and isinstance(chosen, Method):
            result = repair_labels(
                data,
                arguments,
                task_of,
                lambda task, rng: recorded(task, run_repair(task, chosen, rng, rule)),
                report,
            )
            return _with_warnings(result)
        if data.label_columns:
            raise InputError("A point of a frontier is for one label. Name that one alone.")
        spec, aim = ModelSpec.of(arguments), as_goal(arguments["goal"], max_accuracy_drop)
        for_split, for_method = seeded(random_state).spawn(2)
        if isinstance(chosen, FrontierPoint):
            task = task_of(data, spec, goal_of(chosen, aim), for_split)
            task = with_extra(task) if chosen.result.uses_extra_features else task
            return _with_warnings(recorded(task, take_point(task, chosen)))
        task = task_of(data, spec, aim, for_split)
        if extra_features is not None:
            task = with_extra_if_it_gains(task, chosen, for_method, rule)
        return recorded(task, run_repair(task, chosen, for_method, rule, report))


def run_repair(
    task: Task,
    method: Method,
    rng: np.random.Generator,
    rule: SelectionRule | None = None,
    progress: Progress = no_progress,
    *,
    stands_alone: bool = False,
) -> RepairResult:
    """A method that `stands_alone`, as in a comparison, has no fallback and keeps no frontier."""
    sample = Sample.of(task, method, rng)
    RatioTarget.of(sample.rows)  # refuses before the fit what selection would after it
    if method.supervision == "groups" and not sample.rows.attributes:
        raise InputError(
            f"The method {name_of(method)} needs attributes on held-out rows. Pass some, or use "
            "a method that needs none, such as auto."
        )
    job = sample.job(rng, progress)
    reviews = sample.rows.goal.max_review_rate is not None
    most_points = (
        0 if stands_alone or reviews or task.data.is_one_of_several else sample.most_points
    )
    choice = choose(method, job, rule, shift_as_fallback=not stands_alone, most_points=most_points)
    if reviews:
        choice = with_review(choice, method, sample.rows.take(choice.search.selection_rows))

    progress("Judging on the test rows", 0, 1)
    contender, places = Contender.of(sample, choice), choice.search.selection_rows
    judged = judge(task, sample.rows.goal, contender)
    thresholds = tuple(t for spread in choice.search.spreads.values() for t in spread.thresholds)
    result = RepairResult(
        method=name_of(method),
        knowledge=task.knowledge,
        selection=choice.selection,
        details=replace(choice.fitted.details, thresholds=thresholds),
        correction=contender.correction,
        risk=contender.risk,
        review_rule=contender.review_rule,
        frontier_models=tuple(
            sample.point_model(each, places, margins) for each, margins in choice.frontier
        ),
        base_model=task.base,
        feature_means=sample.feature_means,
        **vars(judged),
        **Findings(sample, method, choice, judged).fields(),
    )
    return result if task.data.is_one_of_several else _with_warnings(result)


def _with_warnings(result: Warned) -> Warned:
    for message in result.warnings:
        warn(message)
    return result
