"""What a block sends to other GPUs for one micro-batch, in both passes, less what compute hides."""

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.arrays import Value, exposed, larger, where
from perf_recipes_planner.cost.blocks import BF16_BYTES, Block
from perf_recipes_planner.cost.constants import Constants
from perf_recipes_planner.cost.formats import Formats
from perf_recipes_planner.cost.network import Network
from perf_recipes_planner.cost.shard import Shard

_EXCHANGES = 4
"""Dispatch and combine, in the forward and in the backward pass."""


class BlockTraffic:
    def __init__(
        self, config: ConfigContainer, constants: Constants, formats: Formats, shard: Shard
    ) -> None:
        self._model, self._constants = config.model, constants
        self._formats, self._shard = formats, shard
        self._network = Network(config.cluster, constants, shard.nvlink_gpus)

    def exchange_seconds(self, block: Block, tokens: Value) -> Value:
        """Return the time to send tokens to their experts and back, in both passes."""
        network, shard = self._network, self._shard
        width = block.expert_matmuls[0].inputs * BF16_BYTES
        token_bytes = tokens * width
        if self._model.dispatcher == "allgather":
            ranks = shard.ep * shard.etp
            return _EXCHANGES * network.gather_seconds(token_bytes * ranks, ranks)
        is_fused = self._model.dispatcher != "alltoall"
        across_ep = network.exchange_seconds(
            tokens, width, block.top_k, shard.ep, shard.etp, is_fused=is_fused
        )
        across_etp = network.gather_seconds(token_bytes * block.top_k * shard.etp, shard.etp)
        return _EXCHANGES * (across_ep + across_etp)

    def tp_seconds(self, block: Block, tokens: Value, cover_seconds: Value) -> Value:
        """A gather before each widening matmul and a scatter after a narrowing one, both ways."""
        shard = self._shard
        token_bytes = collectives = 0
        for matmul in (matmul for matmul in block.matmuls if matmul.split != "tokens"):
            narrow = self._formats.operand_bytes if matmul.is_quantized else BF16_BYTES
            # A widening matmul gathers its input again for the weight gradient.
            widens = matmul.split == "outputs"
            gathers = where(shard.splits_sequence, 2 if widens else 1, 1)
            value_bytes = gathers * where(shard.splits_sequence, narrow, BF16_BYTES) + BF16_BYTES
            width = matmul.inputs if widens else matmul.outputs
            token_bytes = token_bytes + matmul.copies * value_bytes * width
            collectives = collectives + matmul.copies * (gathers + 1)
        each_bytes = tokens * token_bytes / larger(collectives, 1)
        seconds = collectives * self._network.gather_seconds(each_bytes, shard.tp)
        if block.kind not in ("attn", "mlp", "mamba"):
            return seconds
        is_hidden = shard.overlaps_tp & (shard.tp <= shard.nvlink_gpus)
        hidden = exposed(seconds, cover_seconds, self._constants.tp_overlap_exposed)
        pieces = collectives * (shard.tp - 1) * self._constants.tp_overlap_step_seconds
        return where(is_hidden, hidden + pieces, seconds)

    def cp_seconds(self, block: Block, tokens: Value, attention_seconds: Value) -> Value:
        network, shard = self._network, self._shard
        if block.head_exchange_width:  # Trades the sequence for heads, and back.
            width = block.head_exchange_width / shard.tp * BF16_BYTES
            return 2 * network.exchange_seconds(
                tokens, width, 1, shard.cp, shard.tp, is_fused=False
            )
        if block.gathered_width:  # Each rank gets all keys, and returns their gradients.
            size = tokens * block.gathered_width * BF16_BYTES
            return 2 * (shard.cp - 1) * network.send_seconds(size, shard.tp * shard.cp)
        if not block.kv_width:
            return 0.0
        # Keys and values go round a ring, and in the backward pass their gradients do too.
        size = tokens * block.kv_width / shard.tp * BF16_BYTES
        ring = 3 * (shard.cp - 1) * network.send_seconds(size, shard.tp * shard.cp)
        return exposed(ring, attention_seconds, self._constants.cp_overlap_exposed)
