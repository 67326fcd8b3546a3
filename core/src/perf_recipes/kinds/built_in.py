"""The built-in kinds of layer, which come through the same hook as a plugin's."""

from perf_recipes.kinds import attention, delta_net, experts, mamba, mlp, vision, window
from perf_recipes.kinds.record import LayerKind
from perf_recipes.plugins import hookimpl

ON_EVERY_MODEL = {
    module.KIND.name: module.KIND for module in (mamba, attention, mlp, experts, delta_net, vision)
}
"""Every model has the fields of these kinds, as files of format 1 do."""
BASE_LAYER = ("attention", "mlp")
"""What a layer is made of until other kinds replace its parts."""


@hookimpl
def perf_recipes_layer_kinds() -> list[LayerKind]:
    return [*ON_EVERY_MODEL.values(), window.KIND]
