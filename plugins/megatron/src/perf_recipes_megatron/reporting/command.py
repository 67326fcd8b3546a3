"""`perf-recipes report`."""

import re
from pathlib import Path
from typing import Any

import attrs
import click

from perf_recipes import RecipeError
from perf_recipes_cli import (
    ConfigRequest,
    Number,
    Profile,
    cluster_options,
    command,
    config_arguments,
    is_config,
    option,
    output,
    saving_option,
)
from perf_recipes_megatron.reporting.attempts import MAX_STEPS, window_between
from perf_recipes_megatron.reporting.picture import draw
from perf_recipes_megatron.reporting.progress import Progress
from perf_recipes_megatron.reporting.progress_text import progress_facts
from perf_recipes_megatron.reporting.ranking import rank_trials
from perf_recipes_megatron.reporting.record import Report
from perf_recipes_megatron.reporting.runs import MAX_RATIO, locate, report_on
from perf_recipes_megatron.sweep.folder import is_sweep

_RUN = "The run"
_OPTIONS_OF_NO_USE = ("--weights", "--tokenizer", "--steps", "--epochs", "--checkpoint-dir")
_MOST_LOGS_NAMED = 3


def _parse_window(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> range | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,12}) ?(?:-|:|\.\.) ?(\d{1,12})", text.strip())
    window = window_between(int(match[1]), int(match[2])) if match else None
    if window is None:
        raise click.BadParameter(
            f"write FIRST-LAST, such as 35-44, over at most {MAX_STEPS:,} steps"
        )
    return window


@command("report")
@config_arguments(metavar="RECIPE-FILE-OR-JOB-FOLDER", hide=_OPTIONS_OF_NO_USE)
@option(
    "--log",
    "logs",
    group=_RUN,
    multiple=True,
    metavar="FILE...",
    help="Read these logs, oldest first. Default: the job folder's own.",
)
@option(
    "--window",
    group=_RUN,
    metavar="FIRST-LAST",
    callback=_parse_window,
    help="Measure these iterations, such as 35-44. Default: the last fifth of the run.",
)
@option(
    "--min-ratio",
    group=_RUN,
    type=Number(0, MAX_RATIO),
    metavar="RATIO",
    help="Fail unless the run finished at this share of the reference speed, such as 0.95.",
)
@saving_option(
    "a config",
    is_config,
    group="Output",
    help="Save the config of a sweep's fastest trial to a file.",
)
@output.plot_option("step time and loss")
@cluster_options
def report_command(
    request: ConfigRequest,
    as_json: bool,
    logs: tuple[str, ...],
    window: range | None,
    min_ratio: float | None,
    save_to: str | None,
    plot: Path | None,
    profile: Profile,
) -> None:
    """Show a run's speed, progress and health from its log, or rank the trials of a sweep.

    The speed is compared with the recipe's published result, or else with an estimate. Give a job
    folder, a sweep's folder, or the config that ran together with --log.
    """
    if request.source and is_sweep(sweep := Path(request.source)):
        if request.has_edits or logs or plot or min_ratio is not None:
            raise RecipeError("a sweep is ranked as it ran; for more, report on one of its trials")
        rank_trials(sweep, window, profile.calibration, save_to, as_json=as_json)
        return
    if save_to:
        raise RecipeError("--save goes with the folder of a sweep")
    request, more_logs = request.without_paths() if logs else (request, [])
    request, folder = locate(request, profile)
    report = report_on(
        request.config(),
        folder,
        [Path(log) for log in (*logs, *more_logs)],
        window=window,
        min_ratio=min_ratio,
        calibration=profile.calibration,
    )
    if as_json:
        output.print_json(_as_data(report))
    else:
        _print_report(report)
    if plot:
        draw(report, plot)
    click.get_current_context().exit(0 if report.ok else 1)


