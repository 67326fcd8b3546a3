"""Kinds of layer: the parts that layers are made of. Their rules and costs belong to the tools."""

from collections.abc import Iterable

from perf_recipes.kinds import attention, delta_net, experts, mamba, mlp
from perf_recipes.kinds.record import LayerKind as LayerKind
from perf_recipes.plugins import Plugins, current_plugins, hookspec

BUILT_IN = {module.KIND.name: module.KIND for module in (mamba, attention, mlp, experts, delta_net)}


@hookspec
def perf_recipes_layer_kinds() -> Iterable[LayerKind] | None:
    """Return more kinds. Fires when a model is first read from Hugging Face values."""


def known_kinds(plugins: Plugins | None = None) -> dict[str, LayerKind]:
    plugins = plugins or current_plugins()
    return plugins.records(perf_recipes_layer_kinds, LayerKind, BUILT_IN.values())
