"""One trial of a comparison, and the key by which a finished one is known again."""

import time
import uuid
from importlib.metadata import version
from typing import Any

import numpy as np

from worstgroup.core.splits import seeded
from worstgroup.core.types import (
    Floats,
    Ints,
)
from worstgroup.evaluation.audit import AuditRecord
from worstgroup.jobs.repair.job import run_repair
from worstgroup.jobs.repair.prepare import Task
from worstgroup.methods.contract import Method
from worstgroup.methods.registry import METHODS, name_of
from worstgroup.results.compare import BASE_MODEL, Trial
from worstgroup.results.repair_record import Knowledge, Seen
from worstgroup.storage.digest import digest


def run_trial(task: Task, method: Method, setting: Knowledge, seed: int) -> tuple[Trial, Trial]:
    """The base model's trial and the method's."""
    start = time.perf_counter()
    result = run_repair(task, method, seeded(seed).spawn(2)[1], stands_alone=True)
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


def method_key(method: Method) -> str:
    """Of its options in full. A user's own method is always run again: its code may change."""
    if type(method) not in METHODS.values():
        return uuid.uuid4().hex
    options = {
        name: method_key(v) if isinstance(v, Method) else v for name, v in vars(method).items()
    }
    return digest(name_of(method), options)


def task_digest(task: Task) -> str:
    """Of all that a trial reads: every held-out and test row, the groups and the split."""
    rows, split = task.rows, task.split
    about = version("worstgroup"), rows.grouping, rows.goal, task.rule.stored_threshold
    columns = vars(rows.label_column), *({name: vars(c)} for name, c in rows.attributes.items())
    blocks = task.map_blocks(_block_digest, np.union1d(split.held_out, split.test))
    return digest(about, rows.positive, *columns, rows.subjects, rows.weights, *split, *blocks)[:16]


def _block_digest(features: Floats, logits: Floats, _: Ints) -> str:
    return digest(features, logits)
