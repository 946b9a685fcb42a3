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


def limit(help: str, panel: str = "Goal") -> Any:
    return Option(metavar="X", help=help, rich_help_panel=panel)


Data = Annotated[Path, Argument(metavar="DATA", help="A table or a feature store.")]
Run = Annotated[Path, Argument(metavar="RUN", help="The folder of a saved repair.")]
Predictions = Annotated[str | None, column("The column of predicted classes.")]
Scores = Annotated[list[str] | None, columns("The model's logits or probabilities.")]
Attributes = Annotated[list[str] | None, columns("The columns that define groups.")]
AuditAttributes = Annotated[list[str] | None, columns("Attributes for the final audit alone.")]
Features = Annotated[list[str] | None, columns("A table's features. Default: the rest.")]
Ignore = Annotated[list[str] | None, columns("Columns of a table that are no features.")]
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
        help="Bin a numeric attribute; 'age=50,' is one edge.",
    ),
]
Labelled = Annotated[
    Path | None, Option("--labels", metavar="LABELS", help="The folder that `label` wrote.")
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
    str | None, Option(metavar="ADDRESS", help="Run passes over the rows on this Dask scheduler.")
]
Seed = Annotated[int, Option(help="The random seed.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace what is there, even if it is another job's output.")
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
        str, column("The column of true classes, or one for each of several labels, as in a,b.")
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
            metavar="X,...", help="A score at or above this is the positive class. One a label."
        ),
    ] = None
    positive: Annotated[
        str | None, Option(metavar="CLASS", help="The class that the score rises with.")
    ] = None
    split: Split = None
    weight: Annotated[str | None, column("How many people each row stands for; no feature.")] = None
    subject: Annotated[
        str | None, column("The person or cluster that each row is of; no feature.")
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
    grouping: Annotated[str, Option(help="crossed, separate, or membership for identities.")] = (
        "crossed"
    )
    by_class: ByClass = True
    bin_: Bin = None
    min_group_size: Annotated[int, Option(metavar="N", help="Set smaller groups aside.")] = 1
    goal: Annotated[
        str,
        Option(
            help="The figure to go by, such as sensitivity or false-positive-rate. A name that is "
            "not known lists them all.",
            rich_help_panel="Goal",
        ),
    ] = "accuracy"
    max_alert_rate: Annotated[float | None, limit("The share of rows that may be alerts.")] = None
    min_precision: Annotated[float | None, limit("The share of alerts that must be right.")] = None
    min_specificity: Annotated[float | None, limit("Over all rows, as in 0.9.")] = None
    min_sensitivity: Annotated[float | None, limit("Over all rows, as in 0.8.")] = None
    miss_cost: Annotated[float | None, limit("For cost: that of a missed positive.")] = None
    false_alarm_cost: Annotated[float | None, limit("For cost: that of a false alert.")] = None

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
        float | None, limit("For selection-rate: the lowest rate over the highest. Default: 0.8.")
    ] = None
    max_accuracy_drop: Annotated[
        str | None,
        limit("The plain accuracy that may be given up, as in 0.02, or 'any' to lift the limit."),
    ] = None
    max_overall_drop: Annotated[
        float | None,
        limit("What the goal's figure over all rows may lose. A repair's default is 0.05."),
    ] = None
    max_review_rate: Annotated[
        float | None, limit("For repair: the share of rows that may go to people, as in 0.1.")
    ] = None
    reviewer_accuracy: Annotated[
        float | None, limit("The share of those that they are assumed to get right. Default: 1.")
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
    return Option(
        *flag, metavar=metavar, help=help, rich_help_panel="An attribute as probabilities"
    )


@dataclass(kw_only=True)
class Proxied:
    """An attribute that is known as probabilities: for audit and repair."""

    proxy: Annotated[
        list[str] | None, _proxy("Its probabilities, a column a value; no features.", "COL,...")
    ] = None
    proxy_known: Annotated[
        str | None, _proxy("Its true values on a random sample, or else give --labels.", "COL")
    ] = None
    proxy_name: Annotated[
        str | None, _proxy("Its name. Default: that of the true values.", "NAME")
    ] = None
    proxy_values: Annotated[
        str | None, _proxy("The value that each column is of. Default: from its name.", "A,B,...")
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
    return Option(*flag, metavar=metavar, help=help, rich_help_panel="Rows in the report")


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
    text: Annotated[str | None, _shown("Show rows by these texts.", metavar="COL")] = None
    image: Annotated[str | None, _shown("Show rows by these image paths.", metavar="COL")] = None
    words: Annotated[
        str | None, _shown("An image-text model, to name groups of images.", metavar="MODEL")
    ] = None
    word_list: Annotated[
        Path | None, _shown("Its words, one a line. Default: a general list.", metavar="FILE")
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
