"""`compare`: methods × knowledge settings × seeds, under one protocol."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import numpy as np

from worstgroup.core.columns import UNKNOWN, Column
from worstgroup.core.errors import InputError, require_choice, warn
from worstgroup.core.groups import Grouping, GroupingKind
from worstgroup.core.types import Progress, no_progress
from worstgroup.data.attributes import Bins
from worstgroup.data.scores import ScoreKind
from worstgroup.methods.base import Method, require_grid
from worstgroup.methods.registry import METHODS, make_method, name_of
from worstgroup.report.comparison import BASE_MODEL, Trial, labels_seen
from worstgroup.report.record import Knowledge
from worstgroup.workflow.compare_result import CompareResult, Journal
from worstgroup.workflow.prepare import ModelArguments, Task, prepare
from worstgroup.workflow.repair import run_repair, seeded

_LABELLED = 200
_DIGESTED_ROWS = 2000


def compare(
    features: Any,
    labels: Any,
    *,
    attributes: Any,
    logits: Any = None,
    head: Any = None,
    model: Any = None,
    split: Any = None,
    methods: Sequence[str | Method] | Mapping[str, str | Method] | None = None,
    knowledge: Sequence[Knowledge] = ("none", "complete"),
    seeds: int = 3,
    labelled: int | None = None,
    known: Sequence[str] = (),
    grouping: GroupingKind = "crossed",
    by_class: bool = True,
    bins: Bins | None = None,
    classes: Any = None,
    score_kind: ScoreKind | None = None,
    out: str | PathLike[str] | None = None,
    progress: Progress | None = None,
) -> CompareResult:
    """Run several methods on one data set, and judge them all on the same groups and test rows.

    Each method stands alone: it may keep the original model, but never falls back on a threshold
    shift. A method that needs attributes is left out under the knowledge 'none'.

    Parameters
    ----------
    attributes : the groups of the audit. `knowledge` says how much of them each method sees.
    methods : names or objects, or a dict that gives them titles. Default: every method.
    knowledge : any of 'none', 'partial', 'few' and 'complete'.
    seeds : how many. A seed sets the methods, the labelled rows and, if none is given, the split.
    labelled : under 'few', the held-out rows that keep their attributes. Default: 200.
    known : under 'partial', the attributes that methods see.
    out : a folder for the tables and the report. Trials already finished there are not run again.

    The other parameters are those of `repair`.
    """
    contenders = _contenders(methods)
    settings = _settings(knowledge, labelled, known)
    require_grid("seeds", [seeds], 1, whole=True)
    pairs = [
        (title, method, setting)
        for setting in settings
        for title, method in contenders.items()
        if setting != "none" or method.supervision != "groups"
    ]
    if not pairs:
        raise InputError(
            "These methods need attributes. Add a knowledge setting other than 'none'."
        )
    journal, trials = Journal.open(None if out is None else Path(out)), []
    base = ModelArguments(logits, head, model, classes, score_kind)
    for seed in range(seeds):
        task = prepare(
            features, labels, base, attributes=attributes, audit_attributes=None, split=split,
            grouping=Grouping(grouping, by_class), bins=bins, rng=seeded(seed).spawn(1)[0],
        )  # fmt: skip
        if not task.attributes or not len(task.split.test):
            raise InputError("A comparison needs attributes and test rows to judge on. Pass both.")
        views = {s: _as_known(task, s, seed, labelled or _LABELLED, known) for s in settings}
        data = _digest(task)
        for done, (title, method, setting) in enumerate(pairs):
            (progress or no_progress)(
                f"{title}, {setting}", seed * len(pairs) + done, seeds * len(pairs)
            )
            detail = {"few": labelled or _LABELLED, "partial": tuple(known)}.get(setting)
            key = f"{data} {seed} {setting} {detail} {method!r}"
            if key not in journal.trials:
                before, after = _run(views[setting], method, setting, seed)
                journal.add(f"{data} {seed}", before)
                journal.add(key, after)
            if done == 0:
                trials.append(journal.trials[f"{data} {seed}"])
            trials.append(replace(journal.trials[key], method=title))
    journal.publish(result := CompareResult(tuple(trials)))
    return result


def _contenders(
    methods: Sequence[str | Method] | Mapping[str, str | Method] | None,
) -> dict[str, Method]:
    if isinstance(methods, Mapping):
        return {str(title): make_method(method) for title, method in methods.items()}
    listed = (
        list(METHODS) if methods is None else [methods] if isinstance(methods, str) else methods
    )
    named = {name_of(method): method for method in map(make_method, listed)}
    if len(named) < len(listed):
        raise InputError("A method is listed twice. Pass a dict that gives each its own title.")
    return named


def _settings(
    knowledge: Sequence[Knowledge], labelled: int | None, known: Sequence[str]
) -> list[Knowledge]:
    settings: list[Any] = (
        [knowledge] if isinstance(knowledge, str) else list(dict.fromkeys(knowledge))
    )
    for setting in settings:
        require_choice("knowledge setting", setting, get_args(Knowledge))
    if ("partial" in settings) != bool(known):
        raise InputError(
            "The knowledge 'partial' and the known attributes go together. Give both or neither."
        )
    if labelled is not None and "few" not in settings:
        raise InputError("labelled has no effect without the knowledge 'few'. Leave it out.")
    require_grid("labelled", labelled, 1, whole=True)
    return settings


def _as_known(
    task: Task, setting: Knowledge, seed: int, labelled: int, known: Sequence[str]
) -> Task:
    """The task with the attributes that this setting hides taken away from the methods."""
    if setting == "few":
        rows = seeded(seed).spawn(3)[2].permutation(task.split.held_out)
        rows = rows[np.argsort(task.labels.codes[rows], kind="stable")]
        classes = task.labels.codes[rows]
        # The first of each class, then the second of each, and so on.
        turn = np.arange(len(rows)) - np.searchsorted(classes, classes)
        is_kept = (
            np.bincount(
                rows[np.argsort(turn, kind="stable")[:labelled]], minlength=len(task.labels)
            )
            > 0
        )
        few = {
            n: Column(c.values, np.where(is_kept, c.codes, UNKNOWN))
            for n, c in task.attributes.items()
        }
        return replace(task, attributes=few)
    names = {"none": (), "partial": [known] if isinstance(known, str) else known}.get(
        setting, task.attributes
    )
    for name in names:
        require_choice("attribute", name, task.attributes)
    return replace(task, attributes={name: task.attributes[name] for name in names})


def _run(task: Task, method: Method, setting: Knowledge, seed: int) -> tuple[Trial, Trial]:
    """The base model's trial and the method's."""
    start = time.perf_counter()
    result = run_repair(task, method, seeded(seed).spawn(2)[1], shift_as_fallback=False)
    seconds = time.perf_counter() - start
    for message in result.warnings:
        warn(message)
    is_labelled = np.any(
        [np.zeros(len(task.labels), bool), *(c.known for c in task.attributes.values())], axis=0
    )
    fitting, selection = (
        labels_seen(result.seen[stage], int(is_labelled[result.rows[stage]].sum()))
        for stage in ("fitting", "selection")
    )
    before, after = result.before, result.after
    assert before is not None and after is not None  # compare refuses data with no test rows
    is_kept = result.selection.chosen.source == "original"
    return (
        Trial(
            BASE_MODEL, "none", seed, before.worst_group_accuracy, before.accuracy, 0, "", "", True
        ),
        Trial(
            result.method,
            setting,
            seed,
            after.worst_group_accuracy,
            after.accuracy,
            seconds,
            fitting,
            selection,
            is_kept,
        ),
    )


def _digest(task: Task) -> str:
    """Of the labels, groups and split, and of features and logits from rows throughout the data."""
    rows = np.sort(np.concatenate([task.split.held_out, task.split.test]))
    arrays = [
        *task.base.read(task.inputs.take(rows[:: -(-len(rows) // _DIGESTED_ROWS)])),
        *vars(task.split).values(),
        *(column.codes for column in [task.labels, *task.attributes.values()]),
    ]
    digest = hashlib.sha256(
        f"{version('worstgroup')} {task.grouping} {list(task.attributes)}".encode()
    )
    for array in arrays:
        digest.update(array.tobytes() + b"|")
    return digest.hexdigest()[:16]
