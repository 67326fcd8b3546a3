"""The hook through which plugins add rules."""

from collections.abc import Iterable

from perf_recipes import ConfigContainer, hookspec
from perf_recipes_preflight.problems import Problem


@hookspec
def perf_recipes_check(config: ConfigContainer) -> Iterable[Problem] | None:
    """Return or yield more problems. Fires in every `check`, after the built-in rules."""


@hookspec
def perf_recipes_check_memory(config: ConfigContainer) -> Iterable[Problem] | None:
    """Return or yield warnings on whether a config without errors fits its GPUs.

    Fires in `launch`, and in `check --data`.
    """
