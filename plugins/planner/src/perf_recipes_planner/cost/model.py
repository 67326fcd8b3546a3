"""Memory and time of a config's switches, under any layout."""

from typing import NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.architecture import Architecture
from perf_recipes_planner.cost.block_time import Shard
from perf_recipes_planner.cost.calibration import Constants, fitted_constants
from perf_recipes_planner.cost.memory import MemoryModel, Replicas, StageMemory
from perf_recipes_planner.cost.parts import Load, PartCosts, Parts
from perf_recipes_planner.cost.schedule import Stage, distinct, micro_batches_in_flight, stages_of
from perf_recipes_planner.cost.step_time import Pass, StepTime, StepTimeModel
from perf_recipes_preflight import (
    Layout,
    chunk_sizes,
    nvlink_gpus,
    overlaps_tp,
    splits_sequence,
    weight_shard_replicas,
)


class Cost(NamedTuple):
    time: StepTime
    stages: list[StageMemory]


class _Split(NamedTuple):
    """Stages, each with the number of stages that it stands for."""

    every: list[tuple[Stage, int]]
    distinct: list[tuple[Stage, int]]


_KnownStages = dict[tuple[object, ...], tuple[Pass, Load]]


class CostModel:
    """Reads the config's switches once. A search then gives it many layouts, which share work."""

    def __init__(self, config: ConfigContainer, constants: Constants | None = None) -> None:
        constants = constants or fitted_constants()
        model = config.model
        self.architecture = Architecture(config)
        self._config = config
        self._part_costs = PartCosts(config, self.architecture, constants)
        self._memory = MemoryModel(config, constants)
        self._time = StepTimeModel(config, constants, self._memory.share_on_gpu)
        self._runs_ahead = bool(config.comm_overlap.overlap_moe_expert_parallel_comm)
        self._shards_weights = bool(model.tensor_parallel_num_weight_shards)
        self._recomputed_per_chunk = 0
        if model.recompute_granularity == "full":
            is_block = model.recompute_method == "block"
            self._recomputed_per_chunk = (
                (model.recompute_num_layers or 0) if is_block else model.num_layers
            )
        self._parts: dict[tuple[object, ...], tuple[Parts, _KnownStages]] = {}
        self._splits: dict[tuple[object, ...], _Split] = {}

    def cost(self, layout: Layout, *, every_stage: bool = False) -> Cost:
        """For a layout that passes the rules. Stages that cannot be the worst are left out."""
        (parts, known_stages), split = self._parts_for(layout), self._split_for(layout)
        pp, count = layout.pp, layout.micro_batches
        replicas = Replicas(
            layout.dp * layout.cp,
            layout.num_gpus // (pp * layout.ep * layout.expert_tp) or 1,
            (self._shards_weights and weight_shard_replicas(self._config, layout)) or 1,
        )
        # More micro-batches than this no longer raise the peak, so they share a cache entry.
        enough = min(count, 4 * pp)
        memory, passes, all_passes = [], [], 0.0
        for stage, copies in split.every if every_stage else split.distinct:
            if (known := known_stages.get(key := (stage.counts, pp, replicas))) is None:
                load = parts.of_stage(stage.counts)
                one_pass = self._time.one_pass(load, layout, replicas)
                known = known_stages[key] = (one_pass, load)
            passes.append(known)
            all_passes += known[0].total * copies
            in_flight = micro_batches_in_flight(stage, pp, enough, self._runs_ahead)
            memory.append(self._memory.stage(known[1], parts, in_flight, pp, replicas))
        slowest, load = max(passes)
        time = self._time.step(
            layout,
            load,
            slowest,
            mean_pass_seconds=(all_passes - slowest.total) / (pp - 1 or 1),
            boundary_bytes=parts.boundary_bytes,
            replicas=replicas,
        )
        return Cost(time, memory)

    def _parts_for(self, layout: Layout) -> tuple[Parts, _KnownStages]:
        sizes = (layout.micro_batch, layout.tp, layout.cp, layout.ep, layout.expert_tp)
        config = self._config
        domain = nvlink_gpus(config.cluster, layout)
        key = (*sizes, layout.sequence_parallel, layout.pp > 1, domain)
        if (parts := self._parts.get(key)) is None:
            shard = Shard(
                *sizes, splits_sequence(config.model, layout), overlaps_tp(config, layout), domain
            )
            parts = self._parts[key] = (
                self._part_costs.parts(shard, is_pipelined=layout.pp > 1),
                {},
            )
        return parts

    def _split_for(self, layout: Layout) -> _Split:
        if (split := self._splits.get(key := layout.split)) is None:
            sizes = tuple(chunk_sizes(self._config.model, layout))
            stages = stages_of(
                self.architecture.layers, sizes, layout.pp, self._recomputed_per_chunk
            )
            split = self._splits[key] = _Split([(stage, 1) for stage in stages], distinct(stages))
        return split
