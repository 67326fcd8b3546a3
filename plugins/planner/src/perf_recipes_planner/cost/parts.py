"""The costs of a model's layers, its front and its back, summed over their blocks."""

from collections.abc import Iterable
from typing import NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.architecture import Architecture, Use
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


class Parts(NamedTuple):
    columns: tuple[tuple[float, ...], ...]
    """For each field of Load, its value for each entry of `Stage.counts`."""
    working_bytes: float
    """What the backward pass of the largest layer needs beside the waiting activations."""
    layer_weight_bytes: float
    """The largest layer's, which FSDP gathers."""
    boundary_bytes: float
    """The hidden state between two layers."""


class PartCosts:
    def __init__(
        self, config: ConfigContainer, architecture: Architecture, constants: Constants
    ) -> None:
        self._model, self._architecture = config.model, architecture
        self._timer = BlockTimer(config, architecture, constants)
        self._sizer = BlockSizer(config, architecture)

    def parts(self, shard: Shard, *, is_pipelined: bool) -> Parts:
        model, architecture = self._model, self._architecture
        tokens = shard.micro_batch * model.seq_length / shard.cp
        boundary = tokens * model.hidden_size * BF16_BYTES / (shard.tp if shard.splits_sequence else 1)
        group = (model.recompute_num_layers or 1) if model.recompute_method == "uniform" else 1
        plain, recomputed, working = [], [], 0.0
        for letters in dict.fromkeys(architecture.layers):
            blocks = [architecture.blocks[letter] for letter in letters]
            load = _total(self._load(Use(block), shard) for block in blocks)
            longer = 1 + self._timer.forward_share(blocks[0])
            plain.append(load)
            recomputed.append(
                Load(*(t * longer for t in load[:6]), *load[6:10], activation_bytes=boundary / group)
            )
            whole = sum(self._sizer.activations(block, shard, None).whole_bytes for block in blocks)
            # Gradients as large as its activations, and those again if they had been dropped.
            is_full = model.recompute_granularity == "full"
            working = max(working, whole + (whole * group if is_full else whole - load.activation_bytes))
        loads = [*plain, *recomputed, self._front(shard), self._back(shard, is_pipelined)]
        largest = max(load.dense_weight_bytes + load.expert_weight_bytes for load in plain)
        return Parts(tuple(zip(*loads, strict=True)), working, largest, boundary)

    def _load(self, use: Use, shard: Shard) -> Load:
        block, runs, copies, tokens = use
        time, weights = self._timer.time(block, shard, tokens), self._sizer.weights(block, shard)
        kept, offloaded, _ = self._sizer.activations(block, shard, tokens)
        times, sizes = [part * runs for part in time], [part * copies for part in weights]
        return Load(*times, *sizes, kept * runs, offloaded * runs)

    def _embedding(self, shard: Shard, copies: int = 1) -> Load:
        parameters = copies * self._architecture.embedding_parameters / shard.tp
        is_trained = not self._architecture.is_frozen(self._architecture.output.block)
        return Load(dense_weight_bytes=parameters * BF16_BYTES, dense_trained=parameters * is_trained)

    def _front(self, shard: Shard) -> Load:
        vision = (self._load(use, shard) for use in self._architecture.vision)
        return _total([self._embedding(shard), *vision])

    def _back(self, shard: Shard, is_pipelined: bool) -> Load:
        architecture = self._architecture
        # Tied weights exist once on one stage. Multi-token prediction embeds tokens where it runs.
        if self._model.share_embeddings_and_output_weights:
            further_embeddings = 0 if is_pipelined else -1
        else:
            further_embeddings = int(is_pipelined and bool(architecture.mtp))
        loads = [self._load(use, shard) for use in (architecture.output, *architecture.mtp)]
        total = _total([self._embedding(shard, further_embeddings), *loads])
        return total._replace(activation_bytes=0.0, loss_bytes=total.activation_bytes)


def _total(loads: Iterable[Load]) -> Load:
    return Load._make(map(sum, zip(*loads, strict=True)))
