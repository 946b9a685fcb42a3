import json
import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import special
from synthetic import spurious
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.inputs.stores.media import Media
from worstgroup.inputs.stores.store import Dataset

ROWS = spurious(6000)
PLACE = np.array(["land", "water"])[ROWS.place.astype(int)]
GIVEN = {"head": ROWS.head, "split": ROWS.split}
IS_TEST = ROWS.split == "test"


def label(**options):
    options = GIVEN | {"ask": PLACE.take, "attribute": "place"} | options
    return wg.label(ROWS.features, ROWS.labels, **options)


def repair(labelled, **options):
    return wg.repair(ROWS.features, ROWS.labels, head=ROWS.head, attributes=labelled, **options)


@pytest.fixture(scope="module")
def both():
    return label()


def test_a_few_labels_give_a_verdict_on_the_named_groups(both):
    result = repair(both)
    assert (result.judged_on, result.verdict, result.knowledge) == ("groups", "improved", "few")
    assert result.before.size == IS_TEST.sum()
    decided = result.predict(ROWS.features)
    true = wg.audit(ROWS.labels, decided, {"place": PLACE}, split=ROWS.split)
    assert result.after.accuracy == true.accuracy
    low, high = result.after.worst_group_interval
    assert low <= true.worst_group_accuracy <= high
    assert {group.name for group in result.after.groups} == {group.name for group in true.groups}


def test_each_purpose_has_rows_of_its_own(both):
    table = both.to_frame()
    fitted, audited = (table.filter(purpose=name)["row"].to_numpy() for name in ("repair", "audit"))
    assert (len(fitted), len(audited), table["row"].n_unique()) == (40, 200, 240)
    assert IS_TEST[audited].all() and np.isin(ROWS.split[fitted], ["adapt", "val"]).all()
    assert (1 / table["chance"]).sum() == pytest.approx(IS_TEST.sum())
    assert len(set(zip(ROWS.labels[fitted], PLACE[fitted], strict=True))) == 4


def test_an_audits_answers_never_reach_fitting(both):
    lying = label(ask=lambda rows: np.where(IS_TEST[rows], PLACE[::-1][rows], PLACE[rows]))
    np.testing.assert_array_equal(repair(lying).correction.weight, repair(both).correction.weight)
    everywhere = label(purpose="audit", split=None)
    assert repair(everywhere).knowledge == "none"


@pytest.mark.parametrize(
    "options", [{}, {"by_class": False}, {"goal": "balanced_accuracy"}], ids=str
)
def test_an_audits_estimates_are_unbiased_and_covered(options, draws):
    true = wg.audit(ROWS.labels, ROWS.logits, {"place": PLACE}, split=ROWS.split, **options)
    found = [wg.audit(ROWS.labels, ROWS.logits, each, **options) for each in draws]
    for group in true.groups:
        own = [next(g for g in each.groups if g.name == group.name) for each in found]
        errors = np.array([g.accuracy for g in own]) - group.accuracy
        assert abs(errors.mean()) < 3 * errors.std() / np.sqrt(len(own)) + 0.01
        assert np.mean([g.interval[0] <= group.accuracy <= g.interval[1] for g in own]) >= 0.85


@pytest.fixture(scope="module")
def draws():
    return [label(purpose="audit", budget=150, random_state=seed) for seed in range(12)]


def test_labelling_every_row_gives_the_plain_audit():
    rows = np.flatnonzero(IS_TEST)[:300]
    given = {"head": ROWS.head, "purpose": "audit", "budget": 999, "ask": PLACE[rows].take}
    everyone = wg.label(ROWS.features[rows], ROWS.labels[rows], **given)
    ours, plain = (
        wg.audit(ROWS.labels[rows], ROWS.logits[rows], a) for a in (everyone, PLACE[rows])
    )
    assert ours.worst_group_interval == pytest.approx(plain.worst_group_interval)


def test_a_round_adds_to_the_earlier_ones_and_buys_about_what_was_forecast(tmp_path):
    first = label(budget=140, out=tmp_path)
    second = label(budget=100, purpose="audit", out=tmp_path)
    assert second.answers[:140] == first.answers and len(second.answers) == 240
    assert wg.load_labels(tmp_path).answers == second.answers
    assert first.forecast[100] < first.forecast[50] < first.forecast[0]
    assert second.forecast[0] == pytest.approx(first.forecast[100], rel=0.35)
    with pytest.raises(wg.InputError, match="100 answers that would be lost"):
        first.save(tmp_path)


