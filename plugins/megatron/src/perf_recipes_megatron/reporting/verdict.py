"""Holding a run against the published result of its recipe, or against an estimate."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs

from perf_recipes import MAX_COUNT, ConfigContainer, Published, RecipeError, hookspecs, registry
from perf_recipes_cli import hookspecs as cli_hookspecs
from perf_recipes_megatron.launching.job import summary
from perf_recipes_megatron.reporting import diagnoses
from perf_recipes_megatron.reporting.attempts import RunLog, Step
from perf_recipes_megatron.reporting.endings import endings, is_complete
from perf_recipes_megatron.reporting.log import read_logs
from perf_recipes_megatron.reporting.measure import Measurement, measure, steady_window
from perf_recipes_megatron.reporting.signs import ENDINGS
from perf_recipes_preflight import Problem, published_for

_AS_FAST = {"published": 0.95, "estimated": 0.85}
_TOO_FAST = {"published": 1.25, "estimated": 1.4}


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
    calibrated_speed: float | None = None

    @property
    def ratio(self) -> float | None:
        if self.measured is None or self.reference is None:
            return None
        return self.measured.tokens_per_second_per_gpu / self.reference.tokens_per_second_per_gpu


def judge(config: ConfigContainer, paths: Sequence[Path], window: range | None = None) -> Report:
    """The newest run in these logs, which are given oldest first."""
    return judge_log(config, read_logs([[path] for path in paths], window), paths)


def judge_log(
    config: ConfigContainer,
    log: RunLog,
    paths: Sequence[Path],
    mismatch: str | None = None,
    calibration: str | None = None,
) -> Report:
    """`mismatch` says why the log is another config's, if the job's folder shows that it is."""
    attempt, window, names = log.attempt, log.wanted, ", ".join(map(str, paths))
    if not mismatch and attempt.stamp and attempt.stamp.summary != summary(config):
        mismatch = f"it ran {attempt.stamp.summary}, and the config is {summary(config)}"
    if mismatch:
        problem = Problem(
            "error",
            "other-config",
            f"{names} is not the log of this config: {mismatch}.",
            "run the job, or give the config that did run, with --log",
        )
        return Report(config, [], [problem], {}, is_complete=False)
    steps = log.steps(config.logger.log_interval)
    problems = list(endings(config, log))
    is_understood = attempt.stamp or log.runs or any(kind in ENDINGS for kind in attempt.signs)
    has_failed = any(problem.is_error for problem in problems)
    if not steps and (not is_understood or (attempt.has_steps and not has_failed)):
        last = attempt.reached(config.logger.log_interval)
        raise RecipeError(f"{names}: {_why_no_steps(log, window, last)}")
    has_ended_well = is_complete(config, attempt) and not any(
        problem.is_error or problem.code == "unclear-end" for problem in problems
    )
    report = Report(config, steps, problems, log.peak_bytes, has_ended_well)
    if not steps or any(problem.code == "nan" for problem in problems):
        return report

    measured = measure(config, log, steps if window else steady_window(steps))
    as_run = config.copy()
    as_run.train.global_batch_size = min(measured.global_batch, MAX_COUNT)
    calibrated = calibrated_speed(as_run, calibration)
    reference = _reference(as_run, calibrated)
    flops = _flops_per_token(as_run, reference)
    tflops = flops and flops * measured.tokens_per_second_per_gpu / 1e12
    problems += diagnoses.suspicions(config, log, steps, measured, tflops)
    report = attrs.evolve(
        report,
        measured=measured,
        model_tflops_per_gpu=tflops or measured.logged_tflops_per_gpu,
        reference=reference,
        calibrated_speed=calibrated,
    )
    if reference and report.ratio and report.ratio < _AS_FAST[reference.kind]:
        problems.append(diagnoses.below_reference(report.ratio, reference.kind))
    if reference and report.ratio and report.ratio > _TOO_FAST[reference.kind]:
        problems.append(diagnoses.above_reference(report.ratio, reference.kind))
    return report


def calibrated_speed(config: ConfigContainer, calibration: str | None) -> float | None:
    if calibration is None:
        return None
    hook = cli_hookspecs.perf_recipes_calibrated_throughput
    if not registry.plugins.implementations(hook):
        raise RecipeError("a calibration needs its reader: pip install perf-recipes-planner")
    answers = registry.plugins.call(hook, may_refuse=True, config=config, calibration=calibration)
    return next((float(speed) for _, speed in answers), None)


def _reference(config: ConfigContainer, calibrated: float | None) -> Reference | None:
    if published := published_for(config):
        return Reference("published", published.tokens_per_second_per_gpu, published)
    estimated = calibrated or _ask_plugins(hookspecs.perf_recipes_expected_throughput, config)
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
    if log.is_nemo2:
        return "this is a NeMo 2 log; only Megatron Bridge's and Megatron-LM's formats are read"
    if log.unread_steps:
        return f"none of its {log.unread_steps:,} step lines has a step time that can be read"
    if "traceback" in log.attempt.signs:
        return "no training step: the job failed before its first, with a Python traceback"
    return (
        "no training step in Megatron Bridge's or Megatron-LM's format. Steps are logged by the "
        "first and the last rank: give their logs, as plain text"
    )
