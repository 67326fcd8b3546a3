"""How many kernels a block runs in both passes, and how many of them the host must launch."""

from typing import NamedTuple

from perf_recipes import Model
from perf_recipes_planner.cost.arrays import Value, where
from perf_recipes_planner.cost.blocks import Block
from perf_recipes_planner.cost.shard import Shard

# The kernels that each of these adds to a block.
_ROUTER = 70
_FUSED_ROUTER = 30
_DISPATCH = 50
_CASTS_PER_MATMUL = 5
_TP = 10
_A_RING_STEP = 30


class Kernels(NamedTuple):
    on_gpu: Value
    launched: Value
    """Those that the host launches one by one, since no CUDA graph holds them."""


def count_kernels(model: Model, block: Block, shard: Shard, *, is_quantized: bool) -> Kernels:
    casts = _CASTS_PER_MATMUL if is_quantized else 0
    dense = block.kernels + casts * sum(matmul.is_quantized for matmul in block.matmuls)
    dense = dense + where(shard.tp > 1, _TP, 0)
    if block.kv_width and not block.head_exchange_width:
        dense = dense + _A_RING_STEP * (shard.cp - 1)
    experts = 0
    if block.experts:
        dense = dense + (_FUSED_ROUTER if model.moe_router_fusion else _ROUTER)
        is_grouped = model.moe_use_grouped_tensor or model.use_transformer_engine_op_fuser
        # Otherwise each expert has kernels of its own, which C++ launches four times as fast.
        launches = 1 if is_grouped else 1 + block.experts / shard.ep / 4
        experts = _DISPATCH + 2 * (3 + casts) * launches
    graphed = model.graphed_modules
    graphs_dense_layers = model.graphs_by_layer and not graphed and not block.experts
    if (
        model.graphs_whole_iteration
        or block.kind in graphed
        or (graphs_dense_layers and block.kind in ("attn", "mlp", "mamba"))
    ):
        return Kernels(dense + experts, 0)
    is_router_graphed = block.experts and "moe_router" in graphed
    return Kernels(dense + experts, experts if is_router_graphed else dense + experts)


def has_dynamic_shapes(model: Model) -> bool:
    """Whether the host must read the token counts before it can launch the experts' kernels."""
    return not (model.moe_expert_rank_capacity_factor or model.moe_pad_expert_input_to_capacity)
