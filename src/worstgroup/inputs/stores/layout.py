"""The files of a store, and its optional JSON records."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from worstgroup.core.notes import Note, warn
from worstgroup.storage.artifact import Artifact

Record = TypeVar("Record")

FEATURES, SHARDS, ROWS, HEAD = "features.npy", "manifest.json", "rows.parquet", "head.safetensors"
MEDIA, TEXTS, NETWORK = "media.json", "media.parquet", "network.json"
STORE = Artifact(
    "store", 1, (FEATURES, "features-[0-9]*.npy", SHARDS, ROWS, HEAD, MEDIA, TEXTS, NETWORK)
)


def write_record(path: Path, record: Any) -> None:
    header = {"format": f"worstgroup-{path.stem}", "version": STORE.version}
    path.write_bytes(msgspec.json.format(msgspec.json.encode(header | msgspec.to_builtins(record))))


def read_record(path: Path, shape: type[Record]) -> Record | None:
    """None if the file is absent, damaged or a user's own. The features do not need it."""
    if not path.is_file() or f"worstgroup-{path.stem}".encode() not in (text := path.read_bytes()):
        return None
    try:
        return msgspec.json.decode(text, type=shape)
    except msgspec.DecodeError as error:
        warn_unusable(path, error)
        return None


def warn_unusable(path: Path, cause: object) -> None:
    text = f"{path} does not fit the store ({cause}) and is ignored. Embed again, or delete it."
    warn(Note("unusable-record", text))
