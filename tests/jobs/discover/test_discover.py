import html
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from synthetic import spurious

import worstgroup as wg


def planted(n=6000, seed=0, error=0.6, name="c"):
    rng = np.random.default_rng(seed)
    labels, age = rng.integers(2, size=n), rng.integers(20, 80, size=n)
    region, device = rng.choice([*"abde", name], size=n), rng.choice(list("wxyz"), size=n)
    truths = [(labels == 1) & (region == name) & (device == "z"), (labels == 0) & (age >= 77)]
    wrong = rng.random(n) < np.where(truths[0] | truths[1], error, 0.1)
    table = pl.DataFrame({"region": region, "device": device, "age": age, "x": rng.normal(size=n)})
    return labels, labels ^ wrong, table, truths


LABELS, PREDICTED, TABLE, TRUTHS = planted()
FOUND = wg.discover(LABELS, PREDICTED, table=TABLE)
PROBLEM = spurious(3000)


def test_two_slices_of_a_fortieth_are_found_in_twenty_thousand_rows():
    labels, predicted, table, _ = planted(20_000, error=0.4)
    found = wg.discover(labels, predicted, table=table)
    names = {"class 1, device = z and region = c", "class 0, age >= 77"}
    assert {piece.name for piece in found.slices} == names
    assert all(piece.interval[0] < 0.6 < piece.interval[1] for piece in found.slices)


def test_noise_is_rarely_flagged():
    tables = (planted(600, seed, error=0.1) for seed in range(40))
    assert sum(bool(wg.discover(y, p, table=t).slices) for y, p, t, _ in tables) <= 2


@pytest.mark.parametrize("container", [pd.DataFrame, dict])
def test_every_container_gives_the_same_findings_and_groups(container):
    table = container(TABLE.to_dict(as_series=False))
    found = wg.discover(list(LABELS), list(PREDICTED), table=table)
    assert json.loads(json.dumps(found.to_dict())) == FOUND.to_dict()
    assert found.groups(table).equals(FOUND.groups(TABLE))


def test_groups_apply_to_new_rows_in_either_form():
    labels, predicted, table, truths = planted(seed=1)
    groups = FOUND.groups(table, labels)
    assert np.array_equal(groups["slice"] != "rest", truths[0] | truths[1])
    flags = FOUND.groups(table, labels, overlapping=True)
    crossed = wg.audit(labels, predicted, groups)
    overlapping = wg.audit(labels, predicted, flags, grouping="membership")
    assert crossed.worst_group_accuracy == overlapping.worst_group_accuracy < 0.5


def test_train_and_test_rows_cannot_change_the_findings():
    split = np.array(["train", "adapt", "val", "test"])[np.arange(len(LABELS)) % 4]
    spared = np.isin(split, ["train", "test"])
    changed = TABLE.with_columns(pl.when(pl.Series(~spared)).then(pl.all()).name.keep())
    first = wg.discover(LABELS, PREDICTED, table=TABLE, split=split)
    second = wg.discover(
        LABELS ^ spared, np.where(spared, 0, PREDICTED), table=changed, split=split
    )
    assert first.slices
    assert first.to_dict() == second.to_dict()


@pytest.mark.parametrize("as_scores", [True, False])
def test_clusters_are_the_minorities_and_say_so(as_scores):
    predicted = PROBLEM.logits.argmax(axis=1)
    found = wg.discover(
        PROBLEM.labels, PROBLEM.logits if as_scores else predicted, features=PROBLEM.features,
        table={"place": PROBLEM.place}, ids=[f"r{row}" for row in range(3000)],
    )  # fmt: skip
    assert {piece.label for piece in found.slices} == {0, 1}
    worst = found.slices[0]
    assert worst.traits[0].condition == f"place = {1 - worst.label}"
    assert worst.traits[0].share > 0.9
    rows = [int(name[1:]) for name in worst.examples]
    assert (PROBLEM.labels[rows] == worst.label).all()
    assert (predicted[rows] != worst.label).all()


@pytest.mark.parametrize("labels", [None, PROBLEM.labels])
def test_findings_go_straight_to_repair(labels):
    found = wg.discover(
        PROBLEM.labels, PROBLEM.logits, features=PROBLEM.features, split=PROBLEM.split
    )
    result = PROBLEM.repair(
        attributes=found.groups(PROBLEM.features, labels),
        audit_attributes={"place": PROBLEM.place},
        method="auto",
    )
    assert result.verdict == "improved"


def test_ids_and_copies_of_the_output_are_left_out():
    table = TABLE.with_columns(
        guess=PREDICTED,
        score=PREDICTED + np.linspace(0, 0.5, len(TABLE)),
        name=pl.Series([f"n{row}" for row in range(len(TABLE))]),
    )
    found = wg.discover(LABELS, PREDICTED, table=table)
    assert found.slices == FOUND.slices
    assert "'name'" in found.notes[0]
    assert "'guess', 'score'" in found.notes[1]


