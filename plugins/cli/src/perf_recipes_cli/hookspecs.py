"""The hook through which plugins add commands."""

from collections.abc import Iterable

import click

from perf_recipes import hookspec


@hookspec
def perf_recipes_commands() -> Iterable[click.Command] | None:
    """Return click commands. Fires when `perf-recipes` needs one that is not its own."""
