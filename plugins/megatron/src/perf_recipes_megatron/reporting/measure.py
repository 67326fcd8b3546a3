"""The speed of a run, over its steady window."""

import statistics

import attrs

from perf_recipes import ConfigContainer
from perf_recipes_megatron.reporting.attempts import RunLog, Step

SETTLING_ITERATIONS = 25


@attrs.frozen
class Measurement:
    """The step time is the median, so that a checkpoint inside the window does not move it."""

    window: list[Step]
    step_seconds: float
    mean_step_seconds: float
    step_seconds_stdev: float
    global_batch: int
    tokens_per_second_per_gpu: float
    logged_tflops_per_gpu: float | None


def steady_window(steps: list[Step]) -> list[Step]:
    """The last fifth of a run: for a 50-step benchmark, the last ten, which Bridge publishes."""
    settled = [step for step in steps if not step.is_first] or steps
    return settled[-max(len(steps) // 5, min(3, len(settled))) :]


def measure(config: ConfigContainer, log: RunLog, window: list[Step]) -> Measurement:
    seconds = [step.seconds for step in window]
    median = statistics.median(seconds)
    batch = window[-1].global_batch or config.train.global_batch_size
    return Measurement(
        window=window,
        step_seconds=median,
        mean_step_seconds=statistics.fmean(seconds),
        step_seconds_stdev=statistics.pstdev(seconds),
        global_batch=batch,
        tokens_per_second_per_gpu=batch
        * config.model.seq_length
        / median
        / config.cluster.num_gpus,
        logged_tflops_per_gpu=_logged_tflops(log, window, median),
    )


def _logged_tflops(log: RunLog, window: list[Step], step_seconds: float) -> float | None:
    if rates := [step.tflops for step in window if step.tflops]:
        return statistics.median(rates)
    # Rank 0's lines have no iteration number, but every step does the same work.
    work = [seconds * tflops for seconds, tflops in log.attempt.step_times]
    return statistics.median(work) / step_seconds if work else None
