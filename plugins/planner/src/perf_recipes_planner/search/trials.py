"""What a search has evaluated. They are too many to be objects until one is asked for."""

import bisect
import itertools
from collections.abc import Iterable, Sequence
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


class TrialGroup(NamedTuple):
    """Trials that differ only in their layout. The arrays have an entry for each."""

    choice: Choice
    model: CostModel
    layouts: Layouts
    rows: Value
    """Their places among the layouts that were searched."""
    speed: Value
    reserved_bytes: Value
    has_headroom: Value


class Trials(Sequence[Trial]):
    def __init__(self, groups: Iterable[TrialGroup] = ()) -> None:
        self.groups = list(groups)
        self._ends = list(itertools.accumulate(group.layouts.size for group in self.groups))

    def __len__(self) -> int:
        return self._ends[-1] if self._ends else 0

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]  # This resolves slices and negative numbers.
        if isinstance(place, range):
            return [self[each] for each in place]
        group, row = self._find(place)
        choice = self.choice(place)
        stages = group.model.cost(choice.layout).stages
        fullest = max(stages, key=attrgetter("peak_allocated_bytes"))
        return Trial(float(group.speed[row]), fullest, bool(group.has_headroom[row]), choice)

    def choice(self, index: int) -> Choice:
        group, row = self._find(index)
        return group.choice._replace(layout=group.layouts.layout(row))

    def speed(self, index: int) -> float:
        group, row = self._find(index)
        return float(group.speed[row])

    def column(self, name: str) -> Value:
        """Return one of TrialGroup's arrays for all trials. The name can be dotted."""
        return np.concatenate([attrgetter(name)(group) for group in self.groups] or [[]])

    def _find(self, index: int) -> tuple[TrialGroup, int]:
        number = bisect.bisect_right(self._ends, index)
        group = self.groups[number]
        start = self._ends[number] - group.layouts.size
        return group, index - start
