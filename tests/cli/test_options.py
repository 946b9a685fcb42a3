from dataclasses import dataclass
from typing import Annotated

from typer import Option, Typer
from typer.testing import CliRunner

from worstgroup.cli import options
from worstgroup.cli.app import app


def test_a_new_field_of_a_group_is_an_option_and_comes_back_in_the_group():
    @dataclass(kw_only=True)
    class Weighted(options.Grouped):
        weight: Annotated[str | None, options.column("Each row's weight.")] = None

    program, calls = Typer(), []

    @program.command()
    @options.flattened
    def command(given: Weighted, out: Annotated[str, Option()], seed: options.Seed = 0):
        calls.append((given.data.name, given.weight, given.by_class, given.grouping, out, seed))

    line = "t.csv --label y --weight w --no-by-class --out run"
    assert CliRunner().invoke(program, line.split()).exit_code == 0
    assert calls == [("t.csv", "w", False, "crossed", "run", 0)]


def test_compare_requires_the_attributes_that_other_commands_can_do_without():
    result = CliRunner().invoke(app, ["compare", "t.csv", "--label", "y"])
    assert result.exit_code == 2
    assert "--attributes" in result.stderr
