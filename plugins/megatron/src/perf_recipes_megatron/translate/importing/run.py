"""What every importer makes of its file."""

import hashlib
import json
from collections.abc import Callable, Collection
from typing import Any

import attrs

from perf_recipes import Cluster
from perf_recipes_cli import ImportRequest
from perf_recipes_megatron.translate.names import Engine, engine_of
from perf_recipes_preflight import RELEASES


@attrs.define(kw_only=True)
class Run:
    engine: Engine
    values: dict[str, Any]
    """By our keys, which for a setting with no field are Bridge's."""
    defaults: dict[str, Any]
    """Those of the program that ran."""
    unknown: dict[str, Any] = attrs.Factory(dict)
    """What is set and has no key, by its name in the file."""
    environment: dict[str, Any] = attrs.Factory(dict)
    replicas: int | None = None
    num_gpus: int | None = None
    notes: list[str] = attrs.Factory(list)


def engine_for(
    request: ImportRequest,
    names: Collection[str] = (),
    known: Callable[[Engine], Collection[str]] = lambda _: (),
) -> Engine:
    """The one that is asked for, or else the newest of those whose names are most like these."""
    if request.engine is not None:
        return engine_of(Cluster(engine=request.engine).engine)
    engines = map(engine_of, reversed(RELEASES))
    return min(engines, key=lambda engine: len(set(names).symmetric_difference(known(engine))))


def digest_of(preset: dict[str, Any]) -> str:
    """Bridge's file has a preset's values, but not its name."""
    values = {
        part: {name: value for name, value in settings.items() if name != "_target_"}
        for part, settings in preset.items()
        if isinstance(settings, dict)
    }
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]