@pytest.mark.parametrize("n", [2, 40, 400])
@pytest.mark.parametrize("wrong", ["none", "some", "all"])
@pytest.mark.parametrize("kind", ["table", "features", "constant"])
def test_degenerate_input_finds_nothing(n, wrong, kind):
    labels = np.arange(n) % 3
    is_wrong = {"none": False, "some": np.arange(n) % 5 == 0, "all": True}[wrong]
    data = np.ones((n, 2)) if kind == "constant" else np.random.default_rng(0).normal(size=(n, 2))
    found = wg.discover(
        labels, (labels + is_wrong) % 3, **{"table" if kind == "table" else "features": data}
    )
    assert not found.slices
    assert found.groups(data)["slice"].to_list() == ["rest"] * n
    assert ("No slice does" if found.candidates else "No candidate slice") in repr(found)


def test_a_class_that_the_rows_lack_is_no_obstacle():
    logits = np.column_stack([PROBLEM.logits, np.full(3000, -9.0)])
    assert wg.discover(PROBLEM.labels, logits, features=PROBLEM.features).slices


def test_the_frame_has_a_row_a_slice_and_the_same_columns_with_none():
    frame, worst = FOUND.to_frame(), FOUND.slices[0]
    assert frame["slice"].to_list() == [piece.name for piece in FOUND.slices]
    assert frame.row(0)[1:] == (
        worst.size,
        worst.accuracy,
        *worst.interval,
        worst.rest_accuracy,
        worst.p_value,
    )
    empty = wg.discover(LABELS, LABELS, table=TABLE).to_frame()
    assert (len(empty), empty.schema) == (0, frame.schema)


@pytest.mark.parametrize("predicted", [PREDICTED, LABELS], ids=["two slices", "none"])
def test_the_plot_sets_each_slice_beside_the_rest_of_its_class(predicted):
    found, ax = wg.discover(LABELS, predicted, table=TABLE), Figure().subplots()
    assert found.plot(ax) is ax
    frame = found.to_frame()
    assert [label.get_text() for label in ax.get_yticklabels()] == frame["slice"].to_list()
    for line, column in zip(ax.lines, ["rest_accuracy", "accuracy"], strict=True):
        np.testing.assert_allclose(line.get_xdata(), 100 * frame[column])


def test_a_slice_reads_as_its_line_of_the_result():
    line = repr(FOUND).splitlines()[1].strip()
    assert line.startswith(f"{FOUND.slices[0].name}: {FOUND.slices[0].accuracy:.1%} (")
    assert repr(FOUND.slices[0]) == f"<Slice: {line}>"


def test_the_notebook_view_escapes_users_text():
    labels, predicted, table, _ = planted(name="<script>")
    page = html.unescape(wg.discover(labels, predicted, table=table)._repr_html_())  # the frame
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wg.discover(LABELS, PREDICTED), "nothing to search"),
        (lambda: wg.discover(LABELS, PREDICTED, table=TABLE[:5]), "has 5"),
        (lambda: wg.discover(LABELS, PREDICTED, table={"p": PREDICTED}), "No column is left"),
        (lambda: wg.discover(LABELS, PREDICTED, table=TABLE, split=["test"] * 6000), "no row"),
        (lambda: FOUND.groups(TABLE.rename({"age": "ages"})), "Did you mean 'ages'"),
        (lambda: FOUND.groups(TABLE.with_columns(age=pl.lit("old"))), "held numbers"),
        (lambda: FOUND.groups(TABLE, LABELS[:5]), "has 5"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(wg.InputError, match=message):
        call()


def test_features_with_no_model_get_one_and_its_test_rows_are_left_alone(tmp_path):
    rng = np.random.default_rng(0)
    labels, is_rare = rng.integers(2, size=12_000), rng.random(12_000) < 0.1
    signal = np.where(is_rare, 1 - labels, labels) + 0.3 * rng.normal(size=12_000)
    np.save(tmp_path / "features.npy", np.column_stack([signal, 4 * is_rare, rng.random(12_000)]))
    pl.DataFrame({"label": labels}).write_parquet(tmp_path / "rows.parquet")
    found = wg.discover(tmp_path, "label", out=tmp_path / "slices.csv")
    written = pl.read_csv(tmp_path / "slices.csv")
    members = (written["slice"].to_numpy() == each.description for each in found.slices)
    assert max(is_rare[rows].mean() for rows in members) > 0.8
    repair = wg.repair(tmp_path, "label", method="threshold")
    assert np.array_equal(repair.rows["audit"], np.flatnonzero(written["split"] == "test"))
    assert (
        found.search_rows + found.confirmation_rows
        == written["split"].is_in(["adapt", "val"]).sum()
    )


def test_a_column_of_records_is_left_out():
    labels = np.resize([0, 1], 400)
    table = {"site": np.resize(list("abc"), 400), "about": pl.Series([{"from": "web"}] * 400)}
    assert "about" in str(
        wg.discover(labels, labels ^ (np.arange(400) % 5 == 0), table=table).notes
    )
