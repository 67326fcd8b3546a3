"""`--help`: its groups, and what it hides."""

import click
import pytest
from click.testing import CliRunner

from perf_recipes_cli import command, config_arguments, option
from perf_recipes_cli.app import main

COMMANDS = main.list_commands(click.Context(main))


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


def test_the_built_in_commands_are_listed_first():
    assert COMMANDS[:6] == ["list", "show", "diff", "check", "import", "plugins"]
    assert {"calibrate", "estimate", "launch", "plan", "report", "sweep"} <= set(COMMANDS[6:])


@pytest.mark.parametrize("name", COMMANDS)
def test_every_visible_option_has_a_sentence(name):
    for parameter in main.get_command(click.Context(main), name).params:
        if isinstance(parameter, click.Option) and not parameter.hidden:
            first_sentence = (parameter.help or "").split(". ")[0]
            assert len(first_sentence.split()) >= 3, parameter.opts
            assert parameter.help[0].isupper(), parameter.opts
            assert parameter.help.endswith("."), parameter.opts


@pytest.mark.parametrize("name", COMMANDS)
def test_help_is_grouped_and_fits_80_columns(cli, name):
    lines = cli(name, "--help").stdout.splitlines()
    assert "Output:" in lines
    assert [line for line in lines if len(line) > 80] == []


def test_no_summary_of_a_command_is_cut_short(cli):
    lines = cli("--help").stdout.splitlines()
    assert [line for line in lines[1:] if len(line) > 80 or line.endswith("...")] == []


@pytest.mark.parametrize("name", ["estimate", "calibrate", "report"])
def test_a_command_that_starts_no_run_does_not_offer_its_length(cli, name):
    shown = cli(name, "--help").stdout
    assert "--epochs" not in shown
    assert "--tokenizer" not in shown


def test_a_plugin_cannot_take_a_built_in_commands_name(site):
    site.add(
        "rival",
        """
        import click
        from perf_recipes import hookimpl

        @hookimpl
        def perf_recipes_commands():
            return [click.Command("list")]

        @hookimpl
        def perf_recipes_importers():
            return []
        """,
    )
    assert "llama3_8b" in site.cli("list").stdout
    shown = site.cli("plugins").stdout
    assert "the command list is taken" in shown
    assert "no hook" not in shown
