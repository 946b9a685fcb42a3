from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from worstgroup.cli import options, parsing
from worstgroup.cli.console import print_json, progress_bar, say

if TYPE_CHECKING:
    from worstgroup.evaluation.gate import Requirements

Report = Annotated[Path | None, Option(metavar="FILE", help="Also write an HTML report here.")]

EXIT_STATUS = {"pass": 0, "fail": 1, "too little evidence": 3}


def _bounds(help: str) -> Any:
    return Option(metavar="METRIC=X", help=help)


@dataclass(kw_only=True)
class Audited(options.Grouped):
    label: Annotated[
        str | None,
        options.column(
            "The column of true classes. Without it, only selection rates are measured."
        ),
    ] = None  # type: ignore[assignment]


@dataclass(kw_only=True)
class Gated:
    min_worst_group: Annotated[
        float | None, options.limit("Require at least this figure of every group, as in 0.8.")
    ] = None
    max_worst_group: Annotated[
        float | None,
        options.limit("For a metric where lower is better: the most that any group may have."),
    ] = None
    max_cost: Annotated[
        float | None,
        options.limit("For --goal cost: the highest mean cost that any group may have."),
    ] = None
    four_fifths: Annotated[
        bool,
        Option(
            "--four-fifths",
            help="Require each group's selection rate to be at least 0.8 of the highest.",
        ),
    ] = False
    favourable: Annotated[
        str | None,
        Option(
            metavar="CLASS",
            help="For --four-fifths: the class that counts as selected. Default: the positive one.",
        ),
    ] = None
    min_ratio: Annotated[
        list[str] | None,
        _bounds(
            "The least ratio allowed between a group and the reference group, as in "
            "sensitivity=0.8. The metrics are selection-rate, sensitivity, "
            "false-positive-rate, "
            "precision or auroc. A number alone is the ratio of --goal selection-rate."
        ),
    ] = None
    max_difference: Annotated[
        list[str] | None,
        _bounds("The largest difference allowed from the reference group, as in sensitivity=0.1."),
    ] = None
    fail_if_worse: Annotated[
        bool,
        Option(
            "--fail-if-worse",
            "--gate",
            help="Require that no group is worse than with --against, and no limit exceeded.",
        ),
    ] = False
    max_drop: Annotated[
        float | None, options.limit("With --against: the most that a group may lose.")
    ] = None

    @property
    def goal_ratio(self) -> float | None:
        """A --min-ratio that names no metric is the goal's, as it is for repair."""
        for text in self.min_ratio or []:
            with suppress(ValueError):
                return float(text)
        return None

    def requirements(self) -> "Requirements | None":
        from worstgroup.evaluation.gate import Requirements

        if self == Gated():
            return None
        named = [text for text in self.min_ratio or [] if "=" in text or self.goal_ratio is None]
        ratios, differences = (
            parsing.method_options(values, flag)
            for values, flag in (
                (named, "--min-ratio"),
                (self.max_difference, "--max-difference"),
            )
        )
        return Requirements(
            self.min_worst_group,
            self.max_cost,
            self.four_fifths,
            ratios,
            differences,
            self.max_drop,
            self.favourable,
            self.max_worst_group,
        )


def audit(
    given: Audited,
    gated: Gated,
    proxied: options.Proxied,
    printing: options.Printing,
    predictions: options.Predictions = None,
    against: Annotated[
        list[str] | None, options.columns("An earlier model's predictions or scores.")
    ] = None,
    against_threshold: Annotated[
        str | None,
        Option(metavar="X,...", help="The threshold of --against, if it differs from --threshold."),
    ] = None,
    labels: options.Labelled = None,
    reference: options.Reference = None,
    report: Report = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Measure a model on each group, with intervals, or compare it with an earlier one."""
    import worstgroup as wg
    from worstgroup.cli.terminal import show
    from worstgroup.storage.files import require_apart, require_report_place

    required = gated.requirements()
    printing.require_place(given.data, report, overwrite=overwrite)
    if report is not None:
        require_apart(report, given.data)
        require_report_place(report, overwrite=overwrite)
    arguments = given.arguments()
    arguments["attributes"] = proxied.added_to(arguments["attributes"], labels)
    arguments["goal"] = replace(arguments["goal"], min_ratio=gated.goal_ratio)
    with progress_bar("Auditing"):
        result = wg.audit(
            given.data,
            **arguments,
            predictions=predictions,
            reference=parsing.references(reference),
            against=parsing.names(against) or None,
            against_threshold=parsing.thresholds(against_threshold, "--against-threshold"),
        )
    gate = None
    if required is not None:
        gate = result.gate(**vars(required))
    if report is not None:
        result.save_report(report, gate=gate, overwrite=overwrite)
    printing.save(result, gate, overwrite=overwrite)
    if as_json:
        print_json(result.to_dict() | ({} if gate is None else {"gate": gate.to_dict()}))
    else:
        show(result, gate, full=printing.full)
    if report is not None:
        say(f"\nThe report is {report}")
    if gate is not None:
        raise Exit(EXIT_STATUS[gate.outcome])
