"""Tables that are too large to read whole give what the same rows give in memory."""

import numpy as np
import polars as pl
import pytest

import worstgroup as wg
from worstgroup.inputs.tables import scan

SIZE = 30_000


@pytest.fixture
def large(monkeypatch):
    """Makes the test's tables count as large, once it is called."""

    def shrink():
        monkeypatch.setattr(scan, "MOST_ROWS", 10_000)
        monkeypatch.setattr(scan, "_BATCH_ROWS", 7_000)

    return shrink


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(0)
    sex, x = rng.choice(["f", "m"], SIZE), rng.normal(size=SIZE)
    logit = 1.5 * x - 1
    y = rng.random(SIZE) < 1 / (1 + np.exp(-logit - (sex == "f")))
    p = 1 / (1 + np.exp(-logit))
    frame = pl.DataFrame(
        {
            "y": y.astype(int),
            "x": x,
            "p": p,
            "q": 1 - p,
            "old": np.clip(p + rng.normal(0, 0.1, SIZE), 0.01, 0.99).astype(np.float32),
            "rounded": p.round(1),
            "decision": (p > 0.4).astype(int),
            "sex": sex,
            "site": rng.choice(["a", "b", "c", None], SIZE).tolist(),
            "age": rng.uniform(18, 90, SIZE),
            "w": rng.lognormal(size=SIZE) * (rng.random(SIZE) > 0.05),
            "part": rng.choice(["train", "test"], SIZE),
        }
    )
    return frame.with_columns(
        late=pl.when(pl.col("age") < 80).then("y"),
        answer=pl.when(pl.col("age") < 88).then("decision"),
    )


def figures(found, path=""):
    if isinstance(found, dict | list):
        for key, each in found.items() if isinstance(found, dict) else enumerate(found):
            yield from figures(each, f"{path}/{key}")
    else:
        yield path, found


def of_decisions(result):
    """Every figure that does not rank the scores."""
    found = result.to_dict()
    for audit in filter(None, [found, found["against"]]):
        audit["gaps"] = [gap for gap in audit["gaps"] if gap["metric"] != "auroc"]
        del audit["notes"], audit["aucs"], audit["score_metrics"]
    return dict(figures(found))


def differences(*results):
    ours, theirs = map(of_decisions, results)
    assert ours.keys() == theirs.keys()
    near = {k: pytest.approx(v, rel=1e-7) if isinstance(v, float) else v for k, v in theirs.items()}
    return [(key, ours[key], theirs[key]) for key in ours if ours[key] != near[key]]


@pytest.mark.parametrize(
    "asked",
    [
        {"scores": "p", "attributes": ["sex", "site"]},
        {"scores": "rounded", "threshold": 0.3, "attributes": "sex", "min_group_size": 4000},
        {"scores": ["q", "p"], "threshold": 0.3, "attributes": "age", "bins": {"age": [30, 50]}},
        {"predictions": "answer", "attributes": ["sex", "site"], "grouping": "separate"},
        {"scores": "p", "against": "old", "attributes": "sex", "split": "part"},
        {"scores": "p", "attributes": "sex", "sample_weight": "w", "goal": "balanced_accuracy"},
        {"scores": "p", "attributes": "sex", "goal": wg.Goal("cost", miss_cost=4)},
        {"labels": "late", "predictions": "decision", "attributes": "sex"},
        {"labels": None, "scores": "p", "attributes": "site"},
    ],
    ids=str,
)
def test_a_counted_audit_equals_one_in_memory(log, large, asked):
    asked = {"labels": "y"} | asked
    whole = wg.audit(log, **asked)
    large()
    counted = wg.audit(log.lazy(), **asked)
    assert "counted" in {note.kind for note in counted.notes}
    assert not differences(counted, whole)
    for ours, theirs in zip(counted.score_metrics, whole.score_metrics, strict=True):
        assert ours.size == theirs.size
        assert ours.auroc == pytest.approx(theirs.auroc, abs=5e-4)
        assert ours.calibration_error == pytest.approx(theirs.calibration_error, abs=2e-3)
    for ours, theirs in zip(counted.aucs, whole.aucs, strict=True):
        assert ours.bpsn_interval == pytest.approx(theirs.bpsn_interval, abs=2e-3)
    told = {note for note in counted.notes if note.kind not in ("counted", "missing-labels")}
    assert told <= set(whole.notes)


