"""Memory and time of a config's switches, under any number of layouts at once."""

from typing import Any, NamedTuple

import numpy as np

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.arrays import (
    Value,
    combined_key,
    distinct_keys,
    example_rows,
    larger,
    picked,
    where,
)
from perf_recipes_planner.cost.constants import Constants, fitted_constants
from perf_recipes_planner.cost.layouts import Layouts
from perf_recipes_planner.cost.memory import MemoryModel, Replicas, StageMemory
from perf_recipes_planner.cost.parts import PartCosts
from perf_recipes_planner.cost.schedule import (
    Stage,
    distinct_stages,
    micro_batches_in_flight,
    stages_of,
)
from perf_recipes_planner.cost.shard import Shard
from perf_recipes_planner.cost.stack import Stack
from perf_recipes_planner.cost.step_time import Place, StepTime, StepTimeModel
from perf_recipes_preflight import Layout, chunk_sizes, nvlink_gpus, overlaps_tp, splits_sequence


class Cost(NamedTuple):
    time: StepTime
    stages: list[StageMemory]


class Costs(NamedTuple):
    """The costs of many layouts. The last axis has an entry for each stage of each layout."""

    time: StepTime
    """The step's time, if that stage is the slowest."""
    memory: StageMemory
    host_bytes: Value
    starts: Value
    """Where each layout's stages begin."""

    def worst(self, values: Value) -> Value:
        """For each layout, the largest over its stages."""
        return np.maximum.reduceat(values, self.starts, axis=-1)

    def of_one_layout(self) -> Cost:
        # A row for each stage.
        seconds = np.array(np.broadcast_arrays(*self.time)).T
        sizes = np.array(np.broadcast_arrays(*self.memory)).T
        slowest = seconds[seconds.sum(axis=1).argmax()]
        return Cost(StepTime(*slowest.tolist()), [StageMemory(*row) for row in sizes.tolist()])


class _CountedStage(NamedTuple):
    stage: Stage
    copies: int
    """How many stages of its pipeline it stands for."""
    pp: int


class _Entries(NamedTuple):
    """An entry for each stage of each layout."""

    stages: list[_CountedStage]
    """The stages of all splits, each once."""
    stage: Value
    """For each entry, its place in `stages`."""
    layout: Value
    """For each entry, its layout's row."""
    starts: Value
    """For each layout, its first entry."""


