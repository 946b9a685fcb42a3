"""What every job's result can do. A result supplies its summary, table, chart and page."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import polars as pl

from worstgroup.core.types import FilePath, plain_data
from worstgroup.report.pages import framed, require_page_place, write_page
from worstgroup.report.preview.viewer import ShowOptions, Viewer, as_viewer

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Chart(NamedTuple):
    """A dot chart. Each series has a figure and its interval's ends for each of `names`."""

    names: Sequence[str]
    series: Mapping[str, Sequence[tuple[float | None, float | None, float | None]]]
    label: str
    as_percent: bool = True


class Result(ABC):
    """The base of every job's result. A notebook shows it as its report.

    Each result's own description says what its table and its chart hold.
    """

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain data that `json.dumps` accepts. They include no model."""
        return plain_data(self._findings())

    @abstractmethod
    def to_frame(self) -> pl.DataFrame:
        """The result's table, as a polars frame."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the result's chart on `ax`, or else in a new pyplot figure, and return the axes."""
        from worstgroup.report.figures import dots  # Matplotlib is slow to import

        return dots(*self._chart(), ax)

    def save_report(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write one self-contained HTML page. To replace any file but a report, `overwrite`."""
        write_page(self._page(), path, overwrite=overwrite)

    def _repr_html_(self) -> str:
        return framed(self._page())

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._summary()}>"

    def _findings(self) -> object:
        return self

    @abstractmethod
    def _summary(self) -> str: ...

    @abstractmethod
    def _chart(self) -> Chart: ...

    @abstractmethod
    def _page(self) -> str: ...


class ResultWithRows(Result):
    """A result whose report can show some rows of each group that it found."""

    def save_report(
        self, path: FilePath, *, overwrite: bool = False, **showing: Unpack[ShowOptions]
    ) -> None:
        """Write one self-contained HTML page. It holds no rows unless you pass `show`.

        Parameters
        ----------
        path : path
            The file.
        overwrite : bool, default False
            Replace the file even if it is not a report.

        Other Parameters
        ----------------
        show : store, frame or path, optional
            The rows that the job was given, in the same order. The page then holds some pictures,
            texts or cells of each slice or suspected group.
        text, image : str, optional
            The column of `show` that holds texts or image paths. A store from `embed` knows.
        words : str or path, optional
            An image-text model, such as SigLIP or CLIP, to rank words for images.
        word_list : list of str or path, optional
            The words that it ranks, or a file with one a line. Default: a general list.
        allow_pickle : bool, default False
            Load that model even if its weights are not safetensors.
        """
        require_page_place(Path(path), overwrite=overwrite)
        write_page(self._page(as_viewer(**showing)), path, overwrite=overwrite)

    @abstractmethod
    def _page(self, viewer: Viewer | None = None) -> str: ...
