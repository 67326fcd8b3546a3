"""Finding the cost of each kind of layer that a model has."""

from collections.abc import Callable

from perf_recipes import Model, PluginError, blaming, records_by_kind
from perf_recipes_planner import hookspecs
from perf_recipes_planner.cost.blocks import Block, LayerCost
from perf_recipes_planner.layers import attention, delta_net, experts, mamba, mlp, vision, window
from perf_recipes_preflight import ConfigError, matmuls_of, unjudged_kinds, why_unplaced


def costs_of(model: Model) -> list[LayerCost]:
    """Return the costs of a model's kinds. With one missing, any figure would be wrong."""
    known, kinds = _costs_by_kind(model), model.kinds
    if unknown := unjudged_kinds(model) or sorted(kinds - known.keys()):
        raise ConfigError(
            f"this model cannot be estimated: no installed plugin knows its {', '.join(unknown)}. "
            "Install the family that brings this kind of layer."
        )
    if reason := why_unplaced(model):
        raise ConfigError(f"this model cannot be estimated: {reason}.")
    return [cost for name, cost in known.items() if name in kinds]


def block_of(model: Model, kind: str) -> Block:
    """Return the Block of one kind of layer in a model. A similar kind can start from it."""
    cost = _costs_by_kind(model)[kind]
    model.plugins.require_one_owner(LayerCost, kind)
    return _checked_block(kind, lambda: cost.block(model, matmuls_of(model, kind)))


def connector_of(model: Model, cost: LayerCost) -> Block:
    """Return the block that joins a tower to the layers."""
    return _checked_block(cost.name, lambda: cost.connector and cost.connector(model))


def _checked_block(kind: str, make_block: Callable[[], object]) -> Block:
    try:
        with blaming(f"block of {kind}"):
            block = make_block()
            fault = block.fault if isinstance(block, Block) else None
    except PluginError as error:
        raise ConfigError(f"the cost of {kind} failed: {error}") from error
    if not isinstance(block, Block):
        raise ConfigError(f"the cost of {kind} failed: it gave {block!r}, which is no Block")
    if fault:
        raise ConfigError(f"the cost of {kind} failed: its block has {fault}")
    return block


def _costs_by_kind(model: Model) -> dict[str, LayerCost]:
    model.plugins.include(attention, experts, mlp, mamba, delta_net, window, vision)
    return records_by_kind(model.plugins, hookspecs.perf_recipes_layer_costs, LayerCost)
