"""Answers that come back in files: from one labeller or several, and from their own tools."""

import json
import shutil
from itertools import permutations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from kinds import kinds, note
from labelling import TABLE, again, given, row_of, sheet, start
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.inputs.responses import Agreement, Response
from worstgroup.inputs.stores.store import Dataset


def fill(folder, answers, path=None, **columns):
    """Answers for the table's first rows, in place or in a copy."""
    table = sheet(folder)
    cells = pl.Series([*answers, *[None] * (len(table) - len(answers))], dtype=pl.String)
    table.with_columns(answer=cells, **columns).write_csv(path := path or folder / "answers.csv")
    return path


def test_most_labellers_decide_in_any_order_and_a_tie_is_cannot_tell(tmp_path):
    waiting, rows = start(tmp_path, budget=5), map(row_of, sheet(tmp_path)["row_id"])
    said = {"ann": "uuu??", "bo": "uvv??", "cy": "uv?v?"}
    files = {name: fill(tmp_path, cells, tmp_path / f"{name}.csv") for name, cells in said.items()}
    expected = dict(zip(rows, ["u", "v", None, "v", None], strict=True))
    for names in permutations(said):
        labelled = waiting
        for name in names:
            labelled = labelled.with_answers(files[name], labeller=name)
        assert given(labelled) == expected
        assert labelled.to_dict()["agreement"] == pytest.approx(
            {"rows": 3, "disagreements": 2, "ties": 1, "alpha": 1 / 15}
        )
    labelled.save(tmp_path)
    first = sheet(tmp_path).row(0, named=True)
    assert (first["answer"], first["disagreement"]) == (None, "cy: ?; bo: v; ann: u")
    fill(tmp_path, "u")
    settled = again(tmp_path, answers=[files["bo"]], labeller="dee")
    assert (given(settled)[row_of(first["row_id"])], settled.agreement.ties) == ("u", 0)
    assert "ann: 5" in settled.summary().answers["Labellers"]


def test_alpha_is_that_of_counting_every_pair():
    rng = np.random.default_rng(0)
    said = np.where(rng.random((40, 4)) < 0.6, np.arange(40)[:, None] % 3, rng.integers(3, size=4))
    said = np.where(rng.random(said.shape) < 0.4, -1, said)
    responses = [
        Response(row, int(v), str(who)) for (row, who), v in np.ndenumerate(said) if v >= 0
    ]
    rows = [own[own >= 0] for own in said if np.count_nonzero(own >= 0) > 1]

    def unlike(values):
        return np.mean([a != b for a, b in permutations(values, 2)])

    within = np.average(list(map(unlike, rows)), weights=list(map(len, rows)))
    assert Agreement.of(responses).alpha == pytest.approx(1 - within / unlike(np.concatenate(rows)))


def test_a_file_replaces_earlier_answers_only_on_request(tmp_path):
    start(tmp_path, budget=4)
    first, second = (fill(tmp_path, c, tmp_path / f"{c}.csv") for c in ("uuu", "uvvv"))
    assert "3 new, 0 corrected" in again(tmp_path, answers=[first]).notes[0]
    assert kinds(again(tmp_path, answers=[first]).notes) == ["no-new-answers"]
    with pytest.raises(wg.InputError, match=r"in 2 rows.*labeller=.*overwrite=True"):
        again(tmp_path, answers=[second])
    assert [*given(wg.load_labels(tmp_path)).values()] == ["u"] * 3
    corrected = again(tmp_path, answers=[second], overwrite=True)
    assert "1 new, 2 corrected and 1 " in corrected.notes[0]
    assert sorted(given(corrected).values()) == [*"uvvv"] and corrected.agreement is None
    assert given(again(tmp_path, answers=[first])) == given(corrected)


