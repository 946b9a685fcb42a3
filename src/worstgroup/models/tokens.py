"""The likeliest tokens and their log-probabilities, as APIs give them, read as class scores."""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice
from typing import Any

import narwhals as nw
import numpy as np

from worstgroup.core.columns import Column, find_values
from worstgroup.core.errors import InputError, listing
from worstgroup.core.types import Floats, Value
from worstgroup.inputs.arrays import as_frame
from worstgroup.inputs.tables.nested import parsed, plain_cells
from worstgroup.models.classes import stated_classes
from worstgroup.models.scores import NO_ANSWER, SMALLEST_PROBABILITY

_ROUNDING, _LOOKED_AT = 1e-3, 100
_SPACE_MARKS = "▁Ġ"  # as SentencePiece and byte-level tokenizers write a space


def holds_tokens(given: Any) -> bool:
    """Whether any of the first cells lists tokens with their log-probabilities."""
    return any(_top(cell) for cell in islice(filter(_is_filled, _cells(given)), _LOOKED_AT))


def token_classes(given: Any, labels: Column, stated: Any) -> tuple[Value, ...]:
    """The classes, each of which some token must spell."""
    classes = labels.values if stated is None else stated_classes(labels, stated)
    tokens = {token for cell in _cells(given) for token in _top(cell) or ()}
    spelled = set(find_values(list(map(_word, tokens)), classes))
    if lacking := [value for code, value in enumerate(classes) if code not in spelled]:
        raise InputError(
            f"No token spells the class {listing(lacking)}, so it has no log-probability. Spell "
            "the labels as the judge answers, in one token each, or pass its answers as "
            "predictions= (--predictions)."
        )
    return classes


def token_scores(given: Any, classes: tuple[Value, ...]) -> Floats:
    """Rows × classes. A row whose likeliest token is not a class has no answer."""
    place = cache(lambda token: find_values([_word(token)], classes)[0])
    rows = []
    for number, cell in enumerate(_cells(given)):
        if (top := _top(cell)) is None:
            raise InputError(
                f"Row {number} of the scores (counting from 0) holds no log-probabilities. Pass a "
                "list of records with a token and a logprob, or a mapping from token to logprob."
            )
        rows.append(row := np.full(len(classes), NO_ANSWER))
        if top and place(max(top, key=top.__getitem__)) >= 0:
            row[:] = -np.inf
            for token in (token for token in top if place(token) >= 0):
                row[place(token)] = np.logaddexp(row[place(token)], top[token])
            row[np.isneginf(row)] = _unlisted(top)
    return np.array(rows).reshape(-1, len(classes))


def _unlisted(top: dict[str, float]) -> float:
    """Half the most that a token can have and not be listed."""
    rest = max(1 - sum(map(math.exp, top.values())), SMALLEST_PROBABILITY)
    return min(math.log(rest), *top.values()) - math.log(2)


def _top(cell: Any) -> dict[str, float] | None:
    """The first token's rivals. Empty for a missing cell, and None for a cell of any other kind."""
    if not _is_filled(cell):
        return {}
    cell = _plain(cell)
    if isinstance(cell, list | tuple) and cell:
        records = list(map(_plain, cell))
        if not all(isinstance(record, Mapping) for record in records):
            return None
        if "top_logprobs" in records[0] or "logprob" not in records[0]:  # one for each position
            return _top(records[0])
        pairs = [(record.get("token"), record.get("logprob")) for record in records]
    elif not isinstance(cell, Mapping):
        return {} if isinstance(cell, list) else None
    elif "token" in cell and "logprob" in cell:
        rivals = parsed(cell.get("top_logprobs"))
        return _top(rivals or {cell["token"]: cell["logprob"]})
    else:  # in a frame, each row has the tokens of all rows, with nulls
        pairs = [(token, value) for token, value in cell.items() if value is not None]
    top: dict[str, float] = {}
    for token, value in pairs:
        if isinstance(value, bool) or not isinstance(value, int | float) or not value <= _ROUNDING:
            return None
        # An API may print two tokens alike, and gives -9999 for a very unlikely one.
        top[str(token)] = np.logaddexp(top.get(str(token), -np.inf), max(value, NO_ANSWER))
    return top


def _cells(given: Any) -> Iterator[Any]:
    """Of one column. A matrix or a column of numbers has none."""
    if (frame := as_frame(given)) is not None:
        given = next(frame.iter_columns()).to_native() if frame.shape[1] == 1 else []
    series = nw.from_native(given, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        for start in () if series.dtype.is_numeric() else range(0, len(series), _LOOKED_AT):
            yield from plain_cells(series[start : start + _LOOKED_AT])
    elif isinstance(given, list | tuple) or getattr(given, "dtype", None) == np.dtype(object):
        yield from given


def _is_filled(cell: Any) -> bool:
    return cell is not None and not (isinstance(cell, float) and math.isnan(cell))


def _plain(cell: Any) -> Any:
    """The clients of APIs give pydantic models."""
    return cell.model_dump() if hasattr(cell, "model_dump") else parsed(cell)


def _word(token: str) -> str:
    return token.lstrip(_SPACE_MARKS)
