"""Whether a run is still learning, at the speed that it had.

Every threshold is set against the curve's own noise, since fine-tuning's loss may double from one
step to the next, and pretraining's hardly moves.
"""

import math
from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate, compress, pairwise
from statistics import fmean, median
from typing import NamedTuple

from perf_recipes_megatron.reporting.curve import Series
from perf_recipes_preflight import Problem

_ZEROS_IN_A_ROW = 10
_LEAST_RISE = 0.3
"""A smaller rise of the loss never counts, however low the loss is."""
_NOISE_POINTS = 100

_DIVERGED_SHARE = 0.25
_DIVERGED_DEVIATIONS = 3
_FEWEST_LASTING_POINTS = 5
_LASTING_STEPS = 50
_FALLING_SHARE = 0.05
_LONGEST_RECOVERY_STRETCHES = 10

_SPIKE_SHARE = 0.15
_SPIKE_DEVIATIONS = 7
_LEVEL_POINTS = 20
_RECOVERED_POINTS = 5
_EARLY_STEPS = 50
"""The loss may jump about while the rate warms up. A benchmark has no other steps."""
_MOST_SPIKES_LISTED = 5

_SLOWED_RATIO = 1.1
_SLOWED_BLOCKS = 3
_FEWEST_SLOWED_POINTS = 5


class Spike(NamedTuple):
    iteration: int
    before: float
    peak: float
    recovered_at: int | None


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


def loss_spikes(losses: Series) -> list[Spike]:
    return list(_spikes(*_without_zeros(losses)))


def _without_zeros(losses: Series) -> tuple[Sequence[int], Sequence[float]]:
    """A batch with nothing to learn has a loss of zero, which says nothing of the model."""
    has_loss = [loss > 0 for loss in losses.values]
    iterations = array("q", compress(losses.iterations, has_loss))
    return iterations, array("d", compress(losses.values, has_loss))


def loss_problems(losses: Series) -> list[Problem]:
    """Return what is wrong with the training loss."""
    if zero := _zero_loss(losses):
        return [zero]
    iterations, values = _without_zeros(losses)
    rise = _lasting_rise(iterations, values)
    spikes = list(_spikes(iterations, values))
    recovered = [spike for spike in spikes if spike.recovered_at]
    problems = [rise] if rise else []
    if spikes and not spikes[-1].recovered_at and not rise:
        problems.append(_still_high(spikes[-1].iteration, spikes[-1].before, values[-1]))
    if recovered:
        problems.append(_recovered(recovered))
    return problems


def _zero_loss(losses: Series) -> Problem | None:
    values = losses.values
    if not values or any(values[-_ZEROS_IN_A_ROW:]):
        return None
    start = max((index + 1 for index, loss in enumerate(values) if loss), default=0)
    return Problem(
        "error",
        "zero-loss",
        f"the loss has been exactly 0 since iteration {losses.iterations[start]}, so the run "
        "learns nothing.",
        "see that the data has tokens to learn: every answer may be masked, or cut off by "
        "model.seq_length",
    )


def _noise(values: Sequence[float]) -> float:
    """Return about one standard deviation. Neither a trend nor a few spikes move it."""
    return median(abs(after - before) for before, after in pairwise(values))


def _block_medians(values: Sequence[float], size: int) -> list[float]:
    """Return the medians of whole blocks, of which the last ends with the last value."""
    return [median(values[i : i + size]) for i in range(len(values) % size, len(values), size)]


def _start_of_rise(values: Sequence[float], level: float) -> int:
    """Return the index from which the values are mostly above `level`."""
    balances = list(accumulate(1 if value > level else -1 for value in reversed(values)))
    return len(values) - 1 - balances.index(max(balances))


