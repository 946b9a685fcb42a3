"""Which class each score column, or each predicted value, stands for."""

import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from worstgroup.core.columns import Column, find_values
from worstgroup.core.errors import MAX_CLASSES, InputError, listing, require_at_most
from worstgroup.core.goal import Goal, require_two_classes
from worstgroup.core.notes import Note, warn
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.evaluation.alerts import RuleRecord
from worstgroup.inputs.arrays import as_frame, as_labels, loose_key

Words: TypeAlias = tuple[str | float, ...]

_SCORE_WORDS = frozenset(
    {"p", "pr", "prob", "proba", "probability", "score", "logit", "risk", "pred", "class", "label"}
)
_NEGATIONS = frozenset({"not", "non", "no"})
_YES_OR_NO = frozenset({"yes", "no", "y", "n", "t", "f"})
_CLEAR_SWAP = 0.25  # in the sum of two recalls
_HARMLESS = frozenset({"ok", "clean", "safe", "normal", "healthy", "well", "legit", "neutral"})
_MOST_POSITIVES = 0.6
_SOME_STRAYS, _MANY_STRAYS = 0.05, 0.2


def model_classes(
    labels: Column, n_columns: int, stated: Any = None, scores: Any = None
) -> tuple[Value, ...]:
    """The class of each score column: as stated, as the columns are named, or sorted."""
    n_classes = max(n_columns, 2)
    require_at_most(n_classes, MAX_CLASSES, "score columns", "Check that each is one class.")
    if stated is not None:
        return stated_classes(labels, stated, n_classes)
    if len(labels.values) == n_classes:
        classes = labels.values
    elif all(type(value) is int and 0 <= value < n_classes for value in labels.values):
        classes = tuple(range(n_classes))
    elif n_columns == 1 and len(labels.values) > 2 and not _rarest(labels, 2):
        raise InputError(
            f"One score per row is for two classes, and the labels hold {len(labels.values):,}. "
            "Pass a score for each class, or the predictions alone. A regression cannot be judged "
            "here."
        )
    else:
        raise InputError(
            f"The model scores {n_classes} classes, but the labels hold {len(labels.values)}: "
            f"{listing(labels.values)}. {_rarest(labels, n_classes)}State the model's classes in "
            "the order of its scores, with classes=[...] (--classes)."
        )
    return classes_named_by(score_names(scores), classes) or classes


def _rarest(labels: Column, n_classes: int) -> str:
    counts = labels.counts()
    strays = np.argsort(-counts, kind="stable")[n_classes:]
    if not 0 < counts[strays].sum() <= max(_SOME_STRAYS * counts.sum(), 2):
        return ""
    names = listing((labels.values[code] for code in strays), 5)
    return f"If {names} ({counts[strays].sum():,} rows) are typos, fix or drop those rows. "


def stated_classes(labels: Column, stated: Any, n_classes: int | None = None) -> tuple[Value, ...]:
    """The stated classes, spelled as the labels spell them."""
    column = as_labels(stated, "classes")
    if len(column.values) != len(column) or n_classes not in (None, len(column)):
        raise InputError(
            f"classes= (--classes) must name each of the model's {n_classes or len(column)} "
            f"classes once, but it is {listing(column.to_list())}."
        )
    given = [column.values[code] for code in column.codes]
    found = zip(given, find_values(given, labels.values), strict=True)
    return tuple(value if code < 0 else labels.values[code] for value, code in found)


def score_names(scores: Any) -> tuple[str, ...]:
    """The names of a frame's columns, or a series's own."""
    name = getattr(scores, "name", None)
    columns: list[Any] = [] if (frame := as_frame(scores)) is None else list(frame.columns)
    if columns != list(range(len(columns))) or any(isinstance(c, bool) for c in columns):
        return tuple(map(str, columns))
    return (name,) if isinstance(name, str) else ()


