"""The cost of each kind of layer that a model's plugins bring."""

from perf_recipes import Model
from perf_recipes_planner.cost.blocks import Block, LayerCost, perf_recipes_layer_costs
from perf_recipes_planner.layers import attention, delta_net, experts, mamba, mlp
from perf_recipes_preflight import ConfigError, matmuls_of, unjudged_kinds

_BUILT_IN = [
    cost
    for module in (attention, experts, mlp, mamba, delta_net)
    for cost in module.perf_recipes_layer_costs()
]


def costs_of(model: Model) -> list[LayerCost]:
    """Refuses a model that has a kind of unknown cost, since any figure would be wrong."""
    known, kinds = _known(model), model.kinds
    if unknown := unjudged_kinds(model) or sorted(kinds - known.keys()):
        raise ConfigError(
            f"this model cannot be estimated: no installed plugin knows its {', '.join(unknown)}. "
            "Install the family that brings this kind of layer."
        )
    return [cost for name, cost in known.items() if name in kinds]


def block_of(model: Model, kind: str) -> Block:
    try:
        return _known(model)[kind].block(model, matmuls_of(model, kind))
    except Exception as error:
        raise ConfigError(f"the cost of {kind} failed: {type(error).__name__}: {error}") from error


def _known(model: Model) -> dict[str, LayerCost]:
    return model.plugins.records(perf_recipes_layer_costs, LayerCost, _BUILT_IN)
