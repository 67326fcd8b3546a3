"""Ruling out numbers of GPUs without making a plan for each.

Most shapes and sizes are ruled out by bounds, which rest on these properties of the cost model:

- A shape is no faster than without recompute, bubble, optimizer step and DP traffic.
- With fewer replicas or more micro-batches, a shape needs no less memory. Its step takes no less
  time either, apart from its DP traffic.
- No layout is faster than when its NVLink domain is whole.

Each shape that is left is estimated on each size that is left.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from perf_recipes_planner.cost.arrays import Value
from perf_recipes_planner.cost.layouts import Layouts
from perf_recipes_planner.planning import Planner
from perf_recipes_planner.search.evaluating import Scope
from perf_recipes_planner.search.placing import Placed
from perf_recipes_planner.search.screening import screened
from perf_recipes_planner.search.space import (
    LARGEST_CLUSTER,
    Space,
    batch_steps,
    ranks_of,
    smallest_clusters,
)

_RANGE_FACTOR = 1.5
"""Sizes are bounded together, up to this many times the smallest."""
_LAYOUTS_AT_ONCE = 5_000
_ENDLESS_MICRO_BATCHES = 4096


class Deadline(NamedTuple):
    least_rate: float
    """The tokens a second that would only just do, if the run did nothing but train."""
    least_speed: Callable[[Value, Value], Value]
    """Takes GPUs and global batches. Returns the tokens/s a GPU below which the run is late."""
    allows: Callable[[Layouts, bool], Value] | None
    """The layouts that count, as in a Scope."""


class Sizes:
    """The numbers of GPUs that a plan might succeed on. Any other is sure to fail."""

    def __init__(self, planner: Planner, deadline: Deadline | None = None) -> None:
        self._planner, self._search, self._deadline = planner, planner.search, deadline
        self._config = planner.base
        self._node = self._config.cluster.gpus_per_node
        self._shapes = Space(self._config, planner.fixed, any_size=True).shapes()
        self._scope = Scope(allows=deadline.allows if deadline else None)

    def possible(self) -> Iterator[int]:
        """Yield them in rising order."""
        if not self._shapes.size:
            return
        for low, high in self._ranges():
            placed = self._placed(self._shapes_to_try(high), low, high)
            if self._deadline and placed.layouts.size:
                placed = self._under_the_ceilings(placed, self._deadline, low, high)
            if placed.layouts.size:
                yield from self._succeeding(self._bounded(placed))

    def possible_between(self, low: int, high: int) -> Iterator[int]:
        """The same for a few sizes. The bounds would cost more than they save."""
        yield from range(low, min(high, self._node) + 1)
        low = max(low, self._node + 1)
        if self._deadline and self._shapes.size and low <= high:
            placed = self._placed(np.arange(self._shapes.size), low, high)
            least = self._deadline.least_speed(placed.layouts.num_gpus, placed.layouts.global_batch)
            yield from self._succeeding(placed._replace(least_speed=least))

    def round_sizes(self) -> list[int]:
        """Return the doublings of the smallest size that any layout has, the largest first.

        A batch that is kept adds those that share its odd factors, as 6,144 does with 1,536.
        """
        sizes = self._smallest.tolist() if self._shapes.size else []
        size, batch = min(sizes, default=1), self._planner.batch or 1
        odd_factors = batch // math.gcd(batch, LARGEST_CLUSTER)
        starts = np.array([[size], [math.lcm(size, odd_factors)]])
        doubled = smallest_clusters(starts << np.arange(LARGEST_CLUSTER.bit_length()), self._node)
        return sorted({size, *doubled[doubled <= LARGEST_CLUSTER].tolist()}, reverse=True)

    def _ranges(self) -> Iterator[tuple[int, int]]:
        """None crosses the size of a node, or of an NVLink domain, where the network changes."""
        edges = {self._node, self._config.cluster.nvlink_domain, LARGEST_CLUSTER}
        low = 1
        while low <= LARGEST_CLUSTER:
            widest = max(int(low * _RANGE_FACTOR), low + 2 * self._node)
            high = min(edge for edge in (widest, *edges) if edge >= low)
            yield low, high
            low = high + 1

    @functools.cached_property
    def _smallest(self) -> Value:
        return smallest_clusters(ranks_of(self._shapes), self._node)

    def _shapes_to_try(self, most_gpus: int) -> Value:
        if self._deadline is None:  # Where any micro-batch fits, the smallest does.
            return np.flatnonzero(self._shapes.micro_batch == self._shapes.micro_batch.min())
        return np.flatnonzero(self._ceilings * most_gpus >= self._deadline.least_rate)

    @functools.cached_property
    def _ceilings(self) -> Value:
        """For each shape, the tokens/s a GPU that it exceeds on no cluster."""
        shapes = self._shapes._replace(num_gpus=self._smallest)
        shapes = shapes._replace(global_batch=batch_steps(shapes) * _ENDLESS_MICRO_BATCHES)
        scope = self._scope._replace(savers=slice(1), leaves_out=("dp", "bubble", "optimizer"))
        ceilings = np.zeros(shapes.size)
        for group in self._search.groups(shapes, scope):
            ceilings[group.rows] = np.maximum(ceilings[group.rows], group.speed)
        # A shape that a rule has refused may still pass with another size or saver.
        is_allowed = np.zeros(shapes.size, bool)
        for fsdp in self._search.fsdp_choices():
            is_tried = self._search.goes_with(shapes, fsdp)
            is_allowed |= is_tried & (scope.allows(shapes, fsdp) if scope.allows else True)
        return np.where(is_allowed & (ceilings == 0), ceilings.max() or np.inf, ceilings)

    def _placed(self, shapes: Value, low: int, high: int) -> Placed:
        """Return these shapes on every size in the range that can run them."""
        return Placed.of(self._planner, self._shapes, shapes, low, high)

    def _under_the_ceilings(
        self, placed: Placed, deadline: Deadline, low: int, high: int
    ) -> Placed:
        if self._planner.batch is None:
            placed = placed.only(self._may_have_the_batch(placed.layouts, low, high))
        gpus, batches = placed.layouts.num_gpus, placed.layouts.global_batch
        _, examples, case = np.unique(
            batches * (high + 1) + gpus, return_index=True, return_inverse=True
        )
        least = deadline.least_speed(gpus[examples], batches[examples])[case]
        return placed._replace(least_speed=least).only(self._ceilings[placed.shape] > least)

    def _may_have_the_batch(self, layouts: Layouts, low: int, high: int) -> Value:
        """A plan takes the nearest batch that fits, so a layout that fits rules out all others."""
        shapes = self._shapes
        samples = shapes.micro_batch * np.where(shapes.of_splits("virtual_stages") > 1, 2, 1)
        sure = self._placed(np.flatnonzero(samples == samples.min()), low, high)
        nearest = np.full(high + 1, np.inf)
        if sure.layouts.size:
            _, number = sure.by_shape()
            hardest = sure.at_extremes(gpus=np.minimum, micro_batches=np.maximum)
            fits = np.zeros(hardest.size, bool)
            most_frugal = Scope(savers=slice(-1, None), switches=slice(1))
            for group in self._search.groups(hardest, most_frugal):
                fits[group.rows] |= group.has_headroom
            fitting = sure.layouts.only(fits[number])
            np.minimum.at(nearest, fitting.num_gpus, self._batch_distance(fitting))
        return self._batch_distance(layouts) <= nearest[layouts.num_gpus]

    def _batch_distance(self, layouts: Layouts) -> Value:
        return np.abs(layouts.global_batch - self._planner.wanted_batch(layouts.num_gpus))

    def _bounded(self, placed: Placed) -> Placed:
        """Leave out what fails even with a shape's most replicas and fewest micro-batches."""
        if self._config.model.tensor_parallel_num_weight_shards:
            return placed  # Whether weights can be sharded comes and goes with the size.
        starts, number = placed.by_shape()
        if len(starts) * 2 > placed.layouts.size:
            return placed  # The bound would be nearly as much work as it saves.
        easiest = placed.at_extremes(gpus=np.maximum, micro_batches=np.minimum)
        # Speeds differ with the size, so steps a second are compared.
        least_steps = placed.least_speed * _steps_per_speed(placed.layouts)
        least_speeds = np.minimum.reduceat(least_steps, starts) / _steps_per_speed(easiest)
        # In a pipeline, FSDP's traffic also lengthens the bubble.
        leaves_out = ("dp", "bubble") if self._search.fsdp_choices() == [True] else ("dp",)
        speeds = self._best_speeds(easiest, least_speeds, leaves_out)
        return placed.only((speeds * _steps_per_speed(easiest))[number] > least_steps)

    def _succeeding(self, placed: Placed) -> Iterator[int]:
        """Yield the sizes on which one of the layouts succeeds, estimating a few sizes at once."""
        while placed.layouts.size:
            gpus = placed.layouts.num_gpus
            is_next = gpus <= np.sort(gpus)[:_LAYOUTS_AT_ONCE][-1]
            (fast, speeds), placed = self._fast_enough(placed.only(is_next)), placed.only(~is_next)
            if self._config.cluster.hardware.has_multi_node_nvlink and self._deadline:
                fast, speeds = self._fast_enough(fast.in_segments())
            if self._deadline and fast.layouts.size:
                yield from screened(self._planner, self._shapes, fast, speeds)
            else:
                yield from np.unique(fast.layouts.num_gpus).tolist()

    def _fast_enough(self, placed: Placed) -> tuple[Placed, Value]:
        """Return the layouts that fit and are in time, and their speeds."""
        speeds = self._best_speeds(placed.layouts, placed.least_speed)
        succeeds = speeds > placed.least_speed
        return placed.only(succeeds), speeds[succeeds]

    def _best_speeds(
        self, layouts: Layouts, least_speeds: Value, leaves_out: tuple[str, ...] = ()
    ) -> Value:
        """Return each layout's best speed that fits. It is 0 if none does, or may be if too low."""
        scope = self._scope._replace(least_speeds=least_speeds, leaves_out=leaves_out)
        best = np.zeros(layouts.size)
        for group in self._search.groups(layouts, scope):
            best[group.rows] = np.maximum(best[group.rows], group.speed * group.has_headroom)
        return best


def _steps_per_speed(layouts: Layouts) -> Value:
    """Return the factor from tokens/s a GPU to steps a second, without the sequence's length."""
    return layouts.num_gpus / layouts.global_batch
