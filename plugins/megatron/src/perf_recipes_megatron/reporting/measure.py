"""The speed of a run, measured over the steps after it has settled."""

import statistics

import attrs

from perf_recipes import ConfigContainer
from perf_recipes_megatron.reporting.attempts import Step
from perf_recipes_megatron.reporting.run_log import RunLog

_FEWEST_STEPS = 3


@attrs.frozen
class Measurement:
    """The speed of a run over a window of its steps."""

    window: list[Step] = attrs.field(repr=lambda steps: f"<{len(steps)} steps>")
    step_seconds: float
    """The median. The speed is by the mean, since slow steps take time too."""
    mean_step_seconds: float
    step_seconds_stdev: float
    global_batch: int
    tokens_per_second_per_gpu: float
    logged_tflops_per_gpu: float | None


def without_first_steps(steps: list[Step]) -> list[Step]:
    """Leave out the first step after each start, which compiles, unless there is no other."""
    return [step for step in steps if not step.is_first] or steps


def steady_window(steps: list[Step]) -> list[Step]:
    """Return the last fifth of the steps. Of 50, that is the ten that Bridge's results use."""
    return without_first_steps(steps)[-max(len(steps) // 5, _FEWEST_STEPS) :]


def measure(config: ConfigContainer, log: RunLog, window: list[Step]) -> Measurement:
    seconds = [step.seconds for step in window]
    mean = statistics.fmean(seconds)
    batch = window[-1].global_batch or config.train.global_batch_size
    mean_batch = statistics.fmean(step.global_batch or batch for step in window)
    tokens_per_step = mean_batch * config.model.seq_length
    return Measurement(
        window=window,
        step_seconds=statistics.median(seconds),
        mean_step_seconds=mean,
        step_seconds_stdev=statistics.pstdev(seconds),
        global_batch=batch,
        tokens_per_second_per_gpu=tokens_per_step / mean / config.cluster.num_gpus,
        logged_tflops_per_gpu=_logged_tflops(log, window, mean),
    )


def _logged_tflops(log: RunLog, window: list[Step], step_seconds: float) -> float | None:
    # Rank 0's lines have no iteration number, but every step does the same work.
    work = [step.seconds * step.tflops for step in window if step.tflops] or [
        seconds * tflops for seconds, tflops in log.attempt.step_times
    ]
    return statistics.median(work) / step_seconds if work else None
