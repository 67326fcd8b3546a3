"""Memory and time of a config's switches, under any number of layouts at once."""

from typing import NamedTuple

import numpy as np

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.arrays import Value, distinct_keys, larger, picked, where
from perf_recipes_planner.cost.constants import Constants, fitted_constants
from perf_recipes_planner.cost.layouts import Layouts
from perf_recipes_planner.cost.memory import MemoryModel, Replicas, StageMemory
from perf_recipes_planner.cost.parts import PartCosts
from perf_recipes_planner.cost.schedule import Stage, distinct, micro_batches_in_flight, stages_of
from perf_recipes_planner.cost.shard import Shard
from perf_recipes_planner.cost.stack import Stack
from perf_recipes_planner.cost.step_time import Place, StepTime, StepTimeModel
from perf_recipes_preflight import Layout, chunk_sizes, nvlink_gpus, overlaps_tp, splits_sequence


class Cost(NamedTuple):
    time: StepTime
    stages: list[StageMemory]


class Costs(NamedTuple):
    """Of each stage of each layout, along the last axis."""

    time: StepTime
    """The step's, if that stage is the slowest."""
    memory: StageMemory
    host_bytes: Value
    starts: Value
    """Where each layout's stages begin."""

    def worst(self, values: Value) -> Value:
        """For each layout, the largest over its stages."""
        return np.maximum.reduceat(values, self.starts, axis=-1)

    def of_one_layout(self) -> Cost:
        seconds, sizes = (
            np.array(np.broadcast_arrays(*part)).T for part in (self.time, self.memory)
        )
        slowest = seconds[seconds.sum(axis=1).argmax()]
        return Cost(StepTime(*slowest.tolist()), [StageMemory(*row) for row in sizes.tolist()])


