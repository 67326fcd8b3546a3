"""`--save`, which replaces only a file of the kind that it writes."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import click
from click.decorators import FC

from perf_recipes import RecipeError, read_mapping
from perf_recipes_cli.help_groups import option

IsOfKind = Callable[[Mapping[str, Any]], bool]


def saving_option(kind: str, is_of_kind: IsOfKind, **settings: Any) -> Callable[[FC], FC]:
    """Return a `--save FILE` option, which a command receives as `save_to`.

    `is_of_kind` tells by an existing file's mapping whether it is `kind`, such as "a config".
    Any other file is refused before the command starts. `settings` go to `option`.
    """

    def refuse_other_files(context: click.Context, _: click.Parameter, path: str | None) -> Any:
        if path and not context.resilient_parsing and not _is_replaceable(path, is_of_kind):
            raise RecipeError(f"{path} exists and is not {kind}, so --save does not replace it")
        return path

    return option("--save", "save_to", metavar="FILE", callback=refuse_other_files, **settings)


def is_config(data: Mapping[str, Any]) -> bool:
    """Return whether a file's mapping is that of a full or a short config file."""
    is_full = {"format_version", "model", "cluster"} <= data.keys()
    return is_full or isinstance(data.get("base"), str)


def _is_replaceable(path: str, is_of_kind: IsOfKind) -> bool:
    if not os.path.isfile(path) or not os.path.getsize(path):
        return True  # Saving says what is wrong with a folder or the like.
    try:
        return is_of_kind(read_mapping(path))
    except RecipeError:
        return False
