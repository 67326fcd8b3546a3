"""The hooks that the core calls. A plugin implements any of them with `@hookimpl`.

Each tool specifies its own hooks, in its own `hookspecs.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from perf_recipes.plugins import PROJECT as PROJECT
from perf_recipes.plugins import hookimpl as hookimpl
from perf_recipes.plugins import hookspec as hookspec

if TYPE_CHECKING:  # These modules call the hooks.
    from perf_recipes.architectures import Architecture
    from perf_recipes.config.container import ConfigContainer
    from perf_recipes.config.precision import Precision
    from perf_recipes.hardware import Gpu
    from perf_recipes.kinds.record import LayerKind


@hookspec
def perf_recipes_register(name: str | None) -> Iterable[Callable[[], ConfigContainer]] | None:
    """Return recipe functions. Fires when a recipe is looked up, or all are listed.

    Given a `name`, you may leave out the recipes that cannot have it.
    """


@hookspec
def perf_recipes_architectures() -> Iterable[Architecture] | None:
    """Return the Hugging Face architectures that you vouch for. Fires when a model is first made.

    Every lookup of a recipe calls it, so import nothing heavy in it.
    """


@hookspec
def perf_recipes_model_from_hf(hf_config: dict[str, Any]) -> ConfigContainer | None:
    """Return a tuned config for the values of a `config.json`, or None if the model is not yours.

    Fires in `registry.from_hf`, and the first answer wins. Without one, an architecture that a
    plugin vouches for gets an untuned benchmark.
    """


@hookspec
def perf_recipes_explain_unknown_model(hf_config: dict[str, Any]) -> str | None:
    """Return what a user can do about a model. Fires when no plugin knows its `config.json`."""


@hookspec
def perf_recipes_layer_kinds() -> Iterable[LayerKind] | None:
    """Return your kinds of layer. Fires when a model is first made."""


@hookspec
def perf_recipes_gpus() -> Iterable[Gpu] | None:
    """Return your GPU types. Fires when a GPU type is first looked up."""


@hookspec
def perf_recipes_precisions() -> Iterable[Precision] | None:
    """Return your precisions. Fires when a precision is first looked up by name."""


@hookspec
def perf_recipes_expected_throughput(config: ConfigContainer) -> float | None:
    """Return estimated tokens per second per GPU.

    Fires in `show`, and when a report has no published result.
    """


@hookspec
def perf_recipes_flops_per_token(config: ConfigContainer) -> float | None:
    """Return the model FLOPs of one training token. Fires when a report works out TFLOP/s."""