def test_nobodys_answers_count_twice(tmp_path):
    start(tmp_path, budget=2)
    first, second = (fill(tmp_path, c, tmp_path / f"{c}.csv") for c in ("uu", "uv"))
    again(tmp_path, answers=[first])
    again(tmp_path, answers=[first], labeller="ann")
    labelled = again(tmp_path, answers=[second], labeller="bo", budget=1, purpose="repair")
    assert (labelled.agreement.rows, labelled.agreement.ties) == (2, 1)
    # A copy of the table now comes with the first round's answer in it.
    third = fill(tmp_path, [None, "v", "u"], tmp_path / "third.csv")
    responses = again(tmp_path, answers=[third], labeller="cy").responses
    assert [each.value for each in responses if each.labeller == "cy"] == ["v"]


def test_the_table_of_a_labellers_own_folder_counts_whole(tmp_path):
    for name, answers in {"ann": "uuu", "bo": "uuv"}.items():
        start(tmp_path / name, budget=3)
        fill(tmp_path / name, answers)
        again(tmp_path / name, budget=0)
    found = again(tmp_path / "ann", answers=[tmp_path / "bo" / "answers.csv"], labeller="bo")
    assert (found.agreement.rows, found.agreement.disagreements) == (3, 1)


def test_a_spreadsheet_that_stayed_open_undoes_no_correction(tmp_path):
    start(tmp_path, budget=1)
    fill(tmp_path, "u")
    again(tmp_path, budget=0)
    stale = sheet(tmp_path)
    again(tmp_path, answers=[fill(tmp_path, "v", tmp_path / "a.csv")], overwrite=True)
    stale.write_csv(tmp_path / "answers.csv")
    assert [*given(wg.load_labels(tmp_path)).values()] == ["v"]


def test_a_correction_in_the_table_outlasts_later_downloads(tmp_path):
    start(tmp_path, budget=2)
    lines = [
        {"row_id": name, "answer": "u", "labeller": "ann", "answered_at": f"2026-01-0{day}T10:00Z"}
        for day, name in enumerate(sheet(tmp_path)["row_id"], 1)
    ]
    (file := tmp_path / "a.json").write_text(json.dumps(lines[:1]))
    again(tmp_path, answers=[file])
    fill(tmp_path, [None, "v"])  # the waiting row comes first
    file.write_text(json.dumps(lines))
    expected = {row_of(each["row_id"]): value for each, value in zip(lines, "vu", strict=True)}
    assert given(again(tmp_path, answers=[file])) == expected


@pytest.mark.parametrize("name", ["case", "row_id"])
def test_answers_come_back_under_the_users_own_ids(tmp_path, name):
    ids = [f"{n:04}" for n in range(600)]
    TABLE.with_columns(pl.Series(name, ids)).write_csv(data := tmp_path / "rows.csv")
    start(folder := tmp_path / "labels", data, ids=name, budget=3)
    for count in (3, 5):  # the second round is not told the column
        own = sheet(folder).filter(pl.col("answer").is_null())[
            name.replace("row_id", "your_row_id")
        ]
        pl.DataFrame({name: own, "site": "v"}).write_csv(tmp_path / "own.csv")
        labelled = again(folder, data, answers=[tmp_path / "own.csv"], budget=2, purpose="repair")
        assert len(given(labelled)) == count and set(map(int, own)) <= given(labelled).keys()
    table = labelled.to_frame()
    assert table["id"].to_list() == [ids[row] for row in table["row"]]
    assert f'"{table["id"][-1]}"' not in (folder / "label.html").read_text()


def test_an_id_that_several_rows_share_is_no_key(tmp_path):
    waiting = start(tmp_path, ids=np.arange(600) % 2)
    (tmp_path / "own.csv").write_text("id,answer\n1,u\n")
    with pytest.raises(wg.InputError, match="several rows"):
        waiting.with_answers(tmp_path / "own.csv")


