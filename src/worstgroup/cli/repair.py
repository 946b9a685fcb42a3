from pathlib import Path
from typing import Annotated

from typer import Option

from worstgroup.cli import options, parsing
from worstgroup.cli.console import print_json, progress_bar, say
from worstgroup.core.errors import InputError


def repair(
    given: options.Repairable,
    out: Annotated[Path, Option(metavar="RUN", help="The folder to save the repair in.")],
    showing: options.Showing,
    proxied: options.Proxied,
    printing: options.Printing,
    predictions: options.Predictions = None,
    extra_features: options.ExtraFeatures = None,
    audit_attributes: options.AuditAttributes = None,
    audit_proxy: Annotated[
        bool, Option("--audit-proxy", help="Keep --proxy for the final audit alone.")
    ] = False,
    groups: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A second file with more columns for DATA's rows, joined on a shared id.",
        ),
    ] = None,
    method: Annotated[str, Option(help="auto, marla, ssa, group-dro, dfr, ...")] = "auto",
    option: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="An option of the method, as in rank=5."),
    ] = None,
    from_: Annotated[
        Path | None,
        Option(
            "--from", metavar="RUN", help="An earlier repair of DATA, from which to take --point."
        ),
    ] = None,
    point: Annotated[
        int | None,
        Option(
            metavar="K", help="Take this point of that repair's trade-off curve, and fit nothing."
        ),
    ] = None,
    selection: Annotated[
        str | None,
        Option(
            help="How to choose among candidates: worst-class, worst-group or worst-inferred-group."
        ),
    ] = None,
    labels: options.Labelled = None,
    reference: options.Reference = None,
    spread_out: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write the attribute values that were imputed for rows that lacked them.",
        ),
    ] = None,
    id_: Annotated[
        str | None,
        options.column(
            "The column of row ids. Rows that share an id stay in one part of the split.", "--id"
        ),
    ] = None,
    seed: options.Seed = 0,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Repair a model, judge the result on test rows, and save it."""
    import worstgroup as wg
    from worstgroup.cli.terminal import show
    from worstgroup.inputs.tables.files import require_table_place, write_table
    from worstgroup.methods.registry import make_method
    from worstgroup.results.imputed import SPREAD_COLUMNS, spread_table
    from worstgroup.results.repair_record import without_ids
    from worstgroup.results.run import REPORT, require_run_place

    if (from_ is None) != (point is None):
        raise InputError("--from and --point go together. Give both or neither.")
    chosen = (
        make_method(method, parsing.method_options(option))
        if from_ is None or point is None
        else wg.load(from_).point(point)
    )
    if audit_proxy and proxied.proxy is None:
        raise InputError("--audit-proxy has no effect without --proxy. Name its columns.")
    require_run_place(out, overwrite=overwrite)
    printing.require_place(given.data, groups, given.model, out, spread_out, overwrite=overwrite)
    if spread_out is not None:
        inputs = given.data, groups, given.model
        require_table_place(spread_out, *inputs, header=SPREAD_COLUMNS, overwrite=overwrite)
    with progress_bar() as progress:
        columns = parsing.names(given.features), parsing.names(given.ignore)
        viewer = showing.viewer(given.data, *columns, given.allow_pickle, progress)
        arguments = given.arguments()
        arguments["audit_attributes"] = parsing.names(audit_attributes) or None
        role = "audit_attributes" if audit_proxy else "attributes"
        arguments[role] = proxied.added_to(arguments[role], labels)
        result = wg.repair(
            given.data,
            **arguments,
            predictions=predictions,
            extra_features=parsing.store_or_column(extra_features),
            ids=id_,
            join=groups,
            method=chosen,
            selection=selection,
            reference=parsing.references(reference),
            random_state=seed,
            progress=progress,
            executor=scheduler,
        )
        result.save(out, show=viewer, overwrite=overwrite)
    is_one = isinstance(result, wg.RepairResult)
    if spread_out is not None:
        first = result if isinstance(result, wg.RepairResult) else result[result.labels[0]]
        write_table(spread_table(first.spread_attributes), spread_out)
    printing.save(result, overwrite=overwrite)
    if as_json:
        print_json((result if viewer or not is_one else without_ids(result)).to_dict())
    else:
        show(result, full=printing.full)
    say(f"\nSaved in {out}. The report is {out / REPORT}")
    if viewer is not None:
        say("It shows some of your rows, so share it as you would the data.")
