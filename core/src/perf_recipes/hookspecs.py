"""The hooks that the core calls. A plugin implements any of them with `@hookimpl`.

A hook that gives one type of record is specified beside that type. Tools specify their own.
"""

from collections.abc import Callable, Iterable
from typing import Any

from perf_recipes.architectures import perf_recipes_architectures as perf_recipes_architectures
from perf_recipes.config.container import ConfigContainer
from perf_recipes.config.precision import perf_recipes_precisions as perf_recipes_precisions
from perf_recipes.hardware import perf_recipes_gpus as perf_recipes_gpus
from perf_recipes.kinds import perf_recipes_layer_kinds as perf_recipes_layer_kinds
from perf_recipes.plugins import PROJECT as PROJECT
from perf_recipes.plugins import hookimpl as hookimpl
from perf_recipes.plugins import hookspec as hookspec


@hookspec
def perf_recipes_register(name: str | None) -> Iterable[Callable[[], ConfigContainer]] | None:
    """Return recipe functions. With a `name`, those that cannot have it may be left out."""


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
