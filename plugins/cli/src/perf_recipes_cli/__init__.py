"""The `perf-recipes` command, and what a plugin's commands can share with it."""

from perf_recipes_cli import output
from perf_recipes_cli.arguments import Number, config_arguments, json_option, save_option
from perf_recipes_cli.request import ConfigRequest, differences, say_changes
from perf_recipes_cli.terminal import printable

__all__ = [
    "ConfigRequest",
    "Number",
    "config_arguments",
    "differences",
    "json_option",
    "output",
    "printable",
    "save_option",
    "say_changes",
]
