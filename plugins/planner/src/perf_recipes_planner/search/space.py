"""The layouts that are worth an estimate."""

import itertools
import math
from collections.abc import Collection, Iterable
from typing import Any, TypeVar

import numpy as np

from perf_recipes import ConfigContainer
from perf_recipes_planner.cost.arrays import Value
from perf_recipes_planner.cost.layouts import Layouts
from perf_recipes_planner.cost.stack import PlacedBlock, Stack
from perf_recipes_preflight import (
    KEYS,
    SPLIT_FIELDS,
    Layout,
    balanced_split,
    divisors,
    layout_judge,
)

LARGEST_CLUSTER = 2**14
_T = TypeVar("_T")
_MOST_TP = 16
_MOST_PP = 64
_MOST_CP = 64
_MOST_VP = 256
_LEAST_TOKENS_PER_CP_RANK = 2048
_MOST_TOKENS_PER_PASS = 65_536
_LAYERS_PER_CHUNK = (1, 2, 3, 4, 6, 12)


class Space:
    """The layouts of one config on its cluster or, with `any_size`, on any number of GPUs.

    The settings in `fixed` keep their values.
    """

    def __init__(
        self, config: ConfigContainer, fixed: Collection[str], *, any_size: bool = False
    ) -> None:
        self._config, self._own, self._fixed = config, Layout.of(config), fixed
        self._any_size = any_size
        self._spared_layers = _loss_in_layers(config)
        self._is_valid = layout_judge(config.model)

    def layouts(self, *, keeps_batch: bool) -> Layouts:
        """Return them all. Without `keeps_batch`, each has the nearest batch that it can run."""
        rows = self.shapes()
        if not rows.size:
            return rows
        batches = nearest_batches(rows.global_batch, batch_steps(rows))
        if keeps_batch:
            return rows.only(batches == rows.global_batch)
        return rows._replace(global_batch=batches)

    def shapes(self) -> Layouts:
        """Return the layouts, whether or not they can run the config's global batch."""
        own, sizes = self._own, self._micro_batches()
        grids, splits = self._grids(), self._splits()
        grid, split = np.nonzero(self._go_together(grids, splits))
        if self._any_size:  # On this many, a grid has all of an NVLink domain.
            grids = [each._replace(num_gpus=self._config.cluster.nvlink_domain) for each in grids]
        rows = Layouts(
            grids,
            splits,
            grid=np.repeat(grid, len(sizes)),
            split=np.repeat(split, len(sizes)),
            micro_batch=np.tile(sizes, len(grid)),
            global_batch=np.full(len(grid) * len(sizes), own.global_batch),
        )
        if not rows.size:
            return rows
        tokens = rows.micro_batch * own.seq_length / rows.of_grids("cp")
        is_always_tried = np.isin(rows.micro_batch, [sizes[0], own.micro_batch])
        return rows.only((tokens <= _MOST_TOKENS_PER_PASS) | is_always_tried)

    def _gpus_for(self, ranks: Value) -> Value:
        """Return a number of GPUs that groups of this many ranks can fill, or 0 for none."""
        if not self._any_size:
            return np.where(self._own.num_gpus % ranks == 0, self._own.num_gpus, 0)
        gpus = smallest_clusters(ranks, self._config.cluster.gpus_per_node)
        return np.where(gpus <= LARGEST_CLUSTER, gpus, 0)

    def _group_sizes(self, most: int) -> list[int]:
        sizes = np.arange(1, most + 1)
        return list(map(int, sizes[self._gpus_for(sizes) > 0]))

    def _go_together(self, grids: list[Layout], splits: list[Layout]) -> Value:
        """Return a matrix of whether each grid passes the rules with each split.

        To save time, each grid is judged without a pipeline, and each split without TP, CP or EP.
        """
        ranks = np.array([_ranks_of_a_stage(grid) for grid in grids], dtype=int)
        gpus = self._gpus_for(np.outer(ranks, [split.pp for split in splits]).astype(int))
        fits = gpus > 0
        unsplit = {"pp": 1, "vp": None, **(balanced_split(self._config.model, 1, None) or {})}
        plain = self._own._replace(tp=1, cp=1, ep=1, etp=None, **unsplit)

        def passes(layout: Layout, count: int) -> bool:
            sized = layout._replace(num_gpus=count, global_batch=count, micro_batch=1)
            return count > 0 and self._is_valid(sized)

        if not passes(plain, 1):  # A plugin's rule may ask for more than that.
            for row, column in zip(*np.nonzero(fits), strict=True):
                split = {name: getattr(splits[column], name) for name in unsplit}
                fits[row, column] = passes(grids[row]._replace(**split), int(gpus[row, column]))
            return fits
        counts = self._gpus_for(ranks).tolist()
        by_grid = [passes(g._replace(**unsplit), n) for g, n in zip(grids, counts, strict=True)]
        by_split = [
            passes(split._replace(tp=1, cp=1, ep=1, etp=None), split.pp) for split in splits
        ]
        return fits & np.outer(by_grid, by_split).astype(bool)

    def _grids(self) -> list[Layout]:
        own, model = self._own, self._config.model
        most_tp = min(_MOST_TP, self._config.cluster.nvlink_domain)
        most_cp = min(_MOST_CP, max(1, own.seq_length // _LEAST_TOKENS_PER_CP_RANK))
        experts = divisors(model.num_moe_experts or 1) if model.has_experts else [1]
        grids = [
            own._replace(tp=tp, cp=cp, ep=ep, etp=etp, sequence_parallel=sequence_parallel)
            for tp in self._values("tp", self._group_sizes(most_tp))
            for cp in self._values("cp", self._group_sizes(most_cp))
            for ep, etp, sequence_parallel in itertools.product(
                self._values("ep", experts),
                self._values("etp", sorted({1, tp}) if model.has_experts else [None]),
                self._values("sequence_parallel", [tp > 1 and own.seq_length % (tp * cp) == 0]),
            )
        ]
        has_own = any(_sizes_of(grid) == _sizes_of(own) for grid in grids)
        return grids if has_own else [*grids, own]

    def _splits(self) -> list[Layout]:
        most = min(_MOST_PP, self._config.model.num_layers)
        return [
            self._own._replace(pp=pp, vp=vp, **dict(zip(SPLIT_FIELDS, fields, strict=True)))
            for pp in self._values("pp", self._group_sizes(most))
            for vp, fields in self._find_splits(pp)
        ]

    def _micro_batches(self) -> list[int]:
        if self._config.dataset.enable_offline_packing:
            return self._values("micro_batch", [1])
        return self._values("micro_batch", sorted({1, 2, 4, 8, 16, self._own.micro_batch}))

    def _values(self, field: str, choices: Iterable[_T]) -> list[_T]:
        return [getattr(self._own, field)] if KEYS[field] in self._fixed else list(choices)

    def _find_splits(self, pp: int) -> list[tuple[int | None, tuple[Any, ...]]]:
        """Return the splits to try with this PP, each as its VP and its SPLIT_FIELDS."""
        model, own = self._config.model, self._own
        own_fields = tuple(getattr(own, name) for name in SPLIT_FIELDS)
        if any(KEYS[name] in self._fixed for name in SPLIT_FIELDS):
            return [(own.vp, own_fields)] if pp == own.pp else []
        counts: list[int | None] = [None]
        if pp > 1 and model.supports_virtual_stages:
            per_stage = math.ceil(model.num_layers / pp)
            chunks = {per_stage // size for size in _LAYERS_PER_CHUNK}
            counts += sorted(vp for vp in chunks if 1 < vp <= _MOST_VP)
        splits = [
            (vp, tuple(fields[name] for name in SPLIT_FIELDS))
            for vp in self._values("vp", counts)
            for spared in (0, self._spared_layers)
            if (fields := balanced_split(model, pp, vp, spare_last=spared if pp > 1 else 0))
        ]
        if pp == own.pp and KEYS["vp"] not in self._fixed:
            splits.append((own.virtual_stages, own_fields))
        return list(dict.fromkeys(splits))


def gpus_of(layouts: Layouts) -> Value:
    return layouts.grids[0].num_gpus if layouts.num_gpus is None else layouts.num_gpus


def ranks_of(layouts: Layouts) -> Value:
    """Return the GPUs that each layout needs a multiple of."""
    of_grids = np.array([_ranks_of_a_stage(grid) for grid in layouts.grids])
    return of_grids[layouts.grid] * layouts.of_splits("pp")


def smallest_clusters(ranks: Value, gpus_per_node: int) -> Value:
    """Return the fewest GPUs that these ranks fill: part of one node, or whole nodes."""
    return np.where(ranks <= gpus_per_node, ranks, np.lcm(ranks, gpus_per_node))


def batch_steps(layouts: Layouts) -> Value:
    """Return each layout's `batch_step`. It runs any global batch that is a multiple of that."""
    pp = layouts.of_splits("pp")
    dp = gpus_of(layouts) // (layouts.of_grids("tp") * layouts.of_grids("cp") * pp)
    return layouts.micro_batch * dp * np.where(layouts.of_splits("virtual_stages") > 1, pp, 1)


def nearest_batches(wanted: Value, steps: Value) -> Value:
    return np.maximum(1, np.ceil(wanted / steps - 0.5)).astype(int) * steps


def _ranks_of_a_stage(grid: Layout) -> int:
    return math.lcm(grid.tp * grid.cp, grid.ep * grid.expert_tp)


def _sizes_of(grid: Layout) -> tuple[int, ...]:
    return grid.tp, grid.cp, grid.ep, grid.expert_tp


def _loss_in_layers(config: ConfigContainer) -> int:
    """Return the work of the output layer and of multi-token prediction, in ordinary layers."""
    stack = Stack(config)

    def active_parameters(blocks: Iterable[PlacedBlock]) -> int:
        return sum(
            runs * (block.dense_parameters + block.top_k * block.parameters_per_expert)
            for block, runs, _ in blocks
        )

    at_the_back = active_parameters([stack.output, *stack.mtp])
    at_the_front = active_parameters(stack.towers)
    in_layers = active_parameters(stack.placed_blocks()) - at_the_back - at_the_front
    return round(at_the_back / in_layers * config.model.num_layers)
