"""`perf-recipes sweep`."""

import shlex
from pathlib import Path
from typing import Any

import click

from perf_recipes import ConfigContainer, RecipeError, dumps, registry
from perf_recipes_cli import ConfigRequest, calibration_option, config_arguments, hookspecs, output
from perf_recipes_megatron.launching.folder import write_folder
from perf_recipes_megatron.launching.job import RECORD_FILE, use_mock_tokenizer
from perf_recipes_megatron.launching.notices import notices
from perf_recipes_megatron.launching.options import site_options
from perf_recipes_megatron.launching.rows import with_rows_checked
from perf_recipes_megatron.launching.site import Site
from perf_recipes_megatron.launching.starting import files_of, start_command, submit_to_slurm
from perf_recipes_megatron.sweep.folder import FULL_CONFIG_FILE, trial_name, write_list
from perf_recipes_megatron.sweep.trials import STEPS, trial_of


@click.command("sweep")
@config_arguments()
@click.option("--top", type=click.IntRange(1, 20), default=5, metavar="N", help="Default: 5.")
@click.option("--out", required=True, type=click.Path(path_type=Path), help="For the job folders.")
@calibration_option
@site_options
def sweep_command(
    request: ConfigRequest,
    as_json: bool,
    top: int,
    out: Path,
    site: Site,
    force: bool,
    submit: bool,
    mock_tokenizer: bool,
    trust_remote_code: bool,
) -> None:
    """Write a short job for each of the best few layouts, chosen to differ."""
    if (out / RECORD_FILE).exists():
        raise RecipeError(f"{out} is a job's folder; give the sweep one of its own")
    if not force and out.is_dir() and any(out.iterdir()):
        raise RecipeError(f"{out} is not empty; --force replaces the trials in it")
    layouts = _layouts(request, top, site.calibration)
    jobs, files, rows = {}, {}, list[dict[str, Any]]()
    for number, (full, speed) in enumerate(layouts, 1):
        if mock_tokenizer:
            use_mock_tokenizer(full)
        folder = out / trial_name(number)
        jobs[folder] = job = trial_of(
            full, site, folder, speed, trust_remote_code=trust_remote_code
        )
        files[folder] = files_of(job, folder) | {FULL_CONFIG_FILE: dumps(full)}
        layout = output.describe_layout(full)
        rows.append({"folder": str(folder), "layout": layout, "estimated_speed": speed})
    first = next(iter(jobs.values()))
    remarks = [*with_rows_checked(first)[1], *notices(first)]
    for folder in jobs:
        write_folder(folder, files[folder], force=force)
    write_list(out, [speed for _, speed in layouts])

    warnings = {str(problem): problem for job in jobs.values() for problem in job.warnings}
    output.print_problems(warnings.values(), stderr=True)
    for remark in remarks:
        output.say(remark)
    for folder, row in zip(jobs, rows, strict=True) if submit else ():
        row["job_id"] = submit_to_slurm(folder)
        output.say(f"Submitted {folder} as job {row['job_id']}.")
    if as_json:
        output.print_json({"folder": str(out), "steps": STEPS, "trials": rows})
        return
    output.print_table(
        ("trial", "layout", "recompute", "estimated tokens/s/GPU"),
        [
            (trial_name(n), output.describe_layout(c), output.describe_saver(c), f"{speed:,.0f}")
            for n, (c, speed) in enumerate(layouts, 1)
        ],
        numbers="...#",
    )
    start = "" if submit else f" Start each in its folder: {start_command(first)}"
    output.show(f"\nEach runs {STEPS} steps and saves nothing.{start}")
    output.show(f"When they have run: perf-recipes report {shlex.quote(str(out))} --save best.yaml")


def _layouts(
    request: ConfigRequest, count: int, calibration: str | None
) -> list[tuple[ConfigContainer, float]]:
    hook = hookspecs.perf_recipes_layouts_to_try
    arguments = {"request": request, "count": count, "calibration": calibration}
    for _, layouts in registry.plugins.call(hook, may_refuse=True, **arguments):
        return list(layouts)
    raise RecipeError("a sweep needs layouts to try: pip install perf-recipes-planner")