class CostModel:
    def __init__(self, config: ConfigContainer, constants: Constants | None = None) -> None:
        constants = constants or fitted_constants()
        model = config.model
        self.stack = Stack(config)
        self._config = config
        self._part_costs = PartCosts(config, self.stack, constants)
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
        """Return the costs of layouts that pass the rules.

        Unless `every_stage` is set, the stages that cannot be the slowest or fullest are left out.
        """
        entries = self._entries(layouts, every_stage)
        pp, vp = layouts.of_splits("pp"), layouts.of_splits("virtual_stages")
        shard, shard_of_layout = self._shards(layouts, pp > 1)
        shard_of_entry = shard_of_layout[entries.layout]
        parts = self._part_costs.parts(shard)
        counts = np.array([counted.stage.counts for counted in entries.stages], dtype=float).T
        load = parts.of_stages(list(counts[:, entries.stage]), shard_of_entry)
        by_layout = self._place(layouts, _rows_of(shard, shard_of_layout), pp, vp)
        place = _rows_of(by_layout, entries.layout)

        # More micro-batches than 4 x PP no longer raise the peak.
        micro_batches = np.minimum(by_layout.micro_batches, 4 * pp)[entries.layout]
        memory, host_bytes = self._memory.stage(
            load,
            place.replicas,
            in_flight=self._in_flight(entries, micro_batches),
            working_bytes=picked(parts.working_bytes, shard_of_entry),
            mask_bytes=picked(parts.mask_bytes, shard_of_entry),
            mask_scratch_bytes=self.stack.mask_scratch_bytes,
            layer_weight_bytes=picked(parts.layer_weight_bytes, shard_of_entry),
            is_pipelined=place.pp > 1,
        )

        own_pass = self._time.one_pass(load, place)
        copies = np.array([counted.copies for counted in entries.stages])[entries.stage]
        whole_pipeline = np.add.reduceat(own_pass.total * copies, entries.starts, axis=-1)
        time = self._time.step(
            load,
            place,
            own_pass,
            other_passes_seconds=picked(whole_pipeline, entries.layout) - own_pass.total,
            boundary_bytes=picked(parts.boundary_bytes, shard_of_entry),
        )
        return Costs(time, memory, host_bytes, entries.starts)

    def _entries(self, layouts: Layouts, every_stage: bool) -> _Entries:
        splits, split_of_layout = distinct_keys(layouts.split)
        by_split = [self._stages(layouts.splits[index], every_stage) for index in splits]
        stages_in_split = np.array([len(stages) for stages in by_split])
        first_of_split = np.cumsum(stages_in_split) - stages_in_split
        stages_in_layout = stages_in_split[split_of_layout]
        starts = np.cumsum(stages_in_layout) - stages_in_layout
        layout = np.repeat(np.arange(layouts.size), stages_in_layout)
        number_in_layout = np.arange(len(layout)) - starts[layout]
        return _Entries(
            stages=[stage for stages in by_split for stage in stages],
            stage=first_of_split[split_of_layout][layout] + number_in_layout,
            layout=layout,
            starts=starts,
        )

    def _stages(self, split: Layout, every_stage: bool) -> list[_CountedStage]:
        sizes = tuple(chunk_sizes(self._config.model, split))
        key = (self.stack.layers, sizes, split.pp, self._recomputed_per_chunk)
        if every_stage:
            return [_CountedStage(stage, 1, split.pp) for stage in stages_of(*key)]
        return [_CountedStage(stage, copies, split.pp) for stage, copies in distinct_stages(*key)]

    def _shards(self, layouts: Layouts, is_pipelined: Value) -> tuple[Shard, Value]:
        """Return the distinct shards, as arrays, and for each layout the number of its shard."""
        grids, grid_of_layout = distinct_keys(layouts.grid)
        by_grid = [self._shard_of(layouts.grids[index]) for index in grids]
        if layouts.size == 1:  # Plain numbers are faster.
            shard = by_grid[0]._replace(
                micro_batch=int(layouts.micro_batch[0]), is_pipelined=bool(is_pipelined[0])
            )
            return shard, grid_of_layout
        _, size_of_layout = distinct_keys(layouts.micro_batch)
        examples, shard_of_layout = example_rows(
            combined_key(grid_of_layout, size_of_layout, is_pipelined)
        )
        columns = (np.array(column) for column in zip(*by_grid, strict=True))
        shard = Shard._make(column[grid_of_layout[examples]] for column in columns)
        shard = shard._replace(
            micro_batch=layouts.micro_batch[examples], is_pipelined=is_pipelined[examples]
        )
        return shard, shard_of_layout

    def _shard_of(self, grid: Layout) -> Shard:
        config = self._config
        return Shard(
            tp=grid.tp,
            cp=grid.cp,
            ep=grid.ep,
            etp=grid.expert_tp,
            splits_sequence=splits_sequence(config.model, grid),
            overlaps_tp=overlaps_tp(config, grid),
            nvlink_gpus=nvlink_gpus(config.cluster, grid),
            micro_batch=grid.micro_batch,
            is_pipelined=grid.pp > 1,
        )

    def _place(self, layouts: Layouts, shard: Shard, pp: Value, vp: Value) -> Place:
        gpus = layouts.grids[0].num_gpus if layouts.num_gpus is None else layouts.num_gpus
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

    def _in_flight(self, entries: _Entries, micro_batches: Value) -> Value:
        """Return each entry's peak of micro-batches in flight."""
        runs_ahead = bool(self._config.comm_overlap.overlap_moe_expert_parallel_comm)
        examples, case_of_entry = example_rows(combined_key(entries.stage, micro_batches))
        cases = zip(entries.stage[examples].tolist(), micro_batches[examples].tolist(), strict=True)
        peaks = []
        for index, count in cases:
            stage, _, pp = entries.stages[index]
            peaks.append(micro_batches_in_flight(stage, pp, count, runs_ahead))
        return np.array(peaks)[case_of_entry]


def _rows_of(record: Any, rows: Value) -> Any:
    """Return a NamedTuple of arrays, or of further such tuples, with only these rows."""
    if isinstance(record, tuple):
        return type(record)(*(_rows_of(field, rows) for field in record))
    return picked(record, rows)
