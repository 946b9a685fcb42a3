"""Evidence that allows for the number of labels, some of which would stand out by chance."""

from collections.abc import Collection
from dataclasses import fields, replace
from typing import Any, TypeVar

from scipy import special

from worstgroup.evaluation.audit import AuditRecord, GroupResult, LimitCheck
from worstgroup.evaluation.comparison import Change, Comparison, Verdict
from worstgroup.evaluation.gaps import FourFifths, Gap
from worstgroup.evaluation.intervals import TAIL, Interval

Record = TypeVar("Record", bound=AuditRecord)

_WITH_INTERVALS = (AuditRecord, GroupResult, LimitCheck, Gap, FourFifths, Comparison)


def among(audit: Record, count: int) -> Record:
    """With intervals that hold for `count` such audits at once, by Bonferroni's rule."""
    found: Record = _widened(audit, "", count)
    return found


def holds_among(change: Comparison, count: int) -> bool:
    """Whether a gain or a loss is still clear as one of `count`."""
    aim = change.ratio or change.worst_group
    low, high = _stretched(aim.interval, count)
    return low > 0 or high < 0


def overall_verdict(verdicts: Collection[tuple[Verdict, bool]]) -> Verdict:
    """From each label's own, and whether that holds among them all."""
    if (Verdict.WORSE, True) in verdicts:
        return Verdict.WORSE
    if (Verdict.IMPROVED, True) in verdicts and (Verdict.WORSE, False) not in verdicts:
        return Verdict.IMPROVED
    is_assessed = any(verdict is not Verdict.NOT_ASSESSED for verdict, _ in verdicts)
    return Verdict.INCONCLUSIVE if is_assessed else Verdict.NOT_ASSESSED


def _widened(value: Any, name: str, count: int) -> Any:
    if isinstance(value, Change):  # its own interval rules a loss out, which needs no allowance
        return replace(
            value, joint_interval=_stretched(value.joint_interval or value.interval, count)
        )
    if name.endswith("interval") and value and None not in value:
        low, high = _stretched(value, count)
        is_share = name != "ratio_interval" and value[1] <= 1
        is_signed = name == "difference_interval"
        return low if is_signed else max(low, 0.0), min(high, 1.0) if is_share else high
    if isinstance(value, _WITH_INTERVALS):
        parts = {f.name: _widened(getattr(value, f.name), f.name, count) for f in fields(value)}
        return replace(value, **parts)
    return tuple(_widened(each, "", count) for each in value) if type(value) is tuple else value


def _stretched(interval: Interval, count: int) -> Interval:
    """As a normal interval grows when its tails are shared out."""
    growth = float(special.ndtri(TAIL / max(count, 1)) / special.ndtri(TAIL)) - 1
    low, high = interval
    return low - growth * (high - low) / 2, high + growth * (high - low) / 2
