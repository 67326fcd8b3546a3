"""`show MODEL`: a model's recipes as one table."""

import os
import statistics
from typing import Any

import attrs

from perf_recipes import TASKS, Recipe, RecipeError, known_gpus, registry
from perf_recipes_cli import output
from perf_recipes_cli.commands.listing import DOES_NOT_FIT, caveats_of, describe, without_hidden
from perf_recipes_cli.expected_speed import NO_ESTIMATOR, expected_speed, speed_error
from perf_recipes_cli.request import ConfigRequest


def names_a_model(source: str | None) -> bool:
    """Return whether a source is a model's name. A file or a folder of that name comes first."""
    if not source or "gpu_" in source.lower() or os.path.exists(source):
        return False
    return bool(registry.find(model=source))


def show_model(request: ConfigRequest, *, as_json: bool, needs_one_config: bool) -> None:
    """Print the model's recipes. `--gpu`, `--gpus` and `--task` choose among them."""
    model = request.source
    if needs_one_config or attrs.evolve(request, gpu=None, gpus=None, task=None).has_edits:
        raise RecipeError(
            f"{model} is a model, and takes only --gpu, --gpus, --task and --json. For anything "
            f"else, name one of its recipes: perf-recipes list {model}"
        )
    recipes = registry.find(model=model, gpu=request.gpu, num_gpus=request.gpus, task=request.task)
    if not recipes:
        raise RecipeError(f"{model} has no such recipe; `perf-recipes show {model}` has them all")
    shown = sorted(without_hidden(recipes), key=_place_in_table)
    rows = [row | _speed(recipe) for recipe in shown if (row := describe(recipe))]
    if as_json:
        output.print_json(rows)
    else:
        _print_table(rows)
    if hidden := len(recipes) - len(shown):
        others = output.counted(hidden, "_dev or proxy recipe")
        output.say(f"`perf-recipes list {model} --all` also has {others}.")


def _place_in_table(recipe: Recipe) -> tuple[object, ...]:
    """GPU types come in the order in which they are defined, which is by generation."""
    parts, gpus = recipe.parts, list(known_gpus())
    gpu = gpus.index(parts.gpu) if parts.gpu in gpus else len(gpus)
    return TASKS.index(parts.task), gpu, parts.precision, parts.num_gpus, parts.variant


def _speed(recipe: Recipe) -> dict[str, Any]:
    config = recipe.build()
    speed: float | None
    if recipe.published:
        speed, kind, band = recipe.published.tokens_per_second_per_gpu, "published", None
    else:
        speed, kind, band = expected_speed(config), "estimated", speed_error(config)
    return {
        "seq_length": config.model.seq_length,
        "tokens_per_second_per_gpu": speed,
        "speed_is": kind if speed else None,
        "speed_error": band,
    }


def _print_table(rows: list[dict[str, Any]]) -> None:
    usual_length = statistics.mode([row["seq_length"] for row in rows] or [0])
    headers = ("GPU", "precision", "GPUs", "layout", "tokens/s/GPU", "+/-")
    output.print_table(headers, [_cells(row, usual_length) for row in rows], numbers="..#.##")
    if rows:
        output.show(f"Sequences have {usual_length:,} tokens, unless a row gives another seq.")
    if any(row["note"] for row in rows):
        output.show("* has a note, such as a result under other conditions. `show RECIPE` has it.")
    estimated = [row for row in rows if row["speed_is"] == "estimated"]
    too_large = [row for row in rows if row["estimated_not_to_fit"]]
    if too_large:
        output.show(DOES_NOT_FIT)
    for caveat in caveats_of(estimated + too_large):
        output.show(caveat)
    if any(row["speed_is"] is None for row in rows):
        output.say(NO_ESTIMATOR)
    if rows:
        output.say(f"For one of them, give its name: perf-recipes show {rows[0]['name']}")


def _cells(row: dict[str, Any], usual_length: int) -> tuple[object, ...]:
    """Pretraining goes without saying. Another task, and a variant, follow the precision."""
    task = "" if row["task"] == "pretrain" else row["task"]
    length = "" if row["seq_length"] == usual_length else f"seq={row['seq_length']}"
    words = (row["precision"], task, row["variant"], length, "*" if row["note"] else "")
    precision = " ".join(filter(None, words))
    speed = f"{row['tokens_per_second_per_gpu']:,.0f} {row['speed_is']}" if row["speed_is"] else "-"
    return (
        row["gpu"],
        precision,
        f"! {row['num_gpus']}" if row["estimated_not_to_fit"] else row["num_gpus"],
        f"{row['layout']} FSDP" if row["uses_fsdp"] else row["layout"],
        speed,
        f"{row['speed_error']:.0%}" if row["speed_error"] else "",
    )
