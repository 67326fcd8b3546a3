"""How far a run has come, over all its attempts, and where its time went."""

import contextlib
import statistics
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise

import attrs

from perf_recipes import ConfigContainer
from perf_recipes_megatron.reporting.attempts import Attempt
from perf_recipes_megatron.reporting.causes import describe, first_cause
from perf_recipes_megatron.reporting.endings import fatal_signs, is_complete, last_signs
from perf_recipes_megatron.reporting.quotes import Quote
from perf_recipes_megatron.reporting.run_log import RunLog
from perf_recipes_megatron.reporting.signs import ENDINGS
from perf_recipes_preflight import Problem

_LOSS_POINTS = 10
_PACE_STEPS = 200
_FEWEST_PACE_POINTS = 3
_LONGEST_BENCHMARK = 100
_STALLED_AFTER_SECONDS = 30 * 60
_STALLED_AFTER_LINES = 5
_DEAD_AFTER_SECONDS = 6 * 3600
_DEAD_AFTER_LINES = 20


@attrs.frozen
class AttemptSummary:
    """One start of the job, and how it ended."""

    first_iteration: int | None
    """The first step that it logged. None if it logged none."""
    last_iteration: int | None
    ending: str | None
    """`finished`, `saved-and-stopped`, `stopped`, `failed`, or a diagnosis such as `gpu-fault`.
    None if the log does not say, as when it is still going."""
    quote: str | None = None
    """The line of the log that shows why it failed."""
    rank: int | None = None
    host: str | None = None
    hung_ranks: tuple[int, ...] = ()
    """The ranks that the flight recorder's dumps point to."""
    hung_hosts: tuple[str, ...] = ()


@attrs.frozen
class TimeLost:
    """Shares of the time since the run's first step. A share is None if the log cannot tell."""

    restarts: float | None
    saves: float | None
    repeated_steps: float | None


@attrs.frozen(kw_only=True)
class Progress:
    """How far a run has come."""

    iteration: int
    planned_iterations: int | None
    tokens: int
    planned_tokens: int | None
    remaining_seconds: float | None
    """At the pace of the last steps, with saves and evaluations, and without further restarts."""
    expected_end: datetime | None
    """By the log's own clock. None unless the run seems to be going."""
    training_loss: float | None
    """The mean of the last ten logged steps."""
    validation_loss: float | None
    validation_iteration: int | None
    time_lost: TimeLost


def is_short_benchmark(config: ConfigContainer, planned_iterations: int | None) -> bool:
    planned = planned_iterations or config.train.train_iters or 0
    return planned <= _LONGEST_BENCHMARK and not config.checkpoint.save


def summarize_attempts(config: ConfigContainer, log: RunLog) -> tuple[AttemptSummary, ...]:
    *earlier, newest = log.attempts()
    summaries = [_summary(config, attempt, last_signs(config, attempt)) for attempt in earlier]
    return (*summaries, _summary(config, newest, fatal_signs(config, log)))


def _summary(config: ConfigContainer, attempt: Attempt, signs: dict[str, Quote]) -> AttemptSummary:
    interval = config.logger.log_interval
    last = attempt.reached(interval) or None
    first = attempt.first_iteration or (last and last - (attempt.step_time_count - 1) * interval)
    if cause := first_cause(signs):
        line = signs[cause]
        code = describe(config, cause, line)[0] if cause in ENDINGS else "failed"
        return AttemptSummary(first, last, code, line.excerpt, line.rank, line.host)
    if is_complete(config, attempt):
        is_leaving = attempt.started_ranks - attempt.finished_ranks and not attempt.has_paused
        return AttemptSummary(first, last, None if is_leaving else "finished")
    paused = "saved-and-stopped" if config.checkpoint.save else "stopped"
    return AttemptSummary(first, last, paused if attempt.has_paused else None)


def measure_progress(
    config: ConfigContainer, log: RunLog, *, is_going: bool, slowed_at: int | None
) -> Progress | None:
    """Return the run's progress, or None if it has logged no step."""
    attempts = [attempt for attempt in log.attempts() if attempt.has_steps]
    if not attempts:
        return None
    newest, interval = attempts[-1], config.logger.log_interval
    iteration = newest.reached(interval)
    planned = newest.planned_iterations or config.train.train_iters
    batch = newest.global_batch or config.train.global_batch_size
    samples = newest.consumed_samples or iteration * batch
    steps_left = None if planned is None else max(0, planned - iteration)
    is_of_this_config = newest.stamp == log.attempt.stamp or not log.attempt.stamp
    pace = _seconds_per_step(log, newest, interval, slowed_at) if is_of_this_config else None
    remaining = None if steps_left is None or pace is None else steps_left * pace
    if is_complete(config, newest):
        remaining = 0
    end = None
    if is_going and remaining and newest is log.attempt and newest.last_time:
        with contextlib.suppress(OverflowError):
            end = newest.last_time + timedelta(seconds=round(remaining))
    losses, validation = log.curves.losses.values[-_LOSS_POINTS:], log.curves.validation_losses
    length = config.model.seq_length
    return Progress(
        iteration=iteration,
        planned_iterations=planned,
        tokens=samples * length,
        planned_tokens=None if steps_left is None else (samples + steps_left * batch) * length,
        remaining_seconds=remaining,
        expected_end=end,
        training_loss=statistics.fmean(losses) if losses and not log.first_nan else None,
        validation_loss=validation.values[-1] if validation.values else None,
        validation_iteration=validation.iterations[-1] if validation.values else None,
        time_lost=_time_lost(attempts, interval),
    )


