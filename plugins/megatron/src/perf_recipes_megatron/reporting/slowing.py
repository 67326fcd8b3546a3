"""Whether a run still has the speed that it had."""

import math
from statistics import median
from typing import NamedTuple

from perf_recipes_megatron.reporting.curve import Series
from perf_recipes_megatron.reporting.trends import block_medians, noise_of, start_of_rise
from perf_recipes_preflight import Problem

_SLOWED_RATIO = 1.1
_SLOWED_BLOCKS = 3
_FEWEST_SLOWED_POINTS = 5


class Slowdown(NamedTuple):
    iteration: int
    """The first slow step."""
    ratio: float

    @property
    def problem(self) -> Problem:
        return Problem(
            "warning",
            "slowed",
            f"the run has slowed: since iteration {self.iteration}, its steps take "
            f"{self.ratio - 1:.0%} longer than before.",
            "look for a hot or faulty GPU, a degraded link or busy storage; if the job restarted "
            "there, at its new nodes",
        )


def slowdown(sample_seconds: Series, log_interval: int = 1) -> Slowdown | None:
    """Return the slowdown, if the last steps are all slower than the run used to be."""
    times = sample_seconds.values
    # A logged time is the mean of `log_interval` steps, so a block needs fewer of those.
    block_steps = min(max(len(times) * log_interval // 50, 10), 50)
    size = math.ceil(block_steps / log_interval)
    slow_points = size * max(_SLOWED_BLOCKS, math.ceil(_FEWEST_SLOWED_POINTS / size))
    if len(times) < 2 * slow_points:
        return None
    last_blocks = block_medians(times[-slow_points:], size)
    now = median(last_blocks)
    start = start_of_rise(times, now / math.sqrt(_SLOWED_RATIO))
    if start < slow_points:
        return None
    before = median(times[:start])
    # Blocks differ by chance, and more so where single steps do.
    chance = 3 * noise_of(times[:start]) / math.sqrt(size)
    if now < _SLOWED_RATIO * before or min(last_blocks) < before + max(chance, (now - before) / 2):
        return None
    start = start_of_rise(times, (before + now) / 2)
    return Slowdown(sample_seconds.iterations[start], median(times[start:]) / before)
