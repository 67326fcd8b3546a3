"""`report` on a sweep's folder."""

from pathlib import Path
from typing import Any

from perf_recipes import load, save
from perf_recipes_cli import output
from perf_recipes_megatron.reporting.runs import FINISHED, measure_folder
from perf_recipes_megatron.reporting.verdict import calibrated_speed
from perf_recipes_megatron.sweep.folder import FULL_CONFIG_FILE, read_trials
from perf_recipes_preflight import ConfigError


def rank_trials(
    folder: Path,
    window: range | None,
    calibration: str | None,
    save_to: str | None,
    *,
    as_json: bool,
) -> None:
    """Only a trial that finished is ranked: one that stopped may have been about to fail."""
    configs, rows = {}, list[dict[str, Any]]()
    for trial in read_trials(folder):
        name, run = trial.folder.name, measure_folder(trial.folder, window)
        configs[name] = config = load(trial.folder / FULL_CONFIG_FILE)
        rows.append(
            {
                "trial": name,
                "layout": output.describe_layout(config),
                "outcome": run.outcome,
                "measured_speed": run.tokens_per_second_per_gpu
                if run.outcome == FINISHED
                else None,
                "estimated_speed": calibrated_speed(config, calibration) or trial.estimated_speed,
            }
        )
    rows.sort(key=lambda row: -(row["measured_speed"] or 0))
    winner = next((row["trial"] for row in rows if row["measured_speed"]), None)
    if as_json:
        output.print_json({"ok": winner is not None, "winner": winner, "trials": rows})
    else:
        _print_ranking(rows)
    if winner is None:
        raise ConfigError("no trial has finished, so there is no winner")
    if save_to:
        save(configs[winner], save_to)
        output.say(f"Saved the layout of {winner}, with your own steps and data, as {save_to}")


def _print_ranking(rows: list[dict[str, Any]]) -> None:
    output.show("Tokens/s a GPU, the fastest that was measured first", bold=True)
    table = []
    for row in rows:
        measured, estimated = row["measured_speed"], row["estimated_speed"]
        shown = f"{measured:,.0f}" if measured else "-"
        table.append((row["trial"], row["layout"], shown, f"{estimated:,.0f}"))
    output.print_table(("trial", "layout", "measured", "estimated"), table, numbers="..##")
    for row in rows:
        if row["outcome"] != FINISHED:
            output.show(f"{row['trial']}: {row['outcome']}.")
