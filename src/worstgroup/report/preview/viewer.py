"""From a group's row numbers and the user's data to the gallery that a report shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypedDict

import numpy as np

from worstgroup.core.errors import InputError, require_torch
from worstgroup.core.notes import warn
from worstgroup.core.types import FilePath, Floats, Frame, Progress, no_progress
from worstgroup.inputs.stores.media import Media
from worstgroup.inputs.stores.store import Dataset, open_data, with_media
from worstgroup.inputs.subjects import is_named_as_id
from worstgroup.inputs.tables.cells import only
from worstgroup.inputs.tables.files import as_polars
from worstgroup.models.encoder import TableEncoder
from worstgroup.report.exhibits import exhibits
from worstgroup.report.galleries import Gallery, ShownRow, Words
from worstgroup.report.preview.words import general_words, ranked_words, read_words, telling_terms
from worstgroup.report.record import MOST_SHOWN, RowSample

if TYPE_CHECKING:
    from worstgroup.neural.image_text import ImageText

_SHOWN = {"image": MOST_SHOWN, "text": 5, "table": 5}  # of each side
_IMAGES_RANKED = 40  # likewise. Each takes a third of a second on a CPU
_MOST_COLUMNS, _SAMPLED_ROWS = 16, 5000
_NEEDS_ROWS = "text, image and words are for showing rows. Pass the rows, as show."


@dataclass(frozen=True)
class Viewer:
    """Checked, and with its model loaded, so that a command can refuse before its slow work."""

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
            found = zip(some, exhibits(data, np.array(some, dtype=int)), strict=True)
            return tuple(ShownRow(number, number in wrong, each) for number, each in found)

        galleries = [
            Gallery(kind, shown(s.inside, s.wrong), shown(s.outside, s.wrong), words, left_out)
            for s, words in zip(kept, self._words(kept), strict=True)
        ]
        pictures = [r.exhibit for g in galleries for r in (*g.inside, *g.outside) if r.exhibit.path]
        if lost := [each for each in pictures if each.image is None]:
            warn(
                f"The report lacks {len(lost):,} of its {len(pictures):,} pictures, such as "
                f"{lost[0].path}. {lost[0].texts[0]}"
            )
        return galleries

    def _columns(self, relevant: Sequence[str]) -> list[str]:
        """Where none is known to matter, any may, but for ids and free text."""
        rows, is_relevant = self.data.rows, only(*relevant)
        names = [n for n in rows.columns if not (rows.schema[n].is_nested() or is_named_as_id(n))]
        if (known := list(filter(is_relevant, names))) or not names:
            return known
        sample = rows[:: len(rows) // _SAMPLED_ROWS + 1, names]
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


Shown: TypeAlias = Dataset | Frame | FilePath | Viewer
"""The rows to show: a store, a frame, or the path of either. Commands pass a ready Viewer."""


class ShowOptions(TypedDict, total=False):
    """How a report shows rows. `ResultWithRows.save_report` describes each option."""

    show: Shown | None
    text: str | None
    image: str | None
    words: FilePath | None
    word_list: Sequence[str] | FilePath | None
    allow_pickle: bool


def as_shown(
    show: Dataset | Frame | FilePath | None,
    text: str | None = None,
    image: str | None = None,
    *,
    folder: Path = Path(),
    size: int | None = None,
) -> Dataset | None:
    """Image paths start from `folder`, unless `show` is itself a path. `size` counts the labels."""
    if show is None:
        if text is not None or image is not None:
            raise InputError(_NEEDS_ROWS)
        return None
    if isinstance(show, str | PathLike):
        folder = images_folder(path := Path(show))
        show = open_data(path)
    data = show if isinstance(show, Dataset) else Dataset(as_polars(show, "show"))
    if size not in (None, len(data.rows)):
        raise InputError(
            f"show has {len(data.rows):,} rows, and the labels {size:,}. Pass the same rows."
        )
    return with_media(data, text=text, image=image, folder=folder)


def as_viewer(
    show: Shown | None = None,
    text: str | None = None,
    image: str | None = None,
    words: FilePath | None = None,
    word_list: Sequence[str] | FilePath | None = None,
    allow_pickle: bool = False,
    *,
    folder: Path = Path(),
    progress: Progress = no_progress,
) -> Viewer | None:
    if isinstance(show, Viewer):
        return show
    if (data := as_shown(show, text, image, folder=folder)) is None:
        if words is not None or word_list is not None:
            raise InputError(_NEEDS_ROWS)
        return None
    if words is None:
        if word_list is not None:
            raise InputError("A word list is ranked by a model. Name one, with --words (words=).")
        return Viewer(data)
    if not isinstance(words, str | PathLike):
        raise InputError("words names an image-text model. Pass your own words as word_list.")
    if data.media is None or data.media.kind != "image":
        raise InputError(
            "--words (words=) is for images, and these rows name none. Give their column with "
            "--image (image=), or embed them again. Texts get their words without a model."
        )
    listed = _word_list(word_list)
    require_torch("Ranking words")
    from worstgroup.neural.image_text import ImageText

    return Viewer(data, ImageText(str(words), allow_pickle=allow_pickle), listed, progress)


def images_folder(data: Path) -> Path:
    """Where the image paths in a table or store start."""
    return data if data.is_dir() else data.parent


def _word_list(given: Sequence[str] | FilePath | None) -> list[str]:
    if given is None:
        return general_words()
    if isinstance(given, str | PathLike):
        try:
            given = read_words(Path(given).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot read the word list {given} ({getattr(error, 'strerror', error)}). Name a "
                "UTF-8 text file with one word or phrase a line."
            ) from error
    if not (words := list(dict.fromkeys(filter(None, (str(word).strip() for word in given))))):
        raise InputError("The word list is empty. Give one word or phrase a line.")
    return words


def _texts(media: Media, numbers: Sequence[int]) -> list[str]:
    return ["\n".join(texts) for texts in media.inputs(numbers)]
