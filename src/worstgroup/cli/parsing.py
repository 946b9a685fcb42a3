"""Turn the text of an option into the value that a job takes."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from worstgroup.core.errors import InputError


def names(values: list[str] | str | None) -> list[str]:
    """Comma-separated names, from one or more uses of an option. Quote a name with a comma."""
    lines = [values] if isinstance(values, str) else values or []
    return [
        name.strip()
        for row in csv.reader(lines, skipinitialspace=True)
        for name in row
        if name.strip()
    ]


def thresholds(text: str | None, option: str) -> float | list[float] | None:
    try:
        numbers = list(map(float, names(text)))
    except ValueError as error:
        raise InputError(
            f"{option} takes a number, or one for each label, not {text!r}."
        ) from error
    return numbers[0] if len(numbers) == 1 else numbers or None


def store_or_column(given: str | None) -> Path | str | None:
    return Path(given) if given and Path(given).exists() else given


def joined(names: Sequence[str]) -> str:
    """The reverse of `names`."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(names)
    return line.getvalue()


def pairs(values: list[str] | None, option: str) -> dict[str, str]:
    for value in values or []:
        if "=" not in value:
            raise InputError(f"{option} takes NAME=VALUE, not {value!r}.")
    return {name.strip(): text for name, text in (value.rsplit("=", 1) for value in values or [])}


def bins(values: list[str] | None) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for name, text in pairs(values, "--bin").items():
        try:
            parsed[name] = int(text) if text.isdigit() else [float(edge) for edge in names(text)]
        except ValueError as error:
            raise InputError(
                f"--bin takes a count or edges, as in age=4 or age=30,50, not {text!r}."
            ) from error
    return parsed


def references(values: list[str] | None) -> dict[str, str]:
    pairs(values, "--reference")
    # A bin's name, such as ">= 60", has an equals sign of its own.
    return dict(value.split("=", 1) for value in values or [])


def method_options(values: list[str] | None, option: str = "--option") -> dict[str, Any]:
    def parse(text: str) -> Any:
        try:
            return json.loads(f"[{text}]" if "," in text else text)
        except ValueError:
            return text

    return {name.replace("-", "_"): parse(text) for name, text in pairs(values, option).items()}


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
