import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option

from worstgroup.cli import options
from worstgroup.cli.console import print_json, progress_bar, say


def demo(
    printing: options.Printing,
    out: Annotated[Path | None, Option(metavar="RUN", help="Also save the repair here.")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Train an income model on the Adult table, and repair it for the people whom it fails."""
    import worstgroup as wg
    from worstgroup.cli.terminal import show
    from worstgroup.inputs.demo import CREDIT, adult_table
    from worstgroup.results.run import REPORT, require_run_place

    if out is not None:
        require_run_place(out, overwrite=overwrite)
    printing.require_place(None, out, overwrite=overwrite)
    say(f"Predicting who earns over $50,000. The model does not read who is married.\n{CREDIT}\n")
    with progress_bar() as progress:
        result = wg.repair(
            adult_table(),
            "income",
            attributes="married",
            ignore=["race", "sex"],
            positive="over 50K",
            progress=progress,
        )
    if out is not None:
        result.save(out, overwrite=overwrite)
    printing.save(result, overwrite=overwrite)
    if as_json:
        print_json(result.to_dict())
    else:
        show(result, full=printing.full)
    if out is not None:
        say(f"\nSaved in {out}. The report is {out / REPORT}")
    elif not as_json:
        # A first try should leave nothing in the working folder, yet have a page to open.
        report = Path(tempfile.mkdtemp(prefix="worstgroup-demo-")) / REPORT
        result.save_report(report)
        say(f"\nThe report is {report}")