def test_label_studio_gets_the_waiting_rows_and_its_exports_come_back(tmp_path):
    table = TABLE.with_columns(note=pl.format("text {}", pl.int_range(600)))
    waiting = start(tmp_path, table, values=["<$5", "more"], text="note", budget=3)
    tasks = json.loads((tmp_path / "label-studio-tasks.json").read_text())
    rows = [row_of(task["data"]["row_id"]) for task in tasks]
    assert [task["data"]["text"] for task in tasks] == [f"text {row}" for row in rows]
    view = ElementTree.parse(tmp_path / "label-studio-interface.xml")
    assert [each.get("alias") for each in view.iter("Choice")] == ["<$5", "more", "?"]
    assert [each.tag for each in view.iter() if "$" in each.get("value", "")] == ["Text"]

    def annotation(user, choice, day=1):
        result = {"from_name": view.find("Choices").get("name"), "value": {"choices": [choice]}}
        time = f"2026-01-0{day}T10:00:00.728378Z"
        return {"completed_by": user, "result": [result], "updated_at": time}

    tasks[0]["annotations"] = [annotation(1, "<$5", 2), annotation(1, "more"), annotation(2, "<$5")]
    tasks[1]["annotations"] = [annotation({"id": 1}, "more"), annotation(2, "<$5")]
    tasks[2]["annotations"] = [annotation(1, "more") | {"was_cancelled": True}]
    tasks[2]["predictions"] = [annotation(None, "more")]
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    labelled = waiting.with_answers(tmp_path / "export.json")
    assert given(labelled) == {rows[0]: "<$5", rows[1]: None}
    assert (labelled.agreement.rows, labelled.agreement.ties) == (2, 1)

    flat = {"annotation_id": 9, "annotator": 2, "answer": "more", "updated_at": "2026-02-01T10:00Z"}
    pl.DataFrame([tasks[1]["data"] | flat]).write_csv(tmp_path / "export.csv")
    assert given(labelled.with_answers(tmp_path / "export.csv"))[rows[1]] == "more"

    # Someone else's own Label Studio has a user 1 too.
    other = [{"data": tasks[0]["data"], "annotations": [annotation(1, "more", 5)]}]
    (tmp_path / "other.json").write_text(json.dumps(other))
    with pytest.raises(wg.InputError, match="labeller="):
        labelled.with_answers(tmp_path / "other.json")
    both = labelled.with_answers(tmp_path / "other.json", labeller="second")
    assert (given(both)[rows[0]], both.agreement.disagreements) == ("<$5", 2)
    other[0]["annotations"][0]["created_at"] = "2026-01-02T09:00:00Z"  # an edit
    (tmp_path / "other.json").write_text(json.dumps(other))
    assert given(labelled.with_answers(tmp_path / "other.json"))[rows[0]] is None


@pytest.mark.parametrize("budget", [None, 30])
def test_while_rows_wait_label_gives_the_status_and_then_draws_again(tmp_path, budget):
    start(tmp_path)
    fill(tmp_path, "uvu")
    status = again(tmp_path, budget=budget)
    assert len(status.answers) == 12 and "9 rows are waiting" in status.summary().headline
    assert kinds(status.notes) == ["new-answers", *["round-unfinished"] * bool(budget)]
    fill(tmp_path, "uv" * 6)
    assert len(again(tmp_path, budget=budget).answers) > 12


def test_a_few_answers_give_no_figures_by_group_and_say_what_waits(tmp_path):
    start(tmp_path, budget=60, purpose="both")
    fill(tmp_path, "uv" * 5)
    labelled = wg.load_labels(tmp_path)
    result = wg.repair(TABLE, "y", logits="out", attributes=labelled, method="threshold")
    assert result.judged_on == "classes"
    assert result.summary().answers["What to do next"] == note(result.notes, "rows-waiting")
    assert note(result.notes, "rows-waiting").startswith("50 rows are waiting")
    with pytest.raises(wg.InputError, match="50 rows are waiting"):
        wg.audit(TABLE, "y", scores="out", attributes=labelled)


@pytest.mark.parametrize("answers", ["uv" * 20, "u" * 40, "?" * 40])
def test_answers_are_taken_in_for_a_model_with_no_test_error(tmp_path, answers):
    TABLE.with_columns(out=4.0 * pl.col("y") - 2).write_csv(data := tmp_path / "rows.csv")
    start(folder := tmp_path / "labels", data, budget=40, purpose="audit")
    file = fill(folder, answers, tmp_path / "a.csv")
    words = ["label", data, "--label", "y", "--scores", "out", "--out", folder, "--answers", file]
    done = CliRunner().invoke(app, list(map(str, words)))
    assert done.exit_code == 0, done.output
    assert all(0 <= width <= 1 for width in wg.load_labels(folder).forecast.values())


