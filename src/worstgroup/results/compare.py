"""A comparison's result, and the folder that holds it and lets it resume."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.inputs.tables.files import write_table
from worstgroup.report.comparison import (
    Line,
    Trial,
    as_latex,
    as_markdown,
    comparison_page,
    summarise_comparison,
    summarise_trials,
)
from worstgroup.report.pages import write_page
from worstgroup.report.units import Units
from worstgroup.results.base import Chart, Result
from worstgroup.storage.files import other_output, require_own_folder, writing_file

TRIALS, REPORT = "trials.json", "report.html"
_FILES = frozenset({TRIALS, REPORT, "comparison.md", "comparison.tex", "comparison.csv"})


@dataclass(frozen=True, repr=False)
class CompareResult(Result):
    """Several methods side by side. It prints as a Markdown table.

    `to_frame` has a row for each of `lines`. `plot` draws each one's two accuracies, give or take a
    deviation over seeds.

    Attributes
    ----------
    trials : tuple
        One for each method, knowledge setting and seed, with its `worst_group_accuracy`, `accuracy`
        and `seconds`.

    Examples
    --------
    >>> import worstgroup as wg
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(2000, weights=[0.9], class_sep=0.5, random_state=0)
    >>> options = {"methods": ["threshold", "jtt"], "knowledge": ["none"], "seeds": 1}
    >>> found = wg.compare(X, y, attributes=X[:, 0] > 0, **options)
    >>> len(found.trials)
    3
    """

    trials: tuple[Trial, ...]

    @property
    def lines(self) -> tuple[Line, ...]:
        """The trials' means and deviations over seeds, with the base model's first."""
        return summarise_trials(self.trials)

    def to_markdown(self) -> str:
        """The table of `lines` as Markdown."""
        return as_markdown(self.lines)

    def to_latex(self) -> str:
        """The table of `lines` as a LaTeX tabular, which needs no package."""
        return as_latex(self.lines)

    def to_frame(self) -> pl.DataFrame:
        lines, units = self.lines, Units(self.lines[0].goal)
        more = {
            limit.rate.replace(" ", "_"): [line.limited[j] for line in lines]
            for j, limit in enumerate(units.goal.limits)
        }
        if units.is_cost:
            more["worst_group_cost"] = [units.value(line.worst_group_accuracy) for line in lines]
            deviations = (line.worst_group_deviation for line in lines)
            more["worst_group_cost_deviation"] = [
                d and d * units.goal.highest_cost for d in deviations
            ]
        table = [{k: v for k, v in vars(x).items() if k not in ("goal", "limited")} for x in lines]
        return pl.DataFrame(table).with_columns(pl.Series(*column) for column in more.items())

    def _findings(self) -> object:
        return {"lines": self.lines, "trials": self.trials}

    def _summary(self) -> str:
        return f"{summarise_comparison(self.lines).headline}\n{self}"

    def _page(self) -> str:
        return comparison_page(self.lines)

    def _chart(self) -> Chart:
        def dot(mean: float, deviation: float | None) -> tuple[float, float, float]:
            return mean, mean - (deviation or 0), mean + (deviation or 0)

        series = {
            "Plain": [dot(x.accuracy, x.accuracy_deviation) for x in self.lines],
            "Worst group": [
                dot(x.worst_group_accuracy, x.worst_group_deviation) for x in self.lines
            ],
        }
        names, units = [f"{x.method}, {x.knowledge}" for x in self.lines], Units(self.lines[0].goal)
        if units.goal.metric == "accuracy":
            return Chart(names, series, "Accuracy")
        worst = [
            (units.value(mid), *units.ends((low, high))) for mid, low, high in series["Worst group"]
        ]
        return Chart(names, {"Worst group": worst}, f"Worst-group {units.name}", not units.is_cost)

    def __str__(self) -> str:
        return self.to_markdown()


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

    def require_only(self, data: str) -> None:
        """`data` is the digest of the first seed's rows."""
        if self.folder is not None and self.trials and f"{data} 0" not in self.trials:
            raise other_output(self.folder, "a comparison on other data, or by another release")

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
            write_table(result.to_frame(), self.folder / "comparison.csv")
