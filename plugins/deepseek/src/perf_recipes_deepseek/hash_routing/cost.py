"""Hash routing adds only a look-up: the router still scores the experts, to weigh them."""

from perf_recipes_deepseek.hash_routing import NAME
from perf_recipes_planner import Block, LayerCost

COST = LayerCost(NAME, lambda model, matmuls: Block(kind="moe_router", kernels=2), "hash routing")
