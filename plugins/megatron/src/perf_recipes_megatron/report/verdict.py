"""Holding a run against the published result of its recipe, or against an estimate."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs

from perf_recipes import MAX_COUNT, ConfigContainer, Published, RecipeError, hookspecs, registry
from perf_recipes_megatron.report import diagnoses
from perf_recipes_megatron.report.log import RunLog, Step
from perf_recipes_megatron.report.measure import Measurement, measure, steady_window
from perf_recipes_preflight import Problem

_AS_FAST = {"published": 0.95, "estimated": 0.85}


@attrs.frozen
class Reference:
    kind: Literal["published", "estimated"]
    tokens_per_second_per_gpu: float
    published: Published | None = None


@attrs.frozen
class Report:
    config: ConfigContainer
    steps: list[Step]
    problems: list[Problem]
    peak_bytes: dict[str, float]
    is_complete: bool
    measured: Measurement | None = None
    """None when the run has no valid result."""
    model_tflops_per_gpu: float | None = None
    reference: Reference | None = None

    @property
    def ratio(self) -> float | None:
        if self.measured is None or self.reference is None:
            return None
        return self.measured.tokens_per_second_per_gpu / self.reference.tokens_per_second_per_gpu


def judge(config: ConfigContainer, paths: Sequence[Path], window: range | None = None) -> Report:
    log = RunLog(wanted=window)
    for path in paths:
        log.read(path)
    steps = log.steps(config.logger.log_interval)
    planned = log.planned_iterations or config.train.train_iters
    last = log.last_iteration or log.step_time_count * config.logger.log_interval
    interval = log.interval if log.last_iteration else config.logger.log_interval
    is_complete = last > planned - interval and last > 0
    problems = list(diagnoses.failures(log, is_complete=is_complete))
    if not steps and not problems:
        raise RecipeError(f"{', '.join(map(str, paths))}: {_why_no_steps(log, window, last)}")
    if not is_complete and last:
        problems.append(diagnoses.stopped_early(log, last, planned))
    report = Report(config, steps, problems, log.peak_bytes, is_complete)
    if not steps or any(problem.code == "nan" for problem in problems):
        return report

    measured = measure(config, log, steps if window else steady_window(steps))
    as_run = config.copy()
    as_run.train.global_batch_size = min(measured.global_batch, MAX_COUNT)
    reference = _reference(as_run)
    flops = _flops_per_token(as_run, reference)
    tflops = flops and flops * measured.tokens_per_second_per_gpu / 1e12
    problems += diagnoses.suspicions(config, log, steps, measured, tflops)
    report = attrs.evolve(
        report,
        measured=measured,
        model_tflops_per_gpu=tflops or measured.logged_tflops_per_gpu,
        reference=reference,
    )
    if reference and report.ratio and report.ratio < _AS_FAST[reference.kind]:
        problems.append(diagnoses.below_reference(report.ratio, reference.kind))
    return report


def _reference(config: ConfigContainer) -> Reference | None:
    if published := registry.published_for(config):
        return Reference("published", published.tokens_per_second_per_gpu, published)
    estimated = _ask_plugins(hookspecs.perf_recipes_expected_throughput, config)
    return Reference("estimated", estimated) if estimated else None


def _flops_per_token(config: ConfigContainer, reference: Reference | None) -> float | None:
    """The published count keeps TFLOP/s comparable. Otherwise a plugin may have one."""
    published = reference.published if reference else None
    if published and published.model_tflops_per_gpu:
        return published.model_tflops_per_gpu * 1e12 / published.tokens_per_second_per_gpu
    return _ask_plugins(hookspecs.perf_recipes_flops_per_token, config)


def _ask_plugins(hook: Callable[..., Any], config: ConfigContainer) -> float | None:
    answers = (answer for _, answer in registry.plugins.call(hook, config=config))
    return next((float(a) for a in answers if isinstance(a, int | float) and a > 0), None)


def _why_no_steps(log: RunLog, window: range | None, last: int) -> str:
    if window and last:
        return (
            f"no step is in the window {window[0]}-{window[-1]}; the log ends at iteration {last}"
        )
    if "nemo2" in log.signs:
        return "this is a NeMo 2 log; only Megatron Bridge's and Megatron-LM's formats are read"
    if "traceback" in log.signs:
        return "no training step: the job failed before its first, with a Python traceback"
    return (
        "no training step in Megatron Bridge's or Megatron-LM's format. Steps are logged by the "
        "first and the last rank: give their logs, as plain text"
    )
