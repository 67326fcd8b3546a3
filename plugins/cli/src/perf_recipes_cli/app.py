"""The `perf-recipes` command."""

import functools
import warnings
from typing import Any

import click

from perf_recipes import registry
from perf_recipes_cli import hookspecs
from perf_recipes_cli.arguments import refuse_repeated_options
from perf_recipes_cli.commands import BUILT_IN
from perf_recipes_cli.failures import CANNOT_RUN as CANNOT_RUN
from perf_recipes_cli.failures import NOT_UNDERSTOOD as NOT_UNDERSTOOD
from perf_recipes_cli.failures import asks_for_json, explained, tolerant_streams
from perf_recipes_cli.output import say


@functools.cache
def _plugin_commands() -> dict[str, click.Command]:
    commands: dict[str, click.Command] = {}
    for plugin, command in registry.plugins.collect(hookspecs.perf_recipes_commands):
        if not isinstance(command, click.Command) or not command.name:
            plugin.report(f"perf_recipes_commands gave {command!r}, which is no click command")
        elif command.name in BUILT_IN or commands.setdefault(command.name, command) is not command:
            plugin.report(f"the command {command.name} is taken")
    return commands


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*BUILT_IN, *sorted(_plugin_commands())]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name == "plugins":
            _plugin_commands()  # So that their faults are on record.
        return BUILT_IN.get(cmd_name) or _plugin_commands().get(cmd_name)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        with tolerant_streams(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            return super().main(*args, **kwargs)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[Any, Any, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            refuse_repeated_options(command, words)
        return name, command, words

    def invoke(self, ctx: click.Context) -> Any:
        with explained(ctx, as_json=asks_for_json(ctx.args)):
            return super().invoke(ctx)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="perf-recipes-cli", prog_name="perf-recipes")
def main() -> None:
    """Find, adapt, check, estimate and launch tuned Megatron Bridge recipes."""
