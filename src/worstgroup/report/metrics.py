"""A result's figures under flat names, for a tracker such as MLflow."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from worstgroup.evaluation.audit import AuditRecord
from worstgroup.evaluation.comparison import Comparison
from worstgroup.evaluation.identity_aucs import AUC_HEADINGS
from worstgroup.evaluation.score_metrics import SCORE_HEADINGS

Metrics: TypeAlias = Iterable[tuple[str, "float | Metrics | None"]]
"""Names, each with a figure or with the metrics beneath it. A name may be any text."""

_LONGEST = 48  # characters: four of users' names then fit in MLflow's 250


def flat_metrics(metrics: Metrics, prefix: str = "") -> dict[str, float]:
    """The finite figures, by their paths."""
    flat: dict[str, float] = {}
    seen: Counter[str] = Counter()
    for name, value in metrics:
        seen[name] += 1  # two groups can have the same name
        path = prefix + _plain(name) + (f".{seen[name]}" if seen[name] > 1 else "")
        if isinstance(value, Iterable):
            flat |= flat_metrics(value, f"{path}/")
        elif value is not None and math.isfinite(value):
            flat[path] = float(value)
    return flat


def _plain(name: str) -> str:
    """A name that had to change ends in its digest, so it depends on no other and meets none.

    Some of MLflow's stores ignore letter case, and one makes a file of each name.
    """
    words = "_".join(re.findall(r"\w+", name.casefold()))[:_LONGEST]
    if words == name and name.isascii() and name:
        return name
    return f"{words}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"


def with_interval(
    name: str, figure: float | None, interval: Iterable[float | None] | None
) -> Metrics:
    ends = zip((f"{name}_low", f"{name}_high"), interval or (), strict=False)
    return [] if figure is None else [(name, figure), *ends]


def audit_metrics(audit: AuditRecord) -> Metrics:
    metric = audit.goal.metric
    if audit.has_labels:
        yield "rows", audit.size
        yield from with_interval("accuracy", audit.accuracy, audit.accuracy_interval)
        worst = audit.worst_group_value, audit.worst_group_interval
        yield from with_interval(f"worst_group_{metric}", *worst)
        yield f"group_balanced_{metric}", audit.group_balanced_value
    yield "alert_rate", audit.alert_rate
    yield "invalid_answers", audit.invalid_answers
    for overall in audit.score_metrics[:1]:
        yield from ((name, getattr(overall, name)) for name in SCORE_HEADINGS)
    yield "limits", ((check.rate.replace(" ", "_"), check.figure) for check in audit.limits)
    yield "four_fifths", ((each.attribute, each.ratio) for each in audit.four_fifths)
    yield "groups", _groups(audit)
    yield "gaps", ((f"{g.metric} {g.name}", g.difference) for g in audit.gaps if not g.set_aside)
    for kind in AUC_HEADINGS:
        yield f"{kind}_auc", [(each.name, getattr(each, kind)) for each in audit.aucs]
    if audit.against and audit.change:
        yield "earlier", audit_metrics(audit.against)
        yield "change", change_metrics(audit.change, metric)


def change_metrics(change: Comparison, metric: str) -> Metrics:
    named = {f"worst_group_{metric}": change.worst_group, "accuracy": change.accuracy}
    for name, each in (named | {"selection_ratio": change.ratio}).items():
        yield from with_interval(name, each.difference, each.interval) if each else ()


def _groups(audit: AuditRecord) -> Iterator[tuple[str, Metrics]]:
    for group in audit.counted_groups:
        figure = with_interval(audit.goal.metric, group.value, group.interval)
        yield group.name, [*figure, ("rows", group.size)]
