"""How many kernels a block runs in both passes, and how many of them the host must launch."""

from typing import NamedTuple

from perf_recipes import ConfigContainer, Model
from perf_recipes_planner.cost.arrays import Value, where
from perf_recipes_planner.cost.blocks import Block
from perf_recipes_planner.cost.constants import Constants
from perf_recipes_planner.cost.formats import Formats
from perf_recipes_planner.cost.shard import Shard
from perf_recipes_planner.cost.stack import PACKED_SAMPLE_TOKENS, Stack

# The kernels that each of these adds to a block.
_ROUTER = 70
_FUSED_ROUTER = 30
_DISPATCH = 50
_CASTS_PER_MATMUL = 5
_A_RING_STEP = 30
_UNFUSED_ROPE = 30

# These three are read from runs that are not in the fit. docs/estimating.md lists them.
_TO_REORDER_A_SAMPLE = 24
"""For each CP rank. All-to-all CP puts a pack's samples in order one by one, in Python."""
_A_PLAIN_SCAN_STEP = 19
"""Deterministic mode runs the delta rule in PyTorch: a step for each chunk, and each row of one."""
_DETERMINISTIC_LAUNCHES = 1.25
"""Deterministic mode sorts before it sums, wherever kernels would add atomically."""
_SCAN_CHUNK_TOKENS = 64


class Kernels(NamedTuple):
    on_gpu: Value
    launched: Value
    """Those that the host launches one by one, since no CUDA graph holds them."""


class KernelCounter:
    def __init__(self, config: ConfigContainer, stack: Stack, constants: Constants) -> None:
        self._model, self._stack, self._constants = config.model, stack, constants
        self._casts = _CASTS_PER_MATMUL if Formats.of(config).cast_bytes else 0
        self._is_deterministic = is_deterministic(config)
        self._fuses_rope = _fuses_rope(config.model)
        self._packed_samples = 0.0
        if config.dataset.enable_offline_packing:
            self._packed_samples = config.model.seq_length / PACKED_SAMPLE_TOKENS

    def kernels(self, block: Block, shard: Shard) -> Kernels:
        model = self._model
        dense, experts = self._dense(block, shard), self._of_experts(block, shard)
        if _is_graphed(model, block):
            return Kernels(dense + experts, 0)
        graphs_router = block.experts and "moe_router" in model.graphed_modules
        launched = experts if graphs_router else dense + experts
        if self._is_deterministic:
            launched = launched * _DETERMINISTIC_LAUNCHES
        return Kernels(dense + experts, launched + self._for_packs(block, shard))

    def _dense(self, block: Block, shard: Shard) -> Value:
        """Return the kernels whose shapes do not depend on the routing."""
        model, constants = self._model, self._constants
        count = block.kernels + self._casts * sum(matmul.is_quantized for matmul in block.matmuls)
        count = count + where(shard.tp > 1, constants.tp_kernels, 0)
        count = count + constants.adapter_kernels * sum(map(self._stack.is_adapted, block.matmuls))
        if block.has_rope and not self._fuses_rope:
            count = count + _UNFUSED_ROPE
        if block.attends_sparsely:
            count = count + constants.key_gathering_kernels
        if block.kv_width and not block.head_exchange_width:
            count = count + _A_RING_STEP * (shard.cp - 1)
        if block.scan_solves and self._is_deterministic:
            steps = _SCAN_CHUNK_TOKENS + model.seq_length / _SCAN_CHUNK_TOKENS
            count = count + _A_PLAIN_SCAN_STEP * steps / _DETERMINISTIC_LAUNCHES
        if block.experts:
            count = count + (_FUSED_ROUTER if model.moe_router_fusion else _ROUTER)
        return count

    def _of_experts(self, block: Block, shard: Shard) -> Value:
        if not block.experts:
            return 0
        model, constants = self._model, self._constants
        is_grouped = model.moe_use_grouped_tensor or model.use_transformer_engine_op_fuser
        # Otherwise each expert has kernels of its own, which C++ launches faster than Python.
        launches = 1 if is_grouped else 1 + block.experts / shard.ep * constants.expert_launch_share
        count = _DISPATCH + 2 * (3 + self._casts) * launches
        if model.dispatcher == "alltoall":
            count = count + constants.all_to_all_kernels
        adapted = sum(map(self._stack.is_adapted, block.expert_matmuls))
        return count + constants.adapter_kernels * adapted

    def _for_packs(self, block: Block, shard: Shard) -> Value:
        """Return the host's work on the bounds of a pack's samples, in launches."""
        if not (self._packed_samples and block.kv_width):
            return 0
        each: Value = 0
        if block.has_rope and not self._fuses_rope:
            each = self._constants.rope_kernels_a_sample
        if block.head_exchange_width:
            each = each + where(shard.cp > 1, _TO_REORDER_A_SAMPLE * shard.cp, 0)
        return self._packed_samples * each


def loops_over_packs(config: ConfigContainer, stack: Stack) -> bool:
    """Whether the host's work includes loops over the samples of a pack."""
    model = config.model
    has_cp, fuses_rope = model.context_parallel_size > 1, _fuses_rope(model)
    return bool(config.dataset.enable_offline_packing) and any(
        (block.has_rope and not fuses_rope) or (block.head_exchange_width and has_cp)
        for block in stack.blocks.values()
        if block.kv_width and not _is_graphed(model, block)
    )


def _is_graphed(model: Model, block: Block) -> bool:
    graphed = model.graphed_modules
    graphs_dense_layers = model.graphs_by_layer and not graphed and not block.experts
    return (
        model.graphs_whole_iteration
        or block.kind in graphed
        or (graphs_dense_layers and block.kind in ("attn", "mlp", "mamba"))
    )


def _fuses_rope(model: Model) -> bool:
    if model.apply_rope_fusion is not None:
        return model.apply_rope_fusion
    built = model.architecture.builds if model.architecture else {}
    return bool(built.get("apply_rope_fusion", True))


def is_deterministic(config: ConfigContainer) -> bool:
    return bool(config.passthrough.get("model.deterministic_mode"))


def has_dynamic_shapes(model: Model) -> bool:
    """Whether the host must read the token counts before it can launch the experts' kernels."""
    return not (model.moe_expert_rank_capacity_factor or model.moe_pad_expert_input_to_capacity)
