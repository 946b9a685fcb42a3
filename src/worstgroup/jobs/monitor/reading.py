"""Read a monitor's log: its periods, its decisions, and the columns to check."""

import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from worstgroup.core.errors import InputError
from worstgroup.core.goal import Goal
from worstgroup.core.groups import Grouping
from worstgroup.core.notes import Note
from worstgroup.core.splits import Split
from worstgroup.core.types import Floats, Ints, Value
from worstgroup.evaluation.monitoring.log import Log
from worstgroup.inputs.arrays import (
    as_column,
    as_frame,
    as_labels,
    as_numbers,
    match_classes,
    take_rows,
    whole_numbers,
)
from worstgroup.inputs.attributes import edges_of
from worstgroup.inputs.data import Data
from worstgroup.inputs.large import read_counted, without_row_numbers
from worstgroup.inputs.periods import Periods, unit_of, with_few_periods
from worstgroup.inputs.roles import Names, Roles
from worstgroup.inputs.table import Table
from worstgroup.inputs.tables.cells import only
from worstgroup.inputs.tables.column_types import as_feature, as_written
from worstgroup.inputs.tables.files import as_polars
from worstgroup.inputs.tables.scan import ROW, Scan, by_name, scanned, spooled
from worstgroup.jobs.audit.rows import decided_rows
from worstgroup.jobs.monitor import served
from worstgroup.jobs.monitor.columns import PENDING, PERIOD, Columns
from worstgroup.models.outputs import classes_of_decisions, read_earlier
from worstgroup.models.spec import ModelSpec
from worstgroup.models.tokens import holds_tokens
from worstgroup.results.repair import RepairResult

_DRAWN = "\0drawn"
_UNTOLD = ("missing-labels", "selection-rates")  # a monitor has its own words for these


@dataclass(frozen=True)
class Reading:
    """A log as it was read.

    `earlier` has the decisions of the model to beat. `keys` name the log's rows: by their numbers,
    of which a summary of a large log's rows has -1, and by any ids.
    """

    log: Log
    periods: tuple[Value, ...]
    earlier: Ints | None
    keys: pl.DataFrame
    columns: Columns
    is_calibrated: bool
    notes: tuple[Note, ...]


def read_log(
    arguments: Mapping[str, Any], run: RepairResult | None, grouping: Grouping, goal: Goal
) -> Reading:
    source, given = _opened(arguments, run)
    roles = Roles.of(given, split="none", grouping=grouping.kind)
    data = read_counted(source, roles, (given["threshold"], given["against_threshold"]))
    periods = Periods.read(data.values.period, given["baseline"], given["every"])
    spec = ModelSpec.of(given)
    data = _with_baseline_bins(data, periods)
    with without_row_numbers(data):
        data = _with_usable_scores(_with_classes(data, spec, run), periods, spec)
        judged = decided_rows(data, spec, grouping, goal)
        rows, output, earlier = judged.decided, judged.output, None
        if (against := data.values.against) is not None:
            earlier = read_earlier(
                output, rows, against, spec, given["against_threshold"], "logged"
            )
    log = Log(
        judged.rows.take(rows, keep_values=True),
        periods.column.codes[rows],
        len(periods.column.values),
        periods.n_baseline,
        output.predicted,
        output.scores,
        _probabilities(data, periods, arguments["drawn"])[rows],
    )
    keys = {"row": data.table.in_source(rows)}
    if data.values.ids is not None:
        keys["id"] = take_rows(data.values.ids, rows)
    return Reading(
        log,
        periods.column.values,
        None if earlier is None else earlier.predicted,
        as_polars(keys, "ids"),
        _columns(source, data, periods, arguments, run),
        is_calibrated=bool(run and run.risk and arguments["predictions"] is None),
        notes=tuple(n for n in judged.notes if n.kind not in _UNTOLD + ("scores",) * bool(run)),
    )


