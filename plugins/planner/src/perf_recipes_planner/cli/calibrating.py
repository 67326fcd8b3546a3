"""`perf-recipes calibrate`, and opening the file that it writes."""

import os
from pathlib import Path
from typing import Any

import attrs
import click

from perf_recipes import ConfigContainer, RecipeError, registry
from perf_recipes_cli import (
    ConfigRequest,
    MeasuredRun,
    Profile,
    config_arguments,
    hookspecs,
    output,
    profile_options,
    read_profile,
)
from perf_recipes_planner.calibration import Calibration, calibrate
from perf_recipes_planner.estimates import estimate
from perf_recipes_preflight import ConfigError


def open_calibration(path: str | None, config: ConfigContainer) -> Calibration | None:
    """Says whether it is used, once for each command."""
    if path is None:
        return None
    calibration, gpu = Calibration.load(path), config.cluster.gpu
    message = f"Using the calibration {path}."
    if not calibration.applies_to(config):
        message = f"warning: the calibration {path} has no run on {gpu}, and is not used there."
    said = click.get_current_context().meta
    if message not in said:
        output.say(said.setdefault(message, message))
    return calibration if calibration.applies_to(config) else None


@click.command("calibrate")
@config_arguments(metavar="FOLDER...|RECIPE-OR-FILE")
@click.option("--log", "logs", multiple=True, metavar="FILE...", help="A config's, oldest first.")
@click.option("--save", "save_to", required=True, metavar="FILE", help="Such as aws.json.")
@profile_options
def calibrate_command(
    request: ConfigRequest,
    as_json: bool,
    logs: tuple[str, ...],
    save_to: str,
    cluster: str | None,
    profiles: Path | None,
) -> None:
    """Teach the estimates your cluster, from job folders, sweeps, or a config and its logs."""
    runs = _runs(request, logs, Profile(**read_profile(Profile, cluster, profiles)))
    usable, left_out = [], {}
    for name, config, speed, outcome in runs:
        if config is None or speed is None:
            left_out[name] = outcome
            continue
        try:
            usable.append((name, config, speed, estimate(config).tokens_per_second_per_gpu))
        except ConfigError as error:
            codes = ", ".join(problem.code for problem in error.problems)
            left_out[name] = f"cannot be estimated: {codes or error.reason}"
    calibration = calibrate((run[1], run[2]) for run in usable) if usable else None
    for place in sorted(calibration.outliers if calibration else (), reverse=True):
        name, _, speed, before = usable.pop(place)
        left_out[name] = f"ran at {speed / before:.0%} of its estimate, far from the other runs"
    for name, reason in left_out.items():
        output.say(f"Left out {name}: {reason}.")
    if calibration is None:
        raise ConfigError("no run can be learnt from, so nothing was written")
    rows: list[dict[str, Any]] = [
        {
            "run": name,
            "measured": speed,
            "estimated": before,
            "calibrated": estimate(config, calibration=calibration).tokens_per_second_per_gpu,
        }
        for name, config, speed, before in usable
    ]
    calibration.save(save_to)
    if as_json:
        output.print_json({"file": save_to, "runs": rows, "left_out": left_out})
    else:
        output.show("Tokens/s a GPU", bold=True)
        table = [(name, *(f"{s:,.0f}" for s in speeds)) for name, *speeds in map(dict.values, rows)]
        output.print_table(list(rows[0]), table, numbers=".###")
    output.say(f"Saved {save_to}. Give it as --calibration, or as `calibration` in a profile.")


def _runs(request: ConfigRequest, logs: tuple[str, ...], profile: Profile) -> list[MeasuredRun]:
    request, more = request.without_paths()
    if logs or not os.path.isdir(request.source or ""):
        if not os.path.isdir(request.source or ""):
            request = profile.applied_to(request)
        return _measure(request, (*logs, *more) if logs else ())
    if request.has_edits:
        raise RecipeError("a folder's runs are taken as they ran, so give no changes with them")
    folders = (request.source or "", *more)
    if missing := [folder for folder in folders if not os.path.isdir(folder)]:
        raise RecipeError(f"{missing[0]} is no folder. A config goes by itself, with --log FILE")
    runs = [run for f in folders for run in _measure(attrs.evolve(request, source=f), ())]
    return list({os.path.realpath(run.name): run for run in runs}.values())


def _measure(request: ConfigRequest, logs: tuple[str, ...]) -> list[MeasuredRun]:
    hook = hookspecs.perf_recipes_measured_runs
    for _, runs in registry.plugins.call(hook, may_refuse=True, request=request, logs=logs):
        return list(runs)
    raise RecipeError("reading logs needs a plugin: pip install perf-recipes-megatron")
