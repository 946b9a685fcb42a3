"""Judging by an attribute that is known as probabilities: its estimators, and their range."""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np

from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note
from worstgroup.core.proxy import FEWEST_KNOWN, ProxyColumn
from worstgroup.core.rows import Rows
from worstgroup.core.types import Ints
from worstgroup.evaluation.audit import Audit, AuditRecord, GroupResult, LimitCheck
from worstgroup.evaluation.gaps import FourFifths, Gap

Record = TypeVar("Record")

ASSUMPTION = (
    "The range contains the true figure only if the probabilities are calibrated, and if the "
    "attribute and what the proxy reads, such as the neighbourhood, move each figure in the same "
    "direction."
)
_UNLIKELY = 5  # standard errors

# Each field that holds a range, with the figure that it is of.
_RANGES: dict[type, dict[str, str]] = {
    AuditRecord: {"worst_group_range": "worst_group_value"},
    GroupResult: {"range": "value"},
    LimitCheck: {"range": "figure"},
    Gap: {"range": "figure", "difference_range": "difference", "ratio_range": "ratio"},
    FourFifths: {"range": "ratio"},
}
_BOUNDS = {"difference_range": (-1.0, 1.0), "ratio_range": (0.0, np.inf)}


def calibrated(rows: Rows) -> Rows:
    """With a proxy's groups at the sizes that its true values show, whichever model is judged."""
    return rows if rows.proxy is None else rows.with_proxy(rows.proxy.refitted(rows.subjects))


def estimated(rows: Rows, *decisions: Ints) -> Rows:
    """For the models that make these decisions, which matters to a sample of attributes alone."""
    if rows.subsample is not None:
        if rows.n_classes > 2:  # a cell for each wrong class would leave many with no answer
            decisions = tuple(1 * (each == rows.labels) for each in decisions)
        return replace(rows, subsample=rows.subsample.given(*decisions))
    if rows.proxy is None or rows.proxy.sample is None:
        return rows
    _require_random(column := rows.proxy.given(*decisions), rows)
    return rows.with_proxy(replace(column, estimates=column.refitted(rows.subjects).unbiased()))


def over_estimators(rows: Rows, measure: Callable[[Rows], Record]) -> Record:
    """With no true values, figures lie midway between the estimators, and intervals span both."""
    if (column := rows.proxy) is None or column.sample is not None:
        return measure(rows)
    present = column.probabilities[:, column.counts() > 0]
    if np.linalg.matrix_rank(present.T @ present, rtol=1e-9) < present.shape[1]:
        raise InputError(
            f"The probabilities of {rows.proxy_name} do not tell its values apart: some are in the "
            "same proportion in every row. Join those columns, or give true values with known= "
            "(--proxy-known)."
        )
    ends = column.probabilities, column.regression(rows.shares)
    columns = (replace(column, estimates=each) for each in ((ends[0] + ends[1]) / 2, *ends))
    spanned: Record = _spanning(*(measure(rows.with_proxy(each)) for each in columns))
    return spanned


def no_surer_than(original: AuditRecord, repaired: Audit) -> Audit:
    """A repair that levels what a proxy reads shrinks a range, whatever gap the proxy cannot see.

    So the assumption is made of the original and of the change, and the ranges of those add up.
    """
    if not original.has_ranges:
        return repaired
    scale, parts = repaired.goal.measure.scale, {}
    for name in ("groups", "other_rows", "limits", "gaps", "other_gaps", "four_fifths"):
        if len(old := getattr(original, name)) == len(new := getattr(repaired, name)):
            most = scale if name in ("groups", "other_rows") else 1.0
            parts[name] = tuple(_widened(*pair, most) for pair in zip(old, new, strict=True))
    widened: Audit = replace(_widened(original, repaired, scale), **parts)
    return widened


def _widened(old: Any, new: Any, most: float) -> Any:
    found = {}
    for name, figure in _ranges(new).items():
        if (before := getattr(old, name)) is None or (value := getattr(new, figure)) is None:
            continue
        own, interval = getattr(new, name) or (value, value), name.replace("range", "interval")
        more = max(before[1] - before[0] - (own[1] - own[0]), 0)
        least, top = _BOUNDS.get(name, (0.0, most))
        for field, (low, high) in ((name, own), (interval, getattr(new, interval))):
            found[field] = max(low - more, least), None if high is None else min(high + more, top)
    return replace(new, **found)


def proxy_notes(rows: Rows) -> Iterator[Note]:
    if (column := rows.proxy) is None:
        return
    name, count = rows.proxy_name, np.count_nonzero(column.true_values.known)
    if column.sample is not None:
        yield Note(
            "proxy",
            f"The figures of {name} come from its probabilities, corrected by the true values of "
            f"{count:,} of {len(rows):,} rows, which must be a random sample. Sizes are estimates.",
        )
        return
    few = f"Only {count} judged rows have a true value, where {FEWEST_KNOWN} are needed"
    yield Note(
        "proxy-range",
        f"{few if count else 'No judged row has a true value'}, so each figure of {name} is a "
        "range between two estimators: weighting by the probabilities, and regression on them. A "
        f"single figure lies between them, and its interval spans both. {ASSUMPTION}",
    )


def _require_random(column: ProxyColumn, rows: Rows) -> None:
    """A random sample of a cell has about that cell's probabilities."""
    assert column.sample is not None
    cells, (sizes, asked) = column.sample.cells, column.sample.counts
    stands_for = (sizes / np.maximum(asked, 1))[cells]
    whose = rows.all_rows if rows.subjects is None else rows.subjects
    for value, shares in zip(column.values, column.probabilities.T, strict=True):
        centred = shares - (np.bincount(cells, shares) / sizes)[cells]
        excess = centred @ (stands_for * column.sample.is_asked)
        errors = np.bincount(whose, centred * np.sqrt(stands_for - 1))
        # One more row's worth, since a rare value's total is far from normal.
        if abs(excess) > _UNLIKELY * np.sqrt(errors @ errors + stands_for.mean() ** 2):
            raise InputError(
                f"The rows with a true value of {rows.proxy_name} are not a random sample: they "
                f"are far {'more' if excess > 0 else 'less'} likely to be {value!r} than the rest. "
                "Give true values for rows drawn at random, which `label` can do, or give none."
            )


def _spanning(*records: Any) -> Any:
    """The first, with ranges and intervals that hold those of them all."""
    first = records[0]
    if all(each == first for each in records):
        return first
    if isinstance(first, tuple):
        return tuple(map(_spanning, *records))
    if not is_dataclass(first) or isinstance(first, type):
        return first
    found = {}
    for field in fields(first):
        parts = [getattr(each, field.name) for each in records]
        found[field.name] = _hull(parts) if field.name.endswith("interval") else _spanning(*parts)
    for name, figure in _ranges(first).items():
        figures = [f for each in records if (f := getattr(each, figure)) is not None]
        if figures and max(figures) > min(figures) + 1e-9:
            found[name] = min(figures), max(figures)
    return replace(first, **found)


def _ranges(record: Any) -> dict[str, str]:
    return next((own for kind, own in _RANGES.items() if isinstance(record, kind)), {})


def _hull(intervals: list[Any]) -> tuple[float, float | None] | None:
    """An interval may be None, as may an upper end that has no bound."""
    if None in intervals:
        return None
    lows, highs = zip(*intervals, strict=True)
    return min(lows), None if None in highs else max(highs)
