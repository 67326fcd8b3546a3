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
    html_option,
    is_config,
    option,
    output,
    saving_option,
)
from perf_recipes_megatron.accepting.showing.command import folders_in, report_on_folders
from perf_recipes_megatron.reporting.attempts import MAX_STEPS, window_between
from perf_recipes_megatron.reporting.facts import (
    gate_sentence,
    run_facts,
    shown_speedups,
    speedups_caveat,
)
from perf_recipes_megatron.reporting.page import write_page
from perf_recipes_megatron.reporting.picture import draw
from perf_recipes_megatron.reporting.progress import Progress
from perf_recipes_megatron.reporting.ranking import rank_trials
from perf_recipes_megatron.reporting.record import Report
from perf_recipes_megatron.reporting.runs import MAX_RATIO, locate, report_on
from perf_recipes_megatron.reporting.verdict import with_speedups
from perf_recipes_megatron.sweep.folder import is_sweep

_RUN = "The run"
_OPTIONS_OF_NO_USE = ("--weights", "--tokenizer", "--steps", "--epochs", "--checkpoint-dir")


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
@option(
    "--against",
    group=_RUN,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Show what has changed since this earlier suite or job, versions included.",
)
@saving_option(
    "a config",
    is_config,
    group="Output",
    help="Save the config of a sweep's fastest trial to a file.",
)
@output.plot_option("step time and loss")
@html_option("the report, with plots of the whole run,")
@cluster_options
def report_command(
    request: ConfigRequest,
    as_json: bool,
    logs: tuple[str, ...],
    window: range | None,
    min_ratio: float | None,
    against: Path | None,
    save_to: str | None,
    plot: Path | None,
    html: Path | None,
    profile: Profile,
) -> None:
    """Show a run's speed, progress and health from its log, or rank the trials of a sweep.

    The speed is compared with the recipe's published result, or else with an estimate. Give a job
    folder, a sweep's folder, or the config that ran together with --log. A folder from `accept`, or
    several job folders, give one table, and pass only if every job has run and passed.
    """
    if folders := folders_in(request, has_logs=bool(logs), is_compared=against is not None):
        if request.without_paths()[0].has_edits or logs or plot or save_to:
            raise RecipeError("a table shows jobs as they ran; for more, report on one of them")
        ok = report_on_folders(
            folders,
            against=against,
            min_ratio=min_ratio,
            window=window,
            calibration=profile.calibration,
            html=html,
            as_json=as_json,
        )
        click.get_current_context().exit(0 if ok else 1)
    if request.source and is_sweep(sweep := Path(request.source)):
        if request.has_edits or logs or plot or html or min_ratio is not None:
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
    report = with_speedups(report, profile.calibration)
    if as_json:
        output.print_json(_as_data(report))
    else:
        _print_report(report)
    if plot:
        draw(report, plot)
    if html:
        write_page(report, html)
        output.say(f"Wrote {html}")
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
        "is_below_band": report.is_below_band,
        "calibrated_tokens_per_second_per_gpu": report.calibrated_tokens_per_second_per_gpu,
        "status": report.status,
        "ending": report.ending,
        "progress": report.progress and _progress_as_data(report.progress),
        "attempts": [attrs.asdict(attempt) for attempt in report.attempts],
        "hosts": list(report.hosts),
        "versions": dict(report.versions),
        "speedups": [speedup._asdict() for speedup in report.speedups],
        "problems": output.problems_as_data(report.problems),
    }


def _progress_as_data(progress: Progress) -> dict[str, Any]:
    end = progress.expected_end
    return attrs.asdict(progress) | {"expected_end": end and end.isoformat()}


def _print_report(report: Report) -> None:
    output.print_facts(run_facts(report))
    output.print_problems(report.problems)
    output.print_speedups(shown_speedups(report))
    if caveat := speedups_caveat(report):
        output.show(caveat)
    if gate := gate_sentence(report):
        output.show(gate)
