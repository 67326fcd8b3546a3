"""Attention within a sliding window: ordinary attention with a shorter reach."""

from collections.abc import Sequence

import attrs

from perf_recipes import Model, hookimpl
from perf_recipes_planner.cost.blocks import Block, LayerCost
from perf_recipes_planner.layers import attention
from perf_recipes_preflight import Matmul


def block(model: Model, matmuls: Sequence[Matmul]) -> Block:
    before, after = getattr(model, "window_size", (0, 0))
    return attrs.evolve(attention.block(model, matmuls), attention_window=before + 1 + after)


@hookimpl
def perf_recipes_layer_costs() -> list[LayerCost]:
    return [LayerCost("window_attention", block, trait="windowed attention")]
