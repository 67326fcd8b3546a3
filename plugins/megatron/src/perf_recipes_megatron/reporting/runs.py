"""Finding the run that a command line means, and whether it counts as a measurement."""

import os
from collections.abc import Sequence
from pathlib import Path

import attrs

from perf_recipes import RecipeError
from perf_recipes_cli import ConfigRequest, MeasuredRun
from perf_recipes_megatron.launching.folder import read_record
from perf_recipes_megatron.launching.job import CONFIG_FILE
from perf_recipes_megatron.reporting.folder import PREDATES, JobFolder, NotRunError
from perf_recipes_megatron.reporting.log import read_logs
from perf_recipes_megatron.reporting.verdict import Report, judge_log
from perf_recipes_megatron.sweep.folder import is_sweep, read_trials

FINISHED, UNFINISHED, NOT_RUN = "finished", "unfinished", "has not run"
_FEWEST_STEPS = 5


def judge_request(
    request: ConfigRequest,
    logs: Sequence[str],
    window: range | None = None,
    calibration: str | None = None,
) -> tuple[Report, list[Path]]:
    """With the logs that were read."""
    paths, source = [Path(log) for log in logs], Path(request.source or "")
    groups, mismatch = [[path] for path in paths], None
    if not os.path.isdir(request.source or ""):
        config = request.config()
        if not paths:
            raise RecipeError("give the run's log with --log FILE")
        log = read_logs(groups, window)
    else:
        config = attrs.evolve(request, source=str(source / CONFIG_FILE)).config()
        folder = JobFolder(source)
        if paths:
            mismatch = folder.mismatch([], log := read_logs(groups, window))
        else:
            groups, log = folder.newest_run(config, window)
            paths = [path for group in groups for path in group]
            mismatch = folder.mismatch(groups[-1], log)
    return judge_log(config, log, paths, mismatch, calibration), paths


def measured_runs(request: ConfigRequest, logs: Sequence[str]) -> list[MeasuredRun]:
    source = Path(request.source or "")
    if logs or not os.path.isdir(request.source or ""):
        return [_as_measurement(logs[0] if logs else "", judge_request(request, logs)[0])]
    if is_sweep(source):
        return [measure_folder(trial.folder) for trial in read_trials(source)]
    if not (source / CONFIG_FILE).exists():
        raise RecipeError(f"{source} is no folder from `launch` or `sweep`")
    return [measure_folder(source)]


def measure_folder(folder: Path, window: range | None = None) -> MeasuredRun:
    if read_record(folder).get("rehearses"):
        return MeasuredRun(str(folder), None, None, "is a rehearsal")
    try:
        report, _ = judge_request(ConfigRequest(source=str(folder)), (), window)
    except NotRunError:
        return MeasuredRun(str(folder), None, None, NOT_RUN)
    except RecipeError as error:
        return MeasuredRun(str(folder), None, None, f"cannot be judged: {error}")
    return _as_measurement(str(folder), report)


def _as_measurement(name: str, report: Report) -> MeasuredRun:
    if error := next((problem for problem in report.problems if problem.is_error), None):
        outcome = f"failed ({error.code}): {error.message.rstrip('.')}"
        return MeasuredRun(name, None, None, NOT_RUN if PREDATES in error.message else outcome)
    if report.measured is None or len(report.steps) < _FEWEST_STEPS:
        return MeasuredRun(name, None, None, f"has logged fewer than {_FEWEST_STEPS} steps")
    config = report.config.copy()
    config.train.global_batch_size = report.measured.global_batch
    speed = report.measured.tokens_per_second_per_gpu
    return MeasuredRun(name, config, speed, FINISHED if report.is_complete else UNFINISHED)
