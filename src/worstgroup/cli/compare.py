from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Option

from worstgroup.cli import options, parsing
from worstgroup.cli.console import print_json, progress_bar, say

Judged = Annotated[
    list[str],
    options.columns("The columns that define the groups on which every method is tested."),
]


@dataclass(kw_only=True)
class Compared(options.Repairable):
    # A bare field drops the inherited default, so that the option is required.
    attributes: Judged = field()


def compare(
    given: Compared,
    printing: options.Printing,
    methods: Annotated[str | None, Option(metavar="M,...", help="Default: every method.")] = None,
    knowledge: Annotated[
        str,
        Option(
            metavar="K,...",
            help=(
                "How much methods may see of the attributes: any of none, partial, few and "
                "complete."
            ),
        ),
    ] = "none,complete",
    seeds: Annotated[int, Option(help="How many seeds to run.")] = 3,
    labelled: Annotated[
        int | None,
        Option(help="For --knowledge few: how many rows keep their attributes. Default: 200."),
    ] = None,
    known: Annotated[
        list[str] | None,
        options.columns("For --knowledge partial: the attributes that methods may see."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="FOLDER", help="Write Markdown, LaTeX, CSV and HTML here, and resume from here."
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Run several methods under one protocol, and set their results side by side."""
    import worstgroup as wg
    from worstgroup.cli.terminal import show

    printing.require_place(given.data, given.model, out, overwrite=overwrite)
    with progress_bar() as progress:
        result = wg.compare(
            given.data,
            **given.arguments(),
            methods=parsing.names(methods) or None,
            knowledge=cast(Any, parsing.names(knowledge)),
            seeds=seeds,
            labelled=labelled,
            known=parsing.names(known),
            out=out,
            overwrite=overwrite,
            progress=progress,
        )
    printing.save(result, overwrite=overwrite)
    if as_json:
        print_json(result.to_dict())
    else:
        show(result, full=True)  # the table is the result
    if out is not None:
        say(f"\nThe tables and the report are in {out}.")
