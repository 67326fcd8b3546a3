"""Commands whose `--help` prints the options in titled groups."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

_Function = TypeVar("_Function", bound=Callable[..., Any])

CONFIG = "Config"
TRAINING = "Training on your own data"
CLUSTER = "Cluster"
OUTPUT = "Output"
_SHARED_GROUPS = (CONFIG, TRAINING, CLUSTER, OUTPUT)
_DEFAULT_GROUP = "Options"


class GroupedOption(click.Option):
    def __init__(self, *args: Any, group: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.group = group

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        """Leave out the range, such as [1e-06<=x<=1000000.0], that click adds for a number."""
        record = super().get_help_record(ctx)
        has_range = isinstance(self.type, click.IntRange | click.FloatRange)
        if record and has_range and not (self.required or self.show_default or self.show_envvar):
            names, _ = record
            return names, self.help or ""
        return record


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            row = parameter.get_help_record(ctx)
            if row and isinstance(parameter, click.Option):
                rows.setdefault(_group_of(parameter), []).append(row)
        own_groups = [title for title in rows if title not in _SHARED_GROUPS]
        for title in (*own_groups, *_SHARED_GROUPS):
            if title in rows:
                with formatter.section(title):
                    formatter.write_dl(rows[title])


def _group_of(parameter: click.Option) -> str:
    if isinstance(parameter, GroupedOption):
        return parameter.group
    return OUTPUT if "--help" in parameter.opts else _DEFAULT_GROUP


def option(
    *decls: str, group: str = _DEFAULT_GROUP, **click_kwargs: Any
) -> Callable[[_Function], _Function]:
    """Add an option, as `click.option` does. `--help` prints it under the title `group`."""
    return click.option(*decls, cls=GroupedOption, group=group, **click_kwargs)


def command(
    name: str | None = None, **click_kwargs: Any
) -> Callable[[Callable[..., Any]], click.Command]:
    """Make a command, as `click.command` does, whose `--help` prints its options in groups.

    The command's own groups come first, in the order of their options. The shared groups follow:
    "Config", "Training on your own data", "Cluster" and "Output". Any option can join those.
    """
    return click.command(name, cls=GroupedCommand, **click_kwargs)
