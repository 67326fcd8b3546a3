"""`diff`: two configs."""

import click

from perf_recipes_cli import output
from perf_recipes_cli.arguments import complete_config, config_arguments
from perf_recipes_cli.request import ConfigRequest, differences, open_config
from perf_recipes_preflight import spell


@click.command("diff")
@click.argument("first", metavar="A", shell_complete=complete_config)
@config_arguments(metavar="B")
def diff_command(first: str, request: ConfigRequest, as_json: bool) -> None:
    """Show what differs between two recipes or files. Overrides and options apply to B."""
    changed = differences(open_config(first), request.resolve().config)
    if as_json:
        output.print_json({key: {"a": a, "b": b} for key, (a, b) in changed.items()})
    elif changed:
        rows = [(key, spell(a), spell(b)) for key, (a, b) in changed.items()]
        output.print_table(("setting", "A", "B"), rows)
    else:
        output.say("The two configs are the same.")
