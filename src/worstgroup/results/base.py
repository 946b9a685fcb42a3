"""What every job's result can do. A result supplies its summary, tables, metrics and page."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import polars as pl

from worstgroup.core.types import FilePath, plain_data
from worstgroup.evaluation.gate import Gate
from worstgroup.report.figures import Chart
from worstgroup.report.markdown import markdown_summary
from worstgroup.report.metrics import Metrics, flat_metrics
from worstgroup.report.pages import framed
from worstgroup.report.preview.galleries import RowPreviewer, ShowOptions, as_previewer
from worstgroup.report.summary import Summary
from worstgroup.report.tables import Table
from worstgroup.storage.files import (
    require_report_place,
    require_summary_place,
    write_file,
    write_report,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Result(ABC):
    """The base of every job's result. A notebook shows it as its report.

    Each result's own description says what its table and its chart hold.
    """

    @abstractmethod
    def summary(self) -> Summary:
        """What the command says: the `headline`, the `answers` by question, and the `notes`."""

    def tables(self) -> list[Table]:
        """The command's tables, the main one first, each with `headings` and `rows` of text."""
        return []

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain data that `json.dumps` accepts. They include no model."""
        return plain_data(self._findings())

    def to_markdown(self, gate: Gate | None = None) -> str:
        """A short summary for a pull request, which opens with any `gate` and the verdict."""
        return self._markdown(gate)

    def to_metrics(self) -> dict[str, float]:
        """The finite figures, under names that MLflow accepts, such as 'after/accuracy'."""
        return flat_metrics(self._metrics())

    @abstractmethod
    def to_frame(self) -> pl.DataFrame:
        """The result's table, as a polars frame."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the result's chart on `ax`, or else in a new pyplot figure, and return the axes."""
        return self._chart().draw(ax)

    def save_report(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write one self-contained HTML page. To replace any file but a report, `overwrite`."""
        write_report(Path(path), self._page(), overwrite=overwrite)

    def save_markdown(
        self, path: FilePath, *, gate: Gate | None = None, overwrite: bool = False
    ) -> None:
        """Write the short summary. To replace any file but an unedited summary, `overwrite`."""
        require_summary_place(Path(path), overwrite=overwrite)
        write_file(Path(path), self._markdown(gate).encode(), overwrite=True)

    def _repr_html_(self) -> str:
        return framed(self._page())

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._brief()}>"

    def _findings(self) -> object:
        return self

    def _markdown(self, gate: Gate | None) -> str:
        return markdown_summary(self.summary(), self.tables(), gate)

    def _metrics(self) -> Metrics:
        return ()

    def _brief(self) -> str:
        """The headline, with any change in alerts, since a gain must stand beside its cost."""
        summary = self.summary()
        return ". ".join(filter(None, [summary.headline, summary.answers.get("Alerts")]))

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
            The words that it ranks, or a file with one per line. Default: a general list.
        allow_pickle : bool, default False
            Load that model even if its weights are not safetensors.
        """
        require_report_place(Path(path), overwrite=overwrite)
        write_report(Path(path), self._page(as_previewer(**showing)), overwrite=overwrite)

    @abstractmethod
    def _page(self, previewer: RowPreviewer | None = None) -> str: ...
