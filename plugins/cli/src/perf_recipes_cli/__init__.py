"""The `perf-recipes` command, and what a plugin's commands can share with it."""

from perf_recipes_cli import hookspecs, output
from perf_recipes_cli.arguments import Number, config_arguments, json_option, save_option
from perf_recipes_cli.changes import differences, say_changes
from perf_recipes_cli.expected_speed import band_sides
from perf_recipes_cli.help_groups import command, option
from perf_recipes_cli.hookspecs import (
    Export,
    Exporter,
    Imported,
    Importer,
    ImportRequest,
    MeasuredRun,
    Speedup,
)
from perf_recipes_cli.page import Badge, Page, html_option
from perf_recipes_cli.plots import Curve, Marks, Plot
from perf_recipes_cli.profiles import (
    PROFILES_VARIABLE,
    Profile,
    calibration_option,
    cluster_options,
    profile_options,
    read_profile,
)
from perf_recipes_cli.request import ConfigRequest
from perf_recipes_cli.resolved import Resolved
from perf_recipes_cli.saving import is_config, saving_option
from perf_recipes_cli.terminal import printable, shell_word

__all__ = [
    "PROFILES_VARIABLE",
    "Badge",
    "ConfigRequest",
    "Curve",
    "Export",
    "Exporter",
    "ImportRequest",
    "Imported",
    "Importer",
    "Marks",
    "MeasuredRun",
    "Number",
    "Page",
    "Plot",
    "Profile",
    "Resolved",
    "Speedup",
    "band_sides",
    "calibration_option",
    "cluster_options",
    "command",
    "config_arguments",
    "differences",
    "hookspecs",
    "html_option",
    "is_config",
    "json_option",
    "option",
    "output",
    "printable",
    "profile_options",
    "read_profile",
    "save_option",
    "saving_option",
    "say_changes",
    "shell_word",
]
