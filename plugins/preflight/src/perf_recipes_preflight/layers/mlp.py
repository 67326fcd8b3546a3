"""The dense MLP."""

from perf_recipes import Model, hookimpl
from perf_recipes_preflight.layers.record import LayerRules, Matmul


def mlp_matmuls(model: Model, hidden: int, width: int, *, is_routed: bool = False) -> list[Matmul]:
    gates = 1 if model.gated_linear_unit is False else 2
    return [
        Matmul("linear_fc1", hidden, gates * width, "outputs", is_routed=is_routed),
        Matmul("linear_fc2", width, hidden, "inputs", is_routed=is_routed),
    ]


def matmuls(model: Model) -> list[Matmul]:
    return mlp_matmuls(model, model.hidden_size, model.ffn_hidden_size or 4 * model.hidden_size)


@hookimpl
def perf_recipes_layer_rules() -> list[LayerRules]:
    return [LayerRules("mlp", matmuls, module="mlp")]
