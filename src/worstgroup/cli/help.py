"""The layout of `--help`: each command's summary, its example, and its flags by purpose."""

from typing import Any

from typer.core import TyperCommand

# Each command's line in the list of commands, and its example.
COMMANDS = {
    "demo": ("Repair an example model, and write its report.", ""),
    "audit": (
        "Measure a model on each group.",
        "loans.csv --label repaid --scores p --attributes sex --report audit.html",
    ),
    "discover": (
        "Find the groups that a model fails on.",
        "loans.csv --label repaid --scores p --report slices.html",
    ),
    "label": (
        "Choose a few rows, and collect their attribute.",
        "store --label label --attribute tone --values plain,sarcastic --out labels",
    ),
    "repair": (
        "Repair a model, and test whether that helped.",
        "loans.csv --label repaid --scores p --attributes sex --out run",
    ),
    "predict": ("Apply a repair to new rows.", "run new.csv --keep id --out predictions.csv"),
    "explain": ("Show the columns that moved one decision.", "run new.csv --row 7"),
    "export": ("Write a repair as a model, ONNX or SQL.", "run --to sql --out repair.sql"),
    "monitor": (
        "Watch each group in a log of predictions.",
        "log.csv --label repaid --scores p --attributes sex --period month --baseline 2026-03",
    ),
    "compare": (
        "Run several methods under one protocol.",
        "store --label label --attributes place --methods auto,marla,dfr",
    ),
    "embed": (
        "Turn images or texts into a feature store.",
        "my-model tickets.csv --text text --label label --out store",
    ),
    "train": (
        "Fine-tune a whole network, and audit it.",
        "distilbert/distilbert-base-uncased tickets.csv --text text --label label --out model",
    ),
}

# A flag that serves another purpose in one command is listed as COMMAND:FLAG there.
_SECTIONS = {
    "The data": "label split weight subject features ignore columns id groups extra-features "
    "text-pair max-length row embed:text embed:image train:text train:image predict:text "
    "predict:image skip-unreadable",
    "The model": "scores predictions threshold positive classes score-kind model allow-pickle "
    "against against-threshold run check-scores template chat pooling head prompt answer",
    "Periods": "period baseline every tolerance",
    "Groups": "attributes audit-attributes labels grouping by-class bin min-group-size reference",
    "An attribute that is known as probabilities": "proxy proxy-known proxy-name proxy-values "
    "audit-proxy",
    "The goal and its limits": "goal max-alert-rate min-precision min-specificity min-sensitivity "
    "min-ratio miss-cost false-alarm-cost max-accuracy-drop max-overall-drop max-review-rate "
    "reviewer-accuracy",
    "The method": "method methods option selection from point rules knowledge labelled known seed "
    "seeds recipe epochs patience optimizer learning-rate weight-decay train:batch-size",
    "What to ask": "attribute values label:budget purpose ask label:text label:image",
    "Taking in answers": "answers labeller",
    "Pending outcomes": "to-label budget drawn",
    "The gate (exit status 0 is a pass, 1 a fail, and 3 too little evidence)": "min-worst-group "
    "max-worst-group max-cost four-fifths favourable audit:min-ratio max-difference fail-if-worse "
    "max-drop gate max-fall lag",
    "Rows to show in the report": "show-rows text image words word-list",
    "Output": "out to report markdown json full keep risk spread-out confirmed-only allow-worse "
    "log-with overwrite",
    "Computing": "scheduler device batch-size bf16",
}
_SECTION_OF = {flag: title for title, flags in _SECTIONS.items() for flag in flags.split()}
_OTHER = "Other"


class GroupedCommand(TyperCommand):
    """A command whose help starts with an example, and lists its flags by purpose."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        name, sections = self.name or "", {"Arguments": list[tuple[str, str]]()}
        sections |= {title: [] for title in (*_SECTIONS, _OTHER)}
        for parameter in self.get_params(ctx):
            flag = parameter.opts[0].removeprefix("--")
            title = _SECTION_OF.get(f"{name}:{flag}") or _SECTION_OF.get(flag, _OTHER)
            if record := parameter.get_help_record(ctx):
                sections[title if parameter.opts[0].startswith("-") else "Arguments"].append(record)
        with formatter.section("Example"):
            formatter.write(f"  worstgroup {name} {COMMANDS[name][1]}".rstrip() + "\n")
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
