"""`perf-recipes estimate`."""

import time
from pathlib import Path
from typing import Any, NamedTuple

from perf_recipes import ConfigContainer
from perf_recipes_cli import (
    ConfigRequest,
    Profile,
    Resolved,
    Speedup,
    cluster_options,
    command,
    config_arguments,
    option,
    output,
)
from perf_recipes_planner.advice import ways_to_fit
from perf_recipes_planner.budgets import budget
from perf_recipes_planner.calibration import Calibration
from perf_recipes_planner.cli import display, estimated_budget, length, outlay
from perf_recipes_planner.cli.budget import BUDGET, PRICE, assumptions_for, tokens_option
from perf_recipes_planner.cli.calibrating import open_calibration
from perf_recipes_planner.cli.pictures import draw_estimate
from perf_recipes_planner.estimates import Estimate, estimate
from perf_recipes_planner.speedups import speedups
from perf_recipes_preflight import as_overrides, check, published_match

_ADVICE_SECONDS = 3


class _WayToFit(NamedTuple):
    changes: dict[str, Any]
    tokens_per_second_per_gpu: float


@command("estimate")
@config_arguments(hide=["--tokenizer", "--steps", "--epochs", "--checkpoint-dir"])
@tokens_option
@option(
    "--price",
    group=BUDGET,
    type=PRICE,
    metavar="PRICE",
    help="Estimate the cost of --tokens at this price for a GPU hour.",
)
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
    """Estimate whether a config fits, and how fast it runs.

    CONFIG is a recipe, a config file or a job folder.
    """
    resolved = profile.applied_to(request).resolve()
    if price is not None and tokens is None:
        raise length.refusal("--price goes with --tokens", resolved.config)
    resolved.announce()
    config = resolved.config
    calibration = open_calibration(profile.calibration, config)
    result = estimate(config, calibration=calibration)
    output.print_problems(check(config), stderr=True)
    real_run, notes, warnings = None, [], []
    if tokens:
        assumptions, fixed = assumptions_for(profile, resolved), resolved.typed_keys
        real_run = budget(
            config, tokens, price, assumptions=assumptions, calibration=calibration, fixed=fixed
        )
        notes = length.notes(request, resolved, tokens)
        notes += estimated_budget.notes(config, result, real_run, calibration)
        warnings = estimated_budget.warnings(real_run)
    ways = [] if result.fits else _quick_ways_to_fit(config, calibration)
    faster = _speedups(resolved, calibration) if result.fits else []
    cluster = f"{config.cluster.num_gpus} x {config.cluster.gpu}, {config.mixed_precision.name}"
    title = f"{config.model.name} on {cluster}: {output.describe_layout(config)}"
    if as_json:
        advice = {
            "ways_to_fit": [way._asdict() for way in ways or ()],
            "speedups": [speedup._asdict() for speedup in faster],
            "notes": notes,
            "caveats": warnings,
        }
        output.print_json(display.as_data(result) | outlay.as_data(real_run) | advice)
    else:
        output.show(title, bold=True)
        output.show(display.band(result) + "\n")
        output.print_facts(_facts(config, result))
        display.print_memory(result)
        display.print_time(result)
        if not result.fits:
            _print_ways_to_fit(ways)
        output.print_speedups(faster)
        if real_run:
            estimated_budget.print_real_run(config, real_run)
        for note in notes:
            output.show(f"\n{note}")
    for warning in warnings:
        output.say(f"warning: {warning}")
    if plot:
        draw_estimate(result, title, plot)


def _speedups(resolved: Resolved, calibration: Calibration | None) -> list[Speedup]:
    """A run that has started gets only the changes under which it can resume."""

    def can_resume(speedup: Speedup) -> bool:
        changed = resolved.config.copy()
        changed.update(speedup.changes)
        return not resolved.resume_obstacles(changed)

    found = [each for each in speedups(resolved.config, calibration, searches=True) if each.gain]
    return list(filter(can_resume, found)) if resolved.has_started else found


def _quick_ways_to_fit(
    config: ConfigContainer, calibration: Calibration | None
) -> list[_WayToFit] | None:
    """Return None if the search takes too long, as for a config far beyond any cluster."""
    deadline = time.process_time() + _ADVICE_SECONDS

    def watch(done: int, total: int) -> None:
        if time.process_time() > deadline:
            raise TimeoutError

    try:
        found = ways_to_fit(config, progress=watch, calibration=calibration)
    except TimeoutError:
        return None
    return [
        _WayToFit(
            changes={key: new for key, (_, new) in config.diff(candidate.config).items()},
            tokens_per_second_per_gpu=candidate.estimate.tokens_per_second_per_gpu,
        )
        for candidate in found
    ]


def _print_ways_to_fit(ways: list[_WayToFit] | None) -> None:
    if ways is None:
        output.show("\nNo simple change makes it fit. `plan --smallest` searches further.")
    elif not ways:
        output.show("\nNo layout fits, on any cluster tried.")
    else:
        output.show("\nTo make it fit:")
        for changes, speed in ways:
            output.show(f"  {as_overrides(changes)}  ({speed:,.0f} tokens/s a GPU)")


def _facts(config: ConfigContainer, result: Estimate) -> dict[str, str]:
    facts = {
        "Parameters": f"{result.parameters / 1e9:,.2f} B, {result.active_parameters / 1e9:,.2f} B "
        f"active; {result.flops_per_token / 1e9:,.1f} GFLOP a token",
        "Speed": f"{result.tokens_per_second_per_gpu:,.0f} tokens/s a GPU, "
        f"{result.model_tflops_per_gpu:,.0f} TFLOP/s, MFU {result.mfu:.0%}",
    }
    if match := published_match(config):
        speed = f"{match.published.tokens_per_second_per_gpu:,.0f} tokens/s a GPU"
        size = "" if match.num_gpus == config.cluster.num_gpus else f" on {match.num_gpus} GPUs"
        facts["Published"] = f"{speed}{size} ({output.describe_source(match.published)})"
    facts["Bottleneck"] = display.TIME_LABELS[result.bottleneck]
    if result.bottleneck == "compute":
        overheads = result.time._asdict()
        del overheads["compute"]
        largest = max(overheads, key=lambda name: overheads[name])
        facts["Bottleneck"] += f", then {display.TIME_LABELS[largest]}"
    return facts