@pytest.mark.parametrize("values", [("男", "女"), ("other", "女")])
def test_a_character_that_a_spreadsheet_lost_is_not_cannot_tell(tmp_path, values):
    start(tmp_path, values=values)
    file = fill(tmp_path, values)
    file.write_bytes(file.read_text("utf-8").encode("cp1252", "replace"))
    with pytest.raises(wg.InputError, match="UTF-8"):
        wg.load_labels(tmp_path)
    fill(tmp_path, ["Cannot tell"])
    again(tmp_path, budget=0)
    assert [*given(wg.load_labels(tmp_path)).values()] == [None]


def test_values_that_look_like_formulas_open_again(tmp_path):
    start(tmp_path, values=["+ve", "-ve"])
    fill(tmp_path, ["-ve"])
    assert given(again(tmp_path, budget=0)) == given(wg.load_labels(tmp_path)) != {}


def test_saving_without_the_rows_keeps_the_page_for_those_that_wait(tmp_path):
    waiting, names = start(tmp_path), sheet(tmp_path)["row_id"]
    waiting.with_answers(fill(tmp_path, "uv", tmp_path / "a.csv")).save(tmp_path)
    page = (tmp_path / "label.html").read_text()
    assert [name in page for name in names] == [False] * 2 + [True] * 10


def test_no_round_is_written_under_an_open_spreadsheet_or_over_waiting_rows(tmp_path, monkeypatch):
    earlier, open_file = start(tmp_path), Path.open
    start(tmp_path, purpose="audit")
    with pytest.raises(wg.InputError, match="12 waiting rows"):
        earlier.save(tmp_path)

    def locked(path, mode="r", *args, **kwargs):
        if path == tmp_path / "answers.csv" and "+" in mode:
            raise PermissionError
        return open_file(path, mode, *args, **kwargs)

    monkeypatch.setattr(Path, "open", locked)
    with pytest.raises(wg.InputError, match="close it"):
        again(tmp_path)


def test_a_stores_column_can_be_hidden(tmp_path):
    start(tmp_path, Dataset(TABLE, TABLE["a", "b"].to_numpy()), ignore=["b"])
    assert sheet(tmp_path).columns == ["row_id", "answer", "a"]


def test_an_audit_knows_the_same_rows_in_another_order_from_a_new_model(tmp_path):
    table = TABLE.sort("y", maintain_order=True)
    labelled = again(None, table, ask=lambda rows: rows % 2, purpose="audit", budget=40)
    shuffled = table.sort("y", "b")
    shuffled.write_csv(tmp_path / "rows.csv")
    new_model = {"out": pl.col("out") + pl.col("b")}
    assert wg.audit(table.with_columns(**new_model), "y", scores="out", attributes=labelled)
    for rows in (tmp_path / "rows.csv", shuffled["y", "out"], shuffled.with_columns(**new_model)):
        with pytest.raises(wg.InputError, match="same order"):
            wg.audit(rows, "y", scores="out", attributes=labelled)
    with pytest.raises(wg.InputError, match="same order"):
        wg.audit(shuffled["y"].to_numpy(), shuffled["out"].to_numpy(), labelled)


def test_a_saved_folder_of_version_2_opens_whole_and_goes_on(tmp_path):
    saved = Path(__file__).parents[1] / "saved" / "labels-version-2"
    folder = shutil.copytree(saved, tmp_path / "labels")
    stored = json.loads((folder / "labels.json").read_text())
    table = {"y": np.arange(200) % 2, "out": np.arange(200) % 7 - 3.0, "note": ["a text"] * 200}
    found = again(folder, table | {"case": [f"c{n}" for n in range(200)]})
    for name in ("answers", "responses"):
        assert [vars(each) for each in getattr(found, name)] == stored[name]
    assert (found.agreement.disagreements, found.agreement.ties) == (2, 1)
    assert (folder / "answers.csv").read_text() == (saved / "answers.csv").read_text()
