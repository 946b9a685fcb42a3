from pathlib import Path
from typing import Annotated, Any, cast

from typer import Option

from worstgroup.cli import options
from worstgroup.cli.console import print_json, progress_bar, say


def compare(
    data: options.Data,
    label: options.Label,
    attributes: Annotated[list[str], options.columns_option("The groups that all are judged on.")],
    methods: Annotated[str | None, Option(metavar="M,...", help="Default: every method.")] = None,
    knowledge: Annotated[
        str, Option(metavar="K,...", help="Any of none, partial, few, complete.")
    ] = "none,complete",
    seeds: Annotated[int, Option(help="How many seeds to run.")] = 3,
    labelled: Annotated[
        int | None, Option(help="Under few: the rows that keep attributes. Default: 200.")
    ] = None,
    known: Annotated[
        list[str] | None, options.columns_option("Under partial: what methods see.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="FOLDER", help="Write Markdown, LaTeX, CSV and HTML here, and resume from here."
        ),
    ] = None,
    scores: options.Scores = None,
    model: options.Model = None,
    allow_pickle: options.AllowPickle = False,
    features: options.Features = None,
    ignore: options.Ignore = None,
    grouping: options.Grouping = "crossed",
    by_class: options.ByClass = True,
    bin_: options.Bin = None,
    split: options.Split = None,
    classes: options.Classes = None,
    score_kind: options.ScoreKind = None,
    threshold: options.Threshold = None,
    positive: options.Positive = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Run several methods under one protocol, and set their results side by side."""
    import worstgroup as wg
    from worstgroup.cli.terminal import show_comparison
    from worstgroup.data.io.tables import find_column
    from worstgroup.workflow.files.arguments import repair_arguments
    from worstgroup.workflow.files.roles import Roles, read_to_repair

    roles = Roles(
        label,
        scores=options.names(scores),
        attributes=options.names(attributes),
        split=split,
        features=options.names(features),
        ignore=options.names(ignore),
        binned=options.binned(bin_),
    )
    with progress_bar() as progress:
        dataset = read_to_repair(data, roles, seed=0, model_picks=model is not None)
        arguments = repair_arguments(dataset, roles, options.pickled_model(model, allow_pickle))
        del arguments["audit_attributes"], arguments["ids"]
        result = wg.compare(
            **(arguments | options.stated(classes, score_kind, threshold, positive)),
            methods=options.names(methods) or None,
            knowledge=cast(Any, options.names(knowledge)),
            seeds=seeds,
            labelled=labelled,
            known=[find_column(dataset.rows, name).name for name in options.names(known)],
            grouping=cast(Any, grouping),
            by_class=by_class,
            bins=options.bins(bin_, dataset.rows),
            out=out,
            overwrite=overwrite,
            progress=progress,
        )
    if as_json:
        print_json(result.to_dict())
    else:
        show_comparison(result.lines)
    if out is not None:
        say(f"\nThe tables and the report are in {out}.")
