"""`perf-recipes estimate`."""

import time
from pathlib import Path
from typing import Any

import click

from perf_recipes import ConfigContainer
from perf_recipes_cli import ConfigRequest, Profile, cluster_options, config_arguments, output
from perf_recipes_planner.advice import ways_to_fit
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.cli import display
from perf_recipes_planner.cli.budget import PRICE, budget, tokens_option
from perf_recipes_planner.cli.calibrating import open_calibration
from perf_recipes_planner.cli.pictures import draw_estimate
from perf_recipes_planner.estimates import Estimate, estimate
from perf_recipes_planner.planning import Candidate
from perf_recipes_preflight import as_overrides, check, published_for

_ADVICE_SECONDS = 3


@click.command("estimate")
@config_arguments()
@tokens_option
@click.option("--price", type=PRICE, metavar="PRICE", help="Of a GPU hour. With --tokens.")
@output.plot_option("memory and step time")
@cluster_options
def estimate_command(
    request: ConfigRequest,
    as_json: bool,
    tokens: float | None,
    price: float | None,
    plot: Path | None,
    profile: Profile,
) -> None:
    """Estimate whether a config fits, and how fast it runs."""
    config = profile.applied_to(request).config()
    calibration = open_calibration(profile.calibration, config)
    result = estimate(config, calibration=calibration)
    output.print_problems(check(config), stderr=True)
    outlay = budget(result, tokens, price)
    found = [] if result.fits else _quick_ways_to_fit(config, calibration)
    ways = [
        (
            {key: new for key, (_, new) in config.diff(way.config).items()},
            way.estimate.tokens_per_second_per_gpu,
        )
        for way in found or []
    ]
    cluster = f"{config.cluster.num_gpus} x {config.cluster.gpu}, {config.mixed_precision.name}"
    title = f"{config.model.name} on {cluster}: {output.describe_layout(config)}"
    if as_json:
        fitting = [
            {"changes": changes, "tokens_per_second_per_gpu": speed} for changes, speed in ways
        ]
        output.print_json(display.as_data(result) | outlay | {"ways_to_fit": fitting})
    else:
        output.show(title, bold=True)
        output.show(display.band(result) + "\n")
        output.print_facts(_facts(config, result, outlay))
        display.print_memory(result)
        display.print_time(result)
        if found is None:
            output.show("\nNo simple change makes it fit. `plan --smallest` searches further.")
        elif not result.fits:
            output.show("\nTo make it fit:" if ways else "\nNo layout fits, on any cluster tried.")
        for changes, speed in ways:
            output.show(f"  {as_overrides(changes)}  ({speed:,.0f} tokens/s a GPU)")
    if plot:
        draw_estimate(result, title, plot)


def _quick_ways_to_fit(
    config: ConfigContainer, calibration: Calibration | None
) -> list[Candidate] | None:
    """None if the search takes too long, as it does for a config that is far beyond any cluster."""
    deadline = time.process_time() + _ADVICE_SECONDS

    def watch(done: int, total: int) -> None:
        if time.process_time() > deadline:
            raise TimeoutError

    try:
        return ways_to_fit(config, progress=watch, calibration=calibration)
    except TimeoutError:
        return None


def _facts(config: ConfigContainer, result: Estimate, outlay: dict[str, float]) -> dict[str, Any]:
    published = published_for(config)
    overheads = {name: s for name, s in result.time._asdict().items() if name != "compute"}
    largest = display.TIME_LABELS[max(overheads, key=overheads.__getitem__)]
    return {
        "Parameters": f"{result.parameters / 1e9:,.2f} B, {result.active_parameters / 1e9:,.2f} B "
        f"active; {result.flops_per_token / 1e9:,.1f} GFLOP a token",
        "Speed": f"{result.tokens_per_second_per_gpu:,.0f} tokens/s a GPU, "
        f"{result.model_tflops_per_gpu:,.0f} TFLOP/s, MFU {result.mfu:.0%}",
        "Published": published
        and f"{published.tokens_per_second_per_gpu:,.0f} tokens/s a GPU "
        f"({output.describe_source(published)})",
        "Bottleneck": display.TIME_LABELS[result.bottleneck]
        + f", then {largest}" * (result.bottleneck == "compute"),
        "Training": outlay
        and f"{outlay['days']:,.1f} days"
        + (f", costing {outlay['cost']:,.0f}" if "cost" in outlay else ""),
    }
