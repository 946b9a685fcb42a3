from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from worstgroup.cli import options
from worstgroup.cli.console import print_json, progress_bar, say


@dataclass
class Settings:
    """The options that `wg.train` takes as they are."""

    recipe: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE",
            help="A TOML file of these options, or a paper's, such as ssa-waterbirds. Flags win.",
        ),
    ] = None
    label: Annotated[
        str | None, options.column("The true classes. Default: a benchmark's own.")
    ] = None
    method: Annotated[
        str | None,
        Option(help="erm (the default), group-dro, jtt, cnc, ssa, ssa-fixed or ssa-cnc."),
    ] = None
    selection: Annotated[
        str | None, Option(help="worst-class or worst-group: what chooses the epoch.")
    ] = None
    text: Annotated[str | None, options.column("The column of texts.")] = None
    text_pair: Annotated[str | None, options.column("The second texts.")] = None
    image: Annotated[str | None, options.column("The column of image paths.")] = None
    max_length: Annotated[int | None, Option(help="The most tokens in a text.")] = None
    allow_pickle: Annotated[
        bool, Option("--allow-pickle", help="Load weights that are not safetensors.")
    ] = False
    epochs: Annotated[int | None, Option(help="Default: images 10, text 3, tables 20.")] = None
    patience: Annotated[
        int | None, Option(help="Stop after this many epochs without a better one.")
    ] = None
    batch_size: Annotated[
        int | None, Option(help="Rows a step, over all processes. Default: 32, tables 256.")
    ] = None
    optimizer: Annotated[
        str | None, Option(help="adamw, or sgd with momentum. Default: sgd for images only.")
    ] = None
    learning_rate: Annotated[float | None, Option(help="The peak rate.")] = None
    weight_decay: Annotated[float | None, Option(help="Default: 0.01, images 0.0001.")] = None
    bf16: Annotated[bool | None, Option(help="Use mixed precision.")] = None
    grouping: Annotated[str | None, Option(help="crossed, separate or membership.")] = None
    by_class: Annotated[bool | None, Option(help="Split each group by class. Default: yes.")] = None
    split: options.Split = None
    seeds: Annotated[
        int | None, Option(metavar="N", help="Train N times from --seed on: mean ± deviation.")
    ] = None
    overwrite: options.Overwrite = False


def train(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A Hugging Face name or folder, or 'mlp' for a table.")
    ],
    data: Annotated[Path, Argument(metavar="DATA", help="A table, class folders or a benchmark.")],
    out: Annotated[Path, Option(metavar="FOLDER", help="The folder to save the model in.")],
    settings: Settings,
    attributes: options.Attributes = None,
    audit_attributes: options.AuditAttributes = None,
    option: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="An option of the method, as in adjustment=2."),
    ] = None,
    features: options.Features = None,
    ignore: options.Ignore = None,
    bin_: options.Bin = None,
    seed: options.Seed = 0,
    log_with: Annotated[
        list[str] | None,
        Option(metavar="TRACKER,...", help="Accelerate's trackers, such as tensorboard or wandb."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Fine-tune a whole network and audit it. The same command resumes a killed run."""
    import worstgroup as wg
    from worstgroup.cli.terminal import show
    from worstgroup.results.train import REPORT

    with progress_bar() as progress:
        result = wg.train(
            model,
            data,
            out=out,
            **vars(settings),
            attributes=options.names(attributes) if attributes else None,
            audit_attributes=options.names(audit_attributes) if audit_attributes else None,
            options=options.method_options(option),
            bins=options.bins(bin_) or None,
            features=options.names(features) or None,
            ignore=options.names(ignore) or None,
            random_state=seed,
            log_with=options.names(log_with),
            progress=progress,
        )
    if not result.is_main_process:
        return
    if as_json:
        print_json(result.to_dict())
    elif result.seeds or result.test is not None:
        show(result)
    else:
        say("No row is marked 'test', so the model was not audited.")
    if result.seeds:
        say(f"\nEach seed's model is saved in a folder of {out}")
    else:
        stage = result.stages["model"]
        kept = f"Epoch {stage['best_epoch']} of {len(stage['epochs'])} was kept"
        say(
            "\n".join(["", *result.notes, f"{kept}, by {result.plan['selection']}. Saved in {out}"])
        )
    say(f"The report is {out / REPORT}")
