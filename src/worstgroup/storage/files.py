"""Single files: what each kind may replace, and writing one whole or not at all."""

import glob
import os
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from worstgroup.core.errors import InputError

_OS_ERROR = re.compile(r"(?:os error|Os \{ code:) (\d+)")
_SCRATCH = re.compile(r"\..*\.[0-9a-f]{32}")
_ABANDONED_SECONDS = 24 * 3600
_DATE = re.compile(rb"\d{4}-\d\d-\d\d")
_LONGEST_SUMMARY = 1 << 24
_REPORT_MARK, _MARK_WITHIN = "<b>worstgroup</b> ·".encode(), 1 << 16


def other_output(path: Path, what: str) -> InputError:
    return InputError(
        f"{path} holds {what}, which would be lost. Name a new place, or replace it with "
        "overwrite=True (--overwrite)."
    )


def require_same_header(
    path: Path,
    header: Sequence[str] | None,
    read_header: Callable[[Path], Sequence[str]],
    *,
    overwrite: bool,
) -> None:
    """A table replaces one with the same header. Before the work, None stands for any header."""

    def has_header() -> bool:
        with suppress(InputError):
            found = read_header(path)
            return header is None or list(found) == list(header)
        return False

    _require_place(path, has_header, "something other than a table of these columns", overwrite)


def require_report_place(path: Path, *, overwrite: bool) -> None:
    """A report replaces a report."""

    def is_report() -> bool:
        with path.open("rb") as file:
            return _REPORT_MARK in file.read(_MARK_WITHIN)

    _require_place(path, is_report, "something other than a report", overwrite)


def write_report(path: Path, page: str, *, overwrite: bool) -> None:
    require_report_place(path, overwrite=overwrite)
    write_file(path, page.encode(), overwrite=True)


def signed(summary: str) -> str:
    """With a last line by which a summary is known, for as long as nobody edits it."""
    return f"{summary}<!-- worstgroup summary {zlib.crc32(summary.encode()):08x} -->\n"


def require_summary_place(path: Path, *, overwrite: bool) -> None:
    """A summary in Markdown replaces a summary, unless someone has written in that one."""

    def is_summary() -> bool:
        with path.open(encoding="utf-8", errors="replace") as file:
            text = file.read(_LONGEST_SUMMARY)
        return text == signed(text.rpartition("<!--")[0])

    _require_place(path, is_summary, "something other than an unedited summary", overwrite)


def write_file(path: Path, content: bytes, *, overwrite: bool) -> None:
    """Any other file replaces only the same bytes, but for the date that an export records."""

    def is_same() -> bool:
        if path.stat().st_size != len(content):
            return False
        return _DATE.split(path.read_bytes()) == _DATE.split(content)

    _require_place(path, is_same, "something else", overwrite)
    with writing_file(path) as new:
        new.write_bytes(content)


def _require_place(path: Path, may_replace: Callable[[], bool], what: str, overwrite: bool) -> None:
    _require_plain_file(path)
    if not overwrite and path.is_file() and path.stat().st_size and not may_replace():
        raise other_output(path, what)


def require_apart(output: Path, *inputs: Path) -> None:
    if output.exists() and any(output.resolve().is_relative_to(path.resolve()) for path in inputs):
        raise InputError(f"Writing {output} would destroy the input. Name another file.")


@contextmanager
def writing_file(path: Path) -> Iterator[Path]:
    """Yields where to write; that file replaces `path` when the block ends without an error."""
    _require_plain_file(path)
    target = path.resolve()  # a link stays a link
    with scratch_in(target.parent, path) as scratch:
        yield scratch / path.name
        set_usual_mode(scratch / path.name, target if target.exists() else scratch)
        (scratch / path.name).replace(target)


def set_usual_mode(file: Path, like: Path) -> None:
    """Gives `file` the access that `like` has: safetensors lets only the owner read its files."""
    if not file.is_symlink():
        with suppress(OSError):  # some network drives have no modes
            file.chmod(like.stat().st_mode & 0o666)


def _require_plain_file(path: Path) -> None:
    if path.exists() and not path.is_file():
        what = "a folder" if path.is_dir() else "a pipe or a device"
        raise InputError(f"{path} is {what}. Name a file to write.")


def is_scratch(name: str) -> bool:
    return bool(_SCRATCH.fullmatch(name))


@contextmanager
def scratch_in(folder: Path, path: Path) -> Iterator[Path]:
    """A temporary folder for writing `path`. A `folder` made for it goes, if left empty."""
    is_new = not folder.exists()
    # Not mkdtemp, whose owner-only access the files would inherit on Windows.
    scratch = folder / f".{path.name}.{uuid.uuid4().hex}"
    try:
        scratch.mkdir(parents=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {path}: {error.strerror}. Name another place."
        ) from error
    for old in folder.glob(f".{glob.escape(path.name)}.*"):  # what killed writers left
        with suppress(OSError):
            if is_scratch(old.name) and time.time() - old.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(old)
    try:
        yield scratch
    except Exception as error:
        # A full disk gives an error with no file's name, or with that of a temporary one.
        cause = _os_error(error)
        if cause is None or not (cause.filename is None or f".{path.name}." in str(cause.filename)):
            raise
        reason = f"Cannot write ({cause.strerror or cause}). Make room, or name another place than"
        raise OSError(cause.errno or 0, reason, str(path)) from error
    finally:
        shutil.rmtree(scratch)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def _os_error(error: Exception) -> OSError | None:
    """Polars, safetensors and tokenizers pass on Rust's words in errors of their own."""
    if not isinstance(error, InputError) and (code := _OS_ERROR.search(str(error))):
        return OSError(int(code[1]), os.strerror(int(code[1])))
    return error if isinstance(error, OSError) else None