def _as_data(report: Report) -> dict[str, Any]:
    measured, reference = report.measurement, report.reference
    return {
        "ok": report.ok,
        "logs": [str(path) for path in report.logs],
        "tokens_per_second_per_gpu": report.tokens_per_second_per_gpu,
        "step_seconds": measured and measured.step_seconds,
        "mean_step_seconds": measured and measured.mean_step_seconds,
        "step_seconds_stdev": measured and measured.step_seconds_stdev,
        "logged_tflops_per_gpu": measured and measured.logged_tflops_per_gpu,
        "model_tflops_per_gpu": report.model_tflops_per_gpu,
        "window": measured and [measured.window[0].iteration, measured.window[-1].iteration],
        "peak_allocated_bytes": report.peak_allocated_bytes,
        "peak_reserved_bytes": report.peak_reserved_bytes,
        "reference": reference and attrs.asdict(reference),
        "ratio": report.ratio,
        "calibrated_tokens_per_second_per_gpu": report.calibrated_tokens_per_second_per_gpu,
        "status": report.status,
        "ending": report.ending,
        "progress": report.progress and _progress_as_data(report.progress),
        "attempts": [attrs.asdict(attempt) for attempt in report.attempts],
        "problems": output.problems_as_data(report.problems),
    }


def _progress_as_data(progress: Progress) -> dict[str, Any]:
    end = progress.expected_end
    return attrs.asdict(progress) | {"expected_end": end and end.isoformat()}


def _print_report(report: Report) -> None:
    facts = {"Logs": _log_names(report), **progress_facts(report), **_speed_facts(report)}
    facts["Peak memory"] = _memory(report)
    output.print_facts(facts | _reference_facts(report))
    output.print_problems(report.problems)
    if report.min_ratio is not None:
        verdict = "PASS" if report.ok else "FAIL"
        output.show(f"{verdict}: needs a whole run at {report.min_ratio:.0%} or more.")


def _log_names(report: Report) -> str:
    names = ", ".join(path.name for path in report.logs[-_MOST_LOGS_NAMED:])
    unnamed = len(report.logs) - _MOST_LOGS_NAMED
    return f"{names} and {unnamed} before" if unnamed > 0 else names


def _memory(report: Report) -> str:
    peaks = {"allocated": report.peak_allocated_bytes, "reserved": report.peak_reserved_bytes}
    return ", ".join(
        f"{size / 2**30:.1f} GiB {kind}" for kind, size in peaks.items() if size is not None
    )


def _speed_facts(report: Report) -> dict[str, str]:
    if (measured := report.measurement) is None:
        return {"Result": "no valid result"}
    seconds = [step.seconds for step in measured.window]
    speed = f"{measured.tokens_per_second_per_gpu:,.0f} tokens/s a GPU"
    if report.model_tflops_per_gpu:
        speed += f", {report.model_tflops_per_gpu:,.0f} TFLOP/s"
    return {
        "Window": f"iterations {measured.window[0].iteration}-{measured.window[-1].iteration}",
        "Step time": f"{measured.step_seconds:.3f} s median; mean {measured.mean_step_seconds:.3f} "
        f"+/- {measured.step_seconds_stdev:.3f}, from {min(seconds):.3f} to {max(seconds):.3f}",
        "Speed": speed,
    }


def _reference_facts(report: Report) -> dict[str, str]:
    if report.measurement is None:
        return {}
    if (reference := report.reference) is None:
        return {
            "Reference": "none: this config has no published result, and no estimate "
            "(perf-recipes-planner gives one for a config without errors)"
        }
    facts = {}
    if calibrated := report.calibrated_tokens_per_second_per_gpu:
        facts["Calibrated"] = f"an estimate of {calibrated:,.0f} tokens/s a GPU on this cluster"
    speed = f"{reference.tokens_per_second_per_gpu:,.0f} tokens/s a GPU"
    facts["Verdict"] = f"{report.ratio:.0%} of the {reference.kind} {speed}"
    if reference.published:
        facts["Reference"] = output.describe_source(reference.published)
    else:
        estimate = "the calibrated estimate" if calibrated else "the planner's estimate"
        facts["Reference"] = f"{estimate}, not a measurement: this config has no published result"
    return facts
