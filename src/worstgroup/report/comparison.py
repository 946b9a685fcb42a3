"""Several methods side by side: the trials, their summary, and its table in each format."""

import re
from collections import defaultdict
from dataclasses import dataclass
from statistics import mean, stdev

from worstgroup.core.goal import PLAIN, Goal
from worstgroup.report.pages import render
from worstgroup.report.record import Knowledge, Seen
from worstgroup.report.summary import Summary
from worstgroup.report.units import Units, percent

BASE_MODEL = "base model"
_ABOUT = ("Seconds", "Fitting saw", "Selection saw", "Kept original")
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
}


@dataclass(frozen=True)
class Trial:
    """One method's result on the test rows, under one knowledge setting and seed."""

    method: str
    knowledge: Knowledge
    seed: int
    worst_group_accuracy: float
    accuracy: float
    seconds: float
    fitting_saw: str
    selection_saw: str
    kept_original: bool
    goal: Goal = PLAIN
    limited: tuple[float | None, ...] = ()  # the rate that each of the goal's limits is on


@dataclass(frozen=True)
class Line:
    """Means over the seeds, with sample standard deviations, which are None for one seed."""

    method: str
    knowledge: Knowledge
    seeds: int
    worst_group_accuracy: float
    worst_group_deviation: float | None
    accuracy: float
    accuracy_deviation: float | None
    seconds: float
    fitting_saw: str
    selection_saw: str
    kept_original: int
    goal: Goal = PLAIN
    limited: tuple[float | None, ...] = ()

    @property
    def cells(self) -> list[str]:
        units, deviation = Units(self.goal), self.worst_group_deviation
        worst = _with_deviation(self.worst_group_accuracy, deviation)
        if units.is_cost:
            worst = units.figure(self.worst_group_accuracy)
            worst += "" if deviation is None else f" ± {units.figure(1 - deviation)}"
        return [
            self.method,
            self.knowledge,
            worst,
            *(percent(rate).removesuffix("%") for rate in self.limited),
            _with_deviation(self.accuracy, self.accuracy_deviation),
            f"{self.seconds:.1f}",
            self.fitting_saw,
            self.selection_saw,
            f"{self.kept_original} of {self.seeds}",
        ]


def headings(lines: tuple[Line, ...]) -> list[str]:
    goal = lines[0].goal
    worst = "Worst group" + ("" if goal.metric == "accuracy" else f" {Units(goal).name}")
    limited = (limit.rate.capitalize() for limit in goal.limits)
    return ["Method", "Knowledge", worst, *limited, "Plain", *_ABOUT]


def labels_seen(seen: Seen, labelled_rows: int) -> str:
    rows = sum(seen.rows.values())
    if not seen.attributes:
        return f"classes of {rows:,} rows"
    return f"classes of {rows:,} rows; {', '.join(seen.attributes)} of {labelled_rows:,}"


def summarise_trials(trials: tuple[Trial, ...]) -> tuple[Line, ...]:
    """One line for each method and setting, in the order of their first trials."""
    alike = defaultdict(list)
    for trial in trials:
        alike[trial.method, trial.knowledge].append(trial)
    return tuple(map(_line, alike.values()))


def as_markdown(lines: tuple[Line, ...]) -> str:
    rows = [
        [re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", " ".join(c.split())) for c in line.cells]
        for line in lines
    ]
    top = headings(lines)
    return "".join(f"| {' | '.join(row)} |\n" for row in [top, ["---"] * len(top), *rows])


def as_latex(lines: tuple[Line, ...]) -> str:
    def row(cells: list[str]) -> str:
        plain = (" ".join(cell.split()) for cell in cells)
        escaped = (
            re.sub(r"[\\~^±<>|&%$#_{}]", lambda m: _LATEX.get(m[0], "\\" + m[0]), c) for c in plain
        )
        # The braces keep a leading bracket from being read as the last row's spacing.
        return "{}" + " & ".join(escaped) + " \\\\\n"

    body = "".join(row(line.cells) for line in lines)
    table = f"\\hline\n{row(headings(lines))}\\hline\n{body}\\hline\n"
    columns = f"llrrr{'r' * len(lines[0].limited)}llr"
    return f"\\begin{{tabular}}{{{columns}}}\n" + table + "\\end{tabular}\n"


def summarise_comparison(lines: tuple[Line, ...]) -> Summary:
    base, *others = lines
    answers, units = {}, Units(base.goal)
    for knowledge in dict.fromkeys(line.knowledge for line in others):
        alike = (line for line in others if line.knowledge == knowledge)
        best = max(alike, key=lambda line: line.worst_group_accuracy)
        answers[f"Best with {knowledge}"] = (
            f"{best.method}, with {units.figure(best.worst_group_accuracy)} on the worst group and "
            f"{percent(best.accuracy)} right overall."
        )
    answers["Take care"] = (
        "Deviations are over seeds, and leave out the test rows' own sampling error. The best of "
        "many test results flatters its method: confirm it on other rows."
    )
    if not base.goal.is_plain:
        answers = {"The goal": f"The worst group's {base.goal}."} | answers
    worst = units.figure(base.worst_group_accuracy)
    return Summary(f"The base model's worst group is at {worst}", answers)


def comparison_page(lines: tuple[Line, ...]) -> str:
    return render(
        "comparison.html",
        summary=summarise_comparison(lines),
        headings=headings(lines),
        lines=lines,
    )


def _line(trials: list[Trial]) -> Line:
    first = trials[0]
    worst, plain = [t.worst_group_accuracy for t in trials], [t.accuracy for t in trials]
    return Line(
        first.method,
        first.knowledge,
        len(trials),
        mean(worst),
        stdev(worst) if len(trials) > 1 else None,
        mean(plain),
        stdev(plain) if len(trials) > 1 else None,
        mean(trial.seconds for trial in trials),
        first.fitting_saw,
        first.selection_saw,
        sum(trial.kept_original for trial in trials),
        first.goal,
        tuple(
            mean(known) if (known := [rate for rate in rates if rate is not None]) else None
            for rates in zip(*(trial.limited for trial in trials), strict=True)
        ),
    )


def _with_deviation(share: float, deviation: float | None) -> str:
    return f"{100 * share:.1f}" + ("" if deviation is None else f" ± {100 * deviation:.1f}")