def test_answers_are_kept_when_asking_fails_half_way(tmp_path):
    def tiring(rows):
        if (tmp_path / "labels.json").exists():
            raise KeyboardInterrupt
        return PLACE[rows]

    with pytest.raises(KeyboardInterrupt):
        label(ask=tiring, out=tmp_path)
    assert sum(each.is_given for each in wg.load_labels(tmp_path).answers) > 100


def test_answers_are_refused_for_other_rows(both, tmp_path):
    with pytest.raises(wg.InputError, match="other rows"):
        wg.repair(ROWS.features[::-1], ROWS.labels, head=ROWS.head, attributes=both)
    with pytest.raises(wg.InputError, match="other rows"):
        wg.audit(ROWS.labels[::-1], ROWS.logits, both)
    with pytest.raises(wg.InputError, match="could not have been drawn"):
        repair(both, split=np.where(ROWS.split == "val", "test", ROWS.split))
    wg.label(
        ROWS.features + 1, ROWS.labels, ask=PLACE.take, attribute="place", out=tmp_path, **GIVEN
    )
    with pytest.raises(wg.InputError, match="another store"):
        both.with_answers(tmp_path / "answers.csv")


def test_a_table_comes_back_from_a_spreadsheet_sorted_and_half_filled(tmp_path):
    waiting = label(
        ask=None, values=["land", "water"], out=tmp_path, show={"note": ["=1+1"] * 6000}
    )
    assert ",'=1+1" in (tmp_path / "answers.csv").read_text()
    table = pl.read_csv(tmp_path / "answers.csv")
    rows = table["row_id"].str.extract(r"r(\d+)").cast(int).to_numpy()
    written = [" ?", *np.char.upper(PLACE[rows[1:55]]), *[None] * 55]
    table = table.with_columns(answer=pl.Series(written)).sort("row_id")
    table.write_csv(tmp_path / "answers.csv", separator=";", include_bom=True)
    given = {each.row: each.value for each in wg.load_labels(tmp_path).answers if each.is_given}
    assert given == dict(zip(rows[:55], [None, *PLACE[rows[1:55]]], strict=True))
    table.with_columns(answer=pl.lit("sea")).write_csv(tmp_path / "typo.csv")
    with pytest.raises(wg.InputError, match=r"'sea'.*'land', 'water'"):
        waiting.with_answers(tmp_path / "typo.csv")


def test_a_models_answers_are_marked_and_a_persons_correct_them(monkeypatch, tmp_path):
    pytest.importorskip("transformers")
    # It takes most minority rows for the majority, so the worst group looks better than it is.
    is_misled = (ROWS.place != ROWS.labels) & (ROWS.logits.argmax(axis=1) != ROWS.labels)
    is_misled &= np.arange(6000) % 4 > 0
    guesses = np.where(is_misled, ROWS.labels, ROWS.place).astype(int)
    monkeypatch.setattr(
        "worstgroup.neural.answers.model_answers",
        lambda _, __, rows, *a, **k: guesses[rows],
    )
    texts = pl.DataFrame({"text": ["a bird"] * 6000})
    given = {"values": ["land", "water"], "show": Dataset(texts, media=Media("text", texts))}
    guessed = label(ask="some/model", budget=6000, out=tmp_path, **given)
    result = repair(guessed)
    assert "model-labelled" in result.summary().headline
    assert result.seen["fitting"].attributes == ("place (model-labelled)",)
    assert any("No person has checked" in note for note in result.notes)

    checked = wg.audit(ROWS.labels, ROWS.logits, label(out=tmp_path, purpose="audit", **given))
    true = wg.audit(ROWS.labels, ROWS.logits, PLACE, split=ROWS.split).worst_group_accuracy
    assert checked.worst_group_interval[0] <= true <= checked.worst_group_interval[1]
    assert result.before.worst_group_interval[0] > true
    assert "model-labelled" not in checked.summary().headline
    assert any("of the 200 rows that both answered" in note for note in checked.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ask": lambda rows: PLACE[:3]}, "one answer for each"),
        ({"values": ["land", "sea"]}, "'water'"),
        ({"values": ["land", "Land"]}, "different answers"),
        ({"budget": 2, "purpose": "audit"}, "at least 4 labels"),
        ({"ask": "some/model"}, "pictures or texts"),
    ],
)
def test_bad_input_names_the_cause(options, message):
    with pytest.raises(wg.InputError, match=message):
        label(**options)


