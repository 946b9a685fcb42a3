"""What a folder held when it was written, to tell later whether anyone has worked on it."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def digests(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Of those of the named files that exist."""
    found = {}
    for name in sorted(names):
        if (folder / name).is_file():
            with (folder / name).open("rb") as file:
                found[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def holds(path: Path, content: bytes) -> bool:
    return path.stat().st_size == len(content) and path.read_bytes() == content


def write_receipt(path: Path, about: dict[str, Any]) -> None:
    """A JSON record that also lists the files beside it."""
    names = [entry.name for entry in path.parent.iterdir()]
    listed = {"files": sorted([path.name, *names]), "sha256": digests(path.parent, names)}
    path.write_text(json.dumps(about | listed, indent=2), encoding="utf-8")


def read_receipt(path: Path) -> dict[str, Any]:
    """Empty if there is none."""
    try:
        receipt = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return receipt if isinstance(receipt, dict) and isinstance(receipt.get("files"), list) else {}


def listed_files(path: Path) -> frozenset[str]:
    """The receipt and the files that it lists, which alone may be replaced."""
    receipt = read_receipt(path)
    names = [path.name, *map(str, receipt["files"])] if receipt else []
    return frozenset(name for name in names if Path(name).name == name)


def is_as_listed(path: Path) -> bool:
    """Whether no listed file has changed. Early receipts have no digests, and are trusted."""
    written: dict[str, str] = read_receipt(path).get("sha256", {})
    return digests(path.parent, written).items() <= written.items()
