"""`perf-recipes plan`."""

import contextlib
import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import attrs
import click
import rich.progress

from perf_recipes import ConfigContainer, RecipeError, save
from perf_recipes_cli import (
    ConfigRequest,
    config_arguments,
    differences,
    output,
    save_option,
    say_changes,
)
from perf_recipes_planner.cli import display
from perf_recipes_planner.cli.budget import budget, budget_options
from perf_recipes_planner.cli.pictures import draw_plan
from perf_recipes_planner.planning import Candidate, Plan, Progress, plan, plan_smallest
from perf_recipes_preflight import FINE_TUNING_BATCH, KEYS, ConfigError, check, set_steps

_IN_THE_TABLE = [
    KEYS[name]
    for name in ("num_gpus", "global_batch", "micro_batch", "tp", "pp", "vp", "cp", "ep", "etp")
]


@click.command("plan")
@config_arguments()
@click.option("--smallest", is_flag=True, help="Find the fewest GPUs that fit.")
@click.option("--top", type=click.IntRange(1, 1000), default=5, metavar="N", help="Default: 5.")
@click.option("--pick", type=click.IntRange(1, 1000), default=1, metavar="N", help="Which to save.")
@save_option
@budget_options
@output.plot_option("speed against memory")
def plan_command(
    request: ConfigRequest,
    as_json: bool,
    smallest: bool,
    top: int,
    pick: int,
    save_to: str | None,
    tokens: float | None,
    price: float | None,
    plot: Path | None,
) -> None:
    """Find the best layouts for a cluster. A setting that you give stays as it is."""
    if smallest and request.gpus:
        raise click.UsageError("give either --gpus or --smallest")
    resolved = attrs.evolve(request, gpus=None).resolve()
    resolved.announce_briefly()
    config, fixed, top = resolved.config, resolved.typed_keys, max(top, pick)
    sets_length = bool(tokens and save_to and config.dataset.is_users_own)
    lengths = {"steps", "epochs", "train.train_iters", "train.num_epochs"}
    if sets_length and lengths & {*request.training, *fixed}:
        raise click.UsageError("--tokens sets the steps of the saved run; give only one of them")
    batch = config.train.global_batch_size if resolved.batch_is_given else None
    if resolved.becomes_fine_tuning and batch is None:
        config.train.global_batch_size = FINE_TUNING_BATCH
        config.cluster.num_gpus = request.gpus or config.cluster.num_gpus  # So it is not scaled.
        batch = FINE_TUNING_BATCH if smallest else None
    with _progress_bar() as progress:
        if smallest:
            found = plan_smallest(config, None, batch, top=top, fixed=fixed, progress=progress)
        else:
            found = plan(config, request.gpus, None, batch, top=top, fixed=fixed, progress=progress)
    if request.hf_config:  # Such a config has no tuned layout to compare with.
        found = attrs.evolve(found, own=None)
    if as_json:
        output.print_json(_as_data(found, tokens, price))
    if not found.candidates:
        raise ConfigError(found.reason)
    if pick > len(found.candidates):
        raise RecipeError(f"--pick {pick}: only {len(found.candidates)} layouts fit")
    cluster = f"{found.num_gpus} x {config.cluster.gpu}"
    title = f"{config.model.name} on {cluster}, {config.mixed_precision.name}"
    output.say(_about_the_batch(found, config))
    chosen = found.candidates[pick - 1].config
    if sets_length:
        _train_on(chosen, tokens or 0, fixed)
    if save_to:
        changed = differences(config, chosen)
        say_changes({key: changed[key] for key in changed if key not in _IN_THE_TABLE}, "planned")
    output.print_problems(check(chosen), stderr=True)
    if not as_json:
        _print_ranking(found, title, tokens, price, has_recipe=not request.hf_config)
    if save_to:
        save(chosen, save_to)
        output.say(f"Saved layout {pick} as {save_to}")
    if plot:
        draw_plan(found, title, plot)


def _train_on(config: ConfigContainer, tokens: float, fixed: Collection[str]) -> None:
    """Make the run as long as `tokens`, at the batch that the plan chose."""
    given = {key: value for key, value in config.settings().items() if key in fixed}
    set_steps(
        config, math.ceil(tokens / (config.train.global_batch_size * config.model.seq_length))
    )
    config.update(given)


@contextlib.contextmanager
def _progress_bar() -> Iterator[Progress]:
    screen = output.console(stderr=True)
    with rich.progress.Progress(
        console=screen, transient=True, disable=not screen.is_terminal
    ) as bar:
        task = bar.add_task("Searching", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _about_the_batch(found: Plan, config: ConfigContainer) -> str:
    text = f"Global batch: {found.global_batch_size}"
    if found.global_batch_size != found.wanted_batch:
        return f"{text}, the nearest to {found.wanted_batch} that works."
    if found.global_batch_size != config.train.global_batch_size:
        return f"{text}, scaled with the GPUs. To keep another, give train.global_batch_size=N."
    return f"{text}."


def _print_ranking(
    found: Plan, title: str, tokens: float | None, price: float | None, *, has_recipe: bool
) -> None:
    def row(label: object, candidate: Candidate) -> list[object]:
        result, outlay = candidate.estimate, budget(candidate.estimate, tokens, price)
        return [
            label,
            display.describe_layout(candidate.config),
            _describe_saver(candidate.config),
            f"{result.tokens_per_second_per_gpu:,.0f}",
            f"{result.model_tflops_per_gpu:,.0f}",
            f"{result.peak_reserved_bytes / display.GIB:.0f}",
            result.verdict,
            *(f"{value:,.{int(name == 'days')}f}" for name, value in outlay.items()),
        ]

    best = found.candidates[0].estimate
    output.show(f"{title}: the best of {found.evaluated:,} layouts", bold=True)
    output.show(display.band(best) + "\n")
    rows = [row(rank, candidate) for rank, candidate in enumerate(found.candidates, 1)]
    rows += [row("own", found.own)] if found.own else []
    headers = ["", "layout", "recompute", "tokens/s/GPU", "TFLOP/s", "GiB", "memory"]
    headers += budget(best, tokens, price)
    output.print_table(headers, rows, numbers="...###.##", optional=("TFLOP/s", "GiB"))
    if has_recipe and not found.own:
        output.show("\nThe config's own layout cannot run on this cluster.")


def _describe_saver(config: ConfigContainer) -> str:
    model = config.model
    parts = ["full"] if model.recompute_granularity == "full" else [*model.recomputed_modules]
    return (
        " ".join(parts + ["offload"] * bool(model.cpu_offloading or model.offloaded_modules)) or "-"
    )


def _as_data(found: Plan, tokens: float | None, price: float | None) -> dict[str, Any]:
    def describe(candidate: Candidate) -> dict[str, Any]:
        return {
            "layout": display.describe_layout(candidate.config),
            "estimate": display.as_data(candidate.estimate)
            | budget(candidate.estimate, tokens, price),
            "config": candidate.config.to_dict(),
        }

    return {
        "num_gpus": found.num_gpus,
        "global_batch_size": found.global_batch_size,
        "evaluated": found.evaluated,
        "candidates": [describe(candidate) for candidate in found.candidates],
        "own": found.own and describe(found.own),
        "reason": found.reason,
    }
