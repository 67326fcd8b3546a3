"""Judging a run: how it ended, its health, and its speed against its reference."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

import attrs

from perf_recipes import MAX_COUNT, ConfigContainer, RecipeError, registry
from perf_recipes_cli import Speedup
from perf_recipes_cli import hookspecs as cli_hookspecs
from perf_recipes_megatron.launching.job import summary
from perf_recipes_megatron.reporting import diagnoses, health, slowing
from perf_recipes_megatron.reporting.endings import (
    QUEUED,
    earlier_jobs_trouble,
    endings,
    is_complete,
)
from perf_recipes_megatron.reporting.hangs import with_hangs
from perf_recipes_megatron.reporting.measure import measure, steady_window, without_first_steps
from perf_recipes_megatron.reporting.progress import (
    is_short_benchmark,
    measure_progress,
    stalled,
    summarize_attempts,
)
from perf_recipes_megatron.reporting.record import NOT_STARTED, STILL_GOING, Report, Status
from perf_recipes_megatron.reporting.reference import expectation
from perf_recipes_megatron.reporting.run_log import RunLog
from perf_recipes_megatron.reporting.signs import ENDINGS
from perf_recipes_megatron.reporting.way_back import WayBack
from perf_recipes_preflight import Problem

_UNFINISHED_CODES = ("stopped-early", "unclear-end", QUEUED, NOT_STARTED)


def judge(
    config: ConfigContainer,
    log: RunLog,
    paths: Sequence[Path],
    mismatch: str | None = None,
    calibration: str | None = None,
    traced: range = range(0),
    job_folder: Path | None = None,
) -> Report:
    """Judge the run in `log`, which was read from `paths`.

    `mismatch` says why the log is another config's, if the job's folder shows that it is.
    `traced` are the iterations that a profiler records, unless the log names them.
    """
    stamp, names = log.attempt.stamp, ", ".join(map(str, paths))
    if not mismatch and stamp and stamp.summary != summary(config):
        mismatch = f"it ran {stamp.summary}, and the config is {summary(config)}"
    if mismatch:
        problem = diagnoses.other_config(names, mismatch)
        return Report(
            status="failed",
            ending=problem.code,
            problems=(problem,),
            config=config,
            logs=tuple(paths),
        )

    attempt, interval = log.attempt, log.attempt.interval(config.logger.log_interval)
    profiled = _slowed_by_tracing(log, traced, interval)
    for span in profiled:
        log.sample_seconds.drop(span)
    steps = log.steps(config.logger.log_interval)
    attempts = summarize_attempts(config, log)
    has_ended = attempts[-1].ending is not None or attempt.resubmission is not None
    stall = None if has_ended else stalled(config, log, _silent_seconds(paths))
    is_going = not (has_ended or stall)
    # A short benchmark takes minutes, so a recent log does not show that it is still going.
    is_long_and_going = is_going and not is_short_benchmark(config, attempt.planned_iterations)
    slowdown = slowing.slowdown(log.sample_seconds, interval)
    found = (
        *endings(config, log, is_going=is_long_and_going),
        stall,
        *_loss_problems(config, log, job_folder),
        slowdown.problem if slowdown else None,
        attempt.versions.disagreement(),
    )
    problems = tuple(problem for problem in found if problem)
    status, ending = _outcome(problems, ran_all_steps=is_complete(config, attempt))
    slowed_at = slowdown.iteration if slowdown else None
    if not steps and not _explains_no_steps(log, status):
        raise RecipeError(f"{names}: {_why_no_steps(config, log)}")
    report = Report(
        status=status,
        ending=ending,
        problems=problems,
        progress=measure_progress(config, log, is_going=is_going, slowed_at=slowed_at),
        attempts=attempts,
        hosts=attempt.hosts.names(),
        versions=attempt.versions.by_name(),
        peak_allocated_bytes=log.peak_bytes.get("allocated"),
        peak_reserved_bytes=log.peak_bytes.get("reserved"),
        config=config,
        logs=tuple(paths),
        steps=tuple(steps),
        curves=log.curves,
        slowed_at=slowed_at,
    )
    report = with_hangs(report, log)
    if not steps or any(problem.code == "nan" for problem in problems):
        return report
    return _with_speed(report, log, calibration, profiled)


def judge_before_start(
    config: ConfigContainer, log: RunLog, paths: Sequence[Path], job_folder: Path
) -> Report:
    """Report on a run whose new job has not started. The old job's speed says nothing of it."""
    message = "the job that is in the folder now has not started. It goes on with the run shown."
    problems = (
        Problem("warning", NOT_STARTED, message),
        *earlier_jobs_trouble(config, log),
        *_loss_problems(config, log, job_folder),
    )
    status, ending = _outcome(problems, ran_all_steps=False)
    progress = measure_progress(config, log, is_going=False, slowed_at=None)
    return Report(
        status=status,
        ending=ending,
        problems=problems,
        progress=progress and attrs.evolve(progress, remaining_seconds=None),
        attempts=summarize_attempts(config, log),
        config=config,
        logs=tuple(paths),
        curves=log.curves,
    )


