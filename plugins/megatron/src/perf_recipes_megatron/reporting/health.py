"""Whether a run is still learning.

Every threshold is set against the curve's own noise, since fine-tuning's loss may double from one
step to the next, and pretraining's hardly moves.
"""

import math
from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, compress, pairwise
from statistics import fmean, median
from typing import NamedTuple

from perf_recipes_megatron.reporting.curve import Series
from perf_recipes_megatron.reporting.trends import block_medians, noise_of, start_of_rise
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

_LONG_STEPS = 500
_FEWEST_LONG_POINTS = 20
_LONG_DEVIATIONS = 5
_LONG_ERROR_RISE, _LONG_ERROR_SHARE = 0.25, 0.1
_LONG_WARNING_RISE, _LONG_WARNING_SHARE = 0.12, 0.05

_COLLAPSE_POINTS = 10
_STEADY_BLOCKS = 5
_COLLAPSE_SHARE = 0.8
"""Fine-tuning's loss may halve when an epoch ends."""

_FEWEST_VALIDATIONS = 4
_VALIDATION_RISE, _VALIDATION_SHARE = 0.1, 0.15

_SPIKE_SHARE = 0.15
_SPIKE_DEVIATIONS = 7
_LEVEL_POINTS = 20
_RECOVERED_POINTS = 5
_EARLY_STEPS = 50
"""The loss may jump about while the rate warms up. A benchmark has no other steps."""
_MOST_SPIKES_LISTED = 5


GoBack = Callable[[int], str]
"""Says how to go on from a checkpoint before the given iteration."""


class Rise(NamedTuple):
    iteration: int
    before: float
    now: float
    is_divergence: bool


class Spike(NamedTuple):
    iteration: int
    before: float
    peak: float
    recovered_at: int | None


def loss_spikes(losses: Series) -> list[Spike]:
    return list(_spikes(*_without_zeros(losses)))


def _without_zeros(losses: Series) -> tuple[Sequence[int], Sequence[float]]:
    """A batch with nothing to learn has a loss of zero, which says nothing of the model."""
    has_loss = [loss > 0 for loss in losses.values]
    iterations = array("q", compress(losses.iterations, has_loss))
    return iterations, array("d", compress(losses.values, has_loss))


def _any_checkpoint(iteration: int) -> str:
    return f"that takes a checkpoint from before iteration {iteration}"


def loss_problems(
    losses: Series, go_back: GoBack = _any_checkpoint, *, is_pretraining: bool = True
) -> list[Problem]:
    """Return what is wrong with the training loss."""
    if zero := _zero_loss(losses):
        return [zero]
    iterations, values = _without_zeros(losses)
    rises = filter(None, (_long_rise(iterations, values), _steep_rise(iterations, values)))
    rise = max(rises, key=lambda rise: rise.is_divergence, default=None)
    spikes = list(_spikes(iterations, values))
    recovered = [spike for spike in spikes if spike.recovered_at]
    if spikes and not spikes[-1].recovered_at and not rise:
        rise = Rise(spikes[-1].iteration, spikes[-1].before, values[-1], is_divergence=False)
    problems = [_risen(rise, go_back)] if rise else []
    if collapse := _collapse(iterations, values, go_back, is_pretraining=is_pretraining):
        problems.append(collapse)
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
        "model.seq_length. With other data or another length, start a new run",
    )