def test_many_classes_have_exact_decisions_and_a_sampled_auroc(large):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=SIZE)
    frame = pl.DataFrame(rng.normal(size=(SIZE, 3)) + np.eye(3)[y], list("abc")).with_columns(y=y)
    whole = wg.audit(frame, "y", scores=list("abc"))
    large()
    counted = wg.audit(frame.lazy(), "y", scores=list("abc"))
    assert not differences(counted, whole)
    assert counted.score_metrics[0].size == pytest.approx(1000, abs=100)
    assert counted.score_metrics[0].auroc == pytest.approx(whole.score_metrics[0].auroc, abs=0.03)


@pytest.mark.parametrize("subjects", ["patient_id", None])
def test_a_subject_s_rows_count_as_one(log, large, subjects):
    once = log[:3000].select("y", "p", "sex").with_row_index("patient_id")
    width = np.ptp(wg.audit(once, "y", scores="p").accuracy_interval)
    large()
    counted = wg.audit(pl.concat([once] * 10).lazy(), "y", scores="p", subjects=subjects)
    assert counted.size == SIZE
    assert np.ptp(counted.accuracy_interval) == pytest.approx(width, rel=0.25)


@pytest.mark.parametrize("column", ["p", "w"])
def test_one_missing_value_is_refused_as_it_is_in_memory(log, large, column):
    broken = log.with_columns(pl.when(pl.int_range(SIZE) != 12_345).then(column).name.keep())
    large()
    with pytest.raises(wg.InputError, match="in some rows"):
        wg.audit(broken.lazy(), "y", scores="p", sample_weight="w")


class Stream:
    """As a warehouse's driver gives its rows: once."""

    def __init__(self, frame):
        self.frames = [frame]

    def __arrow_c_stream__(self, requested_schema=None):
        return self.frames.pop().__arrow_c_stream__(requested_schema)


@pytest.mark.parametrize("is_large", [False, True])
def test_every_kind_of_source_gives_the_same_audit(log, large, tmp_path, is_large):
    log.write_parquet(tmp_path / "log", partition_by="sex")
    (tmp_path / "log" / "_SUCCESS").touch()
    expected = wg.audit(log, "y", scores="p", attributes="sex").to_frame()
    if is_large:
        large()
    for source in (tmp_path / "log", f"{tmp_path}/log/*/*.parquet", log.lazy(), Stream(log)):
        assert wg.audit(source, "y", scores="p", attributes="sex").to_frame().equals(expected)


def test_repair_and_discover_sample_and_name_the_source_s_rows(log, large):
    table = log.select("y", "p", "x", "sex")
    large()
    repair = wg.repair(table.lazy(), "y", logits="p", attributes="sex", method="threshold")
    assert len(np.unique(np.concatenate([*repair.rows.values()]))) == pytest.approx(10_000, abs=300)
    assert (
        repair.before.accuracy
        == (table[repair.rows["audit"]].select(((pl.col("p") > 0.5) == pl.col("y")).mean())).item()
    )
    assert all(table["y"][each.row] == each.label for each in repair.heaviest_rows)
    found = wg.discover(table.lazy(), "y", scores="p")
    assert found.search_rows + found.confirmation_rows == pytest.approx(10_000, abs=300)
    examples = table[list(found.slices[0].examples)]
    assert ((examples["p"] > 0.5) != examples["y"]).all()


def test_a_sample_keeps_a_small_part_of_a_split_whole(log, large):
    marks = np.where(np.arange(SIZE) % 20, "val", "test")
    large()
    table = log.select("y", "p", split=marks).lazy()
    assert wg.repair(table, "y", logits="p", method="threshold").before.size == SIZE // 20


@pytest.mark.parametrize("name", ["out.parquet", "out.csv"])
def test_predict_writes_a_large_table_in_pieces(log, large, tmp_path, name):
    repair = wg.repair(log[:3000].select("y", "p", "x"), "y", logits="p")
    wg.predict(repair, log, out=tmp_path / f"whole-{name}", keep=["sex"])
    large()
    assert wg.predict(repair, log.lazy(), out=tmp_path / name, keep=["sex"]) == SIZE
    read = pl.read_csv if name.endswith("csv") else pl.read_parquet
    assert read(tmp_path / name).equals(read(tmp_path / f"whole-{name}"))
