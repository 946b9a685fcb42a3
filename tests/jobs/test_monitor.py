import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.evaluation.monitoring.alarms import Check, signals
from worstgroup.evaluation.monitoring.series import Series
from worstgroup.inputs.periods import Periods
from worstgroup.inputs.tables import scan

ASKED = {"scores": "p", "attributes": "sex", "period": "month", "baseline": 3}
WOMEN = "class 1, sex = f"


def log_of(months=12, size=1200, bad=(), seed=0):
    """In the `bad` months, many women whom the model clears turn out to be positive."""
    rng = np.random.default_rng(seed)
    month = np.repeat(np.arange(1, months + 1), size)
    sex, x = rng.choice(["f", "m"], len(month)), rng.normal(size=len(month))
    p = special.expit(2.5 * x)
    y = rng.random(len(p)) < np.where(np.isin(month, bad) & (sex == "f"), np.maximum(p, 0.5), p)
    columns = {"income": rng.lognormal(3, 1, len(p)), "region": rng.choice(list("abc"), len(p))}
    return pl.DataFrame({"month": month, "y": y.astype(int), "p": p, "sex": sex, "x": x, **columns})


def watch(log, labels="y", **asked):
    return wg.monitor(log, labels, **ASKED | asked)


def found(result, kind="figure"):
    return [(alarm.group, alarm.period) for alarm in result.alarms if alarm.kind == kind]


def changed(log, name, value, start=10):
    return log.with_columns(
        pl.when(pl.col("month") >= start).then(value).otherwise(name).alias(name)
    )


def test_a_calm_log_passes_and_its_figures_are_those_of_pandas():
    result = watch(log := log_of())
    assert not result.alarms and not result.suspicions and result.gate()
    table = pd.DataFrame(log.to_dict(as_series=False)).eval("right = (p > 0.5) == y")
    expected = table.query("y == 1 and sex == 'f'").groupby("month")["right"].agg(["mean", "size"])
    own = result.to_frame().filter(group=WOMEN)
    assert own["observed"].to_list() == pytest.approx(expected["mean"].tolist())
    assert own["rows"].to_list() == own["labelled"].to_list() == expected["size"].tolist()
    assert own["estimate"].is_null().all()
    json.dumps(result.to_dict())


def test_a_fall_is_named_and_a_longer_log_keeps_the_alarm_as_it_was():
    log = log_of(bad=range(8, 13))
    result = watch(log)
    period = found(result)[0][1]
    assert all(name.endswith("sex = f") for name, _ in found(result))
    assert WOMEN in dict(found(result)) and period in (8, 9)
    assert result.gate().outcome == "fail" and result.should_refit
    assert watch(log.filter(pl.col("month") <= period)).alarms[0] == result.alarms[0]
    assert not watch(log.filter(pl.col("month") < period)).alarms
    assert watch(log.sample(fraction=1, shuffle=True, seed=0)).alarms == result.alarms


def test_an_alarm_recovers_and_can_be_raised_again():
    result = watch(log_of(24, bad=[5, 6]))
    assert result.alarms[0].recovered > 6 and not result.standing_alarms and result.gate()
    again = watch(log_of(24, bad=[5, 6, 22, 23, 24]))
    assert [alarm.since for alarm in again.standing_alarms] == [22]


def test_a_return_to_the_baseline_is_no_alarm():
    result = watch(log_of(16, 6000, bad=[1, 2, 3, 14, 15, 16]))
    assert WOMEN not in dict(found(result))


@pytest.mark.parametrize("size", [8, 200])
def test_false_alarms_are_rare_over_many_groups_and_looks(size):
    rng, names = np.random.default_rng(0), tuple(map(str, range(20)))
    raised = 0
    for _ in range(200):
        hits = rng.binomial(size, np.linspace(0.5, 0.99, 20), (39, 20))
        series = Series(names, hits * 1.0, np.full(hits.shape, size * 1.0))
        raised += any(signals([Check("figure", "", series, series, 0)], 3))
    assert raised <= 10


@pytest.mark.parametrize(("hits", "size", "before"), [(150, 200, 600), (3, 10, 900), (40, 50, 50)])
def test_the_evidence_is_near_fisher_s_exact_test(hits, size, before):
    series = Series(("g",), np.array([[0.9 * before], [hits]]), np.array([[before], [size * 1.0]]))
    (z,) = Check("figure", "", series, series, 0).evidence(1, 2).z
    table = [[hits, size - hits], [round(0.9 * before), round(0.1 * before)]]
    assert z == pytest.approx(-special.ndtri(stats.fisher_exact(table, "less").pvalue), abs=0.15)


