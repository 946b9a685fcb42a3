"""`compare`: methods × knowledge settings × seeds, under one protocol."""

import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

import numpy as np

from worstgroup.core.columns import UNKNOWN, Column
from worstgroup.core.errors import InputError, require_choice
from worstgroup.core.goal import Goal, as_goal
from worstgroup.core.groups import Grouping, GroupingKind
from worstgroup.core.options import Count, check_option
from worstgroup.core.splits import Splitter, seeded
from worstgroup.core.types import (
    ArrayLike,
    AttributesLike,
    Classifier,
    FilePath,
    Floats,
    HeadLike,
    Ints,
    Mask,
    Progress,
    Value,
    no_progress,
)
from worstgroup.evaluation.audit import AuditRecord
from worstgroup.inputs.attributes import Bins
from worstgroup.inputs.read import read
from worstgroup.inputs.roles import Roles
from worstgroup.inputs.table import Source
from worstgroup.jobs.repair.job import run_repair
from worstgroup.jobs.repair.prepare import Task, prepare
from worstgroup.methods.contract import Method
from worstgroup.methods.registry import METHODS, make_method, name_of
from worstgroup.models.scores import ScoreKind
from worstgroup.models.spec import ModelSpec
from worstgroup.results.compare import BASE_MODEL, CompareResult, Journal, Trial
from worstgroup.results.repair_record import Knowledge, Seen
from worstgroup.storage.digest import digest

_LABELLED = 200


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
        How scores decide and which columns are read, as in `repair`.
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
    check_option("seeds", seeds, Count)
    pairs = [
        (title, method, setting)
        for setting in settings.names
        for title, method in contenders.items()
        if setting != "none" or method.supervision != "groups"
    ]
    if not pairs:
        raise InputError(
            "These methods need attributes. Add a knowledge setting other than 'none'."
        )
    journal, trials = Journal(None if out is None else Path(out), overwrite), []
    groups, goal = Grouping(grouping, by_class, min_group_size), _at_any_cost(as_goal(goal))
    progress = progress or no_progress
    for seed in range(seeds):
        task = prepare(given, spec, groups, goal, seeded(seed).spawn(1)[0])
        if not task.rows.attributes or not len(task.split.test):
            raise InputError("A comparison needs attributes and test rows to judge on. Pass both.")
        views = {s: settings.view(task, s, seeded(seed).spawn(3)[2]) for s in settings.names}
        data = "" if out is None else _digest(task)
        if not seed:
            journal.resume(data)
        for done, (title, method, setting) in enumerate(pairs):
            progress(f"{title}, {setting}", seed * len(pairs) + done, seeds * len(pairs))
            key = f"{data} {seed} {setting} {settings.detail(setting)} {_key(method)}"
            if key not in journal.trials:
                before, after = _run(views[setting], method, setting, seed)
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
        raise InputError("methods is empty. Name some, or leave it out to run them all.")
    if len(contenders) < len(titled):
        raise InputError("A method is listed twice. Pass a dict that gives each its own title.")
    if BASE_MODEL in contenders:
        raise InputError(f"The title {BASE_MODEL!r} is the untouched model's. Choose another.")
    return contenders


def _run(task: Task, method: Method, setting: Knowledge, seed: int) -> tuple[Trial, Trial]:
    """The base model's trial and the method's."""
    start = time.perf_counter()
    result = run_repair(task, method, seeded(seed).spawn(2)[1], shift_as_fallback=False)
    seconds = time.perf_counter() - start
    is_labelled = task.rows.has_any_attribute
    fitting, selection = (
        _labels_seen(result.seen[stage], int(is_labelled[result.rows[stage]].sum()))
        for stage in ("fitting", "selection")
    )
    before, after = result.before, result.after
    assert before is not None and after is not None  # compare refuses data with no test rows
    is_kept = result.selection.chosen.source == "original"

    def trial(name: str, knowledge: Knowledge, audit: AuditRecord, *about: Any) -> Trial:
        figures = audit.worst_group_value, audit.worst_group_accuracy, audit.accuracy
        limited = {each.rate.replace(" ", "_"): each.figure for each in audit.limits}
        return Trial(name, knowledge, seed, audit.goal, *figures, limited, *about)

    return (
        trial(BASE_MODEL, "none", before),
        trial(result.method, setting, after, seconds, fitting, selection, is_kept),
    )


def _labels_seen(seen: Seen, labelled_rows: int) -> str:
    classes = f"classes of {sum(seen.rows.values()):,} rows"
    if not seen.attributes:
        return classes
    return f"{classes}; {', '.join(seen.attributes)} of {labelled_rows:,}"


def _key(method: Method) -> str:
    """Of its options in full. A user's own method is always run again: its code may change."""
    if type(method) not in METHODS.values():
        return uuid.uuid4().hex
    options = {name: _key(v) if isinstance(v, Method) else v for name, v in vars(method).items()}
    return digest(name_of(method), options)


def _digest(task: Task) -> str:
    """Of all that a trial reads: every held-out and test row, the groups and the split."""
    rows, split = task.rows, task.split
    about = version("worstgroup"), rows.grouping, rows.goal, task.rule.stored_threshold
    columns = vars(rows.label_column), *({name: vars(c)} for name, c in rows.attributes.items())
    blocks = task.map_blocks(_block_digest, np.union1d(split.held_out, split.test))
    return digest(about, rows.positive, *columns, rows.subjects, rows.weights, *split, *blocks)[:16]


def _block_digest(features: Floats, logits: Floats, _: Ints) -> str:
    return digest(features, logits)


@dataclass(frozen=True)
class KnowledgeSettings:
    """Under 'few', `labelled` rows keep their attributes. Under 'partial', `known` are kept."""

    names: tuple[Knowledge, ...]
    labelled: int
    known: tuple[str, ...]

    @classmethod
    def of(cls, knowledge: Any, labelled: int | None, known: Any) -> "KnowledgeSettings":
        names, kept = as_list(knowledge), tuple(as_list(known))
        if not names:
            raise InputError("knowledge is empty. Name a setting, such as 'none' or 'complete'.")
        for name in names:
            require_choice("knowledge setting", name, get_args(Knowledge))
        if ("partial" in names) != bool(kept):
            raise InputError(
                "The knowledge 'partial' and the known attributes go together. Give both or "
                "neither."
            )
        if labelled is not None:
            if "few" not in names:
                raise InputError(
                    "labelled has no effect without the knowledge 'few'. Leave it out."
                )
            check_option("labelled", labelled, Count)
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
