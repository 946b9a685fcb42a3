"""The page on which the waiting rows are answered, and the same rows as Label Studio's tasks."""

import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note, warn
from worstgroup.inputs import label_studio
from worstgroup.inputs.annotations import (
    FOLDER_KEY,
    ROW_ID,
    Annotations,
    id_column,
    row_id,
    waiting,
)
from worstgroup.report.pages import render
from worstgroup.report.preview.rows import RowPreview

PAGE, TASKS, INTERFACE = "label.html", "label-studio-tasks.json", "label-studio-interface.xml"
DOWNLOAD = "worstgroup-answers.json"
_IN_PYTHON = f'wg.label(..., answers=["{DOWNLOAD}"])  # the same rows and out, with no budget'
_DATA = re.compile(rb'<script type="application/json" id="data">(.*?)</script>', re.S)


class Item(msgspec.Struct):
    id: str
    image: str | None
    texts: tuple[str, ...]
    cells: list[tuple[str, str]]


class Page(msgspec.Struct):
    """What the page's script is given. A browser keeps the answers under `key`."""

    key: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    items: list[Item] = []
    command: str | None = None


def read_page(folder: Path) -> Page | None:
    """The next page goes on from this one, so that no answer is stranded in a browser."""
    with suppress(OSError, msgspec.MsgspecError):
        if found := _DATA.search((folder / PAGE).read_bytes()):
            return msgspec.json.decode(found[1], type=Page)
    return None


def download_name(annotations: Annotations) -> str:
    """One for each round, or a browser would rename the second, and the first be taken in again."""
    last = max((each.round for each in annotations.answers if each.by is None), default=1)
    return DOWNLOAD if last == 1 else DOWNLOAD.replace(".", f"-{last}.")


def page_files(
    annotations: Annotations, seen: Mapping[int, RowPreview], old: Page | None, command: str | None
) -> dict[str, bytes]:
    """The waiting rows, in the order of `seen`. One that it cannot show stays as it was."""
    rows = {each.row for each in waiting(annotations)}
    previews = {row: preview for row, preview in seen.items() if row in rows}
    items = _items(annotations, previews, old.items if old else [])
    if not annotations.has_declared_values or not (items or old):
        return {}
    if absent := len(rows) - len(items):
        text = f"{absent:,} waiting rows are not on the page. Run this again with the rows to show."
        warn(Note("rows-not-shown", text))
    page = msgspec.structs.replace(old or Page(), items=list(items.values()))
    page.command = command or page.command
    values, download = list(map(str, annotations.values)), download_name(annotations)
    data = {"values": values, "folder": annotations.key, "download": download}
    data |= msgspec.to_builtins(page)
    command = (page.command or _IN_PYTHON).replace(DOWNLOAD, download)
    text = render("label.html", annotations=annotations, data=data, command=command)
    return {PAGE: text.encode()} | (_for_label_studio(annotations, items) if items else {})


def _items(
    annotations: Annotations, previews: Mapping[int, RowPreview], earlier: list[Item]
) -> dict[int, Item]:
    kept, items, missing = {item.id: item for item in earlier}, {}, []
    for row, preview in previews.items():
        name = row_id(annotations, row)
        item = Item(name, preview.image, preview.texts, list(preview.cells.items()))
        if preview.path and not preview.image:
            missing.append(preview)
        if not (item.image or item.cells or (item.texts and not preview.path)):
            item = kept.get(name, item)
        if item.image or item.cells or item.texts:
            items[row] = item
    if missing:
        text = (
            f"{len(missing):,} of the {len(previews):,} waiting rows' pictures cannot be shown, "
            f"such as {missing[0].path}: {missing[0].texts[0].rstrip('.')}. If they were moved, "
            "put them back, or name a column of their paths with --image (image= in Python)."
        )
        if 2 * sum(not item.image for item in items.values()) > len(items):
            raise InputError(text)
        warn(Note("missing-images", text))
    return items


def _for_label_studio(annotations: Annotations, items: Mapping[int, Item]) -> dict[str, bytes]:
    kind = "image" if any(item.image for item in items.values()) else "text"
    tasks = []
    for row, item in items.items():
        text = "\n\n".join(item.texts) or "\n".join(f"{name}: {cell}" for name, cell in item.cells)
        data = {ROW_ID: item.id, FOLDER_KEY: annotations.key}
        data[kind] = text if kind == "text" else item.image or ""
        own_id = {id_column(annotations): annotations.ids[row]} if row in annotations.ids else {}
        tasks.append({"data": own_id | data})
    values = list(map(str, annotations.values))
    return {
        TASKS: msgspec.json.encode(tasks),
        INTERFACE: label_studio.interface(annotations.attribute, values, kind),
    }
