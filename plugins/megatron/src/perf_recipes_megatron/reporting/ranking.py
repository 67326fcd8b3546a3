"""`report` on a sweep's folder: its trials, ranked by their measured speed."""

from pathlib import Path

import attrs

from perf_recipes import RecipeError, load, save
from perf_recipes_cli import output
from perf_recipes_megatron.launching.job import FULL_CONFIG_FILE
from perf_recipes_megatron.reporting.reference import calibrated_speed, expected_speed
from perf_recipes_megatron.reporting.runs import measure_folder
from perf_recipes_megatron.sweep.folder import Trial, read_trials
from perf_recipes_megatron.sweep.trials import full_config_of
from perf_recipes_preflight import ConfigError


@attrs.frozen(kw_only=True)
class _Result:
    """One trial's result. The fields are the keys of `--json`, and speeds are tokens/s a GPU."""

    trial: str
    layout: str
    outcome: str
    measured_speed: float | None
    """None unless the trial finished: one that stopped early may have been about to fail."""
    estimated_speed: float


def rank_trials(
    folder: Path,
    window: range | None,
    calibration: str | None,
    save_to: str | None,
    *,
    as_json: bool,
) -> None:
    """Print the trials, fastest first, and save the winner's config if `save_to` is given."""
    results = [_result_of(trial, window, calibration) for trial in read_trials(folder)]
    results.sort(key=lambda result: result.measured_speed or 0, reverse=True)
    winner = next((result.trial for result in results if result.measured_speed), None)
    if as_json:
        trials = [attrs.asdict(result) for result in results]
        output.print_json({"ok": winner is not None, "winner": winner, "trials": trials})
    else:
        _print_ranking(results)
    if winner is None:
        raise ConfigError("no trial has finished, so there is no winner")
    if save_to:
        save(full_config_of(folder / winner), save_to)
        output.say(f"Saved the layout of {winner}, with your own steps and data, as {save_to}")


def _result_of(trial: Trial, window: range | None, calibration: str | None) -> _Result:
    try:
        config = full_config_of(trial.folder)
    except RecipeError as error:
        return _Result(
            trial=trial.folder.name,
            layout="-",
            outcome=f"cannot be judged: {error}" if trial.folder.exists() else "has been deleted",
            measured_speed=None,
            estimated_speed=trial.estimated_speed,
        )
    run = measure_folder(trial.folder, window)
    estimated = calibrated_speed(config, calibration)
    if estimated is None and config != load(trial.folder / FULL_CONFIG_FILE):
        estimated = expected_speed(config)
    return _Result(
        trial=trial.folder.name,
        layout=output.describe_layout(config),
        outcome=run.outcome,
        measured_speed=run.tokens_per_second_per_gpu if run.outcome == "finished" else None,
        estimated_speed=estimated or trial.estimated_speed,
    )


def _print_ranking(results: list[_Result]) -> None:
    output.show("Tokens/s a GPU, the fastest that was measured first", bold=True)
    rows = []
    for result in results:
        measured = f"{result.measured_speed:,.0f}" if result.measured_speed else "-"
        rows.append((result.trial, result.layout, measured, f"{result.estimated_speed:,.0f}"))
    output.print_table(("trial", "layout", "measured", "estimated"), rows, numbers="..##")
    for result in results:
        if result.outcome != "finished":
            output.show(f"{result.trial}: {result.outcome}.")