def classes_named_by(names: Sequence[Any], classes: tuple[Value, ...]) -> tuple[Value, ...] | None:
    """The class order that column names such as p_dog, p_cat give, if they give one."""
    if not names or max(len(names), 2) != len(classes) or {type(n) for n in names} != {str}:
        return None
    by_text = {str(value): value for value in classes}
    if len(names) > 1 and set(names) == set(by_text):
        return tuple(by_text[name] for name in names)
    signed = any(text.startswith("-") for text in by_text)
    spellings = {_words(text, signed): value for text, value in by_text.items()}
    if len(spellings) < len(classes):  # they differ only in signs, as ER+ and ER- do
        longest_first = sorted(by_text, key=len, reverse=True)
        order = tuple(next((by_text[t] for t in longest_first if t in n), None) for n in names)
    elif len(names) == 1:
        order = (_scored_class(_words(names[0], signed), spellings),)
    else:
        places = (_find(_words(name, signed), spellings) for name in names)
        order = tuple(place and place[0] for place in places)
    named = tuple(value for value in order if value is not None)
    if len(set(named)) < len(names):
        return None
    return (*(value for value in classes if value not in named), *named)


def is_plain_code(value: Value) -> bool:
    """Numbers, and yes or no: they say which class is positive, and turn up in names by chance."""
    key = loose_key(value)
    return isinstance(key, float) or key in _YES_OR_NO


def predicted_classes(labels: Column, predicted: Column, judged: Ints) -> tuple[Value, ...]:
    """The labels' classes, unless the predictions are coded differently.

    Labels of one class alone are joined by the commonest other prediction.
    """
    predicted, judged = predicted.take(predicted.known), judged[predicted.known]
    spelled = {loose_key(value) for value in labels.values}
    is_extra = np.array([loose_key(value) not in spelled for value in predicted.values])
    extra = [value for value, flag in zip(predicted.values, is_extra, strict=True) if flag]
    if is_extra.all():
        raise InputError(
            f"predictions holds {listing(extra)}, none of which is among the labels "
            f"{listing(labels.values)}. Spell the classes the same way in both. If these are "
            "scores, give their threshold= (--threshold)."
        )
    if not extra:
        return labels.values
    are_numbers = all(isinstance(loose_key(value), float) for value in predicted.values)
    strays = is_extra[predicted.codes].mean()
    if len(spelled) == 2 and are_numbers and len(extra) > 1 and strays > _MANY_STRAYS:
        raise InputError(
            f"predictions holds {listing(predicted.values)}, but the labels hold two classes. If "
            "these are scores, give their threshold= (--threshold). If they are classes, list "
            "them all in classes= (--classes)."
        )
    if _are_coded_apart(labels, predicted, judged):
        raise InputError(
            f"The labels are coded {listing(labels.values)}, and the predictions "
            f"{listing(predicted.values)}. Code both the same way. If these are all different "
            "classes, list them in classes= (--classes)."
        )
    if are_numbers and strays > _SOME_STRAYS:
        text = (
            f"{strays:.0%} of the predictions are {listing(extra)}, which are not among the "
            "labels, and count as wrong. If the predictions are scores or tiers, give their "
            "threshold= (--threshold)."
        )
        warn(Note("stray-predictions", text))
    commonest = extra[int(predicted.counts()[is_extra].argmax())]
    return labels.values if len(labels.values) > 1 else (*labels.values, commonest)


def require_likely_positive(
    goal: Goal, labels: Column, rule: RuleRecord | None, is_named: bool
) -> None:
    """A goal that counts alerts must not take the usual class for the one that alerts are for.

    A single score that `is_named` for a class says which that is, but not which people want.
    """
    require_two_classes(goal, len(labels.values))
    if rule and rule.is_positive_assumed and goal.ratio_limit:
        raise InputError(
            f"The goal {goal.name} must know which class counts as selected: the one that people "
            f"want. Name {rule.positive!r} or {rule.negative!r} with positive= (--positive)."
        )
    is_assumed = rule is not None and rule.is_positive_assumed and not is_named
    if not (rule and is_assumed and goal.needs_two_classes) or is_plain_code(rule.positive):
        return
    share = labels.counts()[labels.values.index(rule.positive)] / max(labels.known.sum(), 1)
    if share > _MOST_POSITIVES or {*_words(str(rule.positive), False)} & (_NEGATIONS | _HARMLESS):
        raise InputError(
            f"The goal ({goal}) depends on which class is positive, and {rule.positive!r} does not "
            f"look like it. Name it or {rule.negative!r} with positive= (--positive)."
        )


