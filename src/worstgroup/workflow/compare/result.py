"""A comparison's result, and the folder that holds it and lets it resume."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.data.io.files import require_own_folder, writing_file
from worstgroup.data.io.tables import write_table
from worstgroup.report.comparison import (
    Line,
    Trial,
    as_latex,
    as_markdown,
    comparison_page,
    summarise_trials,
)
from worstgroup.report.pages import framed, write_page

TRIALS, REPORT = "trials.json", "report.html"
_FILES = frozenset({TRIALS, REPORT, "comparison.md", "comparison.tex", "comparison.csv"})


@dataclass(frozen=True, repr=False)
class CompareResult:
    """`trials` has one entry a method, setting and seed; `lines` has their means."""

    trials: tuple[Trial, ...]

    @property
    def lines(self) -> tuple[Line, ...]:
        return summarise_trials(self.trials)

    def to_markdown(self) -> str:
        return as_markdown(self.lines)

    def to_latex(self) -> str:
        return as_latex(self.lines)

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts."""
        return dict(
            msgspec.json.decode(msgspec.json.encode({"lines": self.lines, "trials": self.trials}))
        )

    def __repr__(self) -> str:
        return self.to_markdown()

    def _repr_html_(self) -> str:
        return framed(comparison_page(self.lines))


@dataclass(frozen=True)
class Journal:
    """Finished trials, each under a key of its data, seed, knowledge setting and method."""

    folder: Path | None
    trials: dict[str, Trial]

    @classmethod
    def open(cls, folder: Path | None, *, overwrite: bool = False) -> "Journal":
        if folder is not None:
            require_own_folder(
                folder, _FILES, lambda old: (old / TRIALS).exists(), overwrite=overwrite
            )
        if folder is None or not (folder / TRIALS).exists():
            return cls(folder, {})
        try:
            return cls(
                folder, msgspec.json.decode((folder / TRIALS).read_bytes(), type=dict[str, Trial])
            )
        except msgspec.DecodeError as error:
            raise InputError(
                f"{folder / TRIALS} is damaged ({error}). Name a new folder."
            ) from error

    def add(self, digest: str, trial: Trial) -> None:
        self.trials[digest] = trial
        if self.folder is not None:
            with writing_file(self.folder / TRIALS) as file:
                file.write_bytes(msgspec.json.format(msgspec.json.encode(self.trials)))

    def publish(self, result: CompareResult) -> None:
        if self.folder is not None:
            for name, text in [
                ("comparison.md", result.to_markdown()),
                ("comparison.tex", result.to_latex()),
                (REPORT, comparison_page(result.lines)),
            ]:
                write_page(text, self.folder / name, overwrite=True)
            write_table(pl.DataFrame(result.to_dict()["lines"]), self.folder / "comparison.csv")
