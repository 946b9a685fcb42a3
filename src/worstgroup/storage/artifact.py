"""A folder that a job writes: whole or not at all, with a manifest that says what it is.

The new files are made in a scratch folder inside it, so that a mount point or the working folder
can be written. Renaming that to `_READY` is the commit. Whoever opens the folder next, be it the
writer or a reader after a crash, moves the files into place.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from safetensors import SafetensorError

from worstgroup.core.errors import InputError
from worstgroup.core.notes import Note
from worstgroup.storage.digest import digest
from worstgroup.storage.files import is_scratch, other_output, scratch_in, set_usual_mode
from worstgroup.storage.migrations import upgrade

Record = TypeVar("Record")

MANIFEST = "artifact.json"
_READY, _STALE = ".worstgroup-ready", ".stale.json"
_ON_EMPTY_VOLUMES = "lost+found"
# A migration meets malformed JSON before any decoder has checked it.
_MALFORMED = (AttributeError, LookupError, TypeError, RecursionError)


class Manifest(msgspec.Struct):
    """A folder's manifest: a digest of the `job` with its input, and of each of its `files`."""

    kind: str
    version: int
    job: str
    files: dict[str, str]


@dataclass(frozen=True)
class Artifact:
    """A kind of folder, such as 'run'.

    `files` are patterns for the names that have a meaning in it. A new version removes those that
    it lacks, and leaves any other file alone. The file `about` only describes the others, so the
    same job may write another.
    """

    kind: str
    version: int
    files: tuple[str, ...] = ()
    about: str | None = None

    def manifest(self, path: Path) -> Manifest | None:
        """Of a folder of this kind whose files are still as they were written."""
        found = _read_manifest(recovered(path))
        return found if found and found.kind == self.kind and not _changed(path, found) else None

    def is_finished(self, path: Path, job: str) -> bool:
        """Whether the folder already holds the whole output of `job`."""
        found = self.manifest(path)
        return bool(found and found.job == job and all((path / n).exists() for n in found.files))

    def require_place(self, path: Path, job: str | None = None, *, overwrite: bool) -> None:
        """The folder must be new, empty, or the same job's. Ask early, before `job` is known."""
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file. Name a folder to write.")
        present = {entry.name for entry in recovered(path).glob("[!.]*")} - {_ON_EMPTY_VOLUMES}
        if overwrite or not present:
            return
        if (found := _read_manifest(path)) is None:
            raise other_output(path, f"other files, such as {min(present)!r}")
        if found.kind != self.kind or job not in (None, found.job):
            raise other_output(path, f"another {found.kind}")
        if name := _changed(path, found):
            raise other_output(path, f"a changed copy of {name!r}")

    def require_version(self, path: Path, version: int) -> None:
        if version > self.version:
            raise InputError(
                f"{path} has format version {version}, and this release reads up to "
                f"{self.version}. Upgrade worstgroup."
            )

    def encode(self, record: object) -> bytes:
        """A dataclass or a dict as JSON, with the format's version and the kind of each note."""
        kinds: dict[str, str] = {}

        def plain(value: object) -> object:
            if isinstance(value, Note) and value.kind:
                kinds[str(value)] = value.kind
            return value.item() if isinstance(value, np.generic) else str(value)

        fields = msgspec.to_builtins(record, enc_hook=plain)
        document = {"format_version": self.version, **fields, "note_kinds": kinds}
        return msgspec.json.format(msgspec.json.encode(document))

    def decode(self, file: Path, content: bytes, shape: type[Record]) -> Record:
        """What `encode` wrote to `file`, in this release or an earlier one."""
        document = msgspec.json.decode(content, type=dict[str, Any])
        self.require_version(file.parent, version := document.pop("format_version", 1))
        upgrade(file.name, document, version)
        kinds = document.pop("note_kinds", {})
        return msgspec.convert(
            document, shape, str_keys=True, dec_hook=lambda _, text: Note(kinds.get(text, ""), text)
        )

    @contextmanager
    def reading(self, path: Path) -> Iterator[Path]:
        """Yields the folder. A file that the block finds missing or malformed is bad input."""
        try:
            yield recovered(path)
        except (msgspec.MsgspecError, SafetensorError, OSError, *_MALFORMED) as error:
            raise InputError(
                f"The {self.kind} {path} is damaged ({error}). Restore it, or make it again."
            ) from error

    @contextmanager
    def writing(self, path: Path, job: str | None, *, overwrite: bool) -> Iterator[Path]:
        """Yields an empty folder, whose files go into `path` if the block ends with no error.

        With no `job`, the same job is any that leaves each earlier file as it is.
        """
        self.require_place(path, job, overwrite=overwrite)
        with scratch_in(path.resolve(), path) as scratch:
            (new := scratch / "new").mkdir()
            yield new
            files = {name: digest(new / name) for name in _names(new) if name != MANIFEST}
            old = _read_manifest(recovered(path))
            lost = {name for name, _ in old.files.items() - files.items()} if old else set()
            if job is None and lost - {self.about}:
                self.require_place(path, digest(files), overwrite=overwrite)
            listed = set(old.files if old else ())
            for name in (*files, MANIFEST):
                _require_room(path, name)
                if name not in {*listed, MANIFEST} and not overwrite and (path / name).exists():
                    raise other_output(path, f"another file named {name!r}")
            manifest = msgspec.json.encode(Manifest(self.kind, self.version, job or "", files))
            (new / MANIFEST).write_bytes(msgspec.json.format(manifest))
            for name in files:
                set_usual_mode(new / name, scratch)
            stale = listed.union(*(_names(path, pattern) for pattern in self.files))
            (new / _STALE).write_bytes(msgspec.json.encode(sorted(stale - {*files, MANIFEST})))
            new.rename(path / _READY)
        recovered(path)


