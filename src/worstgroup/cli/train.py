from collections.abc import Callable
from dataclasses import make_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from typer import Argument, Option

from worstgroup.cli import options, parsing
from worstgroup.cli.console import print_json, progress_bar, say
from worstgroup.jobs.train.recipe import Columns, Recipe

_FLAGS = {"subjects": "--subject", "bins": "--bin", "options": "--option"}
# The options that can be repeated, with how each is parsed.
_PARSERS: dict[str, Callable[[list[str]], Any]] = {
    **{k: parsing.names for k, v in Recipe.__annotations__.items() if get_args(v)[0] == Columns},
    "bins": parsing.bins,
    "options": parsing.method_options,
}


def _as_flag(name: str, hint: Any) -> tuple[str, Any, None]:
    kind, help = get_args(hint)
    metavar = "COL,..." if kind == Columns else "NAME=VALUE" if name in _PARSERS else None
    option = Option(*[_FLAGS[name]] if name in _FLAGS else [], metavar=metavar, help=help)
    return name, Annotated[list[str] | None if name in _PARSERS else kind, option], None


if TYPE_CHECKING:
    RecipeFlags = object
else:
    RecipeFlags = make_dataclass(
        "RecipeFlags", [_as_flag(*each) for each in Recipe.__annotations__.items()]
    )


def train(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A Hugging Face name or folder, or 'mlp' for a table.")
    ],
    data: Annotated[Path, Argument(metavar="DATA", help="A table, class folders or a benchmark.")],
    out: Annotated[Path, Option(metavar="FOLDER", help="The folder to save the model in.")],
    flags: RecipeFlags,
    printing: options.Printing,
    recipe: Annotated[
        str | None,
        Option(help="A TOML file of these options, or a name such as ssa-waterbirds. Flags win."),
    ] = None,
    log_with: Annotated[
        list[str] | None, Option(metavar="NAME,...", help="Trackers, such as tensorboard or wandb.")
    ] = None,
    seed: options.Seed = 0,
    allow_pickle: options.AllowPickle = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Fine-tune a whole network and audit it. The same command resumes a killed run."""
    import worstgroup as wg
    from worstgroup.cli.terminal import show
    from worstgroup.results.train import REPORT

    printing.require_place(data, out, overwrite=overwrite)
    given = vars(flags)
    given |= {name: parse(given[name]) for name, parse in _PARSERS.items() if given[name]}
    with progress_bar() as progress:
        result = wg.train(
            model,
            data,
            out=out,
            recipe=recipe,
            random_state=seed,
            log_with=parsing.names(log_with),
            allow_pickle=allow_pickle,
            overwrite=overwrite,
            progress=progress,
            **given,
        )
    if result.is_main_process:
        printing.save(result, overwrite=overwrite)
        print_json(result.to_dict()) if as_json else show(result, full=printing.full)
        say(f"\nSaved in {out}. The report is {out / REPORT}")
