"""The labelling page in a browser: every answer is for a row that was seen, and is kept."""

import json

import polars as pl
import pytest
from kinds import warns
from labelling import TABLE, again, given, row_of, sheet, start

import worstgroup as wg

LONG = TABLE.with_columns(note=pl.format("row {}" + "\nmore" * 200, pl.int_range(600)))


@pytest.fixture
def tabs(browser):
    """Opens a folder's page in a new tab of one browser."""
    with browser.new_context(accept_downloads=True) as context:

        def tab(folder, script=""):
            page = context.new_page()
            page.add_init_script(script)
            page.goto((folder / "label.html").as_uri())
            return page

        yield tab


def press(page, keys):
    """Gives the rows that were shown."""
    shown = []
    for key in keys:
        shown.append(row_of(page.get_attribute("#row", "data-id")))
        page.keyboard.press(key)
    return shown


def download(page, path):
    with page.expect_download() as started:
        page.click("#save")
    started.value.save_as(path)
    return path


def answers_in(path):
    return [each["answer"] for each in json.loads(path.read_text())]


def test_two_folders_in_one_browser_keep_their_own_answers(tabs, tmp_path):
    start(trial := tmp_path / "trial")
    start(real := tmp_path / "real")
    assert sheet(trial).equals(sheet(real))
    first = tabs(trial)
    press(first, "1" * 12)
    second = tabs(real)
    assert second.inner_text("#count") == "0 of 12"
    rows = press(second, ["Backspace", "2", "2", "Backspace"])
    first.reload()
    assert first.inner_text("#count") == "12 of 12"
    assert given(again(real, answers=[download(second, tmp_path / "real.json")])) == {rows[1]: "v"}
    with pytest.raises(wg.InputError, match="another folder"):
        again(real, answers=[download(first, tmp_path / "trial.json")])


def test_only_a_row_that_was_seen_is_answered(tabs, tmp_path):
    start(tmp_path, LONG, text="note")
    page = tabs(tmp_path)
    u, v = page.locator("#values button").all()[:2]
    u.click()
    page.keyboard.press("Space")
    page.keyboard.press("Enter")
    assert page.inner_text("#count") == "1 of 12"
    v.dblclick()
    assert (page.inner_text("#count"), page.inner_text("#last")) == ("2 of 12", "Last answer: v")
    u.press("Enter")
    page.keyboard.press("Space")
    assert page.inner_text("#count") == "3 of 12"
    page.dblclick("#undo")
    page.keyboard.press("Space")
    page.locator("#labeller").press_sequentially("ann 12")
    page.keyboard.press("Backspace")
    assert page.inner_text("#count") == "2 of 12"
    lines = json.loads(download(page, tmp_path / "a.json").read_text())
    assert [(each["answer"], each["labeller"]) for each in lines] == [
        ("u", "ann 1"),
        ("v", "ann 1"),
    ]


def test_the_next_row_opens_at_its_top_and_the_last_answer_stays_in_view(tabs, tmp_path):
    start(tmp_path, LONG, text="note", budget=2)
    page = tabs(tmp_path)
    assert page.eval_on_selector("#row", "row => (row.scrollTop = 500, row.scrollTop)") == 500
    press(page, "1")
    assert page.eval_on_selector("#row", "row => row.scrollTop") == 0
    press(page, "0")
    assert page.is_visible("#done")
    assert page.locator("#last").is_visible() and "Can’t tell" in page.inner_text("#last")


@pytest.mark.parametrize(
    ("values", "keys", "expected"),
    [
        (range(6), "305?", ["3", "0", "5", "?"]),
        (["5", "10", "other"], "1A5B0", ["10", "5", "other", "?"]),
        ([f"kind {n}" for n in range(12)], "aB9", ["kind 9", "kind 10", "kind 8"]),
        ([*"LKJIHGFEDCBA"], "aK", ["A", "K"]),
    ],
)
def test_a_key_records_the_value_that_it_spells_in_either_case(
    tabs, tmp_path, values, keys, expected
):
    start(tmp_path, values=list(values))
    press(page := tabs(tmp_path), keys)
    assert answers_in(download(page, tmp_path / "a.json")) == expected


