"""The loss and the step time over a whole run, in bounded memory."""

from array import array
from bisect import bisect_left

import attrs

_MOST_POINTS = 100_000
_RECENT_POINTS = 50_000
_OLDER_POINTS = 20_000


@attrs.define
class Series:
    """One value for each logged step. Of a very long run, the older steps are thinned evenly."""

    iterations: "array[int]" = attrs.Factory(lambda: array("q"))
    values: "array[float]" = attrs.Factory(lambda: array("d"))

    def add(self, iteration: int, value: float) -> None:
        self.iterations.append(iteration)
        self.values.append(value)
        if len(self.values) > _MOST_POINTS:
            self._thin()

    def drop_from(self, iteration: int) -> None:
        """Forget the steps that a restart runs again."""
        start = bisect_left(self.iterations, iteration)
        del self.iterations[start:], self.values[start:]

    def _thin(self) -> None:
        older = len(self.values) - _RECENT_POINTS
        stride = self.iterations[older] // _OLDER_POINTS + 1
        one_in_each_stride = {self.iterations[index] // stride: index for index in range(older)}
        kept = one_in_each_stride.values()
        self.iterations[:older] = array("q", [self.iterations[index] for index in kept])
        self.values[:older] = array("d", [self.values[index] for index in kept])
