"""The `perf-recipes` command, and what a plugin's commands can share with it."""

from perf_recipes_cli import output
from perf_recipes_cli.arguments import config_arguments, json_option, save_option
from perf_recipes_cli.request import ConfigRequest, differences

__all__ = [
    "ConfigRequest",
    "config_arguments",
    "differences",
    "json_option",
    "output",
    "save_option",
]