def test_an_older_tab_downloads_every_answer_of_every_round(tabs, tmp_path):
    start(tmp_path, budget=3)
    older = tabs(tmp_path)
    rows = press(older, "111")
    again(tmp_path, answers=[download(older, tmp_path / "a.json")], budget=4, purpose="repair")
    newer = tabs(tmp_path)
    assert newer.inner_text("#count") == "0 of 4"
    assert "worstgroup-answers-2.json" in newer.inner_text("pre")
    rows += press(newer, "2222")
    labelled = again(tmp_path, answers=[download(older, tmp_path / "b.json")])
    assert given(labelled) == dict(zip(rows, "uuuvvvv", strict=True))
    assert "4 new, 0 corrected and 3 " in labelled.notes[0]


def test_an_older_download_undoes_no_correction(tabs, tmp_path):
    start(tmp_path)
    rows = press(page := tabs(tmp_path), "11")
    older = download(page, tmp_path / "older.json")
    press(page, ["Backspace", "2"])
    again(tmp_path, answers=[older, download(page, tmp_path / "newer.json")])
    with pytest.raises(wg.InputError, match=r"older.*undo 1 "):
        again(tmp_path, answers=[older])
    assert given(wg.load_labels(tmp_path)) == dict(zip(rows, "uv", strict=True))


def test_a_second_browser_is_a_second_labeller_and_can_download_late(browser, tabs, tmp_path):
    start(tmp_path, budget=3)
    with browser.new_context(accept_downloads=True) as other:
        (late := other.new_page()).goto((tmp_path / "label.html").as_uri())
        press(late, "112")
        press(page := tabs(tmp_path), "111")
        again(tmp_path, answers=[download(page, tmp_path / "a.json")])
        late.reload()  # no row waits any more
        found = again(tmp_path, answers=[download(late, tmp_path / "b.json")]).agreement
    assert (found.rows, found.disagreements, found.ties) == (3, 1, 1)


def test_a_browser_with_full_storage_says_so_and_still_downloads_all(tabs, tmp_path):
    start(tmp_path)
    press(tabs(tmp_path), "1")
    page = tabs(tmp_path, "Storage.prototype.setItem = () => { throw new Error('full') }")
    press(page, "22")
    assert page.is_visible("#unkept")
    assert answers_in(download(page, tmp_path / "a.json")) == ["u", "v", "v"]


def test_outputs_ids_and_the_class_are_not_shown_in_any_round(tabs, tmp_path):
    names = ["y_pred", "score", "modelScore", "Predicted Label", "prob_1", "patient_id", "userId"]
    table = TABLE.with_columns(
        *(pl.col("b").alias(name) for name in [*names, "email", "who", "credit_score", "secret"]),
        kind=pl.format("class {}", "y"),
    )
    start(tmp_path, table, subjects="who", ignore=["secret"])
    sheet(tmp_path).with_columns(answer=pl.lit("u")).write_csv(tmp_path / "answers.csv")
    again(tmp_path, table, budget=2, purpose="repair")
    assert tabs(tmp_path).locator("#row th").all_inner_texts() == ["a", "b", "credit_score"]
    assert sheet(tmp_path).columns[3:] == ["a", "b", "credit_score"]
    again(tmp_path, table, ignore=["b"], budget=0)
    assert sheet(tmp_path).columns[3:] == ["a", "credit_score"]


def test_a_second_round_shows_the_same_texts(tabs, tmp_path):
    start(tmp_path, LONG, text="note")
    sheet(tmp_path).with_columns(answer=pl.lit("u")).write_csv(tmp_path / "answers.csv")
    again(tmp_path, LONG, budget=2, purpose="repair")
    page = tabs(tmp_path)
    assert page.inner_text("#row p").startswith(
        f"row {row_of(page.get_attribute('#row', 'data-id'))}\n"
    )
    assert not page.locator("#row table").count()


def test_moved_pictures_are_named_and_the_page_keeps_its_own(tabs, tmp_path):
    image = pytest.importorskip("PIL.Image")
    image.new("RGB", (8, 8)).save(picture := tmp_path / "bird.png")
    table, folder = TABLE.with_columns(file=pl.lit(str(picture))), tmp_path / "labels"
    start(folder, table, image="file")
    picture.unlink()
    with pytest.raises(wg.InputError, match=r"12 of the 12 .*bird\.png"):
        start(tmp_path / "new", table, image="file")
    with warns("missing-images"):
        again(folder, table)
    assert tabs(folder).eval_on_selector("#row img", "picture => picture.naturalWidth") == 8