def _loss_problems(config: ConfigContainer, log: RunLog, job_folder: Path | None) -> list[Problem]:
    go_back, curves = WayBack(config, log, job_folder).before, log.curves
    is_pretraining = config.task == "pretrain"
    problems = health.loss_problems(curves.losses, go_back, is_pretraining=is_pretraining)
    if any(problem.code in ("diverged", "loss-high") for problem in problems):
        return problems  # The validation loss only follows the training loss then.
    validation = health.validation_problem(curves.validation_losses, go_back)
    return [*problems, validation] if validation else problems


def _slowed_by_tracing(log: RunLog, planned: range, log_interval: int) -> list[range]:
    """Return the logged steps whose time includes a traced step, or the writing of the trace."""
    spans = [attempt.traced for attempt in log.attempts() if attempt.traced] or [planned]
    return [range(span.start, span.stop + log_interval) for span in spans if span]


def _silent_seconds(paths: Sequence[Path]) -> float:
    """Return the time since a log was written. The times inside it have no time zone."""
    with contextlib.suppress(OSError):
        return time.time() - max(path.stat().st_mtime for path in paths)
    return 0


def _outcome(problems: Sequence[Problem], *, ran_all_steps: bool) -> tuple[Status, str | None]:
    """Return the run's status, and the code of what ended it."""
    if errors := [problem.code for problem in problems if problem.is_error]:
        return "failed", errors[0]
    doubts = [problem.code for problem in problems if problem.code in _UNFINISHED_CODES]
    if doubts or not ran_all_steps:
        return "unfinished", doubts[0] if doubts else STILL_GOING
    return "finished", None


def _with_speed(
    report: Report, log: RunLog, calibration: str | None, profiled: list[range]
) -> Report:
    """Add the measured speed, its reference, and any reasons to doubt it."""
    config = report.config
    steps = list(report.steps)
    for span in profiled:
        steps = [step for step in steps if step.iteration not in span]
    if profiled and all(step.is_first for step in steps):
        return attrs.evolve(
            report, problems=(*report.problems, diagnoses.only_traced(profiled[-1]))
        )
    measured = measure(
        config, log, without_first_steps(steps) if log.wanted else steady_window(steps)
    )
    as_run = config.copy()
    as_run.train.global_batch_size = min(measured.global_batch, MAX_COUNT)
    reference, calibrated, flops = expectation(as_run, calibration)
    tflops = flops * measured.tokens_per_second_per_gpu / 1e12 if flops else None
    doubts = diagnoses.doubts(config, log, steps, measured, tflops, reference, report.slowed_at)
    return attrs.evolve(
        report,
        problems=(*report.problems, *doubts),
        measurement=measured,
        model_tflops_per_gpu=tflops or measured.logged_tflops_per_gpu,
        reference=reference,
        calibrated_tokens_per_second_per_gpu=calibrated,
    )


def with_speedups(report: Report, calibration: str | None) -> Report:
    """Add the changes that would make the run faster. This takes far longer than judging it."""
    if report.measurement is None or (report.reference and report.reference.published):
        return report
    answers = registry.plugins.collect(
        cli_hookspecs.perf_recipes_speedups, config=report.config, calibration=calibration
    )
    found = (answer for _, answer in answers if isinstance(answer, Speedup))
    return attrs.evolve(report, speedups=tuple(found))


def _explains_no_steps(log: RunLog, status: Status) -> bool:
    """Whether the log shows a run that had no steps to report, rather than an unreadable one."""
    attempt = log.attempt
    if attempt.has_steps and status != "failed":  # Its steps are all outside the window.
        return False
    return bool(attempt.stamp or log.runs or any(kind in ENDINGS for kind in attempt.signs))


def _why_no_steps(config: ConfigContainer, log: RunLog) -> str:
    window, last = log.wanted, log.attempt.reached(config.logger.log_interval)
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
