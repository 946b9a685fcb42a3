"""`compare`: methods × knowledge settings × seeds, under one protocol."""

import inspect
import pickle
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.groups import Grouping, GroupingKind
from worstgroup.core.options import require_count
from worstgroup.core.splits import seeded
from worstgroup.core.types import Floats, Ints, Progress, Value, no_progress
from worstgroup.data.validation.attributes import Bins
from worstgroup.methods.contract import Method
from worstgroup.methods.registry import METHODS, make_method, name_of
from worstgroup.models.scores import ScoreKind
from worstgroup.models.settle import ModelArguments
from worstgroup.report.comparison import BASE_MODEL, Trial, labels_seen
from worstgroup.report.record import Knowledge
from worstgroup.workflow.compare.knowledge import Settings, as_list
from worstgroup.workflow.compare.result import CompareResult, Journal
from worstgroup.workflow.repair.prepare import Task, prepare
from worstgroup.workflow.repair.repair import run_repair

_STABLE_MODULES = ("worstgroup.", "abc", "builtins")  # the release number stands for these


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
    threshold: float | None = None,
    positive: Value | None = None,
    reads_attributes: bool = False,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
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
    overwrite : write to `out` even if it holds other files.

    The other parameters are those of `repair`.
    """
    contenders = _contenders(methods)
    settings = Settings.of(knowledge, labelled, known)
    require_count("seeds", seeds)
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
    journal, trials = Journal.open(None if out is None else Path(out), overwrite=overwrite), []
    base = ModelArguments(
        logits, head, model, classes, score_kind, threshold, positive, reads_attributes
    )
    progress = progress or no_progress
    for seed in range(seeds):
        task = prepare(
            features, labels, base, Grouping(grouping, by_class), seeded(seed).spawn(1)[0],
            attributes=attributes, split=split, bins=bins,
        )  # fmt: skip
        if not task.rows.attributes or not len(task.split.test):
            raise InputError("A comparison needs attributes and test rows to judge on. Pass both.")
        views = {s: settings.view(task, s, seeded(seed).spawn(3)[2]) for s in settings.names}
        data = "" if out is None else _digest(task)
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
    journal.publish(result := CompareResult(tuple(trials)))
    return result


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
        labels_seen(result.seen[stage], int(is_labelled[result.rows[stage]].sum()))
        for stage in ("fitting", "selection")
    )
    before, after = result.before, result.after
    assert before is not None and after is not None  # compare refuses data with no test rows
    base = Trial(
        BASE_MODEL, "none", seed, before.worst_group_accuracy, before.accuracy,
        seconds=0, fitting_saw="", selection_saw="", kept_original=True,
    )  # fmt: skip
    return base, Trial(
        result.method, setting, seed, after.worst_group_accuracy, after.accuracy,
        seconds, fitting, selection, kept_original=result.selection.chosen.source == "original",
    )  # fmt: skip


def _key(method: Method) -> str:
    """Of its options in full, and its code: `repr` cuts arrays short and shows no edit."""
    if any(map(callable, vars(method).values())):
        return uuid.uuid4().hex  # a function is pickled by its name alone
    classes = [c for c in type(method).__mro__ if not c.__module__.startswith(_STABLE_MODULES)]
    try:
        return str(joblib.hash((method, [inspect.getsource(c) for c in classes])))
    except (OSError, TypeError, pickle.PicklingError):
        return uuid.uuid4().hex  # what cannot be told from its last version is run again


def _digest(task: Task) -> str:
    """Of all that a trial reads: every held-out and test row, the groups and the split."""
    rows, split = task.rows, task.split
    about = (version("worstgroup"), rows.grouping, task.model.cut, rows.subjects)
    blocks = list(task.map_blocks(_block_digest, np.union1d(split.held_out, split.test)))
    return str(joblib.hash((about, split, rows.label_column, [*rows.attributes.items()], blocks)))[
        :16
    ]


def _block_digest(features: Floats, logits: Floats, _: Ints) -> str:
    return str(joblib.hash((features, logits)))
