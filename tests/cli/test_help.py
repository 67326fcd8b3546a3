"""`--help`: its groups, and what it hides."""

import click
import pytest
from click.testing import CliRunner

from perf_recipes_cli import command, config_arguments, option


def demo(make_command):
    @make_command("demo")
    @config_arguments(hide=["--epochs"])
    @option("--colour", group="Paint", help="Use this colour.")
    @click.option("--plain", help="An option without a group.")
    def run(request, as_json, colour, plain):
        click.echo(f"{request.training} {colour}")

    return run


def test_options_are_printed_under_their_groups_with_the_commands_own_first():
    lines = CliRunner().invoke(demo(command), ["--help"]).output.splitlines()
    titles = [line for line in lines if line.endswith(":") and not line.startswith(" ")]
    assert titles == [
        "Paint:",
        "Options:",
        "Config:",
        "Training on your own data:",
        "Cluster:",
        "Output:",
    ]
    assert "--colour" in lines[lines.index("Paint:") + 1]
    assert "--plain" in lines[lines.index("Options:") + 1]


@pytest.mark.parametrize("make_command", [command, click.command])
def test_a_hidden_option_still_parses(make_command):
    assert "--epochs" not in CliRunner().invoke(demo(make_command), ["--help"]).output
    words = ["mine.yaml", "--epochs", "2", "--colour", "red", "--explain"]
    assert CliRunner().invoke(demo(make_command), words).output == "{'epochs': 2.0} red\n"


def test_only_a_standard_option_can_be_hidden():
    with pytest.raises(ValueError, match="not --epoch"):
        config_arguments(hide=["--epoch"])
