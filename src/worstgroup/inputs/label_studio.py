"""Label Studio's JSON: tasks and a labelling interface to import, and the answers in its export.

The format is that of https://labelstud.io/guide/task_format.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import msgspec
import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.inputs.annotations import ANSWER, CANNOT_TELL, LABELLER, TIME
from worstgroup.inputs.tables.limits import text_bytes

CREATED, USER = "created_at", "Label Studio user"


class _Result(msgspec.Struct):
    from_name: str = ""
    value: dict[str, Any] = {}


class _Annotation(msgspec.Struct):
    result: list[_Result] = []
    completed_by: int | str | dict[str, Any] | None = None  # a snapshot spells the user out
    created_at: str | None = None
    updated_at: str | None = None
    was_cancelled: bool = False


class _Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[_Annotation] = []


def interface(attribute: str, values: Sequence[str], kind: str) -> bytes:
    """For tasks whose data has `kind`, which is 'image' or 'text'."""
    view = Element("View")
    SubElement(view, "Header", value=_literal(f"Which {attribute}?"))
    SubElement(view, kind.capitalize(), name="row", value=f"${kind}")
    choices = SubElement(view, "Choices", name=ANSWER, toName="row", required="true")
    for value, title in [*zip(values, values, strict=True), (CANNOT_TELL, "Can’t tell")]:
        SubElement(choices, "Choice", value=_literal(title), alias=value)  # exports hold the alias
    indent(view)
    return tostring(view, encoding="unicode").encode()


def _literal(text: str) -> str:
    """Label Studio reads whatever follows a dollar sign as the name of a task's data."""
    return text.replace("$", "\N{FULLWIDTH DOLLAR SIGN}")


def read_export(path: Path) -> list[dict[str, Any]] | None:
    """A line for each annotation, with its task's data. None if the file is no such export."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return None
    try:
        tasks = msgspec.convert(json.loads(text_bytes(path)), list[_Task])
    except (ValueError, msgspec.ValidationError, RecursionError):
        return None
    return [line for task in tasks for line in _lines(task, path)]


def _lines(task: _Task, path: Path) -> Iterator[dict[str, Any]]:
    for each in task.annotations:
        own = [result for result in each.result if result.from_name == ANSWER] or each.result
        chosen = [choice for result in own for choice in result.value.get("choices", ())]
        if each.was_cancelled or not chosen:  # a skipped task goes on waiting
            continue
        if len(chosen) > 1:
            raise InputError(
                f"In {path}, an annotation has the choices {chosen}. Allow one, in a Choices tag "
                f"named {ANSWER!r}."
            )
        user = each.completed_by
        user = user.get("id") if isinstance(user, dict) else user
        times = {TIME: each.updated_at, CREATED: each.created_at or each.updated_at}
        yield task.data | {ANSWER: chosen[0], LABELLER: _named(user), **times}


def with_labellers(table: pl.DataFrame) -> pl.DataFrame:
    """The flat exports, CSV and JSON-MIN, say who answered and when in columns of their own."""
    if not {"annotation_id", "annotator", "updated_at"} <= set(table.columns):
        return table
    names = pl.Series(LABELLER, list(map(_named, table["annotator"])), pl.String)
    return table.with_columns(names, table["updated_at"].alias(TIME))


def _named(user: object) -> str | None:
    return None if user is None else f"{USER} {user}"
