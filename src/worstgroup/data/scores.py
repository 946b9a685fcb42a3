"""Class scores: tell probabilities from logits, and work out which class each column is."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from worstgroup.core.columns import Column
from worstgroup.core.errors import InputError, listing, require_choice
from worstgroup.core.limits import MAX_CLASSES, require_at_most
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.data.inputs import as_frame, as_labels, as_numbers, loose_key

ScoreKind: TypeAlias = Literal["logits", "probabilities"]

# A probability of exactly 0 would give an infinite loss, and so an infinite weight.
_SMALLEST_PROBABILITY = 1e-7


def as_scores(data: Any, name: str) -> Floats:
    """rows × classes, or rows × 1 for the second of two classes."""
    scores = as_numbers(data, name)
    scores = scores[:, None] if scores.ndim == 1 else scores
    if scores.ndim != 2 or scores.shape[1] == 0:
        raise InputError(f"{name} must be rows × classes, but its shape is {scores.shape}.")
    unusable = np.isnan(scores) | np.isposinf(scores)
    if unusable.any():
        row = int(np.flatnonzero(unusable.any(axis=1))[0])
        raise InputError(
            f"{name} is blank or infinite in row {row} (counting from 0). Fill in or drop that row."
        )
    return scores


def are_probabilities(scores: Floats) -> bool:
    in_range = scores.min() >= 0 and scores.max() <= 1 + 1e-6
    return bool(in_range and (scores.shape[1] == 1 or _rows_sum_to(scores, 1)))


def detect_kind(scores: Floats, stated: str | None = None) -> ScoreKind:
    if stated is not None:
        require_choice("score kind", stated, get_args(ScoreKind))
        return "logits" if stated == "logits" else "probabilities"
    if scores.min() >= 0 and scores.max() > 1 and _rows_sum_to(scores, 100):
        raise InputError("The scores look like percentages. Divide them by 100.")
    if are_probabilities(scores):
        return "probabilities"
    if scores.min() < 0 or (scores.shape[1] > 1 and scores.max() > 1):
        return "logits"
    raise InputError(
        "The scores are never negative, but they are not probabilities that sum to 1 either. Say "
        "which they are: score_kind='logits' or 'probabilities' (--score-kind on the command line)."
    )


def to_logits(scores: Floats, kind: ScoreKind) -> Floats:
    """Finite logits, rows × classes."""
    if kind == "probabilities":
        if scores.min() < 0 or scores.max() > 1 + 1e-6:
            raise InputError(
                f"Expected probabilities, but the scores run from {scores.min():.3g} to "
                f"{scores.max():.3g}. Pass the same kind of score throughout."
            )
        both = np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores
        return np.log(np.maximum(both, _SMALLEST_PROBABILITY))
    logits = np.hstack([-scores, scores]) / 2 if scores.shape[1] == 1 else scores
    if np.isfinite(logits).all():
        return logits
    # Minus infinity is the log of a probability of 0.
    best = logits.max(axis=1, keepdims=True)
    if not np.isfinite(best).all():
        raise InputError("Some rows have no finite best score. Pass probabilities instead.")
    return np.where(np.isfinite(logits), logits, best + np.log(_SMALLEST_PROBABILITY))


def model_classes(
    labels: Column, n_columns: int, stated: Any = None, scores: Any = None
) -> tuple[Value, ...]:
    """The class of each score column: as stated, as the columns are named, or sorted."""
    n_classes = max(n_columns, 2)
    require_at_most(n_classes, MAX_CLASSES, "score columns", "Check that each is one class.")
    if stated is not None:
        return stated_classes(labels, stated, n_classes)
    frame = as_frame(scores)
    if frame is not None and (named := classes_named_by(frame.columns, labels.values)):
        return named
    if len(labels.values) == n_classes:
        return labels.values
    if all(type(value) is int and 0 <= value < n_classes for value in labels.values):
        return tuple(range(n_classes))
    raise InputError(
        f"The model scores {n_classes} classes, but the labels hold {len(labels.values)}: "
        f"{listing(labels.values)}. State the model's classes in the order of its scores, with "
        "classes=[...] in Python or --classes on the command line."
    )


def stated_classes(labels: Column, stated: Any, n_classes: int | None = None) -> tuple[Value, ...]:
    """The stated classes, spelled as the labels spell them."""
    column = as_labels(stated, "classes")
    if len(column.values) != len(column) or n_classes not in (None, len(column)):
        raise InputError(
            f"classes must name each of the model's {n_classes or len(column)} classes once, but "
            f"it is {listing(column.to_list())}."
        )
    exact = {value: value for value in labels.values}
    loose = {loose_key(value): value for value in labels.values}
    given = [column.values[code] for code in column.codes]
    return tuple(exact.get(value, loose.get(loose_key(value), value)) for value in given)


def classes_named_by(names: Sequence[Any], classes: tuple[Value, ...]) -> tuple[Value, ...] | None:
    """The class order that column names such as p_dog, p_cat give, if they give one."""

    def named(name: str) -> Value | None:
        text = "".join(c if c.isalnum() else " " for c in name.casefold())
        spellings = {
            "".join(c if c.isalnum() else " " for c in str(v).casefold()): v for v in classes
        }
        found = [word for word in spellings if f" {word} " in f" {text} "]
        return spellings[max(found, key=len)] if found else None

    if not all(isinstance(name, str) for name in names) or max(len(names), 2) != len(classes):
        return None
    order = [value for name in names if (value := named(name)) is not None]
    if len(names) == 1 and order:  # a single column scores the class that it names
        return (*(value for value in classes if value != order[0]), order[0])
    return tuple(order) if len(set(order)) == len(classes) else None


def class_order_warning(labels: Column, predicted: Ints) -> str | None:
    """Says so when another order of the score columns would explain the labels far better."""
    n_classes = len(labels.values)
    cells = np.bincount(labels.codes * np.int64(n_classes) + predicted, minlength=n_classes**2)
    confusion = cells.reshape(n_classes, n_classes)
    sizes = confusion.sum(axis=1)
    recall = confusion / np.maximum(sizes, 1)[:, None]
    own = recall.diagonal()
    # What each pair of classes would gain in recall by trading columns, less its sampling error.
    noise = 1.5 / np.sqrt(np.maximum(sizes, 1))
    gain = recall + recall.T - (own + noise)[:, None] - (own + noise)
    first, second = np.unravel_index(int(np.argmax(gain)), gain.shape)
    if gain[first, second] < 0.1:
        return None
    return (
        f"The model would do far better if the classes {labels.values[first]!r} and "
        f"{labels.values[second]!r} were swapped, so the score columns may be in another order "
        f"than {listing(labels.values)}. State their order with classes=[...] or --classes."
    )


def absent_classes_note(labels: Column) -> str | None:
    absent = [value for value, n in zip(labels.values, labels.counts(), strict=True) if n == 0]
    return f"The model has classes that these rows lack: {listing(absent)}." if absent else None


def _rows_sum_to(scores: Floats, total: float) -> bool:
    # Each column of a file may have been rounded to two decimals.
    slack = total * min(0.005 * scores.shape[1] + 1e-6, 0.1)
    return scores.shape[1] > 1 and bool(np.abs(scores.sum(axis=1) - total).max() <= slack)
