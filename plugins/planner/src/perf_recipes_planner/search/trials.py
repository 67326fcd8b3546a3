"""What a search has evaluated. They are too many to be objects until one is asked for."""

import bisect
import itertools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from perf_recipes_planner.cost.arrays import Value
from perf_recipes_planner.cost.layouts import Layouts
from perf_recipes_planner.cost.memory import StageMemory
from perf_recipes_planner.cost.model import CostModel
from perf_recipes_planner.search.choices import Choice


class Trial(NamedTuple):
    tokens_per_second_per_gpu: float
    fullest: StageMemory
    has_headroom: bool
    choice: Choice


class Batch(NamedTuple):
    """Layouts that share all but the layout of `choice`, with an entry for each in the arrays."""

    choice: Choice
    model: CostModel
    layouts: Layouts
    speed: Value
    reserved_bytes: Value
    has_headroom: Value


class Trials(Sequence[Trial]):
    def __init__(self, batches: Sequence[Batch] = ()) -> None:
        self.batches = list(batches)
        self._ends = list(itertools.accumulate(batch.layouts.size for batch in batches))

    def __len__(self) -> int:
        return self._ends[-1] if self._ends else 0

    def __getitem__(self, index: Any) -> Any:
        if isinstance(places := range(len(self))[index], range):
            return [self[place] for place in places]
        (batch, row), choice = self._find(places), self.choice(places)
        fullest = max(
            batch.model.cost(choice.layout).stages, key=attrgetter("peak_allocated_bytes")
        )
        return Trial(float(batch.speed[row]), fullest, bool(batch.has_headroom[row]), choice)

    def choice(self, index: int) -> Choice:
        batch, row = self._find(index)
        return batch.choice._replace(layout=batch.layouts.layout(row))

    def column(self, name: str) -> Value:
        """An array of a Batch, over all trials."""
        return np.concatenate([attrgetter(name)(batch) for batch in self.batches] or [[]])

    def _find(self, index: int) -> tuple[Batch, int]:
        batch = self.batches[place := bisect.bisect_right(self._ends, index)]
        return batch, index - self._ends[place] + batch.layouts.size
