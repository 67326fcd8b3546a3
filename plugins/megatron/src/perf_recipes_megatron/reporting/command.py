"""`perf-recipes report`."""

import os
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
    config_arguments,
    output,
)
from perf_recipes_megatron.reporting.attempts import MAX_STEPS
from perf_recipes_megatron.reporting.picture import draw
from perf_recipes_megatron.reporting.ranking import rank_trials
from perf_recipes_megatron.reporting.runs import judge_request
from perf_recipes_megatron.reporting.verdict import Report
from perf_recipes_megatron.sweep.folder import is_sweep

_MOST_LOGS_NAMED = 3


def _parse_window(
    context: click.Context, option: click.Parameter, text: str | None
) -> range | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,12}) ?(?:-|:|\.\.) ?(\d{1,12})", text.strip())
    window = range(int(match[1]), int(match[2]) + 1) if match else None
    if not window or len(window) > MAX_STEPS:
        raise click.BadParameter(
            f"write FIRST-LAST, such as 35-44, over at most {MAX_STEPS:,} steps"
        )
    return window


@click.command("report")
@config_arguments(metavar="RECIPE-FILE-OR-JOB-FOLDER")
@click.option("--log", "logs", multiple=True, metavar="FILE...", help="The logs, oldest first.")
@click.option(
    "--window", metavar="FIRST-LAST", callback=_parse_window, help="Iterations to measure."
)
@click.option(
    "--min-ratio",
    type=Number(0, 100),
    metavar="RATIO",
    help="Fail below this share of the reference, such as 0.95.",
)
@click.option("--save", "save_to", metavar="FILE", help="For a sweep: save the winner.")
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
    """Say how a run compares, or rank the trials of a sweep."""
    if request.source and is_sweep(folder := Path(request.source)):
        if request.has_edits or logs or plot or min_ratio is not None:
            raise RecipeError("a sweep is ranked as it ran; for more, report on one of its trials")
        rank_trials(folder, window, profile.calibration, save_to, as_json=as_json)
        return
    if save_to:
        raise RecipeError("--save goes with the folder of a sweep")
    request, more = request.without_paths() if logs else (request, [])
    if not os.path.isdir(request.source or ""):  # A job's folder says where it ran.
        request = profile.applied_to(request)
    report, paths = judge_request(request, (*logs, *more), window, profile.calibration)
    passes = not any(problem.is_error for problem in report.problems)
    if min_ratio is not None:
        passes = passes and report.is_complete and (report.ratio or -1) >= min_ratio
    if as_json:
        output.print_json({"ok": passes, "logs": list(map(str, paths)), **_as_data(report)})
    else:
        names = ", ".join(path.name for path in paths[-_MOST_LOGS_NAMED:])
        others = f" and {len(paths) - _MOST_LOGS_NAMED} before" if paths[_MOST_LOGS_NAMED:] else ""
        output.print_facts({"Logs": names + others} | _facts(report))
        output.print_problems(report.problems)
        if min_ratio is not None:
            output.show(
                f"{'PASS' if passes else 'FAIL'}: needs a whole run at {min_ratio:.0%} or more."
            )
    if plot:
        draw(report, plot)
    click.get_current_context().exit(0 if passes else 1)


def _as_data(report: Report) -> dict[str, Any]:
    measured, reference = report.measured, report.reference
    names = ("tokens_per_second_per_gpu", "step_seconds", "mean_step_seconds", "step_seconds_stdev")
    return {
        **{name: getattr(measured, name, None) for name in (*names, "logged_tflops_per_gpu")},
        "model_tflops_per_gpu": report.model_tflops_per_gpu,
        "window": measured and [measured.window[0].iteration, measured.window[-1].iteration],
        "peak_allocated_bytes": report.peak_bytes.get("allocated"),
        "peak_reserved_bytes": report.peak_bytes.get("reserved"),
        "reference": reference and attrs.asdict(reference),
        "ratio": report.ratio,
        "calibrated_tokens_per_second_per_gpu": report.calibrated_speed,
        "problems": output.problems_as_data(report.problems),
    }


def _facts(report: Report) -> dict[str, Any]:
    memory = ", ".join(f"{size / 2**30:.1f} GiB {kind}" for kind, size in report.peak_bytes.items())
    if (measured := report.measured) is None:
        return {"Result": "no valid result", "Peak memory": memory}
    window, reference, tflops = measured.window, report.reference, report.model_tflops_per_gpu
    seconds = [step.seconds for step in window]
    facts = {
        "Window": f"iterations {window[0].iteration}-{window[-1].iteration}",
        "Step time": f"{measured.step_seconds:.3f} s median; mean {measured.mean_step_seconds:.3f} "
        f"+/- {measured.step_seconds_stdev:.3f}, from {min(seconds):.3f} to {max(seconds):.3f}",
        "Speed": f"{measured.tokens_per_second_per_gpu:,.0f} tokens/s a GPU"
        + (f", {tflops:,.0f} TFLOP/s" if tflops else ""),
        "Peak memory": memory,
        "Calibrated": report.calibrated_speed
        and f"an estimate of {report.calibrated_speed:,.0f} tokens/s a GPU on this cluster",
    }
    if reference is None:
        return facts | {
            "Reference": "none: this config has no published result, and no estimate "
            "(perf-recipes-planner gives one for a config without errors)"
        }
    speed = f"{reference.tokens_per_second_per_gpu:,.0f} tokens/s a GPU"
    source = "the calibrated estimate" if report.calibrated_speed else "the planner's estimate"
    source += ", not a measurement: this config has no published result"
    return facts | {
        "Verdict": f"{report.ratio:.0%} of the {reference.kind} {speed}",
        "Reference": output.describe_source(reference.published) if reference.published else source,
    }
