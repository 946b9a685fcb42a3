import errno
import json
import os
import shutil
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from worstgroup import InputError
from worstgroup.storage.artifact import MANIFEST, Artifact, recovered
from worstgroup.storage.digest import digest
from worstgroup.storage.files import writing_file

KIND = Artifact("thing", 2, ("*.part",))
OLD, NEW = {"a": "1", "gone/b": "2", "z": "3"}, {"a": "4", "sub/c": "5", "z": "6"}
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links, modes or fork")


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write(path, files, job="job", overwrite=False, kind=KIND):
    with kind.writing(path, job, overwrite=overwrite) as folder:
        put(folder, files)


def contents(path):
    found = {f.relative_to(path).as_posix(): f for f in path.rglob("*") if f.is_file()}
    return {n: f.read_text() for n, f in found.items() if n != MANIFEST and n[0] != "."}


FILES = st.dictionaries(st.sampled_from(["a", "b c", "é/d", "é/f/g"]), st.sampled_from("xy"))


@settings(max_examples=30, deadline=None)
@given(st.lists(st.tuples(FILES, st.sampled_from("jk"), st.booleans()), max_size=4))
def test_a_folder_holds_exactly_the_last_write_that_was_allowed(writes):
    with TemporaryDirectory() as parent:
        path, held, owner = Path(parent, "out"), {}, None
        for files, job, overwrite in writes:
            if overwrite or owner in (None, job):
                write(path, files, job, overwrite)
                held, owner = files, job
            else:
                with pytest.raises(InputError, match="another thing"):
                    write(path, files, job)
            assert contents(path) == held
            assert KIND.is_finished(path, owner)
            assert not list(path.glob(".*"))
            assert all(any(each.iterdir()) for each in path.rglob("*") if each.is_dir())


def killed_at(step, work):
    """Whether a child process that does `work` met its `step`-th change to a disk, and died."""
    if not (child := os.fork()):
        steps = count()

        def die(event, _):
            is_change = event == "open" or event.startswith(("os.re", "os.rm", "os.mk", "os.ch"))
            if is_change and next(steps) == step:
                os._exit(9)

        try:
            sys.addaudithook(die)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return bool(status)


@posix
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("earlier", [OLD, {}], ids=["replacing", "first"])
def test_a_kill_at_any_step_leaves_the_old_version_or_the_new(earlier, tmp_path):
    outcomes = []
    for step in count():
        path = tmp_path / str(step)
        if earlier:
            write(path, earlier)
        if not killed_at(step, lambda path=path: write(path, NEW)):
            break
        killed_at(step % 7, lambda path=path: recovered(path))
        outcomes.append(contents(recovered(path)))
        assert outcomes[-1] in (earlier, NEW)
        assert KIND.is_finished(path, "job") == bool(outcomes[-1])
        write(path, NEW)
        assert contents(path) == NEW
    assert outcomes[0] == earlier
    assert outcomes[-1] == NEW


def test_a_failed_write_leaves_nothing_and_old_scratch_is_cleared(tmp_path):
    with suppress(KeyboardInterrupt), KIND.writing(tmp_path / "out", "j", overwrite=False) as new:
        put(new, NEW)
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
    abandoned, live = (tmp_path / "out" / f".out.{digit * 32}" for digit in "01")
    put(abandoned, OLD)
    put(live, {"x.part": ""})
    os.utime(abandoned, (0, 0))
    write(tmp_path / "out", NEW, kind=Artifact("thing", 1, ("**/*.part",)))
    assert (abandoned.exists(), contents(live)) == (False, {"x.part": ""})


