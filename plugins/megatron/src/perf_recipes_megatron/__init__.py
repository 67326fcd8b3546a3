"""Hand a config to Megatron Bridge, launch it, and report on the run."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perf_recipes_megatron.bridge import to_bridge
    from perf_recipes_megatron.hookspecs import Launcher, ProfileKey
    from perf_recipes_megatron.launching.api import launch
    from perf_recipes_megatron.launching.job import Job
    from perf_recipes_megatron.launching.mounts import Mount
    from perf_recipes_megatron.launching.result import Launched
    from perf_recipes_megatron.launching.site import Site
    from perf_recipes_megatron.reporting.api import report
    from perf_recipes_megatron.reporting.record import Report

__all__ = [
    "Job",
    "Launched",
    "Launcher",
    "Mount",
    "ProfileKey",
    "Report",
    "Site",
    "launch",
    "report",
    "to_bridge",
]

# Every recipe lookup imports this package, so a name's module is imported only when it is used.
_MODULES = {
    "Job": "launching.job",
    "Launched": "launching.result",
    "Launcher": "hookspecs",
    "Mount": "launching.mounts",
    "ProfileKey": "hookspecs",
    "Report": "reporting.record",
    "Site": "launching.site",
    "launch": "launching.api",
    "report": "reporting.api",
    "to_bridge": "bridge",
}

if not TYPE_CHECKING:  # Otherwise a type checker would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
