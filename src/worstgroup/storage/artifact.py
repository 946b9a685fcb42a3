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

import msgspec

from worstgroup.core.errors import InputError
from worstgroup.storage.digest import digest
from worstgroup.storage.files import other_output, scratch_in

MANIFEST = "artifact.json"
_READY, _STALE = ".worstgroup-ready", ".stale.json"


class Manifest(msgspec.Struct):
    """`job` is a digest of the job and its input, and `files` has each file's digest."""

    kind: str
    version: int
    job: str
    files: dict[str, str]


@dataclass(frozen=True)
class Artifact:
    """A kind of folder, such as 'run'.

    `files` are patterns for the names that have a meaning in it. A new version removes those that
    it lacks, and leaves any other file alone.
    """

    kind: str
    version: int
    files: tuple[str, ...] = ()

    def manifest(self, path: Path) -> Manifest | None:
        """Of a folder of this kind whose files are still as they were written."""
        found = _read_manifest(recovered(path))
        if found is None or found.kind != self.kind:
            return None
        present = (name for name in found.files if (path / name).is_file())
        return found if all(digest(path / name) == found.files[name] for name in present) else None

    def is_finished(self, path: Path, job: str) -> bool:
        """Whether the folder already holds the whole output of `job`."""
        found = self.manifest(path)
        return bool(found and found.job == job and all((path / n).exists() for n in found.files))

    def require_place(self, path: Path, job: str | None = None, *, overwrite: bool) -> None:
        """The folder must be new, empty, or the same job's. Ask early, before `job` is known."""
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file. Name a folder to write.")
        if overwrite or not (present := sorted(recovered(path).glob("[!.]*"))):
            return
        if (found := self.manifest(path)) is None:
            raise other_output(path, f"other files, such as {present[0].name!r}")
        if job is not None and job != found.job:
            raise other_output(path, f"another {self.kind}")

    def require_version(self, path: Path, version: int) -> None:
        if version > self.version:
            raise InputError(
                f"{path} has format version {version}, and this release reads up to "
                f"{self.version}. Upgrade worstgroup."
            )

    @contextmanager
    def writing(self, path: Path, job: str, *, overwrite: bool) -> Iterator[Path]:
        """Yields an empty folder, whose files go into `path` if the block ends with no error."""
        self.require_place(path, job, overwrite=overwrite)
        with scratch_in(recovered(path), path) as scratch:
            (new := scratch / "new").mkdir()
            yield new
            files = {name: digest(new / name) for name in _names(new, "**/*")}
            old = _read_manifest(path)
            for name in files.keys() - (old.files if old else ()):
                if not overwrite and (path / name).exists():
                    raise other_output(path, f"another file named {name!r}")
            manifest = msgspec.json.encode(Manifest(self.kind, self.version, job, files))
            (new / MANIFEST).write_bytes(msgspec.json.format(manifest))
            for name in files:  # safetensors writes files that only their owner can read
                shutil.copymode(new / MANIFEST, new / name)
            listed = set(old.files if old else ()).intersection(_names(path, "**/*") if old else ())
            stale = listed.union(*(_names(path, pattern) for pattern in self.files)) - set(files)
            (new / _STALE).write_bytes(msgspec.json.encode(sorted(stale)))
            new.rename(path / _READY)
        recovered(path)


def recovered(path: Path) -> Path:
    """The folder, once any write that was committed but cut off has been finished."""
    if not (ready := path / _READY).is_dir():
        return path
    with suppress(FileNotFoundError):  # an earlier try, or another process, got further
        stale = msgspec.json.decode((ready / _STALE).read_bytes())
        for name in set(stale).intersection(_names(path, "**/*") if stale else ()):
            (path / name).unlink(missing_ok=True)
        (ready / _STALE).unlink()
    for name in _names(ready, "**/*"):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            (ready / name).replace(path / name)
    shutil.rmtree(ready, ignore_errors=True)
    return path


def _read_manifest(path: Path) -> Manifest | None:
    try:
        return msgspec.json.decode((path / MANIFEST).read_bytes(), type=Manifest)
    except (OSError, msgspec.DecodeError):
        return None


def _names(folder: Path, pattern: str) -> list[str]:
    return sorted(f.relative_to(folder).as_posix() for f in folder.glob(pattern) if f.is_file())
