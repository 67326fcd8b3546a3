"""Many layouts as arrays, each a combination of a grid, a split and a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from perf_recipes_planner.cost.arrays import Value
from perf_recipes_preflight import SPLIT_FIELDS, Layout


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
    num_gpus: Value = None
    """Each layout's GPUs, where they differ. The grids' own then only decide the NVLink segment."""

    @classmethod
    def of(cls, layout: Layout) -> "Layouts":
        return cls(
            grids=[layout],
            splits=[layout],
            grid=np.array([0]),
            split=np.array([0]),
            micro_batch=np.array([layout.micro_batch]),
            global_batch=np.array([layout.global_batch]),
        )

    @property
    def size(self) -> int:
        return len(self.grid)

    def only(self, rows: Value) -> "Layouts":
        return self._replace(
            grid=self.grid[rows],
            split=self.split[rows],
            micro_batch=self.micro_batch[rows],
            global_batch=self.global_batch[rows],
            num_gpus=None if self.num_gpus is None else self.num_gpus[rows],
        )

    def of_grids(self, name: str) -> Value:
        """Return each layout's value of an attribute that its grid decides."""
        return np.array([getattr(grid, name) for grid in self.grids])[self.grid]

    def of_splits(self, name: str) -> Value:
        """Return each layout's value of an attribute that its split decides. None counts as 1."""
        return np.array([getattr(split, name) or 1 for split in self.splits])[self.split]

    def layout(self, row: int) -> Layout:
        split = self.splits[int(self.split[row])]
        grid = self.grids[int(self.grid[row])]
        return grid._replace(
            num_gpus=grid.num_gpus if self.num_gpus is None else int(self.num_gpus[row]),
            micro_batch=int(self.micro_batch[row]),
            global_batch=int(self.global_batch[row]),
            **{name: getattr(split, name) for name in ("pp", "vp", *SPLIT_FIELDS)},
        )