def _opened(arguments: Mapping[str, Any], run: RepairResult | None) -> tuple[Any, dict[str, Any]]:
    """The log, with a run's decisions among its columns, and the arguments that read it."""
    given, source = dict(arguments), scanned(arguments["data"])
    source = source if isinstance(source, Scan) else Table.open(source)
    if run is not None:
        source, given = _with_decisions(source, given, run)
    is_table = _is_table(given["drawn"])
    if isinstance(source, Scan):
        rows = source.rows
        for name in filter(only(str(given["period"])), source.names):
            rows = with_few_periods(rows, name, unit_of(given["baseline"], given["every"]))
        if is_table:
            table, has_ids = _draws(given["drawn"]), isinstance(given["ids"], str)
            key, own = pl.col(ROW), table["row"]
            if has_ids and "id" in table.columns:
                key = by_name(filter(only(given["ids"]), source.names)).cast(pl.String)
                own = table["id"].cast(pl.String)
            found = key.replace_strict(own, table["probability"], default=None)
            rows = rows.with_row_index(ROW).with_columns(found.alias(_DRAWN)).drop(ROW)
        return replace(source, rows=rows), given | ({"drawn": _DRAWN} if is_table else {})
    return source, given | ({"drawn": None} if is_table else {})


def _with_decisions(source: Any, given: dict[str, Any], run: RepairResult) -> tuple[Any, Any]:
    spec, scores = run.base_model.spec, given["scores"]
    if given["predictions"] is not None and spec.reads != "answers":
        if given["against"] is None and scores is not None:
            given |= {
                "against": scores,
                "against_threshold": spec.threshold and spec.threshold.value,
            }
        return source, given | {"threshold": None}
    scores = given["predictions"] if spec.reads == "answers" else scores
    if isinstance(source, Scan):
        decided = source.mapped(lambda rows: rows.hstack(served.outputs(run, rows, scores)))
        source = spooled(decided)
        return source, given | served.roles_of(run, source.names)
    outputs = served.outputs(run, source, scores)
    roles = served.roles_of(run, outputs.columns)
    values = {name: outputs[roles[name]] for name in ("predictions", "scores", "against")}
    return source, given | roles | values


def _with_classes(data: Data, spec: ModelSpec, run: RepairResult | None) -> Data:
    """Classes are spelled as the run spells them, and whether or not any outcome is pending."""
    labels = whole_numbers(data.labels)
    if run is not None:
        labels = match_classes(labels, run.classes)
    elif len(labels.values) < 2:  # the outcomes so far do not show the classes
        stated = None if spec.classes is None else as_labels(spec.classes, "classes")
        labels = match_classes(labels, (stated or classes_of_decisions(data, spec)).values)
    is_shown = np.count_nonzero(labels.counts()) > 1
    return replace(
        data, labels=labels, roles=data.roles if is_shown else replace(data.roles, labels=None)
    )


def _with_usable_scores(data: Data, periods: Periods, spec: ModelSpec) -> Data:
    """A broken score gives no decision. It must not stop the check that will report it."""
    if data.values.scores is None or holds_tokens(data.values.scores):
        return data
    scores = as_numbers(data.values.scores, "scores").reshape(len(data), -1)
    early = scores[periods.column.codes < max(periods.n_baseline, 1)]
    is_probability = spec.score_kind != "logits" and served.are_usable(early, True).mean() > 0.99
    if (is_usable := served.are_usable(scores, is_probability)).all():
        return data
    if not is_usable.any():
        raise InputError(
            "No row has a usable score. Check the column that scores= (--scores) names."
        )
    count = data.count(np.flatnonzero(~is_usable))
    text = f"{count:,} rows are left out, since their score is missing or out of range."
    return data.with_given(Split(test=np.flatnonzero(is_usable))).noting(
        Note("broken-scores", text)
    )


def _with_baseline_bins(data: Data, periods: Periods) -> Data:
    """Later periods must not move the edges, or a longer log would have other groups."""
    if not data.bins:
        return data
    is_early = periods.column.codes < max(periods.n_baseline, 1)
    split = Split(val=np.flatnonzero(is_early), test=np.flatnonzero(~is_early))
    attributes = data.with_given(split).audit_attributes
    bins = {name: edges_of(attributes[name].values) or each for name, each in data.bins.items()}
    return replace(data, roles=replace(data.roles, bins=bins))


