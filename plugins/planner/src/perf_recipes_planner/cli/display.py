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
# The letter and the colour of each part of a memory bar.
_MEMORY_MARKS = {
    "weights": ("W", "blue"),
    "gradients": ("G", "yellow"),
    "optimizer": ("O", "green"),
    "activations": ("A", "red"),
    "logits": ("L", "magenta"),
    "buffers": ("B", "cyan"),
}
_COLUMNS_BESIDE_A_BAR = 24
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


def speed_error(estimate: Estimate) -> str:
    if sides := estimate.speed_error_by_side:
        return f"-{sides[0]:.0%} to +{sides[1]:.0%}"
    return f"+/-{estimate.speed_error:.0%}"


def band(estimate: Estimate) -> str:
    """Return the error band and the caveats that go with every estimate."""
    text = (
        f"An estimate, not a measurement: speed {speed_error(estimate)} (nine runs in ten), "
        f"memory +/-{estimate.memory_error:.0%}."
    )
    return "\n".join([text, *limits(estimate)])


def limits(estimate: Estimate) -> list[str]:
    """Return the sentences that say why the band is as wide as it is."""
    found = [estimate.provisional] if estimate.provisional else []
    if runs := estimate.calibrated_on:
        found.append(f"The speed is calibrated on {output.counted(runs, 'run')} of your own.")
    thin = estimate.from_one_source
    if outside := "; ".join(trait for trait in estimate.uncalibrated if trait not in thin):
        found.append(f"Outside what was calibrated, so the band is wider: {outside}.")
    if thin:
        found.append(f"Thinly calibrated, on one source, so the band is wider: {'; '.join(thin)}.")
    if unaccounted := ", ".join(estimate.unaccounted):
        found.append(f"Not accounted for, so it may be wrong: {unaccounted}.")
    return [*found, *estimate.remarks]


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
    for number, stage in enumerate(estimate.stages):
        bar = _memory_bar(stage, estimate)
        click.echo(f"  stage {number:<2} {bar} {stage.peak_allocated_bytes / GIB:6.1f}")
    _print_fullest_stage(estimate)
    if estimate.host_bytes:
        output.show(f"  Offload takes {estimate.host_bytes / GIB:.1f} GiB of host memory a GPU.")


def _memory_bar(stage: StageMemory, estimate: Estimate) -> str:
    """Return a letter for each share of the stage's memory, with | at the GPU's capacity."""
    width = min(60, max(20, shutil.get_terminal_size().columns - _COLUMNS_BESIDE_A_BAR))
    bytes_per_cell = max(estimate.capacity_bytes, estimate.peak_allocated_bytes) / width
    cells: list[str] = []
    filled_bytes = 0.0
    for name, size in memory_parts(stage).items():
        letter, colour = _MEMORY_MARKS[name]
        filled_bytes += size
        count = round(filled_bytes / bytes_per_cell) - len(cells)
        cells += [click.style(letter, fg=colour)] * count
    cells += ["."] * (width - len(cells))
    cells.insert(round(estimate.capacity_bytes / bytes_per_cell), "|")
    return "".join(cells)


def _print_fullest_stage(estimate: Estimate) -> None:
    fullest = max(estimate.stages, key=lambda stage: stage.peak_allocated_bytes)
    in_experts = {
        "weights": fullest.expert_weight_bytes,
        "gradients": fullest.expert_gradient_bytes,
        "optimizer": fullest.expert_optimizer_bytes,
    }
    rows = []
    for name, size in memory_parts(fullest).items():
        letter, _ = _MEMORY_MARKS[name]
        expert_share = f"{in_experts[name] / GIB:.1f}" if in_experts.get(name) else ""
        rows.append((f"  {letter} {name}", f"{size / GIB:.1f}", expert_share))
    expert_header = "in experts" if any(in_experts.values()) else ""
    headers = (f"  stage {estimate.stages.index(fullest)}", "GiB", expert_header)
    output.print_table(headers, rows, numbers=".##")


def print_time(estimate: Estimate) -> None:
    click.echo(f"\nStep: {estimate.step_seconds:.2f} s. Communication counts where it is exposed.")
    for name, seconds in estimate.time._asdict().items():
        if (share := seconds / estimate.step_seconds) >= 0.001:
            bar = click.style("#" * round(40 * share), fg="blue")
            click.echo(f"  {TIME_LABELS[name]:<21}{seconds:7.2f} s {share:4.0%} {bar}")