def test_a_subject_that_recurs_in_several_periods_counts_once():
    """Each half year has its own 150 subjects, with the same row in every month."""
    people = log_of(8, 150).with_row_index("person").rename({"month": "half"})
    log = people.join(pl.DataFrame({"step": range(6)}), how="cross")
    log = log.with_columns(month=6 * (pl.col("half") - 1) + pl.col("step")).drop("half", "step")
    log = pl.concat([log] * 3)
    assert not watch(log, baseline=5, subjects="person").alarms
    alone = log.with_row_index("each").drop("person")
    assert found(watch(alone, baseline=5, subjects="each"))


def test_weights_count():
    log = log_of().with_columns(w=pl.col("income"))
    own = watch(log, sample_weight="w").to_frame().filter(group=WOMEN, period=5)
    audit = wg.audit(log.filter(month=5), "y", scores="p", attributes="sex", sample_weight="w")
    row = audit.to_frame().filter(group=WOMEN).row(0, named=True)
    assert own.select("observed", "low").row(0) == pytest.approx((row["accuracy"], row["low"]))


def test_errors_that_arrive_first_raise_no_alarm_and_give_no_figure():
    is_wrong = (pl.col("p") > 0.5) != pl.col("y")
    result = watch(changed(log_of(), "y", pl.when(is_wrong).then("y")))
    assert not result.alarms and result.pending == (10, 11, 12)
    assert result.gate().outcome == "too little evidence" and result.gate(lag=3)
    late = result.to_frame().filter(pl.col("period") >= 10)
    assert late["observed"].is_null().all() and (late["labelled"] < late["rows"]).all()
    assert late["estimate"].to_numpy() == pytest.approx(late["baseline"].to_numpy(), abs=0.05)


def test_early_outcomes_raise_an_alarm_if_no_pending_one_could_undo_it():
    is_wrong = (pl.col("p") > 0.5) != pl.col("y")
    result = watch(changed(log_of(bad=[10, 11, 12]), "y", pl.when(is_wrong).then("y")))
    assert result.alarms[0].group == WOMEN and result.alarms[0].is_pending


def test_an_estimate_raises_a_suspicion_and_a_draw_settles_it(tmp_path):
    log = log_of(size=3000)
    blurred = special.expit(0.6 * log["x"].to_numpy())
    truth = (np.random.default_rng(1).random(len(log)) < blurred).astype(int)
    log = changed(changed(log, "p", pl.Series(blurred), 12), "y", pl.Series(truth), 12)
    first = watch(changed(log, "y", None, 12))
    assert first.suspicions and not found(first) and not first.gate(lag=1)
    expected = watch(log).to_frame().filter(period=12).sort("group")["observed"].to_numpy()
    estimates = first.to_frame().filter(period=12).sort("group")["estimate"].to_numpy()
    assert estimates == pytest.approx(expected, abs=0.05)

    rows = first.rows_to_label(600)
    assert len(rows) == pytest.approx(600, abs=80)
    assert (1 / rows["probability"]).sum() == pytest.approx(3000, rel=0.15)
    rows.write_csv(tmp_path / "drawn.csv")
    is_drawn = pl.int_range(len(log)).is_in(rows["row"].implode())
    later = changed(log, "y", pl.when(is_drawn).then("y"), 12)
    assert not found(watch(later))
    assert found(second := watch(later, drawn=tmp_path / "drawn.csv")) and not second.pending
    with pytest.raises(wg.InputError, match="not where they were"):
        watch(later.reverse(), drawn=rows)


def test_outcomes_that_never_come_for_a_few_rows_do_not_block_a_pass():
    log = log_of().with_columns(pl.when(pl.int_range(pl.len()) % 10 > 0).then("y").name.keep())
    assert watch(log).gate()


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("income", pl.col("income") * 1000, "times larger"),
        ("income", pl.col("income") / 100, "times smaller"),
        ("income", None, "missing"),
        ("x", pl.col("x") / 1000, "times smaller"),
        ("x", -1, "one value"),
        ("p", None, "missing"),
        ("p", pl.col("p") * 100, "times larger"),
        ("income", pl.when(pl.col("x") > 0).then("income").otherwise(0), "zeros"),
        ("region", pl.col("region").str.to_uppercase(), "'A'"),
    ],
    ids=str,
)
def test_a_broken_input_is_named_without_any_outcome(name, value, words):
    result = watch(changed(log_of(), name, value).drop("y"), None)
    assert [(a.kind, a.group, a.period) for a in result.alarms] == [("input", name, 10)]
    assert words in result.summary().answers["Alarms"] and not result.should_refit