def _is_table(drawn: Any) -> bool:
    is_file = isinstance(drawn, str) and drawn.lower().endswith(
        (".csv", ".tsv", ".parquet", ".jsonl")
    )
    return is_file or isinstance(drawn, PathLike) or as_frame(drawn) is not None


def _draws(drawn: Any) -> pl.DataFrame:
    table = Table.open(drawn)
    names = {"row": as_feature, "period": as_written, "probability": as_feature}
    names |= {"id": as_written} if table.has("id") else {}
    found = as_polars({name: table.column(name, typer) for name, typer in names.items()}, "drawn")
    return found.unique("id" if "id" in names else "row", keep="first", maintain_order=True)


def _probabilities(data: Data, periods: Periods, drawn: Any) -> Floats:
    found, table = np.full(len(data), np.nan), _draws(drawn) if _is_table(drawn) else None
    if data.values.drawn is not None:
        found = as_numbers(data.values.drawn, "drawn").astype(float).ravel()
    elif table is not None:
        rows = table["row"].to_numpy()
        if "id" in table.columns and data.values.ids is not None:
            own = {str(v): row for row, v in enumerate(as_column(data.values.ids, "ids").to_list())}
            rows = np.array([own.get(str(each), len(data)) for each in table["id"]], int)
        found[rows[rows < len(data)]] = table["probability"].to_numpy()[rows < len(data)]
    if table is not None:
        counts = periods.column.counts(
            ~np.isnan(found) * (1 if data.table.counts is None else data.table.counts)
        )
        seen = {str(name): n for name, n in zip(periods.column.values, counts, strict=True) if n}
        if seen != Counter(table["period"].cast(str)):
            raise InputError(
                "The drawn rows are not where they were in the log. Keep the log's order, or name "
                "its rows with ids= (--id), both when you draw them and here."
            )
    if ((found <= 0) | (found > 1)).any():
        raise InputError(
            "drawn= (--drawn) must be a probability above 0, or be missing in a row not drawn."
        )
    return found


def _columns(
    source: Any,
    data: Data,
    periods: Periods,
    arguments: Mapping[str, Any],
    run: RepairResult | None,
) -> Columns:
    """The scores, the attributes, and the columns that have no role."""
    table, ignore = data.table, arguments["ignore"]
    unwatched = Roles.of({**arguments, "scores": None, "attributes": None, "drawn": None})
    taken = [*unwatched.mentioned(), *(n for names in unwatched.names().values() for n in names)]
    taken += [*data.roles.names().get("drawn", ()), *Roles(columns=ignore).mentioned()]
    is_counted, is_taken = table.counts is not None, only(*taken)
    names = [
        n for n in (source if is_counted else table).names if not is_taken(n) and n[:1] != "\0"
    ]
    inputs = [*Roles(scores=arguments["scores"], attributes=arguments["attributes"]).mentioned()]
    if run is not None:
        inputs += [
            *(run.base_model.spec.feature_names or ()),
            *(run.base_model.spec.score_columns or ()),
        ]
    if not is_counted:
        columns = {name: _typed(table, name) for name in names}
        own = {PERIOD: pl.Series(periods.column.codes), PENDING: pl.Series(~data.labels.known)}
        return Columns(as_polars(columns | own, "The log").lazy(), names, inputs)
    (name,), labels = data.roles.period, data.roles.labels
    keys = pl.DataFrame({"key": table.column(name), "code": periods.column.codes}).unique()
    codes = pl.col(name).replace_strict(keys["key"], keys["code"]).alias(PERIOD)
    pending = pl.col(labels[0]).is_null() if isinstance(labels, Names) else pl.lit(True)
    return Columns(source.rows.with_columns(codes, pending.alias(PENDING)), names, inputs, source)


def _typed(table: Table, name: str) -> Any:
    """A column that no job reads must not stop one."""
    with warnings.catch_warnings(action="ignore"), suppress(InputError):
        return table.column(name, as_feature)
    return table.column(name)