def test_a_mount_point_and_the_working_folder_are_never_renamed(tmp_path, monkeypatch):
    (volume := tmp_path / "volume").joinpath("lost+found").mkdir(parents=True)
    monkeypatch.chdir(volume)

    def within(move):
        def moved(*ends, **options):
            if not all(volume.resolve() in Path(end).resolve().parents for end in ends):
                raise OSError(errno.EXDEV, "Invalid cross-device link")
            return move(*ends, **options)

        return moved

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, within(getattr(os, name)))
    write(Path(), OLD)
    write(volume, NEW)
    assert contents(Path()) == NEW


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda path: put(path, {"a": "edited"}), "changed copy of 'a'"),
        (lambda path: put(path, {"sub/c": "mine"}), "another file named 'sub/c'"),
        (lambda path: put(path, {MANIFEST: "{"}), "other files"),
        (lambda path: (path / MANIFEST).unlink(), "other files"),
        (lambda path: write(path, OLD, overwrite=True, kind=Artifact("run", 1)), "another run"),
    ],
)
def test_what_the_job_did_not_write_needs_overwrite(change, cause, tmp_path):
    write(tmp_path, OLD)
    change(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{cause}.*overwrite"):
        write(tmp_path, NEW)
    assert contents(tmp_path) == before
    write(tmp_path, NEW, overwrite=True)
    assert KIND.is_finished(tmp_path, "job")


def test_overwriting_removes_names_with_a_meaning_and_keeps_the_rest(tmp_path):
    put(tmp_path, {"notes.txt": "mine", "old.part": ""})
    write(tmp_path, NEW, overwrite=True)
    assert contents(tmp_path) == NEW | {"notes.txt": "mine"}


@pytest.mark.parametrize("blocker", ["z/mine", "sub"])
def test_a_name_that_cannot_be_taken_is_refused_before_anything_moves(blocker, tmp_path):
    put(tmp_path, {"a": "mine", blocker: "mine"})
    with pytest.raises(InputError, match="in the way"):
        write(tmp_path, NEW, overwrite=True)
    assert contents(recovered(tmp_path)) == {"a": "mine", blocker: "mine"}


@posix
def test_a_link_to_the_folder_stays_and_a_link_inside_is_not_written_through(tmp_path):
    (link := tmp_path / "link").symlink_to("real")
    write(link, OLD)
    assert link.is_symlink()
    put(tmp_path / "outside", {"c": "mine"})
    (link / "a").unlink()
    (link / "a").symlink_to(tmp_path / "outside" / "c")
    write(link, OLD, overwrite=True)
    (link / "sub").symlink_to(tmp_path / "outside")
    with pytest.raises(InputError, match="in the way"):
        write(link, NEW, overwrite=True)
    assert contents(tmp_path / "outside") == {"c": "mine"}


@posix
def test_files_follow_the_umask_and_a_replaced_file_keeps_its_mode(tmp_path):
    def modes(*names):
        return {(tmp_path / name).stat().st_mode & 0o777 for name in names}

    usual = os.umask(0o027)
    try:
        with KIND.writing(tmp_path, "job", overwrite=False) as folder:
            (folder / "weights").touch(0o600)
        with writing_file(tmp_path / "single") as file:
            file.touch(0o600)
    finally:
        os.umask(usual)
    assert modes("weights", "single", MANIFEST) == {0o640}
    (tmp_path / "single").chmod(0o600)
    with writing_file(tmp_path / "single") as file:
        file.touch()
    assert modes("single") == {0o600}


@posix
@pytest.mark.parametrize("name", ["../outside/c", "{outside}/c", "link/c", "a\0"])
def test_a_folder_from_elsewhere_cannot_reach_files_outside_it(name, tmp_path):
    path, outside = tmp_path / "out", tmp_path / "outside"
    put(outside, {"c": "mine"})
    name = name.format(outside=outside)
    listed = {"kind": "thing", "version": 1, "job": "job", "files": {name: digest(outside / "c")}}
    put(path, {MANIFEST: json.dumps(listed), ".worstgroup-ready/.stale.json": json.dumps([name])})
    (path / "link").symlink_to(outside)
    assert not KIND.is_finished(path, "job")
    write(path, NEW, overwrite=True)
    put(path, {".worstgroup-ready/link/c": "theirs"})
    with pytest.raises(InputError, match="in the way"):
        recovered(path)
    shutil.rmtree(path / ".worstgroup-ready")
    (path / ".worstgroup-ready").symlink_to(outside)
    recovered(path)
    assert contents(outside) == {"c": "mine"}


def test_a_newer_version_asks_for_an_upgrade(tmp_path):
    KIND.require_version(tmp_path, 2)
    with pytest.raises(InputError, match="Upgrade"):
        KIND.require_version(tmp_path, 3)
