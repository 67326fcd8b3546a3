"""Many layouts as arrays, each a combination of a grid, a split and a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from perf_recipes_planner.cost.arrays import Value
from perf_recipes_preflight import Layout

_SPLIT_FIELDS = ("pp", "vp", *Layout._fields[Layout._fields.index("first_layers") :])


class Layouts(NamedTuple):
    grids: Sequence[Layout]
    """These give the GPUs, the sequence, TP, CP, EP and ETP."""
    splits: Sequence[Layout]
    """These give PP, VP and where the layers go."""
    grid: Value
    """For each layout, its place in `grids`."""
    split: Value
    micro_batch: Value
    global_batch: Value

    @classmethod
    def of(cls, layout: Layout) -> "Layouts":
        sizes = (0, 0, layout.micro_batch, layout.global_batch)
        return cls([layout], [layout], *(np.array([size]) for size in sizes))

    @property
    def size(self) -> int:
        return len(self.grid)

    def only(self, rows: Value) -> "Layouts":
        return Layouts(self.grids, self.splits, *(column[rows] for column in self[2:]))

    def of_grids(self, name: str) -> Value:
        """An attribute of each layout that its grid decides."""
        return np.array([getattr(grid, name) for grid in self.grids])[self.grid]

    def of_splits(self, name: str) -> Value:
        return np.array([getattr(split, name) or 1 for split in self.splits])[self.split]

    def layout(self, row: int) -> Layout:
        split = self.splits[int(self.split[row])]
        return self.grids[int(self.grid[row])]._replace(
            micro_batch=int(self.micro_batch[row]),
            global_batch=int(self.global_batch[row]),
            **{name: getattr(split, name) for name in _SPLIT_FIELDS},
        )
