"""A sink is one parameter for each head."""

from collections.abc import Sequence

from perf_recipes import Model
from perf_recipes_gpt_oss.sinks import NAME
from perf_recipes_planner import Block, LayerCost
from perf_recipes_preflight import Matmul


def block(model: Model, matmuls: Sequence[Matmul]) -> Block:
    return Block(kind="attn", other_parameters=model.num_attention_heads)


COST = LayerCost(NAME, block, trait="attention sinks")
