from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from worstgroup.cli import options, parsing
from worstgroup.cli.audit import EXIT_STATUS, Audited, Report
from worstgroup.cli.console import print_json, progress_bar, say
from worstgroup.core.errors import InputError

if TYPE_CHECKING:
    from worstgroup.results.monitor import MonitorResult


def monitor(
    given: Audited,
    printing: options.Printing,
    period: Annotated[str, Option(metavar="COL", help="Each row's date or period.")],
    baseline: Annotated[
        str | None,
        Option(
            metavar="PERIOD",
            help="The last period of the baseline. Default: the test rows of --run.",
        ),
    ] = None,
    every: Annotated[
        str | None,
        Option(
            metavar="UNIT",
            help="Group dates by day, week, month, quarter or year. Default: as in --baseline.",
        ),
    ] = None,
    run: Annotated[
        Path | None,
        Option("--run", metavar="RUN", help="The repair that is served, to run on the log."),
    ] = None,
    model: options.Model = None,
    allow_pickle: options.AllowPickle = False,
    predictions: options.Predictions = None,
    against: Annotated[
        list[str] | None, options.columns("The output of a model that this one should beat.")
    ] = None,
    against_threshold: Annotated[
        float | None,
        Option(metavar="X", help="The threshold of --against, if it differs from --threshold."),
    ] = None,
    min_ratio: Annotated[
        float | None,
        options.limit(
            "For --goal selection-rate: the least ratio of the lowest rate to the highest."
        ),
    ] = None,
    tolerance: Annotated[
        float, options.limit("The smallest change that can raise an alarm.")
    ] = 0.03,
    ignore: Annotated[
        list[str] | None, options.columns("Columns that are not to be checked for broken values.")
    ] = None,
    to_label: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Draw the rows whose outcomes would tell most, and write them here.",
        ),
    ] = None,
    budget: Annotated[int, Option(metavar="N", help="About how many rows to draw.")] = 200,
    drawn: Annotated[
        str | None,
        Option(
            metavar="FILE|COL",
            help="That file, once their outcomes are in the log; or a column of probabilities.",
        ),
    ] = None,
    id_: Annotated[
        str | None,
        Option("--id", metavar="COL", help="The column of ids by which to name the drawn rows."),
    ] = None,
    gate: Annotated[
        bool,
        Option("--gate", help="Exit with 3 if there is too little evidence."),
    ] = False,
    max_fall: Annotated[
        float | None, options.limit("The fall that a pass must rule out. Default: 0.15.")
    ] = None,
    lag: Annotated[
        int | None,
        Option(metavar="N", help="How many of the latest periods may still lack outcomes."),
    ] = None,
    report: Report = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Watch each group in a log of predictions. It exits with 1 while an alarm is active."""
    import worstgroup as wg
    from worstgroup.cli.terminal import show
    from worstgroup.inputs.tables.files import require_table_place
    from worstgroup.storage.files import require_apart, require_report_place

    printing.require_place(given.data, report, to_label, overwrite=overwrite)
    if report is not None:
        require_apart(report, given.data)
        require_report_place(report, overwrite=overwrite)
    if to_label is not None:
        require_table_place(to_label, given.data, overwrite=overwrite)
    arguments = given.arguments()
    if arguments.pop("split") is not None:
        raise InputError("A monitor reads every row of the log. Leave out --split.")
    goal = arguments["goal"] if min_ratio is None else wg.Goal(given.goal, min_ratio=min_ratio)  # type: ignore[arg-type]
    # What was not changed follows the run.
    usual = {"goal": wg.Goal(), "grouping": "crossed", "by_class": True}
    arguments = {
        k: v for k, v in (arguments | {"goal": goal}).items() if k not in usual or v != usual[k]
    }
    with progress_bar("Monitoring"):
        served = run and wg.load(run, model=parsing.pickled_model(model, allow_pickle))
        result = wg.monitor(
            given.data,
            **arguments,
            period=period,
            baseline=baseline,
            every=every,  # type: ignore[arg-type]
            run=served,
            predictions=predictions,
            against=parsing.names(against) or None,
            against_threshold=against_threshold,
            tolerance=tolerance,
            drawn=drawn,
            ids=id_,
            ignore=parsing.names(ignore) or None,
        )
    asked = {k: v for k, v in {"max_fall": max_fall, "lag": lag}.items() if v is not None}
    decided = result.gate(**asked)  # type: ignore[arg-type]
    shown = decided if gate or asked else None
    if report is not None:
        result.save_report(report, gate=shown, overwrite=overwrite)
    printing.save(result, shown, overwrite=overwrite)
    if as_json:
        print_json(result.to_dict() | {"gate": decided.to_dict()})
    else:
        show(result, shown, full=printing.full)
    if to_label is not None:
        say(_draw(result, budget, to_label, overwrite))
    if report is not None:
        say(f"\nThe report is {report}")
    if shown is not None or result.standing_alarms:
        raise Exit(EXIT_STATUS[decided.outcome])


def _draw(result: "MonitorResult", budget: int, path: Path, overwrite: bool) -> str:
    """The file only gains periods, since its earlier draws may be with the labellers."""
    import polars as pl

    from worstgroup.inputs.table import Table
    from worstgroup.inputs.tables.files import require_table_place, write_table

    if result._priorities.is_empty():
        return "\nNo period is waiting for a draw."
    rows = whole = result.rows_to_label(budget)
    require_table_place(path, header=rows.columns, overwrite=overwrite)
    if path.exists() and not overwrite:
        old = Table.open(path).copied(rows.columns, path)
        rows = rows.filter(~pl.col("period").cast(str).is_in(old["period"].cast(str).implode()))
        whole = pl.concat([old, rows], how="vertical_relaxed")
    write_table(whole, path)
    return (
        f"\n{path} has {(~rows['is_labelled']).sum():,} new rows to label. Put their outcomes in "
        f"the log, and run this again with --drawn {path}."
    )
