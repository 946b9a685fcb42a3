import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from worstgroup.cli import options, parsing
from worstgroup.cli.console import print_json, progress_bar, say
from worstgroup.core.errors import InputError
from worstgroup.report.text import printable


def discover(
    given: options.Scored,
    showing: options.Showing,
    printing: options.Printing,
    predictions: options.Predictions = None,
    columns: Annotated[
        list[str] | None, options.columns("The columns to search. Default: the rest.")
    ] = None,
    ignore: Annotated[list[str] | None, options.columns("Columns not to search.")] = None,
    rules: Annotated[
        bool, Option("--rules", help="Search a store's columns for rules, not its features.")
    ] = False,
    id_: Annotated[
        str | None, options.column("The column that names example rows.", "--id")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write each row's slice, for repair to use.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Write an HTML page that shows each slice.")
    ] = None,
    allow_pickle: Annotated[
        bool, Option("--allow-pickle", help="Load --words even if it is not safetensors.")
    ] = False,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Find where a model fails: rules over a table's columns, or clusters of a store's features."""
    import worstgroup as wg
    from worstgroup.cli.terminal import show
    from worstgroup.inputs.stores.layout import HEAD
    from worstgroup.storage.files import require_apart, require_report_place

    if report is None:
        showing.refuse("without a report. Add --report FILE")
    else:
        if out is not None and out.resolve() == report.resolve():
            raise InputError(f"--out and --report both name {out}. Give each a file of its own.")
        require_apart(report, *filter(None, [given.data, showing.word_list]))
        require_report_place(report, overwrite=overwrite)
    printing.require_place(given.data, showing.word_list, out, report, overwrite=overwrite)
    searched, ignored = parsing.names(columns), parsing.names(ignore)
    with progress_bar() as progress:
        viewer = None
        if report is not None:
            viewer = showing.viewer(given.data, searched, ignored, allow_pickle, progress)
        progress("Searching for slices", 0, 1)
        result = wg.discover(
            given.data,
            **given.arguments(),
            predictions=predictions,
            table=searched or None,
            ignore=ignored,
            ids=id_,
            rules=rules,
            out=out,
            overwrite=overwrite,
            random_state=seed,
        )
        if isinstance(result, wg.DiscoveryResult):
            result = result.with_rows(show=viewer)
        else:
            showing.refuse("with several labels. Name one")
    if report is not None:
        result.save_report(report, overwrite=overwrite)
    printing.save(result, overwrite=overwrite)
    answers = None if given.scores or (given.data / HEAD).is_file() else predictions
    not_features = [*ignored, *filter(None, [None if answers else predictions, id_])]
    command = out and _repair_command(given, out, result.out_columns, not_features, answers)
    if as_json:
        found: dict[str, Any] = result.to_dict() | ({"report": str(report)} if report else {})
        print_json(found | ({"out": str(out), "next": command} if command else {}))
        return
    show(result, full=printing.full)
    if not isinstance(result, wg.DiscoveryResult):
        say("" if report is None else f"\nThe report is {report}")
        return
    if report is not None:
        say(f"\nThe report is {report}\n{result.disclosure}".rstrip())
    for split in result.out_columns[1:]:
        say(f"\nNo split was given, so test rows were set aside first, in the column {split!r}.")
    if any(found.is_cluster for found in result.slices):
        say("" if out is None else f"\nWrote {out}.")
    elif command is not None:
        say(f"\nWrote {out}. To repair these groups:\n  {printable(command)}")


def _repair_command(
    given: options.Scored, out: Path, added: Sequence[str], ignored: list[str], answers: str | None
) -> str:
    """The line to type next. `out` has a table's own columns too, but not a store's."""
    is_store = given.data.is_dir() or given.data.suffix.lower() == ".npz"
    same = replace(given, split=(*added, given.split)[1], data=given.data if is_store else out)
    if answers and (given.threshold is not None or given.score_kind):  # then they are scores
        same, answers = replace(same, scores=[answers]), None
    flags = options.flags(
        same,
        predictions=answers,
        groups=out if is_store else None,
        attributes=added[0],
        ignore=None if is_store else parsing.joined(ignored) or None,
    )
    return shlex.join(["worstgroup", "repair", *flags, "--out", "run"])