def _long_rise(iterations: Sequence[int], losses: Sequence[float]) -> Rise | None:
    """Find a rise that may be small or slow, but has lasted for hundreds of steps."""
    if len(losses) < 2 * _FEWEST_LONG_POINTS:
        return None
    size = max(_LONG_STEPS // (iterations[-1] - iterations[-2]), _FEWEST_LONG_POINTS)
    if len(losses) < 2 * size:
        return None
    levels = block_medians(losses, size)
    best_block = levels.index(min(levels[:-1]))
    best_start = len(losses) - size * (len(levels) - best_block)
    best, now = levels[best_block], median(losses[-max(size // 10, _FEWEST_LASTING_POINTS) :])
    noise = noise_of(losses[best_start : best_start + size])
    rise = min(now, levels[-1]) - best
    margin = max(_LONG_WARNING_RISE, _LONG_WARNING_SHARE * best, _LONG_DEVIATIONS * noise)
    if rise < margin or sorted(losses[-size:])[size // 10] < best + margin / 2:
        return None
    start = best_start + start_of_rise(losses[best_start:], best + 2 * noise)
    top = max(block_medians(losses[start:], _FEWEST_LONG_POINTS), default=now)
    is_recovering = now - best < (top - best) / 2
    is_large = rise >= max(_LONG_ERROR_RISE, _LONG_ERROR_SHARE * best)
    return Rise(iterations[start], best, now, is_divergence=is_large and not is_recovering)


def _steep_rise(iterations: Sequence[int], losses: Sequence[float]) -> Rise | None:
    """Find a last stretch far above the best one. Unless it is coming down, that is divergence."""
    if len(losses) < 3 * _FEWEST_LASTING_POINTS:
        return None
    log_interval = iterations[-1] - iterations[-2]
    longest = max(_LASTING_STEPS // log_interval, 2 * _FEWEST_LASTING_POINTS)
    size = min(max(len(losses) // 10, _FEWEST_LASTING_POINTS), longest)
    *earlier, now = block_medians(losses, size)
    best = min(earlier)
    best_end = len(losses) - size * (len(earlier) - earlier.index(best))
    noise = noise_of(losses[max(0, best_end - _NOISE_POINTS) : max(best_end, _LEVEL_POINTS)])
    margin = max(_LEAST_RISE, _DIVERGED_SHARE * best, _DIVERGED_DEVIATIONS * noise)
    last = losses[-size:]
    if now < best + margin or sorted(last)[size // 10] < best + margin / 2:
        return None
    start = best_end + start_of_rise(losses[best_end:], (best + now) / 2)
    while start > best_end and losses[start - 1] > best + margin / 2:
        start -= 1
    if _is_coming_down(losses[min(start, len(losses) - size) :], size, rise=now - best):
        return Rise(iterations[start], best, losses[-1], is_divergence=False)
    return Rise(iterations[start], best, now, is_divergence=True)


def _is_coming_down(high_losses: Sequence[float], size: int, *, rise: float) -> bool:
    """Whether a recent rise is falling, within its last `size` points, by more than chance."""
    if len(high_losses) >= _LONGEST_RECOVERY_STRETCHES * size:
        return False
    last, half = high_losses[-size:], size // 2
    chance = 4 * noise_of(high_losses) / math.sqrt(half)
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
    log_factor = deviations * noise_of([math.log(loss) for loss in losses])
    return max(level + deviations * noise_of(losses), level * math.exp(min(log_factor, 100)))


def _recovery(losses: Sequence[float], start: int, level: float) -> int | None:
    """Return the first index after `start` from which the loss is back below `level`."""
    for index in range(start + 1, len(losses)):
        if losses[index] <= level and median(losses[index : index + _RECOVERED_POINTS]) <= level:
            return index
    return None


def _risen(rise: Rise, go_back: GoBack) -> Problem:
    iteration, before, now, is_divergence = rise
    if is_divergence:
        return Problem(
            "error",
            "diverged",
            f"the loss has diverged: it rose from {before:.3g} to {now:.3g}, and has been high "
            f"since iteration {iteration}.",
            "look at the data of those steps, then go back, perhaps with a lower optimizer.lr= "
            f"(Bridge 0.6 takes a new stage for that); {go_back(iteration)}",
        )
    return Problem(
        "warning",
        "loss-high",
        f"the loss rose from {before:.3g} at iteration {iteration}, and is still at {now:.3g}.",
        f"be ready to go back if it does not recover; {go_back(iteration)}",
    )


def _collapse(
    iterations: Sequence[int], losses: Sequence[float], go_back: GoBack, *, is_pretraining: bool
) -> Problem | None:
    """Find the first sudden fall of a steady loss, to far below any level that it has had."""
    levels = block_medians(losses, _COLLAPSE_POINTS)
    lowest_so_far = list(accumulate(levels, min))
    # The fall may lie within a block, so each is compared with those before its neighbour.
    for block in range(_STEADY_BLOCKS + 1, len(levels)):
        before, after = lowest_so_far[block - 2], levels[block]
        fall = before - after
        if fall < max(_LEAST_RISE, _SPIKE_SHARE * before):
            continue
        start = len(losses) - _COLLAPSE_POINTS * (len(levels) - block + 1)
        noise = noise_of(losses[start - _STEADY_BLOCKS * _COLLAPSE_POINTS : start])
        is_sudden = fall > 2 * (levels[block - 1 - _STEADY_BLOCKS] - before)
        is_beyond_noise = is_pretraining and fall > _SPIKE_DEVIATIONS * noise
        if is_sudden and (is_beyond_noise or fall > _COLLAPSE_SHARE * before):
            first = next(i for i in range(start, len(losses)) if losses[i] < after + fall / 4)
            return Problem(
                "warning",
                "loss-collapse",
                f"the loss fell suddenly from {before:.3g} to {after:.3g} at iteration "
                f"{iterations[first]}, as it does when labels leak or data repeats.",
                f"look at the data of those steps, and go back if it is at fault; "
                f"{go_back(iterations[first])}",
            )
    return None


def validation_problem(losses: Series, go_back: GoBack = _any_checkpoint) -> Problem | None:
    """Warn if the last two validation losses are far above the best."""
    values = losses.values
    if len(values) < _FEWEST_VALIDATIONS:
        return None
    best = min(values)
    # Validations are far apart, so their trend would pass for noise: take that out first.
    noise = noise_of([after - before for before, after in pairwise(values)]) / 2
    margin = max(_VALIDATION_RISE, _VALIDATION_SHARE * best, _LONG_DEVIATIONS * noise)
    if values[-1] < best + margin or values[-2] < best + margin / 2:
        return None
    iteration = losses.iterations[values.index(best)]
    return Problem(
        "warning",
        "validation-rising",
        f"the validation loss has risen from {best:.3g} at iteration {iteration} to "
        f"{values[-1]:.3g} at iteration {losses.iterations[-1]}: the run overfits, or its "
        "training data has moved away from the validation data.",
        f"the best weights are those of iteration {iteration}; {go_back(iteration + 1)}",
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