def _lasting_rise(iterations: Sequence[int], losses: Sequence[float]) -> Problem | None:
    """Find a last stretch far above the best one. Unless it is coming down, that is divergence."""
    if len(losses) < 3 * _FEWEST_LASTING_POINTS:
        return None
    log_interval = iterations[-1] - iterations[-2]
    longest = max(_LASTING_STEPS // log_interval, 2 * _FEWEST_LASTING_POINTS)
    size = min(max(len(losses) // 10, _FEWEST_LASTING_POINTS), longest)
    *earlier, now = _block_medians(losses, size)
    best = min(earlier)
    best_end = len(losses) - size * (len(earlier) - earlier.index(best))
    noise = _noise(losses[max(0, best_end - _NOISE_POINTS) : max(best_end, _LEVEL_POINTS)])
    margin = max(_LEAST_RISE, _DIVERGED_SHARE * best, _DIVERGED_DEVIATIONS * noise)
    last = losses[-size:]
    if now < best + margin or sorted(last)[size // 10] < best + margin / 2:
        return None
    start = best_end + _start_of_rise(losses[best_end:], (best + now) / 2)
    while start > best_end and losses[start - 1] > best + margin / 2:
        start -= 1
    if _is_coming_down(losses[min(start, len(losses) - size) :], size, rise=now - best):
        return _still_high(iterations[start], best, losses[-1])
    return Problem(
        "error",
        "diverged",
        f"the loss has diverged: it rose from {best:.3g} to {now:.3g}, and has been high since "
        f"iteration {iterations[start]}.",
        f"go back to a checkpoint from before iteration {iterations[start]}, while it is still "
        "kept; then look at the data of those steps, or lower optimizer.lr",
    )


def _is_coming_down(high_losses: Sequence[float], size: int, *, rise: float) -> bool:
    """Whether a recent rise is falling, within its last `size` points, by more than chance."""
    if len(high_losses) >= _LONGEST_RECOVERY_STRETCHES * size:
        return False
    last, half = high_losses[-size:], size // 2
    chance = 4 * _noise(high_losses) / math.sqrt(half)
    share = max(_FALLING_SHARE, 1 / size)  # The noise of a few points may be measured too low.
    top = min(median(last[:half]), median(high_losses))
    return top - fmean(last[half:]) > max(share * rise, chance)


def _spikes(iterations: Sequence[int], losses: Sequence[float]) -> Iterator[Spike]:
    """Yield the jumps far above the steps before them. The last may not have recovered."""
    start = _LEVEL_POINTS
    while start < len(losses):
        end = min(start + _LEVEL_POINTS, len(losses))
        level = median(losses[start - _LEVEL_POINTS : start])
        limit = level + max(_LEAST_RISE, _SPIKE_SHARE * level)
        if max(losses[start:end]) > limit:
            before = losses[max(0, start - _NOISE_POINTS) : start]
            limit = max(limit, _limit_of_noise(before, level))
        high = (i for i in range(start, end) if losses[i] > limit and iterations[i] > _EARLY_STEPS)
        if (first := next(high, None)) is not None:
            back = _recovery(losses, first, (level + limit) / 2)
            recovered_at = None if back is None else iterations[back]
            yield Spike(iterations[first], level, max(losses[first:back]), recovered_at)
            end = back or len(losses)
        start = end


def _limit_of_noise(losses: Sequence[float], level: float) -> float:
    """Return the highest loss that noise explains, whether it adds to the loss or multiplies it."""
    # The noise of a few points is less well known.
    deviations = _SPIKE_DEVIATIONS * (_NOISE_POINTS / len(losses)) ** 0.25
    log_factor = deviations * _noise([math.log(loss) for loss in losses])
    return max(level + deviations * _noise(losses), level * math.exp(min(log_factor, 100)))


def _recovery(losses: Sequence[float], start: int, level: float) -> int | None:
    """Return the first index after `start` from which the loss is back below `level`."""
    for index in range(start + 1, len(losses)):
        if losses[index] <= level and median(losses[index : index + _RECOVERED_POINTS]) <= level:
            return index
    return None


def _still_high(iteration: int, before: float, now: float) -> Problem:
    return Problem(
        "warning",
        "loss-high",
        f"the loss rose from {before:.3g} at iteration {iteration}, and is still at {now:.3g}.",
        f"keep a checkpoint from before iteration {iteration} until it has recovered",
    )


def _recovered(spikes: list[Spike]) -> Problem:
    highest = sorted(spikes, key=lambda spike: -spike.peak / spike.before)[:_MOST_SPIKES_LISTED]
    listed = ", ".join(
        f"{spike.iteration} (from {spike.before:.3g} to {spike.peak:.3g}, back by "
        f"{spike.recovered_at})"
        for spike in sorted(highest)
    )
    times = "once" if len(spikes) == 1 else f"{len(spikes)} times"
    which = "the highest at" if len(spikes) > len(highest) else "at"
    message = f"the loss spiked {times} and recovered, {which} iteration {listed}."
    return Problem("warning", "loss-spike", message)


def slowdown(sample_seconds: Series, log_interval: int = 1) -> Slowdown | None:
    """Return the slowdown, if the last steps are all slower than the run used to be."""
    times = sample_seconds.values
    # A logged time is the mean of `log_interval` steps, so a block needs fewer of those.
    block_steps = min(max(len(times) * log_interval // 50, 10), 50)
    size = math.ceil(block_steps / log_interval)
    slow_points = size * max(_SLOWED_BLOCKS, math.ceil(_FEWEST_SLOWED_POINTS / size))
    if len(times) < 2 * slow_points:
        return None
    last_blocks = _block_medians(times[-slow_points:], size)
    now = median(last_blocks)
    start = _start_of_rise(times, now / math.sqrt(_SLOWED_RATIO))
    if start < slow_points:
        return None
    before = median(times[:start])
    # Blocks differ by chance, and more so where single steps do.
    chance = 3 * _noise(times[:start]) / math.sqrt(size)
    if now < _SLOWED_RATIO * before or min(last_blocks) < before + max(chance, (now - before) / 2):
        return None
    start = _start_of_rise(times, (before + now) / 2)
    return Slowdown(sample_seconds.iterations[start], median(times[start:]) / before)
