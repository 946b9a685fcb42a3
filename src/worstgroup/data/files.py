"""Write under a temporary name, then rename, so that a failure loses nothing."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from worstgroup.core.errors import InputError


@contextmanager
def writing_file(path: Path) -> Iterator[Path]:
    """Yields where to write; that file replaces `path` when the block ends without an error."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    with _scratch_beside(path) as scratch:
        yield scratch / path.name
        (scratch / path.name).replace(path)


@contextmanager
def writing_folder(path: Path, own_files: frozenset[str]) -> Iterator[Path]:
    """Like `writing_file`. An existing folder is replaced only if it holds just `own_files`."""
    require_replaceable(path, own_files)
    path = path.resolve()
    with _scratch_beside(path) as scratch:
        new, old = scratch / "new", scratch / "old"
        new.mkdir()
        yield new
        if path.exists():
            path.rename(old)
        try:
            new.rename(path)
        except OSError:
            if old.exists():
                old.rename(path)
            raise


def require_replaceable(path: Path, own_files: frozenset[str]) -> None:
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Name a folder to write.")
    others = sorted({entry.name for entry in path.glob("*")} - own_files - {".DS_Store"})
    if others:
        raise InputError(
            f"{path} holds other files, such as {others[0]!r}, which writing there would destroy. "
            "Name a new folder."
        )


def require_apart(output: Path, *inputs: Path) -> None:
    if output.exists() and any(output.resolve().is_relative_to(path.resolve()) for path in inputs):
        raise InputError(f"Writing {output} would destroy the input. Name another file.")


@contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
    except OSError as error:
        raise InputError(
            f"Cannot write to {path}: {error.strerror}. Name another place."
        ) from error
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch)
