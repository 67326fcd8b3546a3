"""Finding the importer that can read a file."""

import contextlib
from pathlib import Path

from perf_recipes import RecipeError, registry
from perf_recipes_cli.hookspecs import Importer, perf_recipes_importers


def importers() -> list[Importer]:
    return list(registry.plugins.records(perf_recipes_importers, Importer).values())


def importer_for(path: Path) -> Importer | None:
    for importer in importers():
        with contextlib.suppress(OSError, RecipeError):
            if importer.recognizes(path):
                return importer
    return None
