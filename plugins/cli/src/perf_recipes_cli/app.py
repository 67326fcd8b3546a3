"""The `perf-recipes` command."""

import warnings
from collections.abc import Iterator
from typing import Any

import click

from perf_recipes import registry
from perf_recipes_cli import commands, hookspecs
from perf_recipes_cli.arguments import refuse_repeated_options
from perf_recipes_cli.failures import CANNOT_RUN as CANNOT_RUN
from perf_recipes_cli.failures import NOT_UNDERSTOOD as NOT_UNDERSTOOD
from perf_recipes_cli.failures import asks_for_json, explained, tolerant_streams
from perf_recipes_cli.output import say

_LONGEST_SUMMARY = 200


def _commands() -> Iterator[tuple[click.Command, bool]]:
    """Yield each command, and whether it is built in.

    The built-in commands come first, and a plugin is asked only when its turn comes. So running
    one of them does not pay for importing the others.
    """
    registry.plugins.include(commands)
    by_name: dict[str, click.Command] = {}
    for plugin, command in registry.plugins.collect(hookspecs.perf_recipes_commands):
        if not isinstance(command, click.Command) or not command.name:
            plugin.report(f"perf_recipes_commands gave {command!r}, which is no click command")
        elif command.name not in by_name:
            by_name[command.name] = command
            yield command, plugin.is_built_in
        elif by_name[command.name] is not command:
            plugin.report(f"the command {command.name} is taken")


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        found = list(_commands())
        built_in = [str(command.name) for command, is_built_in in found if is_built_in]
        of_plugins = [str(command.name) for command, is_built_in in found if not is_built_in]
        return [*built_in, *sorted(of_plugins)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        found = None
        for command, is_built_in in _commands():
            if command.name == cmd_name:
                found = command
                if is_built_in:
                    break  # For a plugin's command we go on, to warn of a rival of the same name.
        return found

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List each command with its whole first sentence, which click would cut short."""
        by_name = {command.name: command for command, _ in _commands()}
        rows = [
            (name, by_name[name].get_short_help_str(limit=_LONGEST_SUMMARY))
            for name in self.list_commands(ctx)
            if not by_name[name].hidden
        ]
        with formatter.section("Commands"):
            formatter.write_dl(rows)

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
