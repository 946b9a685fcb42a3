from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from worstgroup.cli import options
from worstgroup.cli.console import print_json, say

Report = Annotated[Path | None, Option(metavar="FILE", help="Also write an HTML report here.")]
Minimum = Annotated[
    float | None,
    Option(
        metavar="X",
        help="Require this accuracy of every group, as in 0.8. "
        "Exit status: 0 pass, 1 fail, 3 too little evidence.",
    ),
]

_EXIT_STATUS = {"pass": 0, "fail": 1, "too little evidence": 3}


def audit(
    given: options.Grouped,
    predictions: options.Predictions = None,
    report: Report = None,
    min_worst_group: Minimum = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Measure a model's accuracy on each group, with intervals."""
    import worstgroup as wg
    from worstgroup.cli.terminal import show_audit, show_gate
    from worstgroup.data.io.files import require_apart
    from worstgroup.report.gate import require_minimum
    from worstgroup.report.pages import require_page_place
    from worstgroup.workflow.files.arguments import audit_arguments
    from worstgroup.workflow.files.roles import read_to_audit

    if min_worst_group is not None:
        require_minimum(min_worst_group)
    if report is not None:
        require_apart(report, given.data)
        require_page_place(report, overwrite=overwrite)
    roles = given.roles(predictions=predictions)
    dataset = read_to_audit(given.data, roles)
    result = wg.audit(**(audit_arguments(dataset, roles) | given.arguments(dataset)))
    gate = None if min_worst_group is None else result.gate(min_worst_group)
    if report is not None:
        result.save_report(report, gate=gate, overwrite=overwrite)
    if as_json:
        print_json(result.to_dict() | ({} if gate is None else {"gate": gate.to_dict()}))
    else:
        show_audit(result)
        if gate is not None:
            show_gate(gate)
    if report is not None:
        say(f"\nThe report is {report}")
    if gate is not None:
        raise Exit(_EXIT_STATUS[gate.outcome])
