from pathlib import Path
from typing import Annotated, Any

from typer import Option

from worstgroup.cli import options
from worstgroup.cli.console import print_json, progress_bar, say
from worstgroup.core.errors import InputError
from worstgroup.report.text import printable


def discover(
    given: options.Scored,
    showing: options.Showing,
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
    from worstgroup.inputs.tables.files import require_table_place, write_table
    from worstgroup.jobs.files import slices
    from worstgroup.jobs.files.roles import read_to_discover
    from worstgroup.storage.files import require_apart, require_report_place

    if out is not None:
        require_table_place(out, given.data, overwrite=overwrite)
    if report is None:
        showing.refuse("without a report. Add --report FILE")
    else:
        if out is not None and out.resolve() == report.resolve():
            raise InputError(f"--out and --report both name {out}. Give each a file of its own.")
        require_apart(report, *filter(None, [given.data, showing.word_list]))
        require_report_place(report, overwrite=overwrite)
    roles = given.roles(
        features=options.names(columns),
        ignore=options.names(ignore),
        id=id_,
        predictions=predictions,
    )
    with progress_bar() as progress:
        dataset = read_to_discover(given.data, roles, None if out is None else seed)
        arguments = slices.discovery_arguments(dataset, roles) | given.arguments(dataset)
        viewer = None
        if report is not None:
            shown = roles.features, roles.ignore
            viewer = showing.viewer(dataset, given.data, *shown, allow_pickle, progress)
        if rules:
            arguments["features"] = None
        lacks_model = not given.scores and dataset.head is None
        drawn = None
        if out is not None and arguments["split"] is None:
            drawn = slices.split_to_write(arguments, seed, needs_training=lacks_model)
            # 'train' here is for a model that repair would fit; the user's own never saw them.
            arguments["split"] = drawn.replace("train", "adapt")
        progress("Searching for slices", 0, 1)
        result = wg.discover(**arguments, random_state=seed)
        result = result.with_rows(show=viewer)
    if report is not None:
        result.save_report(report, overwrite=overwrite)

    command = None
    if out is not None:
        is_table = dataset.features is None
        searched = dataset.rows if arguments["features"] is None else arguments["features"]
        name = slices.free_name("slice", dataset.rows.columns)
        groups = result.groups(searched, arguments["labels"]).rename({"slice": name})
        split = given.split
        if drawn is not None:
            split = slices.free_name("split", dataset.rows.columns)
            groups = groups.with_columns(drawn.alias(split))
        # With its ids, a store's file can be sorted and still be joined.
        ids = arguments["ids"]
        has_ids = ids is not None and ids.is_unique().all() and not ids.has_nulls()
        copied = dataset.rows.columns if is_table else [ids.name] if has_ids else []
        table = dataset.copied(copied, out).hstack(groups) if copied else groups
        require_table_place(out, header=table.columns, overwrite=overwrite)
        write_table(table, out)
        not_features = [*roles.ignore, *filter(None, [predictions, id_])] if is_table else []
        command = options.repair_command(
            out if is_table else given.data,
            groups=None if is_table else str(out),
            label=given.label,
            scores=options.joined(roles.scores),
            attributes=name,
            ignore=options.joined(not_features),
            split=split,
            weight=given.weight,
            subject=given.subject,
            classes=None if lacks_model else given.classes,
            score_kind=given.score_kind if given.scores else None,
            threshold=None if lacks_model or given.threshold is None else repr(given.threshold),
            positive=None if lacks_model else given.positive,
        )
    if as_json:
        found: dict[str, Any] = result.to_dict() | ({"report": str(report)} if report else {})
        print_json(found | ({"out": str(out), "next": command} if command else {}))
        return
    show(result)
    if report is not None:
        say(f"\nThe report is {report}\n{result.disclosure}".rstrip())
    if drawn is not None:
        say(f"\nNo split was given, so test rows were set aside first, in the column {split!r}.")
    if result.slices and arguments["features"] is not None:
        # A repair aimed at clusters can leave the true groups worse off than it found them.
        say("" if out is None else f"\nWrote {out}.")
        say(
            "Name what sets these rows apart, label it with `worstgroup label`, and repair on that."
        )
    elif command is not None:
        say(f"\nWrote {out}. To repair these groups:\n  {printable(command)}")
        if lacks_model:
            say("That fits a new model. To repair your own, add its --scores or --model.")
    elif result.slices:
        say("\nTo repair these groups, run this again with --out FILE.")
