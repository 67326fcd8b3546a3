"""Layouts on many numbers of GPUs at once.

A shape is a layout without its number of GPUs and its global batch.
"""

from typing import NamedTuple

import numpy as np

from perf_recipes_planner.cost.arrays import Value
from perf_recipes_planner.cost.layouts import Layouts
from perf_recipes_planner.planning import Planner
from perf_recipes_planner.search.space import batch_steps, nearest_batches, ranks_of


class Placed(NamedTuple):
    """Shapes on clusters. The entries of one shape are together, and its smallest size is first."""

    shape: Value
    layouts: Layouts
    least_speed: Value
    """The tokens/s a GPU that each must exceed."""

    @classmethod
    def of(cls, planner: Planner, shapes: Layouts, rows: Value, low: int, high: int) -> "Placed":
        """Return these rows of `shapes` on every size from `low` to `high` that can run them.

        Those sizes are all parts of one node, or all whole nodes.
        """
        unit, node = ranks_of(shapes.only(rows)), planner.base.cluster.gpus_per_node
        unit = unit if high <= node else np.lcm(unit, node)
        first = (low - 1) // unit + 1
        counts = np.maximum(0, high // unit - first + 1)
        owner = np.repeat(np.arange(len(rows)), counts)
        number = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        gpus = (first[owner] + number) * unit[owner]
        layouts = shapes.only(rows[owner])._replace(num_gpus=gpus)
        wanted = planner.wanted_batch(gpus)
        batches = nearest_batches(wanted, batch_steps(layouts))
        placed = cls(rows[owner], layouts._replace(global_batch=batches), np.zeros(len(gpus)))
        return placed if planner.batch is None else placed.only(batches == wanted)

    def only(self, entries: Value) -> "Placed":
        return Placed(self.shape[entries], self.layouts.only(entries), self.least_speed[entries])

    def by_shape(self) -> tuple[Value, Value]:
        """Return each shape's first entry, and for each entry the number of its shape."""
        is_first = np.diff(self.shape, prepend=-1) != 0
        return np.flatnonzero(is_first), np.cumsum(is_first) - 1

    def at_extremes(self, *, gpus: np.ufunc, micro_batches: np.ufunc) -> Layouts:
        """Return each shape once, with the most or the fewest of its GPUs and micro-batches."""
        layouts, (starts, _) = self.layouts, self.by_shape()
        multiples = micro_batches.reduceat(layouts.global_batch // batch_steps(layouts), starts)
        shapes = layouts.only(starts)._replace(num_gpus=gpus.reduceat(layouts.num_gpus, starts))
        return shapes._replace(global_batch=batch_steps(shapes) * multiples)

    def in_segments(self) -> "Placed":
        """Return them with the part of an NVLink domain that their sizes really give them."""
        layouts = self.layouts
        pairs = list(zip(layouts.grid.tolist(), layouts.num_gpus.tolist(), strict=True))
        places = {pair: place for place, pair in enumerate(dict.fromkeys(pairs))}
        grids = [layouts.grids[grid]._replace(num_gpus=gpus) for grid, gpus in places]
        grid = np.array([places[pair] for pair in pairs], dtype=int)
        return self._replace(layouts=layouts._replace(grids=grids, grid=grid))
