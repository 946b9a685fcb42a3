"""What `compare` returns, and the folder that holds it and lets it resume."""

from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import polars as pl

from worstgroup.core.goal import Goal
from worstgroup.core.metric import Metric
from worstgroup.evaluation.formatting import SHARE, percent
from worstgroup.evaluation.gate import Gate
from worstgroup.inputs.tables.files import write_table
from worstgroup.report.figures import Chart, Dot
from worstgroup.report.markdown import markdown_table
from worstgroup.report.metrics import Metrics
from worstgroup.report.pages import render
from worstgroup.report.summary import Summary
from worstgroup.report.tables import Table
from worstgroup.results.base import Result
from worstgroup.results.repair_record import Knowledge
from worstgroup.storage.artifact import Artifact

BASE_MODEL = "base model"
TRIALS, REPORT = "trials.json", "report.html"
_FOLDER = Artifact("comparison", 2)
_LABELS = {
    "none": "no attributes",
    "partial": "some attributes",
    "few": "a few labels",
    "complete": "all attributes",
}
_CAPTION = (
    "Percentages of the test rows, as the mean ± standard deviation over the seeds. The labels "
    "that each method had for fitting and for selection are listed, and they can differ."
)
_LATEX = str.maketrans(
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"±": r"$\pm$", "<": "$<$", ">": "$>$", "|": "$|$"}
    | {sign: f"\\{sign}" for sign in "&%$#_{}"}
)


@dataclass(frozen=True)
class Trial:
    """One method's figures on the test rows, under one knowledge setting and seed."""

    method: str
    knowledge: Knowledge
    seed: int
    goal: Goal
    worst_group_value: float
    worst_group_accuracy: float | None
    accuracy: float
    limited: dict[str, float | None]  # by name, the rate that each of the goal's limits is on
    seconds: float = 0.0
    fitting_saw: str = ""
    selection_saw: str = ""
    kept_original: bool = True