def recovered(path: Path) -> Path:
    """The folder, once any write that was committed but cut off has been finished.

    The folder may be a stranger's, so nothing outside it is touched.
    """
    if not (ready := path / _READY).is_dir() or ready.is_symlink():
        return path
    # An earlier try, or another process, may have got further.
    with suppress(FileNotFoundError, msgspec.DecodeError):
        for name in msgspec.json.decode((ready / _STALE).read_bytes(), type=list[str]):
            _remove(path, name)
    (ready / _STALE).unlink(missing_ok=True)
    for name in _names(ready):
        _require_room(path, name)
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            (ready / name).replace(path / name)
    shutil.rmtree(ready, ignore_errors=True)
    return path


def _read_manifest(path: Path) -> Manifest | None:
    if not (path / MANIFEST).is_file():
        return None
    try:
        found = msgspec.json.decode((path / MANIFEST).read_bytes(), type=Manifest)
    except (OSError, msgspec.DecodeError, RecursionError):
        return None
    return found if all(_is_inside(path, name) for name in found.files) else None


def _changed(path: Path, manifest: Manifest) -> str | None:
    """The first file that is not as it was written."""
    present = (name for name in manifest.files if (path / name).is_file())
    return next((name for name in present if digest(path / name) != manifest.files[name]), None)


def _is_inside(folder: Path, name: str) -> bool:
    """Whether `name` is an entry of the folder or of its subfolders, reached through no link."""
    if "\0" in name or Path(name).anchor or ".." in Path(name).parts:
        return False
    return not any((folder / parent).is_symlink() for parent in Path(name).parents[:-1])


def _require_room(folder: Path, name: str) -> None:
    """A file that could not be moved into place would leave the folder half written."""
    parents = (folder / parent for parent in Path(name).parents)
    is_blocked = any(each.exists() and not each.is_dir() for each in parents)
    if is_blocked or (folder / name).is_dir() or not _is_inside(folder, name):
        raise InputError(
            f"Cannot write {name!r} in {folder}: a folder, a file or a link is in the way. Remove "
            "it, or name a new place."
        )


def _remove(folder: Path, name: str) -> None:
    """A file, and the subfolders that it leaves empty."""
    if _is_inside(folder, name) and not (folder / name).is_dir():
        (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()


def _names(folder: Path, pattern: str = "**/*") -> list[str]:
    """Less what another writer has under way."""
    found = (file.relative_to(folder) for file in folder.glob(pattern) if file.is_file())
    return sorted(file.as_posix() for file in found if not is_scratch(file.parts[0]))
