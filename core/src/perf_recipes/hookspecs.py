"""The hooks that the core calls. A plugin implements any of them with `@hookimpl`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from perf_recipes.architectures import Architecture
    from perf_recipes.config.container import ConfigContainer
    from perf_recipes.hardware import Gpu

PROJECT = "perf_recipes"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

# Public hooks that tools specify. Any other name that has no spec is taken for a misspelling,
# unless its implementation says `optionalhook=True`.
TOOL_HOOKS = ("perf_recipes_check", "perf_recipes_check_memory", "perf_recipes_commands")


@hookspec
def perf_recipes_register() -> Iterable[Callable[[], ConfigContainer]] | None:
    """Return recipe functions. Fires once, when a registry is first used."""


@hookspec
def perf_recipes_gpus() -> Iterable[Gpu] | None:
    """Return more GPU types. Fires when a GPU that is not built in is first asked for."""


@hookspec
def perf_recipes_architectures() -> Iterable[Architecture] | None:
    """Return the architectures that you vouch for. Fires once, when a config is first checked."""


@hookspec
def perf_recipes_model_from_hf(hf_config: dict[str, Any]) -> ConfigContainer | None:
    """Return a config for the values of a Hugging Face `config.json`, or None if it is not yours.

    Fires in `registry.from_hf`. The first answer wins.
    """


@hookspec
def perf_recipes_expected_throughput(config: ConfigContainer) -> float | None:
    """Return an estimate of tokens/s a GPU. Fires when a report has no published result."""


@hookspec
def perf_recipes_flops_per_token(config: ConfigContainer) -> float | None:
    """Return the model FLOPs of one training token. Fires when a report works out TFLOP/s."""
