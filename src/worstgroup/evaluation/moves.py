"""What a repair changed for whom, and whether it did so by a proxy of an attribute."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from worstgroup.core.groups import Groups
from worstgroup.core.rows import Rows
from worstgroup.core.types import Floats, Ints, Value

_MOST_LINES, _MOST_VALUES, _FEWEST_ROWS = 2000, 12, 100
_CLOSE = 0.3  # the share of an attribute's variance that a close proxy explains
_LEANS = 0.1  # the least share of the correction's variation that counts as leaning on a column


@dataclass(frozen=True)
class Move:
    """How many of a group's `size` test rows `gained` the `decision`, and how many `lost` it.

    A gain is right if the decision is the row's label, and a loss is right if it is not.
    """

    group: str
    decision: Value
    size: int
    gained: int
    gained_rightly: int
    lost: int
    lost_rightly: int


@dataclass(frozen=True)
class ProxyUse:
    """A `column` that the correction uses, and the share of an `attribute` that it `explains`.

    With no column, that is true of the correction as a whole.
    """

    attribute: str
    column: str | None
    explains: float


def moves(rows: Rows, before: Ints, after: Ints) -> Iterator[Move]:
    """For each attribute group, and all rows. Of two classes, only the positive one is listed."""
    groups, is_changed = rows.everyone, before != after
    if rows.attributes and rows.subsample is None and rows.proxy is None:  # or else none is a count
        own = replace(rows.grouping, by_class=False).form(rows.label_column, rows.attributes)
        groups = Groups.union([own.select(own.sizes > 0), groups])
    codes = np.unique([before[is_changed], after[is_changed]])
    codes = np.array([rows.positive]) if rows.n_classes == 2 and len(codes) else codes[codes >= 0]
    for code in codes[: max(_MOST_LINES // len(groups), 1)].tolist():
        gained, lost, is_true = (
            is_changed & (after == code),
            is_changed & (before == code),
            rows.labels == code,
        )
        counts = groups.membership @ np.column_stack(
            [gained, gained & is_true, lost, lost & ~is_true]
        )
        for key, size, line in zip(
            groups.keys, groups.sizes, counts.astype(int).tolist(), strict=True
        ):
            yield Move(key.name, rows.classes[code], int(size), *line)


def proxy_uses(
    rows: Rows, features: Floats, weight: Floats, columns: Mapping[str, slice]
) -> Iterator[ProxyUse]:
    """`columns` are a table's, each with its place among the features. Embeddings have none."""
    weight = weight - weight.mean(axis=0)
    parts = {name: features[:, own] @ weight[:, own].T for name, own in columns.items()}
    spreads = {name: float(np.sqrt(part.var(axis=0).sum())) for name, part in parts.items()}
    heavy = [name for name in parts if spreads[name] > _LEANS * sum(spreads.values())]
    for attribute, column in rows.attributes.items():
        if np.count_nonzero(known := column.known) < _FEWEST_ROWS:
            continue
        flags = column.codes[known, None] == np.argsort(-column.counts())[:_MOST_VALUES]
        found = [
            ProxyUse(attribute, n, _explained(flags, features[known][:, columns[n]])) for n in heavy
        ]
        if not any(each.explains >= _CLOSE for each in found):
            found = [ProxyUse(attribute, None, _explained(flags, (features @ weight.T)[known]))]
        yield from (each for each in found if each.explains >= _CLOSE)


def _explained(flags: np.ndarray, terms: Floats) -> float:
    """The adjusted R² of the best linear guess, for the value that is best guessed."""
    flags, terms = (each - each.mean(axis=0) for each in (flags * 1.0, terms.astype(float)))
    slopes, _, rank, _ = np.linalg.lstsq(terms, flags, rcond=1e-6)
    left, whole = ((each**2).sum(axis=0) for each in (flags - terms @ slopes, flags))
    shares = left[whole > 10] / whole[whole > 10] * len(flags) / max(len(flags) - rank - 1, 1)
    return float(1 - shares.min(initial=1))
