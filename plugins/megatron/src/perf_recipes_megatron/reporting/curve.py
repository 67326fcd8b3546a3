"""A figure such as the loss over a whole run, in bounded memory."""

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

    def extend(self, iterations: list[int], values: list[float]) -> None:
        self.iterations.fromlist(iterations)
        self.values.fromlist(values)
        if len(self.values) > _MOST_POINTS:
            self._thin()

    def drop(self, iterations: range) -> None:
        start, stop = (bisect_left(self.iterations, i) for i in (iterations.start, iterations.stop))
        del self.iterations[start:stop], self.values[start:stop]

    def since(self, iteration: int) -> "array[float]":
        return self.values[bisect_left(self.iterations, iteration) :]

    def drop_from(self, iteration: int) -> None:
        """Forget the steps that a restart runs again."""
        start = bisect_left(self.iterations, iteration)
        del self.iterations[start:], self.values[start:]

    def _thin(self) -> None:
        older = len(self.values) - _RECENT_POINTS
        stride = self.iterations[older] // _OLDER_POINTS + 1
        strides = [iteration // stride for iteration in self.iterations[:older]]
        kept = dict(zip(strides, range(older), strict=True)).values()
        self.iterations[:older] = array("q", [self.iterations[index] for index in kept])
        self.values[:older] = array("d", [self.values[index] for index in kept])


@attrs.frozen(repr=False)
class Curves:
    """The series of a whole run, without the steps that a restart ran again."""

    losses: Series = attrs.Factory(Series)
    validation_losses: Series = attrs.Factory(Series)
    step_seconds: Series = attrs.Factory(Series)
    """Without each attempt's first step, whose time includes compiling."""
    gradient_norms: Series = attrs.Factory(Series)
    learning_rates: Series = attrs.Factory(Series)

    def drop_from(self, iteration: int) -> None:
        for series in attrs.astuple(self, recurse=False):
            series.drop_from(iteration)
