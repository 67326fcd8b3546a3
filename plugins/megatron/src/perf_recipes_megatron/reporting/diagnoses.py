"""Reasons to distrust a run's figures. One function for each."""

import statistics
from collections.abc import Iterator

from perf_recipes import ConfigContainer
from perf_recipes_megatron.reporting.attempts import RunLog, Step
from perf_recipes_megatron.reporting.measure import SETTLING_ITERATIONS, Measurement
from perf_recipes_preflight import Problem

_OUTLIER_RATIO = 1.25
_FLOP_TOLERANCE = 0.08


def suspicions(
    config: ConfigContainer,
    log: RunLog,
    steps: list[Step],
    measured: Measurement,
    tflops: float | None,
) -> Iterator[Problem]:
    """`tflops` is by our own count of FLOPs."""
    found = (
        _unsettled(measured),
        _slow_steps(steps),
        _other_batch(config, measured),
        _other_flops(measured, tflops),
        _early_memory(log),
        _unread_steps(log),
        _several_runs(log),
    )
    yield from (Problem("warning", *problem) for problem in found if problem)


def _unsettled(measured: Measurement) -> tuple[str, str, str] | None:
    if (first := measured.window[0].iteration) > SETTLING_ITERATIONS:
        return None
    message = f"the window starts at iteration {first}; settling can take {SETTLING_ITERATIONS}."
    return "unsettled", message, "run at least 50 iterations"


def _slow_steps(steps: list[Step]) -> tuple[str, str, str] | None:
    settled = [s for s in steps if s.iteration > SETTLING_ITERATIONS and not s.is_first]
    typical = statistics.median([step.seconds for step in settled] or [0])
    if not (slow := [step for step in settled if step.seconds > _OUTLIER_RATIO * typical]):
        return None
    worst = sorted(slow, key=lambda step: -step.seconds)[:5]
    listed = ", ".join(
        f"{step.iteration} ({step.seconds / typical:.1f}x)" for step in sorted(worst)
    )
    return (
        "slow-steps",
        f"{len(slow)} of {len(settled)} settled steps are slow outliers: iteration {listed}.",
        "if they are regular, look at checkpoints, evaluation and garbage collection; if not, at "
        "storage, the network or one slow node",
    )


def _other_batch(config: ConfigContainer, measured: Measurement) -> tuple[str, str, str] | None:
    batch = config.train.global_batch_size
    if measured.global_batch == batch or (
        config.train.fit_batch_to_data and measured.global_batch < batch
    ):
        return None
    return (
        "batch-size",
        f"the log's global batch size is {measured.global_batch}, not the config's "
        f"{config.train.global_batch_size}. The figures use the log's, and the config's GPU count.",
        "give the config that really ran, or its --gpus",
    )


def _other_flops(measured: Measurement, ours: float | None) -> tuple[str, str, str] | None:
    logged = measured.logged_tflops_per_gpu
    if not (logged and ours) or abs(logged / ours - 1) <= _FLOP_TOLERANCE:
        return None
    return (
        "flop-count",
        f"the log says {logged:,.0f} TFLOP/s, but its step time gives {ours:,.0f} by our FLOP "
        "count. Bridge overcounts LoRA and vision runs; otherwise this is not the config that ran.",
        "compare tokens/s first",
    )


def _early_memory(log: RunLog) -> tuple[str, str, str] | None:
    if log.memory_iteration != 1:
        return None
    return (
        "early-memory",
        "memory was logged for iteration 1 only, before the optimizer's state was complete and any "
        "CUDA graph was captured. That figure is below the true peak.",
        "",
    )


def _unread_steps(log: RunLog) -> tuple[str, str, str] | None:
    if not log.unread_steps:
        return None
    message = (
        f"{log.unread_steps:,} step lines have no step time that can be read, and are left out."
    )
    return "unread-steps", message, ""


def _several_runs(log: RunLog) -> tuple[str, str, str] | None:
    if log.runs < 2:
        return None
    message = f"the logs hold {log.runs} separate runs, and only the last is judged."
    return "several-runs", message, "report on each run's logs by themselves"


def above_reference(ratio: float, kind: str) -> Problem:
    return Problem(
        "warning",
        "faster-than-reference",
        f"the run reached {ratio:.0%} of the {kind} speed, so the log may not be this config's.",
        "check the model, the sequence length and the number of GPUs that really ran",
    )


def below_reference(ratio: float, kind: str) -> Problem:
    return Problem(
        "warning",
        "slower-than-reference",
        f"the run reached {ratio:.0%} of the {kind} speed.",
        "look at what commonly differs: the container, the environment, CPU pinning, and forced "
        "expert balance",
    )
