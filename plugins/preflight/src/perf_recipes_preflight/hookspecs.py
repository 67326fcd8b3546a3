"""The hooks through which plugins add rules."""

from collections.abc import Iterable

from perf_recipes import ConfigContainer, hookspec
from perf_recipes_preflight.layers.record import LayerRules
from perf_recipes_preflight.problems import Problem
from perf_recipes_preflight.switches.record import Switch


@hookspec
def perf_recipes_check(config: ConfigContainer) -> Iterable[Problem] | None:
    """Return or yield more problems. Fires in every `check`, after the built-in rules.

    Adapting and planning apply a problem's `remedies`, as they do those of a built-in rule.
    """


@hookspec
def perf_recipes_layer_rules() -> Iterable[LayerRules] | None:
    """Return the rules of your kinds of layer. Fires when a config is first checked."""


@hookspec
def perf_recipes_switches() -> Iterable[Switch] | None:
    """Return the records of your speed switches. Fires when a real run is first made or checked."""


@hookspec
def perf_recipes_check_memory(config: ConfigContainer) -> Iterable[Problem] | None:
    """Return or yield warnings on whether a config without errors fits its GPUs.

    Fires in `launch`, and in `check` of a real run.
    """
