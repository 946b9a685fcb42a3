from pathlib import Path
from typing import Annotated, Any, cast

from typer import Option

from worstgroup.cli import options
from worstgroup.cli.console import print_json, progress_bar, say


def repair(
    data: options.Data,
    label: options.Label,
    out: Annotated[Path, Option(metavar="RUN", help="The folder to save the repair in.")],
    attributes: options.Attributes = None,
    audit_attributes: options.AuditAttributes = None,
    groups: Annotated[
        Path | None,
        Option(metavar="FILE", help="More columns for DATA's rows, matched by a shared id."),
    ] = None,
    method: Annotated[str, Option(help="auto, marla, ssa, group-dro, dfr, ...")] = "auto",
    option: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="An option of the method, as in rank=5."),
    ] = None,
    selection: Annotated[
        str | None, Option(help="worst-class, worst-group or worst-inferred-group.")
    ] = None,
    max_accuracy_drop: Annotated[
        float | None, Option(help="The plain accuracy that may be given up, as in 0.02.")
    ] = None,
    spread_out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the attributes that were spread to blank rows."),
    ] = None,
    scores: options.Scores = None,
    model: options.Model = None,
    allow_pickle: options.AllowPickle = False,
    features: options.Features = None,
    ignore: options.Ignore = None,
    id_: options.Id = None,
    grouping: options.Grouping = "crossed",
    by_class: options.ByClass = True,
    bin_: options.Bin = None,
    split: options.Split = None,
    classes: options.Classes = None,
    score_kind: options.ScoreKind = None,
    threshold: options.Threshold = None,
    positive: options.Positive = None,
    seed: options.Seed = 0,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Repair a model, judge the result on test rows, and save it."""
    import worstgroup as wg
    from worstgroup.cli.terminal import show_repair
    from worstgroup.data.io.tables import require_table_place, write_table
    from worstgroup.methods.registry import make_method
    from worstgroup.workflow.files.arguments import is_spread_table, repair_arguments, spread_table
    from worstgroup.workflow.files.roles import Roles, read_to_repair
    from worstgroup.workflow.run import REPORT, require_run_place

    chosen = make_method(method, options.method_options(option))
    require_run_place(out, overwrite=overwrite)
    if spread_out is not None:
        require_table_place(spread_out, is_spread_table, data, groups, model, overwrite=overwrite)
    roles = Roles(
        label,
        scores=options.names(scores),
        attributes=options.names(attributes),
        audit_attributes=options.names(audit_attributes),
        split=split,
        features=options.names(features),
        ignore=options.names(ignore),
        id=id_,
        binned=options.binned(bin_),
    )
    with progress_bar() as progress:
        dataset = read_to_repair(data, roles, seed, groups, model_picks=model is not None)
        arguments = repair_arguments(dataset, roles, options.pickled_model(model, allow_pickle))
        result = wg.repair(
            **(arguments | options.stated(classes, score_kind, threshold, positive)),
            method=chosen,
            selection=selection,
            max_accuracy_drop=max_accuracy_drop,
            grouping=cast(Any, grouping),
            by_class=by_class,
            bins=options.bins(bin_, dataset.rows),
            random_state=seed,
            progress=progress,
            executor=scheduler,
        )
    result.save(out, overwrite=overwrite)
    if spread_out is not None:
        write_table(spread_table(result), spread_out)
    if as_json:
        print_json(result.to_dict())
    else:
        show_repair(result)
    say(f"\nSaved in {out}. The report is {out / REPORT}")
