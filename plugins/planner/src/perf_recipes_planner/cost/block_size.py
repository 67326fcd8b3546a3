"""What a block holds on one GPU."""

from typing import NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.arrays import Value
from perf_recipes_planner.cost.blocks import BF16_BYTES, Block, Saved
from perf_recipes_planner.cost.constants import Constants
from perf_recipes_planner.cost.formats import Formats
from perf_recipes_planner.cost.shard import Shard
from perf_recipes_planner.cost.stack import Stack


class Weights(NamedTuple):
    dense_bytes: Value
    expert_bytes: Value
    dense_trained: Value
    """Parameters that have gradients and optimizer state."""
    expert_trained: Value


class Activations(NamedTuple):
    """The bytes that one micro-batch leaves for the backward pass."""

    kept_bytes: Value
    offloaded_bytes: Value
    whole_bytes: Value
    """With nothing recomputed or offloaded, as when the backward pass is at this block."""


class BlockSizer:
    def __init__(self, config: ConfigContainer, stack: Stack, constants: Constants) -> None:
        self._model, self._stack = config.model, stack
        self._formats, self._constants = Formats.of(config), constants

    def weights(self, block: Block, shard: Shard) -> Weights:
        """TP divides dense weights. EP and ETP divide the experts, and TP does not."""
        dense = float(block.other_parameters)
        dense_bytes = dense * BF16_BYTES
        for matmul in block.matmuls:
            parameters = matmul.parameters / (1 if matmul.split == "tokens" else shard.tp)
            dense += parameters
            bytes_each = self._formats.weight_bytes if matmul.is_quantized else BF16_BYTES
            dense_bytes += parameters * bytes_each
        per_expert = block.parameters_per_expert + block.other_parameters_per_expert
        experts = block.experts * per_expert / (shard.ep * shard.etp)
        adapters = self._stack.adapter_parameters(block) / shard.tp
        is_trained = not self._stack.is_frozen(block)
        return Weights(
            dense_bytes=dense_bytes + adapters * BF16_BYTES,
            expert_bytes=experts * self._formats.weight_bytes,
            dense_trained=dense * is_trained + adapters,
            expert_trained=experts * is_trained,
        )

    def activations(self, block: Block, shard: Shard) -> Activations:
        model = self._model
        tokens, own_tokens = shard.tokens(model.seq_length, block.tokens_per_sample)
        # However large EP is, each GPU's experts receive as many tokens as it sends.
        routed = block.top_k and own_tokens * block.top_k * self._expert_room(shard)
        rows = {
            "residual": own_tokens,
            "split": tokens / shard.tp,
            "routed": routed * shard.etp,
            "routed split": routed,
        }
        recomputed, offloaded = set(model.recomputed_modules), set(model.offloaded_modules)
        moved = 0.0
        kept = whole = tokens * shard.cp * (block.gathered_width or 0) * BF16_BYTES
        for saved in block.saved:
            size = rows[saved.place] * saved.width * self._value_bytes(block, saved)
            whole = whole + size
            if recomputed.intersection(saved.recomputed_by):
                continue
            if offloaded.intersection(saved.offloaded_as):
                moved = moved + size
            else:
                kept = kept + size
        return Activations(kept, moved, whole)

    def _expert_room(self, shard: Shard) -> Value:
        """Return the size of the experts' buffers, over what balanced routing would fill."""
        model = self._model
        if model.moe_paged_stash:
            return model.moe_paged_stash_buffer_size_factor_cuda or 1.1
        busiest = shard.busiest_share(model, self._constants)
        return model.moe_expert_rank_capacity_factor or busiest

    def _value_bytes(self, block: Block, saved: Saved) -> float:
        if not saved.feeds:
            return BF16_BYTES
        matmul = next(m for m in (*block.matmuls, *block.expert_matmuls) if m.name == saved.feeds)
        if self._stack.is_frozen(block):
            return BF16_BYTES if self._stack.is_adapted(matmul) else 0
        return self._formats.operand_bytes if matmul.is_quantized else BF16_BYTES
