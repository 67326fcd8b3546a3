"""Estimates in the terminal, and as plain data."""

import shutil
from typing import Any

import attrs
import click

from perf_recipes_cli import output
from perf_recipes_planner.cost.memory import StageMemory
from perf_recipes_planner.estimates import Estimate

GIB = 2**30
TIME_LABELS = {
    "compute": "compute",
    "host": "waiting for the host",
    "tp": "TP communication",
    "cp": "CP communication",
    "ep": "EP communication",
    "dp": "DP communication",
    "pp": "PP communication",
    "bubble": "pipeline bubble",
    "optimizer": "optimizer step",
}
_MEMORY_MARKS = "WGOALB"
_MEMORY_COLOURS = ("blue", "yellow", "green", "red", "magenta", "cyan")
_VERDICT_COLOURS = {"fits": "green", "tight": "yellow", "does not fit": "red"}


def memory_parts(stage: StageMemory) -> dict[str, float]:
    return {
        "weights": stage.dense_weight_bytes + stage.expert_weight_bytes,
        "gradients": stage.dense_gradient_bytes + stage.expert_gradient_bytes,
        "optimizer": stage.dense_optimizer_bytes + stage.expert_optimizer_bytes,
        "activations": stage.activation_bytes,
        "logits": stage.logit_bytes,
        "buffers": stage.buffer_bytes,
    }


describe_layout = output.describe_layout


def band(estimate: Estimate) -> str:
    """The label that goes with every estimate."""
    text = (
        f"An estimate, not a measurement: speed +/-{estimate.speed_error:.0%} (nine runs in ten), "
        f"memory +/-{estimate.memory_error:.0%}."
    )
    if runs := estimate.calibrated_on:
        text += f"\nThe speed is calibrated on {runs} run{'' if runs == 1 else 's'} of your own."
    if outside := "; ".join(estimate.uncalibrated):
        text += f"\nOutside what was calibrated, so the band is wider: {outside}."
    if unaccounted := ", ".join(estimate.unaccounted):
        text += f"\nNot accounted for, so it may be wrong: {unaccounted}."
    return text


def as_data(estimate: Estimate) -> dict[str, Any]:
    return {
        "is_estimate": True,
        "fits": estimate.fits,
        **attrs.asdict(estimate, recurse=False),
        "time": estimate.time._asdict(),
        "stages": [stage._asdict() for stage in estimate.stages],
    }


def print_memory(estimate: Estimate) -> None:
    verdict = click.style(estimate.verdict, fg=_VERDICT_COLOURS[estimate.verdict], bold=True)
    click.echo(
        f"\nMemory: {verdict}. {estimate.peak_allocated_bytes / GIB:.1f} GiB allocated and "
        f"{estimate.peak_reserved_bytes / GIB:.1f} reserved, "
        f"of {estimate.capacity_bytes / GIB:.1f} (|)"
    )
    width = min(60, max(20, shutil.get_terminal_size().columns - 24))
    per_cell = max(estimate.capacity_bytes, estimate.peak_allocated_bytes) / width
    for number, stage in enumerate(estimate.stages):
        cells: list[str] = []
        filled = 0.0
        for size, mark, colour in zip(
            memory_parts(stage).values(), _MEMORY_MARKS, _MEMORY_COLOURS, strict=True
        ):
            filled += size
            cells += [click.style(mark, fg=colour)] * (round(filled / per_cell) - len(cells))
        cells += ["."] * (width - len(cells))
        cells.insert(round(estimate.capacity_bytes / per_cell), "|")
        click.echo(f"  stage {number:<2} {''.join(cells)} {stage.peak_allocated_bytes / GIB:6.1f}")
    fullest = max(estimate.stages, key=lambda stage: stage.peak_allocated_bytes)
    in_experts = (
        fullest.expert_weight_bytes,
        fullest.expert_gradient_bytes,
        fullest.expert_optimizer_bytes,
    )
    rows = [
        (f"  {mark} {name}", f"{size / GIB:.1f}", f"{experts / GIB:.1f}" if experts else "")
        for mark, (name, size), experts in zip(
            _MEMORY_MARKS, memory_parts(fullest).items(), (*in_experts, 0, 0, 0), strict=True
        )
    ]
    headers = (f"  stage {estimate.stages.index(fullest)}", "GiB", "in experts" * any(in_experts))
    output.print_table(headers, rows, numbers=".##")
    if estimate.host_bytes:
        output.show(f"  Offload takes {estimate.host_bytes / GIB:.1f} GiB of host memory a GPU.")


def print_time(estimate: Estimate) -> None:
    click.echo(f"\nStep: {estimate.step_seconds:.2f} s. Communication counts where it is exposed.")
    for name, seconds in estimate.time._asdict().items():
        if (share := seconds / estimate.step_seconds) >= 0.001:
            bar = click.style("#" * round(40 * share), fg="blue")
            click.echo(f"  {TIME_LABELS[name]:<21}{seconds:7.2f} s {share:4.0%} {bar}")