def test_a_saved_folder_of_version_1_opens_whole():
    folder = Path(__file__).parents[1] / "saved" / "labels-version-1"
    found, stored = wg.load_labels(folder), json.loads((folder / "labels.json").read_text())
    assert [vars(each) for each in found.answers] == stored["answers"]
    assert len(found.responses) == sum(each.is_given for each in found.answers)
    labels = np.arange(200) % 2
    assert wg.audit(labels, labels ^ (np.arange(200) % 7 == 0), found).size == len(found.split.test)


HOSTILE = "=HYPERLINK(1)</script><img src=x onerror=\"document.title='ran'\"> {{ 1 + 1 }}"


def test_the_page_goes_from_no_labels_to_a_verdict(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scores = special.softmax(ROWS.logits, axis=1)[:, 1]
    columns = {"y": ROWS.labels, "score": scores, "note": [f"{HOSTILE} on {p}" for p in PLACE]}
    pl.DataFrame(ROWS.features).with_columns(
        **{n: pl.Series(c) for n, c in columns.items()}
    ).write_csv("rows.csv")

    def run(line):
        done = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done

    run(
        "worstgroup label rows.csv --label y --scores score --attribute place "
        "--values 'land,<b>water' --text note --budget 140 --out labels"
    )
    assert f"'{HOSTILE} on land" in pl.read_csv("labels/answers.csv")["text"]
    page, requests = browser.new_context(accept_downloads=True).new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "labels" / "label.html").as_uri())
    first = page.locator("#row").get_attribute("data-id")
    assert page.locator("#row").inner_text().strip().startswith(HOSTILE)
    assert "<b>water" in page.locator("#values").inner_text()

    page.keyboard.press("1")
    page.keyboard.press("2")
    page.locator("#undo").click()
    page.reload()
    assert page.locator("#count").inner_text().startswith("1 of ")
    page.keyboard.press("Backspace")
    assert page.locator("#row").get_attribute("data-id") == first
    page.keyboard.press("0")
    for is_last in (False, True):
        while text := page.text_content("#row"):
            page.keyboard.press("1" if text.endswith("land") else "2")
        assert ("second round" in page.inner_text("#done")) != is_last
        with page.expect_download() as download:
            page.locator("#save").click()
        file = Path(download.value.suggested_filename)
        assert not file.exists()
        download.value.save_as(file)
        told = run(page.locator("pre").inner_text()).stderr
        assert ("worstgroup repair" in told, "Round 2" in told) == (is_last, not is_last)
        page.reload()
    assert page.title() == "Label place"
    assert all(url.startswith(("file:", "blob:")) for url in requests)

    answers = wg.load_labels("labels").answers
    assert len(answers) == 140
    assert [a.value and a.value.removeprefix("<b>") for a in answers] == [
        None if first.startswith(f"r{a.row}-") else PLACE[a.row] for a in answers
    ]
    found = json.loads(run(f"{told.splitlines()[-1]} --json").stdout)
    assert (found["judged_on"], found["verdict"]) == ("groups", "improved")
    assert (
        "place = land"
        in run("worstgroup audit rows.csv --label y --scores score --labels labels").stdout
    )


def test_the_page_of_a_table_hides_the_models_output(tmp_path):
    table = {"age": np.arange(6000), "p_1": np.full(6000, 0.4321), "prediction": ["xyzzy"] * 6000}
    label(ask=None, values=["land", "water"], out=tmp_path, show=table)
    for name in ("label.html", "answers.csv"):
        text = (tmp_path / name).read_text()
        assert re.search(r"\bage\b", text) and "0.4321" not in text and "xyzzy" not in text


def test_labels_that_favour_a_class_are_noted_where_classes_mix():
    known = np.where(np.arange(6000) % np.where(ROWS.labels, 5, 50) == 0, PLACE, None)
    notes = [
        wg.audit(ROWS.labels, ROWS.logits, known, by_class=flag).notes for flag in (True, False)
    ]
    assert [any("lean towards" in note for note in each) for each in notes] == [False, True]


def test_a_model_that_is_never_right_has_a_forecast():
    labels = np.resize([0, 1], 600)
    given = {"logits": 1 - 2.0 * labels, "classes": [0, 1], "purpose": "audit"}
    found = wg.label(ROWS.features[:600], labels, ask=lambda rows: rows % 3 == 0, **given)
    assert all(0 <= width <= 1 for width in found.forecast.values())
