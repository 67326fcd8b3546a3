"""The commands that `perf-recipes` has of its own."""

from perf_recipes_cli.commands.checking import check_command
from perf_recipes_cli.commands.comparing import diff_command
from perf_recipes_cli.commands.importing import import_command
from perf_recipes_cli.commands.listing import list_command, plugins_command
from perf_recipes_cli.commands.showing import show_command

BUILT_IN = {
    str(command.name): command
    for command in (
        list_command,
        show_command,
        diff_command,
        check_command,
        import_command,
        plugins_command,
    )
}
