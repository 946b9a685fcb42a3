"""The words that make a classifier of a model that has none: prompts, a template, answers."""

from collections.abc import Mapping, Sequence
from typing import Any

from worstgroup.core.errors import InputError, listing
from worstgroup.inputs.arrays import as_column, loose_key
from worstgroup.inputs.layouts.base import Source
from worstgroup.inputs.stores.network import NetworkSpec
from worstgroup.inputs.tables.files import find_column

Words = Mapping[Any, str | Sequence[str]] | Sequence[str]
Pairs = tuple[tuple[str, str], ...]


def by_class(words: Words | None, name: str, source: Source) -> Pairs:
    """Each class with its words. A list's words are the classes, or follow their sorted order."""
    if words is None:
        return ()
    if isinstance(words, str) or len(words) < 2:
        raise InputError(f"{name} must cover two classes or more, as in {{0: 'no', 1: 'yes'}}.")
    label = source.label
    classes = () if label is None else as_column(find_column(source.rows, label), label).values
    if not isinstance(words, Mapping):
        are_classes = {*map(loose_key, classes)} <= {*map(loose_key, words)}
        if not are_classes and not (len(words) == len(classes) and _are_numbers(classes)):
            raise InputError(
                f"{name} do not say which is for which of the classes {listing(classes)}. Pair "
                "them, as CLASS=WORDS or in Python as a dict."
            )
        words = dict(zip(words if are_classes else classes, words, strict=True))
    known = {*map(loose_key, words)}
    if len(known) < max(len(words), 2):
        raise InputError(f"{name} name a class twice: {listing(words)}. Name each once.")
    if lacking := [value for value in classes if loose_key(value) not in known]:
        raise InputError(
            f"{name} are for {listing(words)}, but {label!r} also holds {listing(lacking)}. Give "
            "words for every class."
        )
    listed = {key: [own] if isinstance(own, str) else list(own) for key, own in words.items()}
    if not all(
        own and all(isinstance(w, str) and w.strip() for w in own) for own in listed.values()
    ):
        raise InputError(
            f"{name} must be texts, and none may be empty. Give words for every class."
        )
    if len({tuple(own) for own in listed.values()}) < len(listed):
        raise InputError(f"{name} of two classes are the same. Give each its own.")
    return tuple((str(key), word) for key, own in listed.items() for word in own)


def require_sense(spec: NetworkSpec) -> None:
    """Refuses words that do not go together, before the model is loaded."""
    slots = ["{text}", "{text_pair}"]
    text_only = (spec.template, spec.answers or None, spec.chat, spec.pooling)
    if spec.kind == "image" and any(each is not None for each in text_only):
        raise InputError(
            "template= (--template), answers= (--answer), chat= (--chat) and pooling= (--pooling) "
            "are for texts. For images, use prompts= (--prompt)."
        )
    if spec.prompts and (spec.answers or spec.is_paired):
        raise InputError(
            "prompts= (--prompt) are compared with one text per row. Leave out answers= (--answer) "
            "and text_pair= (--text-pair)."
        )
    if spec.answers and (spec.template is None or spec.pooling is not None):
        raise InputError(
            "answers= (--answer) go with a template= (--template), such as 'Review: {text} Is it "
            "positive?', and no pooling= (--pooling)."
        )
    if len(dict(spec.answers)) < len(spec.answers):
        raise InputError("A class has several answers. Give each class one word.")
    if spec.chat is not None and not spec.answers:
        raise InputError("chat= (--chat) has no effect without answers= (--answer). Leave it out.")
    if spec.pooling not in (None, "mean"):
        raise InputError(
            f"pooling= (--pooling) is {spec.pooling!r}. Pass 'mean', or leave it to the model."
        )
    wanted = slots[: 1 + spec.is_paired]
    if spec.template is not None and [slot for slot in slots if slot in spec.template] != wanted:
        raise InputError(
            f"The template must mark where each row goes, with {' and '.join(wanted)} alone. "
            "{text_pair} is for text_pair= (--text-pair)."
        )


def _are_numbers(classes: Sequence[Any]) -> bool:
    return [loose_key(value) for value in classes] == list(range(len(classes)))
