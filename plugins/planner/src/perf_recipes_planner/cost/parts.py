"""The costs of a model's layers, its front and its back, summed over their blocks."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.arrays import Value, larger, picked, where
from perf_recipes_planner.cost.block_size import BlockSizer
from perf_recipes_planner.cost.block_time import BlockTimer
from perf_recipes_planner.cost.blocks import BF16_BYTES, Block
from perf_recipes_planner.cost.constants import Constants
from perf_recipes_planner.cost.shard import Shard
from perf_recipes_planner.cost.stack import PlacedBlock, Stack
from perf_recipes_preflight import is_built_as_hybrid


class Load(NamedTuple):
    """What some part of a model asks of one GPU. Times and activations are for a micro-batch."""

    compute_seconds: Value = 0.0
    launch_seconds: Value = 0.0
    stall_seconds: Value = 0.0
    tp_seconds: Value = 0.0
    cp_seconds: Value = 0.0
    ep_seconds: Value = 0.0
    dense_weight_bytes: Value = 0.0
    expert_weight_bytes: Value = 0.0
    dense_trained: Value = 0.0
    """Parameters that have gradients and optimizer state."""
    expert_trained: Value = 0.0
    activation_bytes: Value = 0.0
    offloaded_bytes: Value = 0.0
    replayed_bytes: Value = 0.0
    """Activations that only the micro-batch in its backward pass has."""
    loss_bytes: Value = 0.0
    """Logits and multi-token prediction, whose backward pass follows at once."""

    def repeated(self, runs: int, copies: int) -> "Load":
        """Return the load of running this part `runs` times, with `copies` sets of its weights."""
        return Load._make(
            value * (copies if name in _WEIGHT_FIELDS else runs)
            for name, value in zip(self._fields, self, strict=True)
        )


_WEIGHT_FIELDS = ("dense_weight_bytes", "expert_weight_bytes", "dense_trained", "expert_trained")


class Parts(NamedTuple):
    loads: list[Load]
    """One for each entry of `Stage.counts`."""
    working_bytes: Value
    """What the backward pass of the largest layer needs beside the waiting activations."""
    layer_weight_bytes: Value
    """The largest layer's, which FSDP gathers."""
    boundary_bytes: Value
    """The hidden state between two layers."""
    mask_bytes: Value
    """The attention masks that each stage keeps for a micro-batch."""

    def of_stages(self, counts: list[Value], shards: Value) -> Load:
        """Return each stage's load, from how many of each part it holds and its shard's number."""
        totals: list[Value] = [0] * len(Load._fields)
        for count, load in zip(counts, self.loads, strict=True):
            if not count.any():
                continue
            for field, value in enumerate(load):
                is_zero = isinstance(value, int | float) and not value
                if not is_zero:  # Skipping these saves an operation on a large array.
                    totals[field] = totals[field] + count * picked(value, shards)
        return Load._make(totals)


class _BlockCost(NamedTuple):
    plain: Load
    recomputed: Load
    whole_bytes: Value
    """Its activations with nothing recomputed or offloaded."""


class PartCosts:
    def __init__(self, config: ConfigContainer, stack: Stack, constants: Constants) -> None:
        self._model, self._stack = config.model, stack
        self._timer = BlockTimer(config, stack, constants)
        self._sizer = BlockSizer(config, stack, constants)
        self._replays_whole_chunk = is_built_as_hybrid(config) and any(
            block.replays_whole_chunk for block in stack.blocks.values()
        )

    def parts(self, shard: Shard) -> Parts:
        model, stack = self._model, self._stack
        _, own_tokens = shard.tokens(model.seq_length, None)
        streams = max(block.residual_streams for block in stack.blocks.values())
        boundary_bytes = own_tokens * streams * model.hidden_size * BF16_BYTES
        is_uniform = model.recompute_method == "uniform"
        layers_per_checkpoint = (model.recompute_num_layers or 1) if is_uniform else 1
        known_costs: dict[int, _BlockCost] = {}

        def cost_of(block: Block) -> _BlockCost:
            if id(block) not in known_costs:
                known_costs[id(block)] = self._cost(block, shard)
            return known_costs[id(block)]

        def load_of(placed: PlacedBlock) -> Load:
            return cost_of(placed.block).plain.repeated(placed.runs, placed.copies)

        plain_layers, recomputed_layers, working_bytes = [], [], 0.0
        for kinds in stack.layer_types:
            costs = [cost_of(stack.blocks[kind]) for kind in kinds]
            plain = _total(cost.plain for cost in costs)
            plain_layers.append(plain)
            layer_input = Load(activation_bytes=boundary_bytes / layers_per_checkpoint)
            if self._replays_whole_chunk:
                # Only a chunk's input waits. One micro-batch then has all its activations again.
                layer_input = Load(replayed_bytes=plain.activation_bytes)
            recomputed_layers.append(_total([layer_input, *(cost.recomputed for cost in costs)]))
            # Backward holds gradients as large as the activations, and remakes those dropped.
            gradient_bytes = sum(cost.whole_bytes for cost in costs)
            if model.recompute_granularity == "full" and not self._replays_whole_chunk:
                remade_bytes = gradient_bytes * layers_per_checkpoint
            else:
                remade_bytes = gradient_bytes - plain.activation_bytes
            working_bytes = larger(working_bytes, gradient_bytes + remade_bytes)

        front = _total([self._embedding(shard, 1), *map(load_of, stack.towers)])
        embedding = self._embedding(shard, self._embeddings_at_the_back(shard))
        back = _total([embedding, *map(load_of, (stack.output, *stack.mtp))])
        back = back._replace(activation_bytes=0.0, loss_bytes=back.activation_bytes)
        weight_bytes = (load.dense_weight_bytes + load.expert_weight_bytes for load in plain_layers)
        return Parts(
            loads=[*plain_layers, *recomputed_layers, front, back],
            working_bytes=working_bytes,
            layer_weight_bytes=functools.reduce(larger, weight_bytes),
            boundary_bytes=boundary_bytes,
            mask_bytes=stack.mask_bytes and stack.mask_bytes * shard.micro_batch,
        )

    def _cost(self, block: Block, shard: Shard) -> _BlockCost:
        """Return the cost of running one copy of a block once."""
        if block.is_unsplit_tower:
            shard = shard._replace(tp=1, splits_sequence=False, overlaps_tp=False)
        time, weights = self._timer.time(block, shard), self._sizer.weights(block, shard)
        activations = self._sizer.activations(block, shard)
        return _BlockCost(
            plain=Load(*time, *weights, activations.kept_bytes, activations.offloaded_bytes),
            recomputed=Load(*self._timer.recomputed(time, block), *weights),
            whole_bytes=activations.whole_bytes,
        )

    def _embeddings_at_the_back(self, shard: Shard) -> Value:
        """Return how many embedding tables the last stage has beside its output layer."""
        if self._model.share_embeddings_and_output_weights:
            # Without a pipeline, the front has counted the output layer's weights already.
            return where(shard.is_pipelined, 0, -1)
        # Multi-token prediction embeds tokens on the stage where it runs.
        return where(shard.is_pipelined, 1 if self._stack.mtp else 0, 0)

    def _embedding(self, shard: Shard, copies: Value) -> Load:
        parameters = copies * self._stack.embedding_parameters / shard.tp
        is_frozen = self._stack.is_frozen(self._stack.output.block)
        return Load(
            dense_weight_bytes=parameters * BF16_BYTES, dense_trained=0 if is_frozen else parameters
        )


def _total(loads: Iterable[Load]) -> Load:
    return Load._make(map(sum, zip(*loads, strict=True)))
