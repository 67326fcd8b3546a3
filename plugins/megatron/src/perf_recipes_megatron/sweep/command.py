"""`perf-recipes sweep`."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click

from perf_recipes import ConfigContainer, RecipeError, dumps, registry
from perf_recipes_cli import (
    ConfigRequest,
    calibration_option,
    command,
    config_arguments,
    hookspecs,
    option,
    output,
)
from perf_recipes_megatron.launching.folder import require_room, write_folder
from perf_recipes_megatron.launching.installed import Launchers
from perf_recipes_megatron.launching.job import FULL_CONFIG_FILE, RECORD_FILE, Job
from perf_recipes_megatron.launching.notices import notices
from perf_recipes_megatron.launching.options import JOB, out_option, site_options
from perf_recipes_megatron.launching.preparing import use_mock_tokenizer
from perf_recipes_megatron.launching.rows import with_rows_checked
from perf_recipes_megatron.launching.site import Site
from perf_recipes_megatron.launching.submitting import submit_job
from perf_recipes_megatron.launching.writing import files_of
from perf_recipes_megatron.short_jobs import without_interruption
from perf_recipes_megatron.sweep.folder import trial_name, write_list
from perf_recipes_megatron.sweep.trials import STEPS, trial_of

_USUAL_TRIALS, _MOST_TRIALS = 5, 20


class _PreparedTrial(NamedTuple):
    folder: Path
    job: Job
    files: dict[str, str]
    full_config: ConfigContainer
    estimated_speed: float


def make_sweep_command(launchers: Launchers) -> click.Command:
    """The command's options depend on the launchers that are installed."""

    @command("sweep")
    @config_arguments()
    @out_option("Write a job folder for each layout into this folder.")
    @option(
        "--top",
        group=JOB,
        type=click.IntRange(1, _MOST_TRIALS),
        metavar="N",
        help=f"Try N layouts. Default: {_USUAL_TRIALS}.",
    )
    @option(
        "--pick",
        group=JOB,
        metavar="N[,N]",
        help="Try the layouts in these rows of `plan`, and no others.",
    )
    @site_options(launchers, hide=["resubmit"])  # A trial saves nothing, so it is never resumed.
    @calibration_option
    def sweep(**options: Any) -> None:
        """Write a short job for each of the best few layouts, to measure which is fastest."""
        _sweep(launchers, **options)

    return sweep


def _sweep(
    launchers: Launchers,
    *,
    request: ConfigRequest,
    site: Site,
    out: Path,
    top: int | None,
    pick: str | None,
    force: bool,
    submit: bool,
    mock_tokenizer: bool,
    trust_remote_code: bool,
    as_json: bool,
) -> None:
    if (out / RECORD_FILE).exists():
        raise RecipeError(f"{out} is a job's folder; give the sweep one of its own")
    if not force and out.is_dir() and any(out.iterdir()):
        raise RecipeError(f"{out} is not empty; --force replaces the trials in it")

    # Every trial is checked before any is written.
    trials = []
    for number, (full, speed) in enumerate(_layouts(request, top, pick, site.calibration), 1):
        if mock_tokenizer:
            use_mock_tokenizer(full)
        folder = out / trial_name(number)
        job = trial_of(full, site, folder, speed, trust_remote_code=trust_remote_code)
        files = files_of(job, folder) | {FULL_CONFIG_FILE: dumps(full)}
        trials.append(_PreparedTrial(folder, job, files, full, speed))
    _, notices_on_rows = with_rows_checked(trials[0].job)
    all_notices = [*notices_on_rows, *notices(trials[0].job)]
    for trial in trials:
        require_room(trial.folder, trial.files, launchers, force=force)
    with without_interruption():  # Half of the new trials would be ranked against old ones.
        for trial in trials:
            write_folder(trial.folder, trial.files, launchers, force=force)
        write_list(out, [trial.estimated_speed for trial in trials])

    warnings = {str(problem): problem for trial in trials for problem in trial.job.warnings}
    output.print_problems(warnings.values(), stderr=True)
    for notice in all_notices:
        output.say(notice)
    rows = [_as_data(trial) for trial in trials]
    if submit:
        for row, job_id in zip(rows, _submit(trials), strict=True):
            row["job_id"] = job_id
    if as_json:
        output.print_json({"folder": str(out), "steps": STEPS, "trials": rows})
        return
    _print_table(trials)
    start = "" if submit else f" Start each in its folder: {site.launcher.start_command}"
    output.show(f"\nEach runs {STEPS} steps and saves nothing.{start}")
    output.show(f"When they have run: perf-recipes report {shlex.quote(str(out))} --save best.yaml")


def _layouts(
    request: ConfigRequest, top: int | None, pick: str | None, calibration: str | None
) -> list[tuple[ConfigContainer, float]]:
    """Return the configs to try, each with its estimated tokens/s a GPU."""
    hook: Callable[..., Any]
    arguments: dict[str, Any] = {"request": request, "calibration": calibration}
    if pick is None:
        hook, arguments["count"] = hookspecs.perf_recipes_layouts_to_try, top or _USUAL_TRIALS
    elif top is None:
        hook, arguments["rows"] = hookspecs.perf_recipes_picked_layouts, _rows(pick)
    else:
        raise RecipeError("give --top or --pick, not both")
    for _, layouts in registry.plugins.call(hook, may_refuse=True, **arguments):
        if layouts:
            return list(layouts)
    raise RecipeError("a sweep needs layouts to try: pip install perf-recipes-planner")


def _rows(pick: str) -> list[int]:
    words = [word.strip() for word in pick.split(",")]
    if not all(re.fullmatch("[1-9][0-9]{0,3}", word) for word in words):
        raise RecipeError(f"--pick takes rows of `plan`, such as 1,3, and not {pick!r}")
    rows = list(dict.fromkeys(map(int, words)))
    if len(rows) > _MOST_TRIALS:
        raise RecipeError(f"--pick takes at most {_MOST_TRIALS} rows")
    return rows


def _submit(trials: list[_PreparedTrial]) -> list[str]:
    """Return the job ids. A failure names those that are in the queue already."""
    job_ids: list[str] = []
    for trial in trials:
        try:
            submission = submit_job(trial.job, trial.folder)
        except RecipeError as error:
            queued = f"\nThe trials before it are jobs {', '.join(job_ids)}." if job_ids else ""
            raise type(error)(f"{trial.folder}: {error}{queued}") from error
        if submission.message:
            output.say(submission.message)
        output.say(f"Submitted {trial.folder} as job {submission.job_id}.")
        job_ids.append(submission.job_id)
    return job_ids


def _as_data(trial: _PreparedTrial) -> dict[str, Any]:
    return {
        "folder": str(trial.folder),
        "layout": output.describe_layout(trial.full_config),
        "estimated_speed": trial.estimated_speed,
    }


def _print_table(trials: list[_PreparedTrial]) -> None:
    rows = [
        (
            trial.folder.name,
            output.describe_layout(trial.full_config),
            output.describe_saver(trial.full_config),
            f"{trial.estimated_speed:,.0f}",
        )
        for trial in trials
    ]
    headers = ("trial", "layout", "recompute", "estimated tokens/s/GPU")
    output.print_table(headers, rows, numbers="...#")
    if caveat := trials[0].full_config.cluster.hardware.caveat:
        output.show(caveat)
