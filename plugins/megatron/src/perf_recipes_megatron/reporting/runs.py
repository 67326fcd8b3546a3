"""Finding a run's config and logs, and deciding whether the run counts as a measurement."""

import os
from collections.abc import Sequence
from pathlib import Path

import attrs

from perf_recipes import ConfigContainer, RecipeError, load
from perf_recipes_cli import ConfigRequest, MeasuredRun, Profile, output
from perf_recipes_megatron.accepting.folder import is_suite, read_suite
from perf_recipes_megatron.launching.folder import read_record
from perf_recipes_megatron.launching.job import CONFIG_FILE
from perf_recipes_megatron.reporting.folder import PREDATES, JobFolder, NotRunError
from perf_recipes_megatron.reporting.log import read_logs
from perf_recipes_megatron.reporting.record import NOT_STARTED, Report
from perf_recipes_megatron.reporting.verdict import judge, judge_before_start
from perf_recipes_megatron.sweep.folder import is_sweep, read_trials

MAX_RATIO = 100
NOT_RUN = "has not run"
_FEWEST_STEPS = 5
_FAR_FROM_THE_REFERENCE = 1.4


def locate(
    request: ConfigRequest, profile: Profile | None = None
) -> tuple[ConfigRequest, Path | None]:
    """Return the request for the run's config, and the job folder if the request names one.

    A job folder's config already says which cluster it ran on, so the profile is not applied to it.
    """
    if request.source and os.path.isdir(request.source):
        folder = Path(request.source)
        return attrs.evolve(request, source=str(folder / CONFIG_FILE)), folder
    return (profile.applied_to(request) if profile else request), None


def report_on(
    config: ConfigContainer,
    folder: Path | None,
    logs: Sequence[Path] = (),
    *,
    window: range | None = None,
    min_ratio: float | None = None,
    calibration: str | None = None,
) -> Report:
    """Judge the newest run in `logs` or, if none are given, in the job folder's own."""
    if logs:
        log = read_logs([[path] for path in logs], window)
        mismatch = JobFolder(folder).mismatch([], log) if folder else None
    elif folder:
        groups, log = JobFolder(folder).newest_run(config, window)
        logs = [path for group in groups for path in group]
        mismatch = JobFolder(folder).mismatch(groups[-1], log)
    else:
        raise RecipeError("give the run's log with --log FILE, or from Python with logs=")
    if folder and mismatch == PREDATES and JobFolder(folder).awaits_its_job(log):
        report = judge_before_start(config, log, logs, folder)
    else:
        traced = _traced_iterations(folder)
        report = judge(config, log, logs, mismatch, calibration, traced, folder)
    return attrs.evolve(report, min_ratio=min_ratio)


def _traced_iterations(folder: Path | None) -> range:
    """Return the steps that `launch --trace` records in a run from the start."""
    match folder and read_record(folder).get("trace"):
        case {"first_step": int(first), "last_step": int(last)}:
            return range(first, last + 1)
    return range(0)


def measured_runs(request: ConfigRequest, logs: Sequence[str]) -> list[MeasuredRun]:
    """Return the run of a config and its logs, that of a job folder, or a sweep's or suite's."""
    request, folder = locate(request)
    if logs or folder is None:
        report = report_on(request.config(), folder, [Path(log) for log in logs])
        return [_from_a_given_log(logs[0], report)]
    if is_sweep(folder):
        return [measure_folder(trial.folder) for trial in read_trials(folder)]
    if is_suite(folder):
        return [measure_folder(folder / entry.name) for entry in read_suite(folder).jobs]
    if not (folder / CONFIG_FILE).exists():
        raise RecipeError(f"{folder} is no folder from `launch`, `sweep` or `accept`")
    return [measure_folder(folder)]


def measure_folder(folder: Path, window: range | None = None) -> MeasuredRun:
    """Return the speed of a job folder's newest run, or the reason why it has none."""
    name = str(folder)
    if read_record(folder).get("rehearses"):
        return _not_measured(name, "is a rehearsal")
    try:
        report = report_on(load(folder / CONFIG_FILE), folder, window=window)
    except NotRunError:
        return _not_measured(name, NOT_RUN)
    except RecipeError as error:
        return _not_measured(name, f"cannot be judged: {error}")
    return _as_measurement(name, report)


def _from_a_given_log(name: str, report: Report) -> MeasuredRun:
    """Only its figures show whether a log that the user names is of this model and size."""
    problems = {problem.code: problem for problem in report.problems}
    if other_flops := problems.get("flop-count"):
        is_overcounted = report.config.peft or report.config.model.has_vision
        is_near = 1 / _FAR_FROM_THE_REFERENCE < (report.ratio or 1) < _FAR_FROM_THE_REFERENCE
        if not (is_near or is_overcounted):
            return _not_measured(name, f"is not this config's: {other_flops.message.rstrip('.')}")
        output.print_problems([other_flops], stderr=True)
    return _as_measurement(name, report)


def _as_measurement(name: str, report: Report) -> MeasuredRun:
    if any(problem.code == NOT_STARTED for problem in report.problems):
        return _not_measured(name, NOT_RUN)
    if error := next((problem for problem in report.problems if problem.is_error), None):
        if PREDATES in error.message:
            return _not_measured(name, NOT_RUN)
        return _not_measured(name, f"failed ({error.code}): {error.message.rstrip('.')}")
    if report.measurement is None or len(report.steps) < _FEWEST_STEPS:
        return _not_measured(name, f"has logged fewer than {_FEWEST_STEPS} steps")
    config = report.config.copy()
    config.train.global_batch_size = report.measurement.global_batch
    return MeasuredRun(name, config, report.tokens_per_second_per_gpu, outcome=report.status)


def _not_measured(name: str, outcome: str) -> MeasuredRun:
    return MeasuredRun(name, config=None, tokens_per_second_per_gpu=None, outcome=outcome)
