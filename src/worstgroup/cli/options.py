"""The table of options that several commands share.

An option that a command takes alone is an annotated name. Options that go together are the fields
of a dataclass: a command names the class once, and `flattened` puts the fields in its signature.
Each field becomes the job's argument of the same name, or of the name in `_ARGUMENTS`. So a new
option of audit, repair and compare alike is one field of `Grouped`.
"""

import functools
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from inspect import Parameter, Signature, signature
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from worstgroup.cli.parsing import bins, names, pickled_model, thresholds
from worstgroup.core.errors import InputError

if TYPE_CHECKING:
    from worstgroup.evaluation.gate import Gate
    from worstgroup.report.preview.galleries import RowPreviewer
    from worstgroup.results.base import Result


def column(help: str, *flag: str) -> Any:
    return Option(*flag, metavar="COL", help=help)


def columns(help: str) -> Any:
    return Option(metavar="COL,...", help=help, show_default=False)


def limit(help: str) -> Any:
    return Option(metavar="X", help=help)


Data = Annotated[Path, Argument(metavar="DATA", help="A table or a feature store.")]
Run = Annotated[Path, Argument(metavar="RUN", help="The folder of a saved repair.")]
Predictions = Annotated[str | None, column("The column of predicted classes.")]
Scores = Annotated[list[str] | None, columns("The model's logits or probabilities.")]
Attributes = Annotated[list[str] | None, columns("The columns that define groups.")]
AuditAttributes = Annotated[
    list[str] | None, columns("Attributes that only the final test may see, and not the fitting.")
]
Features = Annotated[
    list[str] | None,
    columns("The columns to use as features. Default: all that have no other role."),
]
Ignore = Annotated[
    list[str] | None, columns("Columns of a table that must not be used as features.")
]
ExtraFeatures = Annotated[
    str | None, Option(metavar="STORE|COL", help="A second embedding of the same rows.")
]
Split = Annotated[str | None, column("The split column, or 'none'. Default: 'split', if present.")]
ByClass = Annotated[bool, Option(help="Split each group by class.")]
Bin = Annotated[
    list[str] | None,
    Option(
        "--bin",
        metavar="COL=N|COL=EDGE,EDGE",
        help="Bin a numeric attribute: age=4 gives four bins, and age=30,50 gives edges. "
        "For one edge, write age=50, with its comma.",
    ),
]
Labelled = Annotated[
    Path | None,
    Option(
        "--labels",
        metavar="LABELS",
        help="Attribute answers: the folder that `worstgroup label` wrote. For the column "
        "of true classes, see --label.",
    ),
]
Reference = Annotated[
    list[str] | None,
    Option(
        metavar="COL=VALUE", help="The value that gaps are measured from. Default: the commonest."
    ),
]
Model = Annotated[Path | None, Option(help="A pickled scikit-learn model; needs --allow-pickle.")]
AllowPickle = Annotated[
    bool, Option("--allow-pickle", help="Load pickled models, which can run any code.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="The address of a Dask scheduler to compute on.")
]
Seed = Annotated[int, Option(help="The random seed.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Overwrite an output even if another job wrote it.")
]
ConfirmedOnly = Annotated[
    bool,
    Option(
        "--confirmed-only", help="Of several labels, repair only those that were shown to gain."
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]

_ARGUMENTS = {
    "label": "labels",
    "weight": "sample_weight",
    "subject": "subjects",
    "features": "columns",
    "bin_": "bins",
}


@dataclass(kw_only=True)
class Scored:
    """Labelled rows, and how to read a model's scores: for discover, audit, repair and compare."""

    data: Data
    label: Annotated[
        str,
        column(
            "The column of true classes. For a multi-label model, list one column per "
            "label, as in a,b."
        ),
    ]
    scores: Scores = None
    classes: Annotated[
        str | None, Option(metavar="A,B,...", help="The class of each score column.")
    ] = None
    score_kind: Annotated[
        str | None, Option(help="logits or probabilities. Default: detected.")
    ] = None
    threshold: Annotated[
        str | None,
        Option(
            metavar="X,...",
            help="A score at or above this predicts the positive class. For several labels, "
            "give one each.",
        ),
    ] = None
    positive: Annotated[
        str | None,
        Option(metavar="CLASS", help="The positive class, which a higher score makes more likely."),
    ] = None
    split: Split = None
    weight: Annotated[
        str | None, column("The column of sample weights, such as survey weights.")
    ] = None
    subject: Annotated[
        str | None, column("The column that says which rows are of the same person or cluster.")
    ] = None

    def arguments(self) -> dict[str, Any]:
        """For the job, after the data. An option that takes several names gives a list."""
        found = {}
        for each in fields(self)[1:]:
            is_list = isinstance(value := getattr(self, each.name), list) or each.name == "classes"
            found[_ARGUMENTS.get(each.name, each.name)] = names(value) or None if is_list else value
        return found | {"threshold": thresholds(self.threshold, "--threshold")}


@dataclass(kw_only=True)
class Grouped(Scored):
    """With the groups that the rows fall in: for audit, repair and compare."""

    attributes: Attributes = None
    grouping: Annotated[
        str,
        Option(
            help="crossed: every combination of values. separate: each attribute alone. "
            "membership: overlapping yes-or-no identities."
        ),
    ] = "crossed"
    by_class: ByClass = True
    bin_: Bin = None
    min_group_size: Annotated[
        int, Option(metavar="N", help="Leave groups with fewer rows out of the worst group.")
    ] = 1
    goal: Annotated[
        str,
        Option(
            help="The metric to measure in each group: accuracy, balanced-accuracy, "
            "sensitivity, specificity, "
            "false-positive-rate, cost or selection-rate.",
        ),
    ] = "accuracy"
    max_alert_rate: Annotated[
        float | None, limit("The largest share of rows that may be predicted positive.")
    ] = None
    min_precision: Annotated[
        float | None, limit("The lowest precision allowed, over all rows.")
    ] = None
    min_specificity: Annotated[
        float | None, limit("The lowest specificity allowed, over all rows.")
    ] = None
    min_sensitivity: Annotated[
        float | None, limit("The lowest sensitivity (recall) allowed, over all rows.")
    ] = None
    miss_cost: Annotated[float | None, limit("For --goal cost: the cost of a false negative.")] = (
        None
    )
    false_alarm_cost: Annotated[
        float | None, limit("For --goal cost: the cost of a false positive.")
    ] = None

    def arguments(self) -> dict[str, Any]:
        from worstgroup.core.goal import Goal

        found = super().arguments()
        terms: dict[str, Any] = {each.name: found.pop(each.name, None) for each in fields(Goal)}
        with suppress(TypeError, ValueError):  # the goal takes 'any', and refuses other words
            terms["max_accuracy_drop"] = float(terms["max_accuracy_drop"])
        terms["metric"] = self.goal
        return found | {"goal": Goal(**terms), "bins": bins(self.bin_)}


@dataclass(kw_only=True)
class Repairable(Grouped):
    """With the model and its features: for repair and compare."""

    min_ratio: Annotated[
        float | None,
        limit(
            "For --goal selection-rate: the least ratio of the lowest rate to the "
            "highest. Default: 0.8."
        ),
    ] = None
    max_accuracy_drop: Annotated[
        str | None,
        limit("The overall accuracy that may be given up, as in 0.02, or 'any' for no limit."),
    ] = None
    max_overall_drop: Annotated[
        float | None,
        limit("How much the goal's metric may fall over all rows. A repair's default is 0.05."),
    ] = None
    max_review_rate: Annotated[
        float | None, limit("For repair: the share of rows that may go to human review, as in 0.1.")
    ] = None
    reviewer_accuracy: Annotated[
        float | None, limit("The accuracy to assume for the reviewers. Default: 1.")
    ] = None
    model: Model = None
    allow_pickle: AllowPickle = False
    features: Features = None
    ignore: Ignore = None

    def arguments(self) -> dict[str, Any]:
        found = super().arguments()
        model = pickled_model(self.model, found.pop("allow_pickle"))
        found["logits"], found["model"] = found.pop("scores"), model
        return found


@dataclass(kw_only=True)
class Printing:
    """How a result is told: for every command that has one."""

    full: Annotated[bool, Option("--full", help="Print every table whole.")] = False
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a short summary, for a pull request.")
    ] = None

    def require_place(self, *others: Path | None, overwrite: bool) -> None:
        """Before the work. The `others` are the data, and then the command's other files."""
        from worstgroup.storage.files import require_apart, require_summary_place

        if self.markdown is not None:
            if self.markdown.resolve() in {path.resolve() for path in others if path}:
                raise InputError(f"{self.markdown} is named twice. Give --markdown its own file.")
            require_apart(self.markdown, *filter(None, others[:1]))
            require_summary_place(self.markdown, overwrite=overwrite)

    def save(self, result: "Result", gate: "Gate | None" = None, *, overwrite: bool) -> None:
        if self.markdown is not None:
            result.save_markdown(self.markdown, gate=gate, overwrite=overwrite)


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer must see it, with each dataclass's fields in that parameter's place."""
    groups: dict[str, Any] = {}
    flat: list[Parameter] = []
    for parameter in signature(command).parameters.values():
        if is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            flat += signature(groups[parameter.name]).parameters.values()
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    flat.sort(key=lambda parameter: parameter.default is not Parameter.empty)  # required first
    vars(run)["__signature__"] = Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run


def _proxy(help: str, metavar: str | None = None, *flag: str) -> Any:
    return Option(*flag, metavar=metavar, help=help)


@dataclass(kw_only=True)
class Proxied:
    """An attribute that is known as probabilities: for audit and repair."""

    proxy: Annotated[
        list[str] | None,
        _proxy("The columns of probabilities, one for each value of the attribute.", "COL,..."),
    ] = None
    proxy_known: Annotated[
        str | None,
        _proxy("The column with the attribute's true value on a random sample of rows.", "COL"),
    ] = None
    proxy_name: Annotated[
        str | None, _proxy("The attribute's name. Default: that of --proxy-known.", "NAME")
    ] = None
    proxy_values: Annotated[
        str | None,
        _proxy("The value that each column stands for. Default: taken from its name.", "A,B,..."),
    ] = None

    def added_to(self, attributes: list[str] | None, answers: Path | None) -> Any:
        """The job's attributes. The `answers` are the proxy's true values, or else stand alone."""
        import worstgroup as wg

        if self.proxy is None and self != Proxied():
            raise InputError("The options of a proxy need its columns. Name them with --proxy.")
        flag, rival = (
            ("proxy-known", self.proxy_known) if self.proxy else ("attributes", attributes)
        )
        if answers is not None and rival is not None:
            raise InputError(f"--labels takes the place of --{flag}. Give one of them.")
        if answers is not None and not answers.exists():
            raise InputError(
                f"There is no folder {answers}. --labels takes the folder that `worstgroup label` "
                "wrote. To name the column of true classes, use --label."
            )
        labelled = None if answers is None else wg.load_labels(answers)
        if self.proxy is None:
            return labelled or attributes
        proxy = wg.Proxy(
            names(self.proxy),
            name=self.proxy_name or "",
            known=labelled or self.proxy_known,
            values=names(self.proxy_values) or None,
        )
        return [*(attributes or ()), proxy]


def _shown(help: str, *flag: str, metavar: str | None = None) -> Any:
    return Option(*flag, metavar=metavar, help=help)


@dataclass(kw_only=True)
class Showing:
    """How a report shows rows: for discover and repair."""

    show_rows: Annotated[
        bool | None,
        _shown(
            "Put some rows' pictures, texts or cells in the report. Default: only with --text, "
            "--image or --words.",
            "--show-rows/--no-rows",
        ),
    ] = None
    text: Annotated[str | None, _shown("The column of texts to show.", metavar="COL")] = None
    image: Annotated[str | None, _shown("The column of image paths to show.", metavar="COL")] = None
    words: Annotated[
        str | None, _shown("An image-text model, to name groups of images.", metavar="MODEL")
    ] = None
    word_list: Annotated[
        Path | None,
        _shown(
            "The words for that model to rank, one per line. Default: a general list.",
            metavar="FILE",
        ),
    ] = None

    def refuse(self, reason: str) -> None:
        """Any option that needs rows to be shown."""
        for name in self._asking():
            raise InputError(f"--{name.replace('_', '-')} has no effect {reason}.")

    def _asking(self) -> list[str]:
        return [
            each.name for each in fields(Showing) if getattr(self, each.name) not in (None, False)
        ]

    def viewer(
        self,
        path: Path,
        named: Sequence[str],
        ignored: Sequence[str],
        allow_pickle: bool,
        progress: Callable[[str, int, int], None],
    ) -> "RowPreviewer | None":
        """A table is shown by its `named` columns, or else by all but the `ignored`."""
        from worstgroup.inputs.table import Table
        from worstgroup.inputs.tables.cells import only
        from worstgroup.report.preview.galleries import as_previewer

        if self.show_rows is False or not self._asking():
            self.refuse("beside --no-rows. Leave one of them out")
            return None
        table, is_media = Table.open(path), only(self.text, self.image)
        is_named, is_ignored = only(*named), only(*ignored)
        kept = [
            n for n in table.names if is_media(n) or (is_named(n) if named else not is_ignored(n))
        ]
        options = self.text, self.image, self.words, self.word_list, allow_pickle
        return as_previewer(table.dataset(kept), *options, folder=table.folder, progress=progress)


def repair_command(data: Path, **given: str | None) -> str:
    """The line to type next, with those options that have a value."""
    flags = [(f"--{name.replace('_', '-')}", value) for name, value in given.items() if value]
    return shlex.join(["worstgroup", "repair", str(data), *chain(*flags), "--out", "run"])


def flags(given: Scored, **more: Any) -> Iterator[str]:
    """The words that give these options again."""
    yield str(given.data)
    for name, value in (vars(given) | more).items():
        if name != "data" and value is not None and value is not False:
            for each in value if isinstance(value, list) else [value]:
                yield f"--{name.replace('_', '-')}"
                yield from [] if each is True else [str(each)]


def confirmed(result: Any, is_wanted: bool) -> Any:
    if is_wanted and not hasattr(result, "only"):
        raise InputError("--confirmed-only is for a repair of several labels. Leave it out.")
    return result.only() if is_wanted else result
