"""Options that several commands share, and their parsing."""

import csv
import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from worstgroup.core.errors import InputError


def columns_option(help: str) -> Any:
    return Option(metavar="COL,...", help=help, show_default=False)


Data = Annotated[Path, Argument(metavar="DATA", help="A table or a feature store.")]
Run = Annotated[Path, Argument(metavar="RUN", help="The folder of a saved repair.")]
Label = Annotated[str, Option(metavar="COL", help="The column of true classes.")]
Predictions = Annotated[str | None, Option(metavar="COL", help="The column of predicted classes.")]
Scores = Annotated[list[str] | None, columns_option("The model's logits or probabilities.")]
Attributes = Annotated[list[str] | None, columns_option("The columns that define groups.")]
AuditAttributes = Annotated[
    list[str] | None, columns_option("Attributes for the final audit alone.")
]
Features = Annotated[list[str] | None, columns_option("A table's features. Default: the rest.")]
Ignore = Annotated[list[str] | None, columns_option("Columns of a table that are no features.")]
Id = Annotated[
    str | None,
    Option("--id", metavar="COL", help="The column that names rows in the report; no feature."),
]
Split = Annotated[
    str | None,
    Option(metavar="COL", help="The split column, or 'none'. Default: 'split', if present."),
]
Grouping = Annotated[str, Option(help="crossed, separate or membership.")]
ByClass = Annotated[bool, Option(help="Split each group by class.")]
Bin = Annotated[
    list[str] | None,
    Option(
        "--bin",
        metavar="COL=N|COL=EDGE,EDGE",
        help="Bin a numeric attribute; 'age=50,' is one edge.",
    ),
]
Classes = Annotated[str | None, Option(metavar="A,B,...", help="The class of each score column.")]
ScoreKind = Annotated[str | None, Option(help="logits or probabilities. Default: detected.")]
Threshold = Annotated[
    float | None, Option(metavar="X", help="A score at or above this is the positive class.")
]
Positive = Annotated[
    str | None, Option(metavar="CLASS", help="The class that the score rises with.")
]
Model = Annotated[Path | None, Option(help="A pickled scikit-learn model; needs --allow-pickle.")]
AllowPickle = Annotated[
    bool, Option("--allow-pickle", help="Load --model, which can run any code.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run passes over the rows on this Dask scheduler.")
]
Seed = Annotated[int, Option(help="The random seed.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace files even if worstgroup did not write them.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]


def names(values: list[str] | str | None) -> list[str]:
    """Comma-separated names, from one or more uses of an option. Quote a name with a comma."""
    lines = [values] if isinstance(values, str) else values or []
    return [
        name.strip()
        for row in csv.reader(lines, skipinitialspace=True)
        for name in row
        if name.strip()
    ]


def pairs(values: list[str] | None, option: str) -> dict[str, str]:
    for value in values or []:
        if "=" not in value:
            raise InputError(f"{option} takes NAME=VALUE, not {value!r}.")
    return {name.strip(): text for name, text in (value.rsplit("=", 1) for value in values or [])}


def binned(values: list[str] | None) -> list[str]:
    return list(pairs(values, "--bin"))


def bins(values: list[str] | None, table: Any) -> dict[str, Any]:
    from worstgroup.data.io.tables import find_column

    parsed: dict[str, Any] = {}
    for name, text in pairs(values, "--bin").items():
        column = find_column(table, name).name
        try:
            parsed[column] = int(text) if text.isdigit() else [float(edge) for edge in names(text)]
        except ValueError as error:
            raise InputError(
                f"--bin takes a count or edges, as in age=4 or age=30,50, not {text!r}."
            ) from error
    return parsed


def method_options(values: list[str] | None) -> dict[str, Any]:
    def parse(text: str) -> Any:
        try:
            return json.loads(f"[{text}]" if "," in text else text)
        except ValueError:
            return text

    return {name.replace("-", "_"): parse(text) for name, text in pairs(values, "--option").items()}


def pickled_model(path: Path | None, is_allowed: bool) -> Any:
    if path is None:
        return None
    if not is_allowed:
        raise InputError(
            f"Loading {path} would run any code inside it. If you trust it, add --allow-pickle."
        )
    import joblib

    try:
        return joblib.load(path)
    except Exception as error:  # a pickle can raise anything
        raise InputError(f"Cannot load {path} as a pickled model: {error!r}.") from error


def stated(
    classes: str | None, score_kind: str | None, threshold: float | None, positive: str | None
) -> dict[str, Any]:
    """What the user said of the scores, to override what a store says."""
    given = {
        "classes": names(classes) or None,
        "score_kind": score_kind,
        "threshold": threshold,
        "positive": positive,
    }
    return {name: value for name, value in given.items() if value is not None}