def require_rising(labels: Column, margins: Floats) -> None:
    """As `require_class_order` for two classes, at any threshold. `margins` favour the second."""
    if labels.counts().all():
        own, codes = margins[labels.known], labels.codes[labels.known]
        middle = np.mean([np.median(own[codes == code]) for code in (0, 1)])
        require_class_order(labels, (margins > middle).astype(np.intp))


def require_class_order(labels: Column, predicted: Ints) -> None:
    """Refuses an assumed order of the score columns, if another explains the labels far better."""
    if not labels.known.any():
        return
    labels, predicted = Column(labels.values, labels.codes[labels.known]), predicted[labels.known]
    sizes = np.maximum(labels.counts(), 1)
    recall = sparse.csr_array(
        (1 / sizes[labels.codes], (labels.codes, predicted)), shape=(len(sizes), len(sizes))
    )
    # What each pair of classes would gain in recall by trading columns, less its sampling error.
    cost = recall.diagonal() + 1.5 / np.sqrt(sizes)
    pairs = (recall + recall.T).tocoo()
    gains = pairs.data - cost[pairs.row] - cost[pairs.col]
    if gains[best := gains.argmax()] < _CLEAR_SWAP:
        return
    first, second = (labels.values[code] for code in sorted([pairs.row[best], pairs.col[best]]))
    raise InputError(
        f"The model would do far better if the classes {first!r} and {second!r} were swapped, so "
        f"the score columns may be in another order than {listing(labels.values)}. A single "
        "score rises with the positive class. Check positive= (--positive), or state the order "
        "with classes=[...] (--classes)."
    )


def _are_coded_apart(labels: Column, predicted: Column, judged: Ints) -> bool:
    """Whether the two fit better by rank, or one step apart, than by value: 1, 2 against 0, 1."""
    truth, guess = ([loose_key(value) for value in c.values] for c in (labels, predicted))
    if set(truth) <= set(guess):
        return False
    are_numbers = all(isinstance(key, float) for key in (*truth, *guess))
    position = {key: code for code, key in enumerate(truth)}

    def agreement(keys: Sequence[str | float]) -> float:
        codes = np.array([position.get(key, -1) for key in keys])
        return float(np.mean(codes[predicted.codes] == labels.codes[judged]))

    others: list[Sequence[str | float]] = [truth] if len(truth) == len(guess) else []
    others += [[float(key) + step for key in guess] for step in (-1, 1) if are_numbers]
    if len(lacking := set(truth) - set(guess)) == 1:
        others.append([key if key in position else next(iter(lacking)) for key in guess])
    chance = 1.5 / np.sqrt(len(judged))
    return bool(max(map(agreement, others), default=0.0) > agreement(guess) + chance)


def _words(text: str, signed: bool) -> Words:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    pattern = ("-?" if signed else "") + r"\d+(?:\.\d+)?|[^\W\d_]+"
    return tuple(map(loose_key, re.findall(pattern, spaced)))


def _find(words: Words, spellings: dict[Words, Value]) -> tuple[Value, int, int] | None:
    """The longest class name among the words, the last of equals, with its start and its end."""
    for length in range(len(words), 0, -1):
        for start in range(len(words) - length, -1, -1):
            if (run := words[start : start + length]) in spellings:
                return spellings[run], start, start + length
    return None


def _scored_class(words: Words, spellings: dict[Words, Value]) -> Value | None:
    """The class that one column names: p_no does, and no_show_risk and model_1 do not."""
    if (found := _find(words, spellings)) is None:
        return None
    value, start, end = found
    before = words[start - 1] if start else None
    if (rest := _find(words[:start], spellings)) and rest[0] != value:  # tumour_vs_normal
        return None
    if is_plain_code(value) or len(str(value)) == 1:
        ends_name = end == len(words) and (before is None or before in _SCORE_WORDS)
        return value if ends_name or (not start and set(words[end:]) <= _SCORE_WORDS) else None
    if before in _NEGATIONS:
        return next((other for other in spellings.values() if other != value), None)
    return value
