"""Only this package's own output is replaced, and a failed write loses nothing."""

import errno
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from synthetic import assert_same_model, spurious

import worstgroup as wg
from worstgroup.storage.files import writing_file


@pytest.fixture(scope="module")
def result():
    return spurious().repair()


@pytest.mark.parametrize("name", ["report.html", "run.json", "notes.txt"])
def test_a_run_keeps_files_that_it_did_not_write(result, name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(wg.InputError, match="overwrite"):
        result.save(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
    result.save(tmp_path, overwrite=True)
    assert_same_model(wg.load(tmp_path), result)


def test_a_report_replaces_only_a_report(result, tmp_path):
    page = tmp_path / "page.html"
    page.write_text("<p>mine</p>")
    with pytest.raises(wg.InputError, match="overwrite"):
        result.save_report(page)
    result.before.save_report(page, overwrite=True)
    result.save_report(page)
    assert "mine" not in page.read_text().split()


def test_a_run_goes_into_the_working_folder_itself(result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inode = tmp_path.stat().st_ino
    result.save(".")
    assert tmp_path.stat().st_ino == inode
    assert_same_model(wg.load(Path()), result)


def test_a_new_round_keeps_added_columns_and_a_stale_copy_undoes_no_correction(tmp_path):
    problem, table = spurious(600), tmp_path / "answers.csv"
    options = {"head": problem.head, "attribute": "place", "values": ["u", "v"], "out": tmp_path}
    wg.label(problem.features, problem.labels, budget=10, **options)
    sheet = pl.read_csv(table).with_columns(answer=pl.lit("u"), doubt="=" + pl.col("row_id"))
    sheet.reverse().write_csv(table)
    stale = wg.label(problem.features, problem.labels, budget=20, **options)
    found = pl.read_csv(table)
    assert len(found) > len(sheet)
    assert found["doubt"].is_not_null().to_list() == found["answer"].is_not_null().to_list()
    assert all(doubt.endswith(name) for name, doubt in found["row_id", "doubt"].drop_nulls().rows())
    found.with_columns(pl.col("answer").replace("u", "v")).write_csv(table)
    with pytest.raises(wg.InputError, match="would be lost"):
        stale.save(tmp_path)


def test_answers_never_take_the_place_of_a_run(result, tmp_path):
    result.save(tmp_path)
    with pytest.raises(wg.InputError, match="new folder"):
        wg.label(spurious(600).features, spurious(600).labels, budget=10, out=tmp_path)


def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path):
    (path := tmp_path / "table.csv").write_text("old")
    with pytest.raises(OSError, match=r"table\.csv"), writing_file(path) as file:
        file.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_comparison_resumes_past_leftovers_and_notices_changed_data(tmp_path):
    problem = spurious(900)

    def compare(features, **options):
        return wg.compare(
            features, problem.labels, attributes=problem.place, head=problem.head,
            methods=["marla"], knowledge=["none"], seeds=1, out=tmp_path, **options,
        ).trials  # fmt: skip

    first = compare(problem.features)
    (tmp_path / ".report.html.x1y2").mkdir()
    assert compare(problem.features) == first
    changed = problem.features.copy()
    changed[300:600] = np.flip(changed[300:600], axis=0)
    with pytest.raises(wg.InputError, match="another comparison"):
        compare(changed)
    assert compare(changed, overwrite=True)[0] != first[0]
