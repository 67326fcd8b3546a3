"""The hook through which plugins add rules."""

from collections.abc import Iterable

from perf_recipes import ConfigContainer, hookspec
from perf_recipes_preflight.problems import Problem


@hookspec
def perf_recipes_check(config: ConfigContainer) -> Iterable[Problem] | None:
    """Return or yield more problems. Fires in every `check`, after the built-in rules."""
