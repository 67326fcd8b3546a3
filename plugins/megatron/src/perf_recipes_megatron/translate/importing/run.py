"""The record that every importer makes of its file."""

from collections.abc import Callable, Collection
from typing import Any

import attrs

from perf_recipes import Cluster
from perf_recipes_cli import ImportRequest
from perf_recipes_megatron.translate.engine import Engine, engine_of
from perf_recipes_preflight import RELEASES


@attrs.define(kw_only=True)
class Run:
    engine: Engine
    values: dict[str, Any]
    """The settings, by our keys. For a setting that we have no field for, that is Bridge's key."""
    defaults: dict[str, Any]
    """The defaults of the program that ran, by the same keys."""
    unknown: dict[str, Any] = attrs.Factory(dict)
    """What is set and has no key, by its name in the file."""
    environment: dict[str, Any] = attrs.Factory(dict)
    replicas: int | None = None
    """The data-parallel size, if the file states it."""
    num_gpus: int | None = None
    notes: list[str] = attrs.Factory(list)
    """What had to be assumed, for the user to read."""


def differs(value: Any, default: Any) -> bool:
    """Whether two values differ in meaning. None, False and an empty list all mean off."""
    return value != default and bool(value or default)


def engine_for(
    request: ImportRequest,
    names: Collection[str] = (),
    names_in: Callable[[Engine], Collection[str]] = lambda _: (),
) -> Engine:
    """Return the release that was asked for, or else the one whose names are most like `names`.

    Of releases that match equally well, that is the newest.
    """
    if request.engine is not None:
        return engine_of(Cluster(engine=request.engine).engine)
    engines = map(engine_of, reversed(RELEASES))
    return min(engines, key=lambda engine: len(set(names).symmetric_difference(names_in(engine))))