def test_columns_that_are_meant_to_change_are_not_broken():
    log = changed(log_of(), "y", pl.when(pl.col("x") > 0).then("y"), 11).with_columns(
        ticket=pl.int_range(pl.len()) + 1,
        season=(pl.col("month") - 1) // 3 + 1,
        day=pl.format("2026-{}-01", pl.col("month").cast(str).str.zfill(2)),
        days_to_outcome=pl.col("y") * 0 + 30,
    )
    assert not watch(log).alarms


def test_a_column_that_arrives_with_the_outcome_is_not_broken():
    log = log_of().with_columns(status=pl.lit("closed") + pl.col("region"), loss=pl.col("income"))
    for name, value in {"y": None, "status": pl.lit("open"), "loss": 0, "x": None}.items():
        log = changed(log, name, value, 12)
    assert not watch(log).alarms
    assert found(watch(log, attributes=["sex", "status"]), "input") == [("status", 12)]


def test_repeated_customers_raise_no_alarm_with_or_without_outcomes():
    for seed in range(6):
        log = pl.concat([log_of(size=40, seed=seed).with_row_index("customer")] * 10)
        assert not watch(log if seed else log.with_columns(y=None), subjects="customer").alarms


def test_a_pass_needs_evidence_from_the_latest_period():
    log = log_of(size=3000, bad=[12])
    rows = watch(changed(log, "y", None, 12)).rows_to_label(20)
    is_drawn = pl.int_range(len(log)).is_in(rows["row"].implode())
    vanished = log_of().filter((pl.col("month") < 12) | (pl.col("sex") == "m"))
    for result in (
        watch(changed(log, "y", pl.when(is_drawn).then("y"), 12), drawn=rows),
        watch(vanished),
    ):
        assert not result.pending and not result.gate()


def test_selection_rates_their_ratio_and_the_budget_need_no_outcome():
    halved = pl.when(sex="f").then(pl.col("p") / 2 + 0.1).otherwise("p")
    log = changed(log_of(), "p", halved).drop("y")
    assert found(watch(log, None), "selection-rate") == [("sex = f", 10)]
    fair = {"goal": "selection_rate", "positive": 1}
    assert found(watch(log, None, **fair), "limit")[0][0] == "sex = f against sex = m"
    assert watch(log.filter(pl.col("month") < 10), None, **fair).gate()
    assert watch(log.filter(pl.col("month") < 10), None).gate().outcome == "too little evidence"
    assert found(watch(log, None, goal=wg.Goal(max_alert_rate=0.3)), "limit") == [("all rows", 4)]


@pytest.mark.parametrize("goal", ["sensitivity", "balanced_accuracy", wg.Goal("cost", miss_cost=3)])
def test_each_goal_has_the_audit_s_groups_and_figures(goal):
    log = log_of(bad=range(8, 13))
    result = watch(changed(log, "y", None, 12), goal=goal)
    audit = wg.audit(log.filter(month=9), "y", scores="p", attributes="sex", goal=goal)
    own = dict(result.to_frame().filter(period=9).select("group", "observed").rows())
    assert [own[g.name] for g in audit.groups] == pytest.approx([g.value for g in audit.groups])
    assert [group for group, _ in found(result)] == [audit.worst_group]


@pytest.fixture(scope="module")
def run():
    rows = log_of(1, 8000, seed=1).drop("month").with_columns(pl.col("p") ** 3)
    return wg.repair(rows, "y", logits="p", attributes="sex", max_accuracy_drop="any")


def test_a_run_gives_the_decisions_the_groups_and_the_baseline(run, tmp_path):
    run.save(tmp_path / "run")
    log = log_of(6).with_columns(pl.col("p") ** 3)
    result = wg.monitor(log, "y", period="month", run=tmp_path / "run")
    assert not result.alarms and result.against.verdict == "improved"
    own = result.to_frame().filter(group=WOMEN, period=1).row(0, named=True)
    assert own["observed"] == run.predict(log.filter(month=1, y=1, sex="f")).mean()
    assert own["baseline"] == pytest.approx({g.name: g.value for g in run.after.groups}[WOMEN])
    # The base model has been mended, so the repair now overshoots.
    mended = wg.monitor(log_of(6), "y", period="month", run=run)
    assert mended.against.verdict == "worse" and not mended.gate()


def test_a_run_s_baseline_holds_however_the_labels_are_typed_and_a_score_is_missing(run):
    log = log_of(3, bad=[1, 2, 3]).with_columns(pl.col("p") ** 3, pl.col("y") * 1.0)
    log[5, "p"] = None
    result = wg.monitor(log, "y", period="month", run=run)
    assert WOMEN in dict(found(result)) and result.size == len(log) - 1


