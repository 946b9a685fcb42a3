"""`compare`: methods × knowledge settings × seeds, under one protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from worstgroup.core.errors import InputError
from worstgroup.core.goal import Goal, as_goal, require_no_review
from worstgroup.core.groups import Grouping, GroupingKind
from worstgroup.core.options import Count, check_option, with_flag
from worstgroup.core.splits import seeded
from worstgroup.core.types import (
    ArrayLike,
    AttributesLike,
    Classifier,
    FilePath,
    HeadLike,
    Progress,
    Value,
    no_progress,
)
from worstgroup.inputs.attributes import Bins
from worstgroup.inputs.read import read
from worstgroup.inputs.roles import Roles
from worstgroup.inputs.table import Source
from worstgroup.jobs.compare.knowledge import KnowledgeSettings, as_list
from worstgroup.jobs.compare.trials import method_key, run_trial, task_digest
from worstgroup.jobs.repair.prepare import prepare
from worstgroup.methods.contract import Method
from worstgroup.methods.registry import METHODS, make_method, name_of
from worstgroup.models.scores import ScoreKind
from worstgroup.models.spec import ModelSpec
from worstgroup.results.compare import BASE_MODEL, CompareResult, Journal
from worstgroup.results.repair_record import Knowledge


def compare(
    features: ArrayLike | Source | None,
    labels: ArrayLike,
    *,
    attributes: AttributesLike,
    logits: ArrayLike | None = None,
    head: HeadLike | None = None,
    model: Classifier | None = None,
    split: ArrayLike | None = None,
    methods: Sequence[str | Method] | Mapping[str, str | Method] | None = None,
    knowledge: Sequence[Knowledge] = ("none", "complete"),
    seeds: int = 3,
    labelled: int | None = None,
    known: Sequence[str] = (),
    goal: Goal | str | None = None,
    sample_weight: ArrayLike | None = None,
    subjects: ArrayLike | None = None,
    grouping: GroupingKind = "crossed",
    by_class: bool = True,
    bins: Bins | None = None,
    min_group_size: int = 1,
    classes: ArrayLike | None = None,
    score_kind: ScoreKind | None = None,
    threshold: float | None = None,
    positive: Value | None = None,
    columns: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    reads_attributes: bool = False,
    out: FilePath | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> CompareResult:
    """Run several methods on one data set, and judge them all on the same groups and test rows.

    Each method stands alone: it may keep the original model, but falls back on a threshold
    shift only to meet a limit. One that needs attributes is left out under the knowledge 'none'.

    Parameters
    ----------
    features, labels, logits, head, model, split
        The rows and the base model, as in `repair`: arrays, or a store or frame and column names.
    attributes : array-like, frame, dict, str or list of str
        The groups of the audit. `knowledge` says how much of them each method sees.
    methods : sequence or dict, optional
        Names or objects, or a dict that gives them titles. By default, every built-in method.
    knowledge : sequence of str, default ('none', 'complete')
        Any of 'none', 'partial', 'few' and 'complete'.
    seeds : int, default 3
        How many. A seed sets the methods, the labelled rows and, if none is given, the split.
    labelled : int, default 200
        Under 'few', the held-out rows that keep their attributes.
    known : sequence of str, optional
        Under 'partial', the attributes that methods see.
    goal, sample_weight, subjects
        As in `repair`, but with no default limit on cost. The worst group's figure is the goal's.
    grouping, by_class, bins, min_group_size
        How attributes define groups, as in `audit`.
    classes, score_kind, threshold, positive, columns, ignore, reads_attributes
        How scores become predictions, and which columns are read, as in `repair`.
    out : path, optional
        A folder for the tables and the report. Built-in methods' trials that are finished there
        are not run again.
    overwrite : bool, default False
        Write to `out` even if it holds other files, or a comparison on other data.
    progress : callable, optional
        Called with a step's name, the units done and the units in all.

    Returns
    -------
    CompareResult
        Each trial, and the means over seeds.

    Examples
    --------
    >>> import worstgroup as wg
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(2000, weights=[0.9], class_sep=0.5, random_state=0)
    >>> options = {"methods": ["threshold", "jtt"], "knowledge": ["none"], "seeds": 1}
    >>> found = wg.compare(X, y, attributes=X[:, 0] > 0, **options)
    >>> [line.method for line in found.lines]
    ['base model', 'threshold', 'jtt']
    """
    roles, spec = Roles.of(locals(), scores=logits), ModelSpec.of(locals())
    if roles.answers():
        raise InputError("The result of label goes to repair and audit. Pass a column here.")
    contenders, given = _contenders(methods), read(features, roles)
    settings = KnowledgeSettings.of(knowledge, labelled, list(map(given.spelled, as_list(known))))
    check_option(with_flag("seeds"), seeds, Count)
    goal = _at_any_cost(require_no_review(as_goal(goal), "A comparison"))
    pairs = [
        (title, method, setting)
        for setting in settings.names
        for title, method in contenders.items()
        if setting != "none" or not (method.supervision == "groups" or goal.ratio_limit)
    ]
    if not pairs:
        raise InputError(
            "These methods need attributes for this goal. Add a knowledge setting other than "
            "'none'."
        )
    journal, trials = Journal(None if out is None else Path(out), overwrite), []
    groups = Grouping(grouping, by_class, min_group_size)
    progress = progress or no_progress
    for seed in range(seeds):
        task = prepare(given, spec, groups, goal, seeded(seed).spawn(1)[0])
        if not task.rows.attributes or not len(task.split.test):
            raise InputError("A comparison needs attributes and test rows to judge on. Pass both.")
        views = {s: settings.view(task, s, seeded(seed).spawn(3)[2]) for s in settings.names}
        data = "" if out is None else task_digest(task)
        if not seed:
            journal.resume(data)
        for done, (title, method, setting) in enumerate(pairs):
            progress(f"{title}, {setting}", seed * len(pairs) + done, seeds * len(pairs))
            key = f"{data} {seed} {setting} {settings.detail(setting)} {method_key(method)}"
            if key not in journal.trials:
                before, after = run_trial(views[setting], method, setting, seed)
                journal.add(f"{data} {seed}", before)
                journal.add(key, after)
            if done == 0:
                trials.append(journal.trials[f"{data} {seed}"])
            trials.append(replace(journal.trials[key], method=title))
    journal.write(result := CompareResult(tuple(trials)))
    return result


def _at_any_cost(goal: Goal) -> Goal:
    """A comparison deploys nothing, so only a limit on cost that the goal states holds."""
    return replace(goal, max_accuracy_drop="any") if goal.max_accuracy_drop is None else goal


def _contenders(
    methods: Sequence[str | Method] | Mapping[str, str | Method] | None,
) -> dict[str, Method]:
    if isinstance(methods, Mapping):
        titled = [(str(title), make_method(method)) for title, method in methods.items()]
    else:
        listed = as_list(METHODS if methods is None else methods)
        titled = [(name_of(method), method) for method in map(make_method, listed)]
    contenders = dict(titled)
    if not contenders:
        raise InputError(
            "methods= (--methods) is empty. Name some, or leave it out to run them all."
        )
    if len(contenders) < len(titled):
        raise InputError("A method is listed twice. Pass a dict that gives each its own title.")
    if BASE_MODEL in contenders:
        raise InputError(f"The title {BASE_MODEL!r} is the untouched model's. Choose another.")
    return contenders