def _seconds_per_step(
    log: RunLog, attempt: Attempt, log_interval: int, slowed_at: int | None
) -> float | None:
    """Return the recent step time, plus a step's share of the attempt's saves and evaluations."""
    points = max(_PACE_STEPS // attempt.interval(log_interval), _FEWEST_PACE_POINTS)
    if recent := log.sample_seconds.since(slowed_at or 0)[-points:]:
        step_seconds = statistics.fmean(recent) * (attempt.global_batch or 1)
    elif attempt.timed_steps:
        step_seconds = attempt.mean_step_seconds
    else:
        times = [seconds for seconds, _ in attempt.step_times][1:]
        return statistics.fmean(times[-points:]) if times else None
    between_steps = _running_seconds(attempt) - attempt.training_seconds
    return step_seconds + between_steps / max(1, attempt.timed_steps)


def _clock_seconds(start: datetime | None, end: datetime | None) -> float | None:
    return (end - start).total_seconds() if start and end and end > start else None


def _running_seconds(attempt: Attempt) -> float:
    """Return the time from its first logged step to its last."""
    by_timers = attempt.training_seconds + attempt.save_seconds - attempt.last_save_seconds
    return max(by_timers, _clock_seconds(attempt.first_time, attempt.last_time) or 0)


def _time_lost(attempts: Sequence[Attempt], log_interval: int) -> TimeLost:
    total = sum(_running_seconds(attempt) + attempt.last_save_seconds for attempt in attempts)
    restarts, repeated, are_restarts_timed = 0.0, 0.0, True
    for before, after in pairwise(attempts):
        resumed_at = after.resumed_at or after.first_iteration - after.interval(log_interval)
        kept = min(resumed_at, before.last_iteration)
        repeated += (before.last_iteration - kept) * before.mean_step_seconds
        step_seconds = after.mean_step_seconds or before.mean_step_seconds
        first_steps = max(0, after.first_iteration - kept) * step_seconds
        gap = _clock_seconds(before.last_time, after.first_time)
        are_restarts_timed &= gap is not None
        restart = max(0, (gap or 0) - before.last_save_seconds - first_steps)
        restarts += restart
        total += restart + first_steps
    if not total or not all(attempt.last_iteration for attempt in attempts):
        return TimeLost(None, None, None)
    saves = sum(attempt.save_seconds for attempt in attempts)
    are_saves_timed = saves or not any(attempt.has_saved for attempt in attempts)
    return TimeLost(
        restarts=restarts / total if are_restarts_timed else None,
        saves=saves / total if are_saves_timed else None,
        repeated_steps=min(1, repeated / total),
    )


def stalled(config: ConfigContainer, log: RunLog, silent_seconds: float) -> Problem | None:
    """Return a problem if a run that has not ended has written nothing for too long.

    It is an error once no save or evaluation in the middle of a long run could explain it.
    """
    attempt, interval = log.attempt, config.logger.log_interval
    times = [seconds for seconds, _ in attempt.step_times]
    step_seconds = attempt.mean_step_seconds or statistics.median(times or [0])
    line_seconds = step_seconds * attempt.interval(interval)
    if silent_seconds < max(_STALLED_AFTER_SECONDS, _STALLED_AFTER_LINES * line_seconds):
        return None
    last = attempt.reached(interval)
    place = f"after iteration {last}" if last else "before its first step"
    is_dead = (
        silent_seconds >= max(_DEAD_AFTER_SECONDS, _DEAD_AFTER_LINES * line_seconds)
        and any(each.has_steps for each in log.attempts())
        and not is_complete(config, attempt)
        and not is_short_benchmark(config, attempt.planned_iterations)
    )
    return Problem(
        "error" if is_dead else "warning",
        "stalled",
        f"the log has stalled {place}: nothing was written for {duration(silent_seconds)}.",
        "if the job is still running, it hangs: cancel it, and start it again. If it is gone, it "
        "died without a word",
    )


def duration(seconds: float) -> str:
    """Return a time such as `3.5 hours`."""
    for unit, unit_seconds in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.1f} {unit}"
    return f"{seconds:.0f} seconds"
