"""Rescale MARLA's features, but only if one column's units would dominate its basis."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from worstgroup.core.rows import Result, Rows, RowStream
from worstgroup.core.types import Floats
from worstgroup.methods.contract import Candidates, Fitted, Job
from worstgroup.methods.fitting.cross_fit import column_units

_MOST_SHARE = 0.8  # of the variance: past it, nearly every rank that is searched is 1


def in_even_units(search: Callable[[Job], Iterator[Candidates]], job: Job) -> Iterator[Candidates]:
    """The candidates of a search on rescaled features, as corrections to the given ones."""
    units = column_units(job.rows.features, _MOST_SHARE)
    if units.max() <= 1:
        return search(job)

    def stream(with_val: bool) -> tuple[RowStream, Floats]:
        assert job.stream is not None
        blocks, sizes = job.stream(with_val)
        return lambda function: blocks(partial(_on_scaled, function, units)), sizes

    scaled = replace(job, rows=_scaled(job.rows, units), stream=job.stream and stream)
    return (replace(each, build=partial(_build, each, units)) for each in search(scaled))


def _scaled(rows: Rows, units: Floats) -> Rows:
    return replace(rows, features=rows.features / units)


def _on_scaled(function: Callable[[Rows], Result], units: Floats, block: Rows) -> Result:
    return function(_scaled(block, units))


def _build(batch: Candidates, units: Floats, index: int) -> Fitted:
    fitted = batch.build(index)
    correction = replace(fitted.linear, weight=fitted.linear.weight / units)
    return replace(fitted, correction=correction)
