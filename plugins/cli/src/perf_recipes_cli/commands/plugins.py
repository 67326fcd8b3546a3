"""`plugins`: the installed plugins, and what is wrong with any of them."""

from typing import Any

import click

from perf_recipes import hookspecs as core_hookspecs
from perf_recipes import known_gpus, registry
from perf_recipes_cli import hookspecs as cli_hookspecs
from perf_recipes_cli import output
from perf_recipes_cli.arguments import json_option
from perf_recipes_cli.help_groups import command
from perf_recipes_preflight import hookspecs as preflight_hookspecs


@command("plugins")
@json_option
def plugins_command(as_json: bool) -> None:
    """List the installed plugins and their problems."""
    recipes = registry.find()
    _find_problems()
    rows: list[dict[str, Any]] = [
        {
            "name": plugin.name,
            "distribution": plugin.distribution,
            "version": plugin.version,
            "blocked": plugin.blocked,
            "problems": plugin.problems,
            "recipes": sum(recipe.family == plugin.name for recipe in recipes),
        }
        for plugin in registry.plugins
    ]
    if as_json:
        output.print_json(rows)
        return
    cells = [
        (
            row["name"],
            f"{row['distribution']} {row['version']}" if row["distribution"] else "unknown",
            row["recipes"] or "",
            "blocked" if row["blocked"] else "\n".join(row["problems"]) or "ok",
        )
        for row in rows
    ]
    output.print_table(("plugin", "distribution", "recipes", "status"), cells, numbers="..#")


def _find_problems() -> None:
    """Use each hook, since a plugin's problem is recorded only when its hook is first used."""
    if root := click.get_current_context().parent:
        assert isinstance(root.command, click.Group)
        root.command.list_commands(root)
    known_gpus()
    for module in (core_hookspecs, preflight_hookspecs, cli_hookspecs):
        for name, spec in vars(module).items():
            if name.startswith(f"{core_hookspecs.PROJECT}_") and callable(spec):
                registry.plugins.implementations(spec)
    registry.plugins.report_unknown_hooks()
