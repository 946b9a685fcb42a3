from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from worstgroup.cli import options
from worstgroup.cli.console import print_json, progress_bar, say


@dataclass
class Settings:
    """The options that `wg.embed` takes as they are."""

    text: Annotated[str | None, options.column("A table's column of texts.")] = None
    text_pair: Annotated[str | None, options.column("Each row's second text.")] = None
    image: Annotated[str | None, options.column("A column of image paths.")] = None
    label: Annotated[
        str | None, options.column("The column of true classes, which the model's head must match.")
    ] = None
    template: Annotated[
        str | None, Option(metavar="TEXT", help="What the model reads, with {text} for each row.")
    ] = None
    chat: Annotated[
        bool | None,
        Option(help="Wrap the text in the model's chat template. Default: if it has one."),
    ] = None
    pooling: Annotated[
        str | None,
        Option(
            metavar="mean", help="Use mean pooling in place of a sentence encoder's own pooling."
        ),
    ] = None
    head: Annotated[
        bool | None, Option(help="Keep the model's head. Default: if it matches the labels.")
    ] = None
    threshold: Annotated[
        float | None,
        Option(help="The value above which a single output is positive."),
    ] = None
    batch_size: Annotated[int, Option(min=1, help="Rows in a batch.")] = 32
    max_length: Annotated[
        int | None,
        Option(min=1, help="Truncate texts to this many tokens. Default: the model's limit."),
    ] = None
    bf16: Annotated[bool, Option("--bf16", help="Compute in bfloat16.")] = False
    device: Annotated[
        str | None, Option(help="Such as cpu or cuda:1. Default: a GPU if there is one.")
    ] = None
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Leave out the rows of unreadable images.")
    ] = False
    allow_pickle: Annotated[
        bool, Option("--allow-pickle", help="Also load weights that are not safetensors.")
    ] = False
    overwrite: options.Overwrite = False


def embed(
    model: Annotated[str, Argument(metavar="MODEL", help="A Hugging Face name or folder.")],
    data: Annotated[
        Path, Argument(metavar="DATA", help="A table, class folders or a benchmark's folder.")
    ],
    out: Annotated[Path, Option(metavar="STORE", help="The folder to write.")],
    settings: Settings,
    prompt: Annotated[
        list[str] | None,
        Option(metavar="CLASS=TEXT", help="Describes a class to a zero-shot model. Repeat it."),
    ] = None,
    answer: Annotated[
        list[str] | None,
        Option(metavar="CLASS=WORD", help="A language model's word for a class. Repeat it."),
    ] = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Turn images or text into a feature store. Run it again to resume."""
    import worstgroup as wg

    with progress_bar() as progress:
        store = wg.embed(
            model,
            data,
            out,
            **vars(settings),
            prompts=_by_class(prompt),
            answers=_by_class(answer),
            executor=scheduler,
            progress=progress,
        )
    rows, width = store.features.shape
    if as_json:
        facts = {"rows": rows, "features": width, "head": store.head is not None}
        print_json({"out": str(out), **facts, "notes": store.notes})
        return
    command = options.repair_command(
        out,
        label=store.label or "COL",
        attributes=",".join(store.attributes),
        grouping=None if store.grouping == "crossed" else store.grouping,
    )
    say("\n".join([*store.notes, f"Wrote {rows:,} rows of {width:,} features to {out}."]))
    say(f"Next: {command}")


def _by_class(pairs: list[str] | None) -> dict[str, list[str]] | None:
    """Words that stand alone are their own class."""
    found: dict[str, list[str]] = {}
    for pair in pairs or ():
        name, _, words = pair.partition("=")
        found.setdefault(name, []).append(words if "=" in pair else name)
    return found or None
