"""The costs of a model's layers, its front and its back, summed over their blocks."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.arrays import Value, larger, picked, where
from perf_recipes_planner.cost.block_size import BlockSizer
from perf_recipes_planner.cost.block_time import BlockTimer
from perf_recipes_planner.cost.blocks import BF16_BYTES
from perf_recipes_planner.cost.constants import Constants
from perf_recipes_planner.cost.shard import Shard
from perf_recipes_planner.cost.stack import PlacedBlock, Stack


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
    expert_trained: Value = 0.0
    activation_bytes: Value = 0.0
    offloaded_bytes: Value = 0.0
    loss_bytes: Value = 0.0
    """Logits and multi-token prediction, whose backward pass follows at once."""


class Parts(NamedTuple):
    loads: list[Load]
    """One for each entry of `Stage.counts`."""
    working_bytes: Value
    """What the backward pass of the largest layer needs beside the waiting activations."""
    layer_weight_bytes: Value
    """The largest layer's, which FSDP gathers."""
    boundary_bytes: Value
    """The hidden state between two layers."""

    def of_stages(self, counts: list[Value], shards: Value) -> Load:
        """For each stage, `counts` has how many of each part it holds, and `shards` its shard."""
        held = [
            (count, load) for count, load in zip(counts, self.loads, strict=True) if count.any()
        ]
        return Load._make(
            sum(
                count * picked(load[field], shards)
                for count, load in held
                if not isinstance(load[field], int | float) or load[field]
            )
            for field in range(len(Load._fields))
        )


class _BlockCost(NamedTuple):
    plain: Load
    recomputed: Load
    whole_bytes: Value


class PartCosts:
    def __init__(self, config: ConfigContainer, architecture: Stack, constants: Constants) -> None:
        self._model, self._architecture = config.model, architecture
        self._timer = BlockTimer(config, architecture, constants)
        self._sizer = BlockSizer(config, architecture, constants)

    def parts(self, shard: Shard) -> Parts:
        model, architecture = self._model, self._architecture
        _, own_tokens = shard.tokens(model.seq_length, None)
        boundary = own_tokens * model.hidden_size * BF16_BYTES
        group = (model.recompute_num_layers or 1) if model.recompute_method == "uniform" else 1
        is_full = model.recompute_granularity == "full"
        once: dict[int, _BlockCost] = {}

        def cost(placed: PlacedBlock) -> _BlockCost:
            if id(placed.block) not in once:
                once[id(placed.block)] = self._cost(placed, shard)
            return once[id(placed.block)]

        def placed_load(placed: PlacedBlock) -> Load:
            times = [placed.runs] * 6 + [placed.copies] * 4 + [placed.runs] * 3
            return Load._make(part * n for part, n in zip(cost(placed).plain, times, strict=True))

        plain, recomputed, working = [], [], 0.0
        for kinds in architecture.layer_types:
            costs = [cost(PlacedBlock(architecture.blocks[kind])) for kind in kinds]
            plain.append(load := _total(cost.plain for cost in costs))
            layer_input = Load(activation_bytes=boundary / group)
            recomputed.append(_total([layer_input, *(cost.recomputed for cost in costs)]))
            # Gradients as large as its activations, and those again if they had been dropped.
            whole = sum(cost.whole_bytes for cost in costs)
            again = whole * group if is_full else whole - load.activation_bytes
            working = larger(working, whole + again)
        front = _total([self._embedding(shard, 1), *map(placed_load, architecture.vision)])
        # Tied weights exist once on one stage. Multi-token prediction embeds tokens where it runs.
        if model.share_embeddings_and_output_weights:
            further_embeddings = where(shard.is_pipelined, 0, -1)
        else:
            further_embeddings = where(shard.is_pipelined, int(bool(architecture.mtp)), 0)
        at_the_back = map(placed_load, (architecture.output, *architecture.mtp))
        back = _total([self._embedding(shard, further_embeddings), *at_the_back])
        back = back._replace(activation_bytes=0.0, loss_bytes=back.activation_bytes)
        sizes = (load.dense_weight_bytes + load.expert_weight_bytes for load in plain)
        return Parts(
            loads=[*plain, *recomputed, front, back],
            working_bytes=working,
            layer_weight_bytes=functools.reduce(larger, sizes),
            boundary_bytes=boundary,
        )

    def _cost(self, placed: PlacedBlock, shard: Shard) -> _BlockCost:
        """Of one run of one copy."""
        block, tokens = placed.block, placed.tokens_per_sample
        time, sizes = self._timer.time(block, shard, tokens), self._sizer.weights(block, shard)
        kept, offloaded, whole = self._sizer.activations(block, shard, tokens)
        return _BlockCost(
            plain=Load(*time, *sizes, kept, offloaded),
            recomputed=Load(*self._timer.recomputed(time, block), *sizes),
            whole_bytes=whole,
        )

    def _embedding(self, shard: Shard, copies: Value) -> Load:
        parameters = copies * self._architecture.embedding_parameters / shard.tp
        is_frozen = self._architecture.is_frozen(self._architecture.output.block)
        return Load(
            dense_weight_bytes=parameters * BF16_BYTES, dense_trained=0 if is_frozen else parameters
        )


def _total(loads: Iterable[Load]) -> Load:
    return Load._make(map(sum, zip(*loads, strict=True)))