class CostModel:
    def __init__(self, config: ConfigContainer, constants: Constants | None = None) -> None:
        constants = constants or fitted_constants()
        model = config.model
        self.architecture = Stack(config)
        self._config = config
        self._part_costs = PartCosts(config, self.architecture, constants)
        self._memory = MemoryModel(config, constants)
        self._time = StepTimeModel(config, constants, self._memory.share_on_gpu)
        self._recomputed_per_chunk = 0
        if model.recompute_granularity == "full":
            is_block = model.recompute_method == "block"
            self._recomputed_per_chunk = (
                (model.recompute_num_layers or 0) if is_block else model.num_layers
            )

    def cost(self, layout: Layout, *, every_stage: bool = False) -> Cost:
        return self.costs(Layouts.of(layout), every_stage=every_stage).of_one_layout()

    def costs(self, layouts: Layouts, *, every_stage: bool = False) -> Costs:
        """For layouts that pass the rules. Stages that cannot be the worst are left out."""
        splits, split = distinct_keys(layouts.split)
        by_split = [self._stages(layouts.splits[index], every_stage) for index in splits]
        stages = [stage for group in by_split for stage in group]
        sizes = np.array([len(group) for group in by_split])
        each = sizes[split]
        starts = np.cumsum(each) - each
        # From here on there is an entry for each stage of each layout.
        row = np.repeat(np.arange(layouts.size), each)
        stage = ((np.cumsum(sizes) - sizes)[split] - starts)[row] + np.arange(len(row))
        pp, vp = layouts.of_splits("pp"), layouts.of_splits("virtual_stages")
        shard, shard_of_layout = self._shards(layouts, pp > 1)
        shards = shard_of_layout[row]
        parts = self._part_costs.parts(shard)
        counts = np.array([stage.counts for stage, _, _ in stages], dtype=float).T
        load = parts.of_stages(list(counts[:, stage]), shards)
        place = self._place(layouts, Shard._make(picked(v, shard_of_layout) for v in shard), pp, vp)
        in_flight = self._in_flight(stages, stage, np.minimum(place.micro_batches, 4 * pp)[row])
        replicas = Replicas._make(picked(value, row) for value in place.replicas)
        place = Place._make([*(picked(value, row) for value in place[:-1]), replicas])

        memory, host_bytes = self._memory.stage(
            load,
            replicas,
            in_flight=in_flight,
            working_bytes=picked(parts.working_bytes, shards),
            layer_weight_bytes=picked(parts.layer_weight_bytes, shards),
            is_pipelined=place.pp > 1,
        )
        own = self._time.one_pass(load, place)
        copies = np.array([copies for _, copies, _ in stages])[stage]
        all_passes = np.add.reduceat(own.total * copies, starts, axis=-1)
        time = self._time.step(
            load,
            place,
            own,
            other_passes_seconds=picked(all_passes, row) - own.total,
            boundary_bytes=picked(parts.boundary_bytes, shards),
        )
        return Costs(time, memory, host_bytes, starts)

    def _stages(self, split: Layout, every_stage: bool) -> list[tuple[Stage, int, int]]:
        """Each with the number of stages that it stands for, and PP."""
        sizes = tuple(chunk_sizes(self._config.model, split))
        key = (self.architecture.layers, sizes, split.pp, self._recomputed_per_chunk)
        counted = [(stage, 1) for stage in stages_of(*key)] if every_stage else distinct(*key)
        return [(stage, copies, split.pp) for stage, copies in counted]

    def _shards(self, layouts: Layouts, is_pipelined: Value) -> tuple[Shard, Value]:
        """Those that differ, and which of them each layout has."""
        config = self._config
        grids, grid = distinct_keys(layouts.grid)
        facts = [
            (
                g.tp,
                g.cp,
                g.ep,
                g.expert_tp,
                splits_sequence(config.model, g),
                overlaps_tp(config, g),
                nvlink_gpus(config.cluster, g),
            )
            for g in (layouts.grids[index] for index in grids)
        ]
        if layouts.size == 1:
            return Shard._make(
                [*facts[0], int(layouts.micro_batch[0]), bool(is_pipelined[0])]
            ), grid
        sizes, size = distinct_keys(layouts.micro_batch)
        keys, inverse = distinct_keys((grid * len(sizes) + size) * 2 + is_pipelined)
        of_grid = [np.array(column)[keys // 2 // len(sizes)] for column in zip(*facts, strict=True)]
        return Shard._make([*of_grid, sizes[keys // 2 % len(sizes)], keys % 2 == 1]), inverse

    def _place(self, layouts: Layouts, shard: Shard, pp: Value, vp: Value) -> Place:
        gpus = layouts.grids[0].num_gpus
        dense = gpus // (shard.tp * pp)
        sharing: Value = 1
        if weight_shards := self._config.model.tensor_parallel_num_weight_shards:
            sharing = larger(weight_shards // shard.tp, 1)
            sharing = where(dense // shard.cp % sharing == 0, sharing, 1)
        expert_ranks = shard.ep * shard.etp
        return Place(
            num_gpus=gpus,
            tp=shard.tp,
            expert_ranks=expert_ranks,
            pp=pp,
            vp=vp,
            micro_batches=layouts.global_batch // (layouts.micro_batch * (dense // shard.cp)),
            nvlink_gpus=shard.nvlink_gpus,
            replicas=Replicas(dense, larger(gpus // (pp * expert_ranks), 1), sharing),
        )

    def _in_flight(self, stages: list[tuple[Stage, int, int]], stage: Value, count: Value) -> Value:
        """More micro-batches than 4 x PP no longer raise the peak, so `count` stops there."""
        runs_ahead = bool(self._config.comm_overlap.overlap_moe_expert_parallel_comm)
        span = int(count.max()) + 1
        keys, inverse = distinct_keys(stage * span + count)
        peaks = [
            micro_batches_in_flight(stages[index][0], stages[index][2], batches, runs_ahead)
            for index, batches in (divmod(key, span) for key in keys.tolist())
        ]
        return np.array(peaks)[inverse]