@dataclass(frozen=True, repr=False)
class CompareResult(Result):
    """Several methods side by side. It prints as a Markdown table.

    `to_frame` has a row for each method and knowledge setting, the base model's first. It holds the
    trials' means over seeds, with `worst_group_deviation` and `accuracy_deviation`, which are null
    for one seed. `plot` draws each row's figures, give or take that deviation.

    Attributes
    ----------
    trials : tuple
        One for each method, knowledge setting and seed. Each has its `worst_group_value`,
        `worst_group_accuracy` and `accuracy`, as an audit does, and its `seconds`.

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
    def lines(self) -> tuple[SimpleNamespace, ...]:
        """The rows of `to_frame`, with their columns as attributes."""
        return tuple(SimpleNamespace(**row) for row in self.to_frame().iter_rows(named=True))

    def to_markdown(self, gate: Gate | None = None) -> str:
        """The table alone, since it is the result. `save_markdown` puts the summary above it."""
        top, *rows = self._flat_cells()
        return f"{markdown_table(top, rows)}\n" if gate is None else self._markdown(gate)

    def to_latex(self) -> str:
        """The table as a LaTeX tabular, which needs no package. A comment has its caption."""
        # The braces keep a leading bracket from being read as the last row's spacing.
        top, *rows = (
            "{}" + " & ".join(cell.translate(_LATEX) for cell in row) + r" \\"
            for row in self._flat_cells()
        )
        begin = r"\begin{tabular}{llrrr" + "r" * len(self.trials[0].limited) + "llr}"
        lines = [begin, r"\hline", top, r"\hline", *rows, r"\hline", r"\end{tabular}"]
        return "\n".join([*lines, f"% {_CAPTION.translate(_LATEX)}", ""])

    def to_frame(self) -> pl.DataFrame:
        rows = [vars(each) | each.limited | {"goal": None, "limited": None} for each in self.trials]
        trials = pl.DataFrame(rows, infer_schema_length=None)
        return trials.group_by("method", "knowledge", maintain_order=True).agg(
            pl.len().cast(int).alias("seeds"),
            pl.col("worst_group_value", "worst_group_accuracy").cast(float).mean(),
            pl.std("worst_group_value").alias("worst_group_deviation"),
            pl.mean("accuracy"),
            pl.std("accuracy").alias("accuracy_deviation"),
            pl.mean("seconds"),
            pl.first("fitting_saw", "selection_saw"),
            pl.sum("kept_original").cast(int),
            *(pl.col(rate).cast(float).mean() for rate in self.trials[0].limited),
        )

    def summary(self) -> Summary:
        (base, *others), goal = self.lines, self.trials[0].goal
        metric, ratio = goal.measure, goal.ratio_limit
        aim = f"The most accurate model with a {ratio}." if ratio else f"The worst group's {goal}."
        answers = {"The goal": aim if goal.sets_threshold else ""}

        def merit(line: SimpleNamespace) -> tuple[float, ...]:
            if ratio:
                return min(line.selection_ratio or 0, ratio.bound), line.accuracy
            return (metric.score(line.worst_group_value),)

        def figure(line: SimpleNamespace) -> str:
            if ratio:
                return f"a {ratio.rate} of {ratio.format(line.selection_ratio)}"
            value = line.worst_group_value
            shown = metric.format(value) if metric.higher_is_better else metric.describe(value)
            return f"{shown} on the worst group"

        for knowledge in dict.fromkeys(line.knowledge for line in others):
            alike = (line for line in others if line.knowledge == knowledge)
            best = max(alike, key=merit)
            answers[f"Best with {_LABELS[knowledge]}"] = (
                f"{best.method}, with {figure(best)} and {percent(best.accuracy)} right overall."
            )
        answers["Take care"] = (
            "Deviations are over seeds, and leave out the test rows' own sampling error. The best "
            "of many test results is optimistic: confirm it on other rows."
        )
        best = max(others, key=merit, default=base)
        return Summary(
            f"The best method has {figure(best)}, and the base model has {figure(base)}", answers
        )

    def tables(self) -> list[Table]:
        goal, rates = self.trials[0].goal, self.trials[0].limited
        metric, limits = goal.measure, list(zip(goal.limits, rates, strict=True))
        headings = [
            *("Method", "Knowledge"),
            "Worst group" if metric.is_per_class else f"Worst group {metric.name}",
            *(rate.replace("_", " ").capitalize() for rate in rates),
            *("Overall", "Seconds", "Labels for fitting", "Labels for selection", "Kept original"),
        ]
        rows = [
            [
                line.method,
                line.knowledge,
                _with_deviation(line.worst_group_value, line.worst_group_deviation, metric),
                *(limit.format(getattr(line, rate), unit=False) for limit, rate in limits),
                _with_deviation(line.accuracy, line.accuracy_deviation, SHARE),
                f"{line.seconds:.1f}",
                line.fitting_saw,
                line.selection_saw,
                f"{line.kept_original} of {line.seeds}",
            ]
            for line in self.lines
        ]
        return [Table(headings, rows, printed=len(rows))]

    def _flat_cells(self) -> list[list[str]]:
        """The headings and the rows, with no line break in a cell."""
        (table,) = self.tables()
        return [[" ".join(str(c).split()) for c in row] for row in [table.headings, *table.rows]]

    def _findings(self) -> object:
        return {"lines": self.to_frame().to_dicts(), "trials": self.trials}

    def _metrics(self) -> Metrics:
        for line in self.lines:
            figures = ((name, x) for name, x in vars(line).items() if isinstance(x, float))
            yield f"{line.method}_{line.knowledge}", figures

    def _brief(self) -> str:
        return f"{self.summary().headline}\n{self}"

    def _page(self) -> str:
        return render("comparison.html", summary=self.summary(), table=self.tables()[0])

    def _chart(self) -> Chart:
        lines, metric = self.lines, self.trials[0].goal.measure
        names = [f"{line.method}, {line.knowledge}" for line in lines]
        worst = {"Worst group": [_dot(x.worst_group_value, x.worst_group_deviation) for x in lines]}
        if not metric.is_per_class:
            return Chart(names, worst, f"Worst-group {metric.name}", metric.is_percent)
        plain = {"Overall": [_dot(line.accuracy, line.accuracy_deviation) for line in lines]}
        return Chart(names, plain | worst, "Accuracy")

    def __str__(self) -> str:
        return self.to_markdown()


def _with_deviation(mean: float, deviation: float | None, metric: Metric) -> str:
    return " ± ".join(metric.format(x, unit=False) for x in (mean, deviation) if x is not None)


def _dot(mean: float, deviation: float | None) -> Dot:
    return mean, mean - (deviation or 0), mean + (deviation or 0)


@dataclass
class Journal:
    """Finished trials, each under a key of its data, seed, knowledge setting and method."""

    folder: Path | None
    overwrite: bool
    trials: dict[str, Trial] = field(default_factory=dict)
    _data: str = ""

    def __post_init__(self) -> None:
        if self.folder is not None:
            _FOLDER.require_place(self.folder, overwrite=self.overwrite)

    def resume(self, data: str) -> None:
        """Take up the folder's trials, if they are of the rows that have this digest."""
        self._data = data
        if self.folder is None:
            return
        _FOLDER.require_place(self.folder, data, overwrite=self.overwrite)
        if _FOLDER.is_finished(self.folder, data):
            with _FOLDER.reading(self.folder) as folder:
                content = (folder / TRIALS).read_bytes()
                stored = _FOLDER.decode(folder / TRIALS, content, dict[str, dict[str, Trial]])
            self.trials = stored["trials"]

    def add(self, key: str, trial: Trial) -> None:
        self.trials[key] = trial
        self.write()

    def write(self, result: CompareResult | None = None) -> None:
        """The trials so far and, once there is a `result`, its tables and its page."""
        if self.folder is None:
            return
        with _FOLDER.writing(self.folder, self._data, overwrite=self.overwrite) as folder:
            (folder / TRIALS).write_bytes(_FOLDER.encode({"trials": self.trials}))
            if result is not None:
                (folder / "comparison.md").write_bytes(result.to_markdown().encode())
                (folder / "comparison.tex").write_bytes(result.to_latex().encode())
                write_table(result.to_frame(), folder / "comparison.csv")
                result.save_report(folder / REPORT)
