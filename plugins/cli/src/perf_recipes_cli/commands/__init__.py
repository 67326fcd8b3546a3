"""The built-in commands. They register through the same hook as a plugin's."""

import click

from perf_recipes import hookimpl
from perf_recipes_cli.commands.checking import check_command
from perf_recipes_cli.commands.comparing import diff_command
from perf_recipes_cli.commands.importing import import_command
from perf_recipes_cli.commands.listing import list_command
from perf_recipes_cli.commands.plugins import plugins_command
from perf_recipes_cli.commands.showing import show_command


@hookimpl
def perf_recipes_commands() -> list[click.Command]:
    return [
        list_command,
        show_command,
        diff_command,
        check_command,
        import_command,
        plugins_command,
    ]
