"""A window shortens attention's reach, and a sink is one number a head."""

from collections.abc import Sequence

import attrs

from perf_recipes import Model
from perf_recipes_gpt_oss.attention import SINKS, WINDOW, window_tokens
from perf_recipes_planner import Block, LayerCost, block_of
from perf_recipes_preflight import Matmul


def _window(model: Model, matmuls: Sequence[Matmul]) -> Block:
    return attrs.evolve(block_of(model, "attention"), attention_window=window_tokens(model))


def _sinks(model: Model, matmuls: Sequence[Matmul]) -> Block:
    return Block(kind="attn", other_parameters=model.num_attention_heads)


COSTS = [
    LayerCost(WINDOW, _window, "windowed attention"),
    LayerCost(SINKS, _sinks, "attention sinks"),
]