def test_a_run_sees_a_column_that_is_broken_from_the_first_period(run):
    log = log_of(2).with_columns(pl.col("p") ** 3, pl.col("income") * 1000, y=None)
    result = wg.monitor(log, "y", period="month", run=run)
    assert found(result, "input") == [("income", 1)]
    assert result.to_frame()["estimate"].is_not_null().all()


@pytest.mark.parametrize("has_run", [False, True])
def test_a_large_log_gives_the_same_alarms_and_figures(run, monkeypatch, has_run):
    log = log_of(size=3000, bad=range(8, 13)).with_columns(pl.col("p") ** (1 + 2 * has_run))
    log = changed(changed(log, "income", None, 11), "y", None, 12)
    log = log.with_columns(month=pl.date(2026, "month", 1 + pl.int_range(pl.len()) % 28))
    asked = {"baseline": "2026-03", "run": run if has_run else None}
    whole = watch(log, **asked)
    monkeypatch.setattr(scan, "MOST_ROWS", 20_000)
    counted = watch(log.lazy(), **asked)
    assert "counted" in {note.kind for note in counted.notes}
    assert found(counted) == found(whole) != [] and found(counted, "input") == [
        ("income", "2026-11")
    ]
    for name in ("rows", "observed", "estimate"):
        ours, theirs = (each.to_frame()[name].fill_null(0).to_list() for each in (counted, whole))
        assert ours == pytest.approx(theirs, abs=0.01 if name == "estimate" else 1e-9)
    log = log.with_columns(loan=pl.int_range(pl.len()) * 7)
    rows = watch(log.lazy(), **asked, ids="loan").rows_to_label(50)
    assert (log[rows["row"]]["loan"] == rows["id"]).all() and set(rows["period"]) == {"2026-12"}
    assert "drawn" in {
        n.kind for n in watch(log.reverse().lazy(), **asked, ids="loan", drawn=rows).notes
    }


@pytest.mark.parametrize(
    ("values", "baseline", "order", "count"),
    [
        (["2026-10", "2026-9", "2027-1"], "2026-9", ("2026-9", "2026-10", "2027-1"), 1),
        (["week 10", "week 9", "week 11"], "week 10", ("week 9", "week 10", "week 11"), 2),
        ([2016.0, 2014.0, 2018.0], "2017", (2014, 2016, 2018), 2),
        (["2026-01-05", "2026-01-09T10:00", "2026-04-01"], "2026-Q1", ("2026-Q1", "2026-Q2"), 1),
        (
            pd.to_datetime(["2026-02-05", "2026-01-09"]).to_series(),
            "2026-01",
            ("2026-01", "2026-02"),
            1,
        ),
        (pl.Series(["May", "Jan"], dtype=pl.Enum(["Jan", "Feb", "May"])), "Jan", ("Jan", "May"), 1),
    ],
)
def test_periods_are_put_in_order(values, baseline, order, count):
    periods = Periods.read(values, baseline, None)
    assert (periods.column.values, periods.n_baseline) == (order, count)


@pytest.mark.parametrize(
    ("values", "baseline"),
    [(["Jan", "Feb"], "Jan"), (["12/2025", "01/2026"], "12/2025"), ([1, 2], 2), ([1, None, 2], 1)],
)
def test_unclear_periods_are_refused(values, baseline):
    with pytest.raises(wg.InputError):
        Periods.read(values, baseline, None)


def test_the_command_writes_its_files_and_exits_by_the_gate(tmp_path):
    def status(log, *more):
        log.write_csv(tmp_path / "log.csv")
        flags = [f"--{name}={value}" for name, value in ASKED.items()]
        given = ["monitor", str(tmp_path / "log.csv"), "--label=y", *flags, *map(str, more)]
        return CliRunner().invoke(app, given).exit_code

    page, summary, drawn = (tmp_path / name for name in ("page.html", "summary.md", "drawn.csv"))
    hostile = log_of(bad=[11, 12]).with_columns(pl.col("sex").replace("f", "<b>f"))
    assert status(hostile, "--report", page, "--markdown", summary) == 1
    assert (
        "&lt;b&gt;f" in page.read_text()
        and "<b>f" not in page.read_text() + summary.read_text().replace("\\<", "")
    )
    assert status(log_of(), "--gate") == 0
    pending = changed(log_of(), "y", None, 12)
    assert [status(pending, *more) for more in ([], ["--gate"], ["--lag=1"])] == [0, 3, 0]
    assert status(changed(log_of(11), "y", None, 11), "--to-label", drawn) == 0
    first = pl.read_csv(drawn)
    assert status(changed(log_of(), "y", None, 11), "--to-label", drawn, "--drawn", drawn) == 0
    both = pl.read_csv(drawn)
    assert both[: len(first)].equals(first) and set(both["period"]) == {11, 12}
