from typing import Annotated

from typer import Option

from worstgroup.cli import options, parsing
from worstgroup.cli.console import print_json
from worstgroup.core.errors import InputError

_PRINTED = 12


def explain(
    run: options.Run,
    data: options.Data,
    row: Annotated[int, Option(metavar="N", help="The row's number in DATA, counting from 0.")] = 0,
    label: Annotated[str | None, options.column("For a run of several labels: which one.")] = None,
    scores: options.Scores = None,
    predictions: options.Predictions = None,
    extra_features: options.ExtraFeatures = None,
    model: options.Model = None,
    allow_pickle: options.AllowPickle = False,
    as_json: options.Json = False,
) -> None:
    """Show the columns that moved one row's decision."""
    import worstgroup as wg
    from worstgroup.cli.terminal import show_table
    from worstgroup.report.tables import Table

    result = wg.load(
        run, model=parsing.pickled_model(model, allow_pickle), allow_pickle=allow_pickle
    )
    if isinstance(result, wg.MultilabelRepair):
        if label is None:
            raise InputError("This run has several labels. Name one, with --label.")
        result = result[label]
    found = result.explain(
        data,
        parsing.names(scores) or None,
        row=row,
        predictions=predictions,
        extra_features=parsing.store_or_column(extra_features),
    )
    if as_json:
        return print_json({"row": row, "terms": found.to_dicts()})
    *terms, constant = found.select("column", "contribution").rows()
    if rest := terms[_PRINTED:]:
        terms[_PRINTED:] = [(f"({len(rest):,} more columns)", sum(size for _, size in rest))]
    lines = [*terms, constant, ("Total", found["contribution"].sum())]
    decision, rival = found.select("decision", "instead_of").row(0)
    title = f"Row {row} is given the class {decision}, and not {rival}. "
    title += f"A positive term favours {decision}."
    rows = [[name, f"{size:+.3f}"] for name, size in lines]
    return show_table(title, Table(["Column", "Log odds"], rows))
