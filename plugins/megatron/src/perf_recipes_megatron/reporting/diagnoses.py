"""Reasons to distrust a run's figures. Each function looks for one."""

import statistics
from itertools import groupby

from perf_recipes import ConfigContainer
from perf_recipes_megatron.reporting.attempts import SETTLING_ITERATIONS, Step
from perf_recipes_megatron.reporting.measure import Measurement
from perf_recipes_megatron.reporting.reference import Reference
from perf_recipes_megatron.reporting.run_log import RunLog
from perf_recipes_preflight import Problem

_OUTLIER_RATIO = 1.25
_MOST_OUTLIERS_LISTED = 5
_FLOP_TOLERANCE = 0.08
# An estimate is less certain than a published result, so a run may differ from it by more.
_SLOW_BELOW = {"published": 0.95, "estimated": 0.85}
_SUSPECT_ABOVE = {"published": 1.25, "estimated": 1.4}


def doubts(
    config: ConfigContainer,
    log: RunLog,
    steps: list[Step],
    measured: Measurement,
    tflops: float | None,
    reference: Reference | None,
    slowed_at: int | None,
) -> list[Problem]:
    """Return the warnings about a measurement. `tflops` is by our own count of FLOPs."""
    found = (
        _unsettled(measured),
        _slow_steps(steps, slowed_at),
        _other_batch(config, measured),
        _other_flops(measured, tflops),
        _early_memory(log),
        _unread_steps(log),
        _several_runs(log),
        _far_from_reference(config, log, measured, reference),
    )
    return [problem for problem in found if problem]


def other_config(log_names: str, reason: str) -> Problem:
    return Problem(
        "error",
        "other-config",
        f"{log_names} is not the log of this config: {reason}.",
        "run the job, or give the config that did run, with --log",
    )


def only_traced(traced: range) -> Problem:
    return Problem(
        "warning",
        "only-traced",
        f"the profiler has slowed iterations {traced[0]}-{traced[-1]}, and left none to measure.",
        "measure later steps, or a run without --trace",
    )


def _unsettled(measured: Measurement) -> Problem | None:
    first = measured.window[0].iteration
    if first > SETTLING_ITERATIONS:
        return None
    message = f"the window starts at iteration {first}; settling can take {SETTLING_ITERATIONS}."
    return Problem("warning", "unsettled", message, "run at least 50 iterations")


def _slow_steps(steps: list[Step], slowed_at: int | None) -> Problem | None:
    """The steps of a lasting slowdown are compared with each other, and not with those before."""
    settled = [s for s in steps if s.iteration > SETTLING_ITERATIONS and not s.is_first]
    slow: dict[int, float] = {}
    for _, stretch in groupby(settled, key=lambda step: step.iteration < (slowed_at or 0)):
        times = {step.iteration: step.seconds / (step.global_batch or 1) for step in stretch}
        typical = statistics.median(times.values())
        slow |= {i: time / typical for i, time in times.items() if time > _OUTLIER_RATIO * typical}
    if not slow:
        return None
    worst = sorted(slow, key=lambda iteration: -slow[iteration])[:_MOST_OUTLIERS_LISTED]
    listed = ", ".join(f"{iteration} ({slow[iteration]:.1f}x)" for iteration in sorted(worst))
    return Problem(
        "warning",
        "slow-steps",
        f"{len(slow)} of {len(settled)} settled steps are slow outliers: iteration {listed}.",
        "if they are regular, look at checkpoints, evaluation and garbage collection; if not, at "
        "storage, the network or one slow node",
    )


def _other_batch(config: ConfigContainer, measured: Measurement) -> Problem | None:
    batch = config.train.global_batch_size
    was_fitted_to_data = config.train.fit_batch_to_data and measured.global_batch < batch
    if measured.global_batch == batch or was_fitted_to_data:
        return None
    return Problem(
        "warning",
        "batch-size",
        f"the log's global batch size is {measured.global_batch}, not the config's {batch}. "
        "The figures use the log's, and the config's GPU count.",
        "give the config that really ran, or its --gpus",
    )


def _other_flops(measured: Measurement, ours: float | None) -> Problem | None:
    logged = measured.logged_tflops_per_gpu
    if not (logged and ours) or abs(logged / ours - 1) <= _FLOP_TOLERANCE:
        return None
    return Problem(
        "warning",
        "flop-count",
        f"the log says {logged:,.0f} TFLOP/s, but its step time gives {ours:,.0f} by our FLOP "
        "count. Bridge overcounts LoRA and vision runs; otherwise this is not the config that ran.",
        "compare tokens/s first",
    )


def _early_memory(log: RunLog) -> Problem | None:
    if log.memory_iteration != 1:
        return None
    return Problem(
        "warning",
        "early-memory",
        "memory was logged for iteration 1 only, before the optimizer's state was complete and any "
        "CUDA graph was captured. That figure is below the true peak.",
    )


def _unread_steps(log: RunLog) -> Problem | None:
    if not log.unread_steps:
        return None
    return Problem(
        "warning",
        "unread-steps",
        f"{log.unread_steps:,} step lines have no step time that can be read, and are left out.",
    )


def _several_runs(log: RunLog) -> Problem | None:
    if log.runs < 2:
        return None
    return Problem(
        "warning",
        "several-runs",
        f"the logs hold {log.runs} separate runs, and only the last is judged.",
        "report on each run's logs by themselves",
    )


def _slower_than_reference(config: ConfigContainer, log: RunLog, reached: str) -> Problem:
    """Name the causes that the log shows, or else the usual ones."""
    has_several_nodes = config.cluster.num_nodes > 1
    shown = {
        handicap: line
        for handicap, line in log.handicaps().items()
        if has_several_nodes or not handicap.is_between_nodes
    }
    evidence = "".join(f' {_sentence(h.message)}: "{line.excerpt}".' for h, line in shown.items())
    usual = (
        "look at what commonly differs: the container, the environment, CPU pinning, and "
        "forced expert balance"
    )
    fix = "; ".join(handicap.fix for handicap in shown) or usual
    return Problem("warning", "slower-than-reference", f"{reached}.{evidence}", fix)


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def _far_from_reference(
    config: ConfigContainer, log: RunLog, measured: Measurement, reference: Reference | None
) -> Problem | None:
    if reference is None:
        return None
    ratio = measured.tokens_per_second_per_gpu / reference.tokens_per_second_per_gpu
    reached = f"the run reached {ratio:.0%} of the {reference.kind} speed"
    if ratio < _SLOW_BELOW[reference.kind]:
        if reference.band and measured.tokens_per_second_per_gpu >= reference.band[0]:
            reached += ", which is within the estimate's band"
        return _slower_than_reference(config, log, reached)
    if ratio > _SUSPECT_ABOVE[reference.kind]:
        return Problem(
            "warning",
            "faster-than-reference",
            f"{reached}, so the log may not be this config's.",
            "check the model, the sequence length and the number of GPUs that really ran",
        )
    return None
