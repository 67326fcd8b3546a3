"""`perf-recipes calibrate`, and opening the file that it writes."""

import os
from pathlib import Path
from typing import NamedTuple

import attrs
import click

from perf_recipes import ConfigContainer, RecipeError, registry
from perf_recipes_cli import (
    ConfigRequest,
    MeasuredRun,
    Profile,
    command,
    config_arguments,
    hookspecs,
    option,
    output,
    profile_options,
    read_profile,
    saving_option,
)
from perf_recipes_planner.calibration import Calibration, calibrate
from perf_recipes_planner.estimates import estimate
from perf_recipes_preflight import ConfigError


class _Run(NamedTuple):
    """A run to learn from. Its speeds are in tokens/s per GPU."""

    name: str
    config: ConfigContainer
    measured: float
    estimated: float


def open_calibration(path: str | None, config: ConfigContainer) -> Calibration | None:
    """Return the calibration if it applies to the config's GPU type, and tell the user once."""
    if path is None:
        return None
    calibration, gpu = Calibration.load(path), config.cluster.gpu
    message = f"Using the calibration {path}."
    if not calibration.sketches:
        message += " It is from an earlier release's estimates: run `calibrate` again to update it."
    if not calibration.applies_to(config):
        message = f"warning: the calibration {path} has no run on {gpu}, and is not used there."
    _say_once(message)
    return calibration if calibration.applies_to(config) else None


def _say_once(message: str) -> None:
    """Say a message once in each command. From Python, where no command runs, say it each time."""
    context = click.get_current_context(silent=True)
    said = context.meta.setdefault(f"{__name__}.said", set()) if context else set()
    if message not in said:
        said.add(message)
        output.say(message)


@command("calibrate")
@config_arguments(
    metavar="FOLDER...|CONFIG", hide=["--tokenizer", "--steps", "--epochs", "--checkpoint-dir"]
)
@option(
    "--log",
    "logs",
    multiple=True,
    metavar="FILE...",
    help="Read the run of CONFIG from these logs, oldest first.",
)
@saving_option(
    "a calibration",
    lambda data: "calibration_version" in data,
    required=True,
    help="Write the calibration to this JSON file.",
)
@profile_options
def calibrate_command(
    request: ConfigRequest,
    as_json: bool,
    logs: tuple[str, ...],
    save_to: str,
    cluster: str | None,
    profiles: Path | None,
) -> None:
    """Correct the estimates with runs measured on your cluster.

    Give job folders, or the folders of sweeps or suites. For a run that `launch` did not write,
    give its recipe or config file and its --log.
    """
    profile = Profile(**read_profile(Profile, cluster, profiles))
    runs, left_out = _usable(_runs(request, logs, profile))
    calibration = calibrate((run.config, run.measured) for run in runs) if runs else None
    for index in sorted(calibration.outliers if calibration else (), reverse=True):
        run = runs.pop(index)
        share = run.measured / run.estimated
        left_out[run.name] = f"ran at {share:.0%} of its estimate, far from the other runs"
    for name, reason in left_out.items():
        output.say(f"Left out {name}: {reason}.")
    if calibration is None:
        raise ConfigError("no run can be learnt from, so nothing was written")
    rows = []
    for run in runs:
        calibrated = estimate(run.config, calibration=calibration).tokens_per_second_per_gpu
        rows.append((run.name, run.measured, run.estimated, calibrated))
    calibration.save(save_to)
    warnings = [remark for gpu in calibration.gpus for remark in calibration.remarks(gpu)]
    headers = ("run", "measured", "estimated", "calibrated")
    if as_json:
        data = [dict(zip(headers, row, strict=True)) for row in rows]
        output.print_json(
            {"file": save_to, "runs": data, "left_out": left_out, "warnings": warnings}
        )
    else:
        output.show("Tokens/s a GPU", bold=True)
        cells = [(name, *(f"{speed:,.0f}" for speed in speeds)) for name, *speeds in rows]
        output.print_table(headers, cells, numbers=".###")
        for caveat in filter(
            None, dict.fromkeys(run.config.cluster.hardware.caveat for run in runs)
        ):
            output.show(caveat)
    for warning in warnings:
        output.say(f"warning: {warning}")
    output.say(f"Saved {save_to}. Give it as --calibration, or as `calibration` in a profile.")


def _usable(measured: list[MeasuredRun]) -> tuple[list[_Run], dict[str, str]]:
    """Return the runs that have a speed and an estimate, and why each other one is left out."""
    runs, left_out = [], {}
    for name, config, speed, outcome in measured:
        if config is None or speed is None:
            left_out[name] = outcome
            continue
        try:
            result = estimate(config)
        except ConfigError as error:
            codes = ", ".join(problem.code for problem in error.problems)
            left_out[name] = f"cannot be estimated: {codes or error.reason}"
            continue
        estimated = result.tokens_per_second_per_gpu
        if (mfu := result.mfu * speed / estimated) > 1:
            left_out[name] = (
                f"would have run at {mfu:.0%} of the GPU's peak, so its model, its GPU type or its "
                "number of GPUs is not the config's"
            )
        else:
            runs.append(_Run(name, config, speed, estimated))
    return runs, left_out


def _runs(request: ConfigRequest, logs: tuple[str, ...], profile: Profile) -> list[MeasuredRun]:
    request, more_paths = request.without_paths()
    is_folder = os.path.isdir(request.source or "")
    if not is_folder:
        request = profile.applied_to(request)  # A folder's config already names its cluster.
    if logs or not is_folder:
        return _measure(request, (*logs, *more_paths) if logs else ())
    if request.has_edits:
        raise RecipeError("a folder's runs are taken as they ran, so give no changes with them")
    folders = (request.source or "", *more_paths)
    if missing := [folder for folder in folders if not os.path.isdir(folder)]:
        raise RecipeError(f"{missing[0]} is no folder. A config goes by itself, with --log FILE")
    runs_by_path = {  # A trial may be given both by itself and through its sweep.
        os.path.realpath(run.name): run
        for folder in folders
        for run in _measure(attrs.evolve(request, source=folder), ())
    }
    return list(runs_by_path.values())


def _measure(request: ConfigRequest, logs: tuple[str, ...]) -> list[MeasuredRun]:
    hook = hookspecs.perf_recipes_measured_runs
    for _, runs in registry.plugins.call(hook, may_refuse=True, request=request, logs=logs):
        return list(runs)
    raise RecipeError("reading logs needs a plugin: pip install perf-recipes-megatron")
