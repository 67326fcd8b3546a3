"""The hook through which plugins read other trainers' files."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from perf_recipes import ConfigContainer, RecipeError, hookspec, registry


class ImportRequest(NamedTuple):
    path: Path
    gpu: str | None = None
    num_gpus: int | None = None
    engine: str | None = None


class Imported(NamedTuple):
    config: ConfigContainer
    """Its `model.not_imported` names what was lost and may change memory or speed."""
    left_out: Sequence[str] = ()
    """What was lost and changes neither."""
    notes: Sequence[str] = ()
    """What had to be assumed."""


class Importer(NamedTuple):
    name: str
    """What it reads, such as "a Megatron-LM log"."""
    recognizes: Callable[[Path], bool]
    read: Callable[[ImportRequest], Imported]


@hookspec
def perf_recipes_importers() -> Iterable[Importer] | None:
    """Return importers. Fires in `import`, and when a file does not open as a config."""


def importers() -> list[Importer]:
    return list(registry.plugins.records(perf_recipes_importers, Importer).values())


def importer_for(path: Path) -> Importer | None:
    for importer in importers():
        with contextlib.suppress(OSError, RecipeError):
            if importer.recognizes(path):
                return importer
    return None
