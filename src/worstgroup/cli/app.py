"""The `worstgroup` program. Commands import the library late, so that `--help` is instant."""

from typing import Annotated

import typer

from worstgroup import __version__
from worstgroup.cli import (
    audit,
    compare,
    demo,
    discover,
    embed,
    explain,
    export,
    label,
    monitor,
    predict,
    repair,
    train,
)
from worstgroup.cli.console import guarded
from worstgroup.cli.help import COMMANDS, GroupedCommand
from worstgroup.cli.options import flattened

app = typer.Typer(
    help="Find the groups a classifier fails on, repair it, and learn whether that helped.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"worstgroup {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


_PATH = demo, audit, discover, label, repair, predict, explain, export, monitor
for module in (*_PATH, compare, embed, train):
    name = module.__name__.rpartition(".")[2]
    command = guarded(flattened(getattr(module, name)))
    app.command(cls=GroupedCommand, short_help=COMMANDS[name][0])(command)
