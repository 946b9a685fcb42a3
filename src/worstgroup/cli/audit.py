from typing import Annotated, Any, cast

from typer import Option

from worstgroup.cli import options
from worstgroup.cli.console import print_json
from worstgroup.core.errors import InputError

Predictions = Annotated[str | None, Option(metavar="COL", help="The column of predicted classes.")]


def audit(
    data: options.Data,
    label: options.Label,
    predictions: Predictions = None,
    scores: options.Scores = None,
    attributes: options.Attributes = None,
    grouping: options.Grouping = "crossed",
    by_class: options.ByClass = True,
    bin_: options.Bin = None,
    split: options.Split = None,
    classes: options.Classes = None,
    score_kind: options.ScoreKind = None,
    as_json: options.Json = False,
) -> None:
    """Measure a model's accuracy on each group, with intervals."""
    import worstgroup as wg
    from worstgroup.cli.terminal import show_audit
    from worstgroup.data.store import open_data
    from worstgroup.workflow.columns import Roles, audit_arguments

    if predictions and scores:
        raise InputError("Give --predictions or --scores, not both.")
    dataset = open_data(data)
    roles = Roles(label, options.names(scores), options.names(attributes), split=split)
    arguments = audit_arguments(dataset, roles, predictions) | options.stated(classes, score_kind)
    result = wg.audit(
        **arguments,
        grouping=cast(Any, grouping),
        by_class=by_class,
        bins=options.bins(bin_, dataset.rows),
    )
    if as_json:
        print_json(result.to_dict())
    else:
        show_audit(result)
