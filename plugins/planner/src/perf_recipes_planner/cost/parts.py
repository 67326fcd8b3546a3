"""The costs of a model's layers, its front and its back, summed over their blocks."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.architecture import Architecture, PlacedBlock
from perf_recipes_planner.cost.block_size import BlockSizer
from perf_recipes_planner.cost.block_time import BlockTimer, Shard
from perf_recipes_planner.cost.blocks import BF16_BYTES
from perf_recipes_planner.cost.calibration import Constants


class Load(NamedTuple):
    """What some part of a model asks of one GPU. Times and activations are for a micro-batch."""

    compute_seconds: float = 0.0
    launch_seconds: float = 0.0
    stall_seconds: float = 0.0
    tp_seconds: float = 0.0
    cp_seconds: float = 0.0
    ep_seconds: float = 0.0
    dense_weight_bytes: float = 0.0
    expert_weight_bytes: float = 0.0
    dense_trained: float = 0.0
    expert_trained: float = 0.0
    activation_bytes: float = 0.0
    offloaded_bytes: float = 0.0
    loss_bytes: float = 0.0
    """Logits and multi-token prediction, whose backward pass follows at once."""


_NO_LOAD = Load()


class Parts(NamedTuple):
    loads: list[Load]
    """One for each entry of `Stage.counts`."""
    working_bytes: float
    """What the backward pass of the largest layer needs beside the waiting activations."""
    layer_weight_bytes: float
    """The largest layer's, which FSDP gathers."""
    boundary_bytes: float
    """The hidden state between two layers."""

    def of_stage(self, counts: tuple[int, ...]) -> Load:
        total: Sequence[float] = _NO_LOAD
        for count, load in zip(counts, self.loads, strict=True):
            if count:
                total = [so_far + count * part for so_far, part in zip(total, load, strict=False)]
        return Load._make(total)


class _BlockCost(NamedTuple):
    plain: Load
    recomputed: Load
    whole_bytes: float


class PartCosts:
    def __init__(
        self, config: ConfigContainer, architecture: Architecture, constants: Constants
    ) -> None:
        self._model, self._architecture = config.model, architecture
        self._timer = BlockTimer(config, architecture, constants)
        self._sizer = BlockSizer(config, architecture)
        self._costs: dict[tuple[object, ...], _BlockCost] = {}
        self._ends: dict[tuple[Shard, bool], tuple[Load, Load]] = {}

    def parts(self, shard: Shard, *, is_pipelined: bool) -> Parts:
        model, architecture = self._model, self._architecture
        _, own_tokens = shard.tokens(model.seq_length, None)
        boundary = own_tokens * model.hidden_size * BF16_BYTES
        group = (model.recompute_num_layers or 1) if model.recompute_method == "uniform" else 1
        is_full = model.recompute_granularity == "full"
        plain, recomputed, working = [], [], 0.0
        for kinds in architecture.layer_types:
            costs = [self._cost(PlacedBlock(architecture.blocks[kind]), shard) for kind in kinds]
            plain.append(load := _total(cost.plain for cost in costs))
            layer_input = Load(activation_bytes=boundary / group)
            recomputed.append(_total([layer_input, *(cost.recomputed for cost in costs)]))
            # Gradients as large as its activations, and those again if they had been dropped.
            whole = sum(cost.whole_bytes for cost in costs)
            working = max(
                working, whole + (whole * group if is_full else whole - load.activation_bytes)
            )
        dense_shard = shard if architecture.mtp else _without_experts(shard)
        if (ends := self._ends.get(key := (dense_shard, is_pipelined))) is None:
            ends = self._ends[key] = (
                self._front(dense_shard),
                self._back(dense_shard, is_pipelined),
            )
        loads = [*plain, *recomputed, *ends]
        largest = max(load.dense_weight_bytes + load.expert_weight_bytes for load in plain)
        return Parts(loads, working, largest, boundary)

    def _cost(self, placed: PlacedBlock, shard: Shard) -> _BlockCost:
        block, runs, copies, tokens = placed
        key = (id(block), runs, copies, shard if block.experts else _without_experts(shard))
        if (cost := self._costs.get(key)) is None:
            time = self._timer.time(block, shard, tokens)
            sizes = [size * copies for size in self._sizer.weights(block, shard)]
            kept, offloaded, whole = self._sizer.activations(block, shard, tokens)
            cost = self._costs[key] = _BlockCost(
                Load._make([*(t * runs for t in time), *sizes, kept * runs, offloaded * runs, 0.0]),
                Load._make([*self._timer.recomputed(time, block), *sizes, 0.0, 0.0, 0.0]),
                whole,
            )
        return cost

    def _embedding(self, shard: Shard, copies: int = 1) -> Load:
        parameters = copies * self._architecture.embedding_parameters / shard.tp
        is_trained = not self._architecture.is_frozen(self._architecture.output.block)
        return Load(
            dense_weight_bytes=parameters * BF16_BYTES, dense_trained=parameters * is_trained
        )

    def _front(self, shard: Shard) -> Load:
        vision = (self._cost(placed, shard).plain for placed in self._architecture.vision)
        return _total([self._embedding(shard), *vision])

    def _back(self, shard: Shard, is_pipelined: bool) -> Load:
        architecture = self._architecture
        # Tied weights exist once on one stage. Multi-token prediction embeds tokens where it runs.
        if self._model.share_embeddings_and_output_weights:
            further_embeddings = 0 if is_pipelined else -1
        else:
            further_embeddings = int(is_pipelined and bool(architecture.mtp))
        loads = [
            self._cost(placed, shard).plain for placed in (architecture.output, *architecture.mtp)
        ]
        total = _total([self._embedding(shard, further_embeddings), *loads])
        return total._replace(activation_bytes=0.0, loss_bytes=total.activation_bytes)


def _total(loads: Iterable[Load]) -> Load:
    return Load._make(map(sum, zip(*loads, strict=True)))


def _without_experts(shard: Shard) -> Shard:
    """EP and ETP change nothing in a part without experts, so it needs only one cache entry."""
    return Shard(shard.micro_batch, shard.tp, shard.cp, 1, 1, *shard[5:])
