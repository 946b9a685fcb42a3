"""A group as a page shows it: some of its rows, some others of its class, and words for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypedDict

import numpy as np

from worstgroup.core.errors import InputError, require_torch
from worstgroup.core.notes import Note, warn
from worstgroup.core.types import FilePath, Floats, Frame, Ints, Mask, Progress, no_progress
from worstgroup.inputs.stores.media import Media
from worstgroup.inputs.stores.store import Dataset
from worstgroup.inputs.subjects import is_named_as_id
from worstgroup.inputs.tables.cells import only
from worstgroup.models.encoder import TableEncoder
from worstgroup.report.preview.rows import NEEDS_ROWS, RowPreview, row_previews, rows_to_show
from worstgroup.report.preview.words import (
    Words,
    general_words,
    ranked_words,
    read_words,
    telling_terms,
)

if TYPE_CHECKING:
    from worstgroup.neural.image_text import ImageText

_SHOWN = {"image": 12, "text": 5, "table": 5}  # of each side
_IMAGES_RANKED = 40  # likewise. Each takes a third of a second on a CPU
_SAMPLED = 400  # likewise: enough texts to tell a term in a tenth of them from a rare one
_MOST_COLUMNS, _TYPED_ROWS = 16, 5000


@dataclass(frozen=True, repr=False)
class RowSample:
    """Row numbers in a random order: of a group, and of the rest of its class.

    The base model is `wrong` on those among the first few of each. The data has `total` rows.
    """

    inside: tuple[int, ...]
    outside: tuple[int, ...]
    wrong: tuple[int, ...]
    total: int

    @classmethod
    def draw(
        cls, numbers: Ints, inside: Mask, in_class: Mask, wrong: Mask, total: int
    ) -> "RowSample":
        # In one order for all groups, so that they share rows and a model sees fewer images.
        order = np.random.default_rng(0).permutation(len(numbers))
        sides = [order[side[order]][:_SAMPLED] for side in (inside, in_class & ~inside)]
        first = np.concatenate([side[: _SHOWN["image"]] for side in sides])
        own, others, missed = (tuple(numbers[r].tolist()) for r in (*sides, first[wrong[first]]))
        return cls(own, others, missed, total)


class ShownRow(NamedTuple):
    number: int
    is_wrong: bool
    preview: RowPreview


class Gallery(NamedTuple):
    """Some rows of a group and of the rest of its class, of the kind image, text or table."""

    kind: str
    inside: tuple[ShownRow, ...]
    outside: tuple[ShownRow, ...]
    words: Words | None
    columns_left_out: int


def disclosure(galleries: Sequence[Gallery]) -> str:
    """What whoever passes the page on should know, if it shows any rows."""
    if not galleries:
        return ""
    count = len({row.number for each in galleries for row in (*each.inside, *each.outside)})
    what = {"image": "pictures", "text": "texts", "table": "cells"}[galleries[0].kind]
    return (
        f"This report holds the {what} of {count:,} of your rows, as was asked. Share it as you "
        "would the data."
    )


@dataclass(frozen=True)
class RowPreviewer:
    """The rows to show, with any model loaded, so that a command can refuse before slow work."""

    data: Dataset
    model: "ImageText | None" = None
    word_list: Sequence[str] = ()
    progress: Progress = no_progress

    def galleries(
        self, samples: Sequence[RowSample | None], relevant: Sequence[str] = ()
    ) -> list[Gallery]:
        """One for each group that kept a sample. A table shows its `relevant` columns alone."""
        kept = [sample for sample in samples if sample is not None]
        for sample in kept:
            if sample.total != len(self.data.rows):
                raise InputError(
                    f"show has {len(self.data.rows):,} rows, but the groups were found among "
                    f"{sample.total:,}. Pass the same rows in the same order, of every split."
                )
        columns = self._columns(relevant) if self.data.media is None else []
        if self.data.media is None and not columns:
            raise InputError(
                "The rows to show hold only ids and free text. Name their texts or images, with "
                "--text or --image (text= or image=)."
            )
        data = replace(self.data, rows=self.data.rows[:, columns[:_MOST_COLUMNS]])
        kind = "table" if data.media is None else data.media.kind
        left_out = len(columns) - data.rows.width if data.media is None else 0

        def shown(numbers: Sequence[int], wrong: Sequence[int]) -> tuple[ShownRow, ...]:
            some = numbers[: _SHOWN[kind]]
            found = zip(some, row_previews(data, np.array(some, dtype=int)), strict=True)
            return tuple(ShownRow(number, number in wrong, each) for number, each in found)

        galleries = [
            Gallery(kind, shown(s.inside, s.wrong), shown(s.outside, s.wrong), words, left_out)
            for s, words in zip(kept, self._words(kept), strict=True)
        ]
        pictures = [r.preview for g in galleries for r in (*g.inside, *g.outside) if r.preview.path]
        if lost := [each for each in pictures if each.image is None]:
            text = f"The report lacks {len(lost):,} of its {len(pictures):,} pictures, such as"
            warn(Note("missing-pictures", f"{text} {lost[0].path}. {lost[0].texts[0]}"))
        return galleries

    def _columns(self, relevant: Sequence[str]) -> list[str]:
        """The `relevant` columns or, with none, all but ids and free text."""
        rows, is_relevant = self.data.rows, only(*relevant)
        names = [n for n in rows.columns if not (rows.schema[n].is_nested() or is_named_as_id(n))]
        if (known := list(filter(is_relevant, names))) or not names:
            return known
        sample = rows[:: len(rows) // _TYPED_ROWS + 1, names]
        return [column.name for column in TableEncoder.fit(sample).columns]

    def _words(self, samples: Sequence[RowSample]) -> Sequence[Words | None]:
        media = self.data.media
        if media is not None and media.kind == "text":
            return [
                telling_terms(_texts(media, s.inside), _texts(media, s.outside)) for s in samples
            ]
        if media is None or self.model is None or not samples:
            return [None] * len(samples)
        sides = [side[:_IMAGES_RANKED] for s in samples for side in (s.inside, s.outside)]
        numbers = sorted({number for side in sides for number in side})
        read = self.model.images(media.inputs(numbers), self.progress)
        phrases = self.model.descriptions(self.word_list, self.progress)
        by_row = {numbers[place]: phrases @ image for place, image in read.items()}
        matches: list[Floats] = [np.array([by_row[n] for n in s if n in by_row]) for s in sides]
        return [
            ranked_words(inside, outside, self.word_list, self.model.name)
            for inside, outside in zip(matches[::2], matches[1::2], strict=True)
        ]


Shown: TypeAlias = Dataset | Frame | FilePath | RowPreviewer
"""The rows to show: a store, a frame, or the path of either. Commands pass a previewer."""


class ShowOptions(TypedDict, total=False):
    """How a report shows rows. `ResultWithRows.save_report` describes each option."""

    show: Shown | None
    text: str | None
    image: str | None
    words: FilePath | None
    word_list: Sequence[str] | FilePath | None
    allow_pickle: bool


def as_previewer(
    show: Shown | None = None,
    text: str | None = None,
    image: str | None = None,
    words: FilePath | None = None,
    word_list: Sequence[str] | FilePath | None = None,
    allow_pickle: bool = False,
    *,
    folder: Path = Path(),
    progress: Progress = no_progress,
) -> RowPreviewer | None:
    if isinstance(show, RowPreviewer):
        return show
    if (data := rows_to_show(show, text, image, folder=folder)) is None:
        if words is not None or word_list is not None:
            raise InputError(NEEDS_ROWS)
        return None
    if words is None:
        if word_list is not None:
            raise InputError("A word list is ranked by a model. Name one, with words= (--words).")
        return RowPreviewer(data)
    if not isinstance(words, str | PathLike):
        raise InputError("words names an image-text model. Pass your own words as word_list.")
    if data.media is None or data.media.kind != "image":
        raise InputError(
            "words= (--words) is for images, and these rows name none. Give their column with "
            "image= (--image), or embed them again. Texts get their words without a model."
        )
    listed = _word_list(word_list)
    require_torch("Ranking words")
    from worstgroup.neural.image_text import ImageText

    return RowPreviewer(data, ImageText(str(words), allow_pickle=allow_pickle), listed, progress)


def _word_list(given: Sequence[str] | FilePath | None) -> list[str]:
    if given is None:
        return general_words()
    if isinstance(given, str | PathLike):
        try:
            given = read_words(Path(given).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot read the word list {given} ({getattr(error, 'strerror', error)}). Name a "
                "UTF-8 text file with one word or phrase per line."
            ) from error
    if not (words := list(dict.fromkeys(filter(None, (str(word).strip() for word in given))))):
        raise InputError("The word list is empty. Give one word or phrase per line.")
    return words


def _texts(media: Media, numbers: Sequence[int]) -> list[str]:
    return ["\n".join(texts) for texts in media.inputs(numbers)]
