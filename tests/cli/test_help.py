import re

import polars as pl
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app
from worstgroup.cli.help import COMMANDS


@pytest.mark.parametrize("name", get_command(app).commands)
def test_the_flags_are_grouped_and_the_example_uses_real_ones(name):
    text, command = (
        CliRunner().invoke(app, [name, "--help"]).stdout,
        get_command(app).commands[name],
    )
    flags = {flag for each in command.params for flag in each.opts if flag.startswith("--")}
    assert flags <= set(re.findall(r"--[\w-]+", text))
    assert set(re.findall(r"--[\w-]+", COMMANDS[name][1])) <= flags
    assert re.findall(r"^  (--\S+)", text.partition("Other:")[2], re.MULTILINE) == ["--help"]


def test_no_command_s_description_is_cut_short():
    text = " ".join(CliRunner().invoke(app, ["--help"]).stdout.split())
    assert all(line in text for line, _ in COMMANDS.values())


def test_an_error_names_arguments_in_python_and_flags_on_the_command_line(tmp_path):
    pl.DataFrame({"y": [0, 1] * 20, "points": range(300, 340)}).write_csv(
        file := tmp_path / "t.csv"
    )
    with pytest.raises(wg.InputError) as raised:
        wg.audit(file, "y", scores="points")
    assert "threshold=" in str(raised.value) and "--" not in str(raised.value)
    said = CliRunner().invoke(app, ["audit", str(file), "--label=y", "--scores=points"]).stderr
    assert "--threshold" in said and "threshold=" not in said
