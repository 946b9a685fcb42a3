"""A group as a page shows it: some of its rows, some others of its class, and words for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from worstgroup.report.exhibits import RowPreview


class Word(NamedTuple):
    """`evidence` is a short phrase with the figures."""

    text: str
    evidence: str


@dataclass(frozen=True)
class Words:
    """What the group has `more` and `less` of than the rest of its class, most telling first."""

    more: tuple[Word, ...]
    less: tuple[Word, ...]
    how: str

    def __str__(self) -> str:
        sides = {"More": self.more, "Less": self.less}
        said = [f"{name}: {_listed(words)}." for name, words in sides.items() if words]
        return " ".join(said) or "No word clearly sets it apart."


class ShownRow(NamedTuple):
    number: int
    is_wrong: bool
    exhibit: RowPreview


@dataclass(frozen=True)
class Gallery:
    kind: Literal["image", "text", "table"]
    inside: tuple[ShownRow, ...]
    outside: tuple[ShownRow, ...]
    words: Words | None = None
    columns_left_out: int = 0


def disclosure(galleries: Sequence[Gallery]) -> str:
    """What whoever passes the page on should know."""
    count = len({row.number for each in galleries for row in (*each.inside, *each.outside)})
    what = {"image": "pictures", "text": "texts", "table": "cells"}[galleries[0].kind]
    return (
        f"This report holds the {what} of {count:,} of your rows, as was asked. Share it as you "
        "would the data."
    )


def _listed(words: Sequence[Word]) -> str:
    return ", ".join(word.text for word in words)
