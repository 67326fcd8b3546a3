"""Estimates and plans as pictures."""

from pathlib import Path
from typing import Any

from perf_recipes_cli import output
from perf_recipes_planner.cli.display import GIB, TIME_LABELS, band, memory_parts
from perf_recipes_planner.estimates import Estimate
from perf_recipes_planner.planning import Plan

_SHOWN_CAPACITIES = 1.6
"""Where the memory axis of a plan ends, as a multiple of the GPU's capacity."""


def draw_estimate(estimate: Estimate, title: str, path: Path) -> None:
    figure = output.new_figure(11, 4.4)
    memory, time = figure.subplots(1, 2, width_ratios=(3, 2))
    _draw_memory(memory, estimate)
    _draw_time(time, estimate)
    figure.suptitle(output.as_title(title))
    figure.supxlabel(output.as_title(band(estimate)), fontsize="small")
    output.save_figure(figure, path)


def draw_plan(plan: Plan, title: str, path: Path) -> None:
    best = plan.candidates[0]
    figure = output.new_figure(11, 8.4)
    axes = figure.subplot_mosaic([["all", "all"], ["memory", "time"]], width_ratios=(3, 2))
    _draw_trials(axes["all"], plan)
    _draw_memory(axes["memory"], best.estimate)
    _draw_time(axes["time"], best.estimate)
    figure.suptitle(output.as_title(f"{title}\nbest: {output.describe_layout(best.config)}"))
    figure.supxlabel(output.as_title(band(best.estimate)), fontsize="small")
    output.save_figure(figure, path)


def _draw_memory(axes: Any, estimate: Estimate) -> None:
    stages = range(len(estimate.stages))
    parts = [memory_parts(stage) for stage in estimate.stages]
    bottoms = [0.0] * len(parts)
    for name in parts[0]:
        heights = [part[name] / GIB for part in parts]
        axes.bar(stages, heights, bottom=bottoms, label=name)
        bottoms = [bottom + height for bottom, height in zip(bottoms, heights, strict=True)]
    axes.axhline(estimate.capacity_bytes / GIB, color="black", linestyle="--", label="capacity")
    axes.set(title=f"Memory: {estimate.verdict}", xlabel="pipeline stage", ylabel="GiB allocated")
    axes.set(xticks=stages[:: max(1, len(stages) // 16)], xlim=(-1, len(stages)))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), reverse=True, frameon=False)


def _draw_time(axes: Any, estimate: Estimate) -> None:
    parts = {TIME_LABELS[name]: s for name, s in estimate.time._asdict().items() if s}
    bars = axes.barh(list(parts), list(parts.values()))
    axes.bar_label(bars, [f"{s / estimate.step_seconds:.0%}" for s in parts.values()], padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    speed = f"{estimate.tokens_per_second_per_gpu:,.0f} tokens/s a GPU"
    axes.set(title=f"Step: {estimate.step_seconds:.2f} s\n{speed}", xlabel="seconds")


def _draw_trials(axes: Any, plan: Plan) -> None:
    capacity = plan.candidates[0].estimate.capacity_bytes / GIB
    for has_headroom, label, colour in (
        (False, "no headroom", "silver"),
        (True, "fits", "tab:blue"),
    ):
        shown = plan.trials.column("has_headroom") == has_headroom
        sizes = plan.trials.column("reserved_bytes")[shown] / GIB
        speeds = plan.trials.column("speed")[shown]
        axes.scatter(sizes, speeds, s=6, color=colour, alpha=0.5, label=label, rasterized=True)
    marked = (
        ("best", plan.candidates[0], "*", 220, "tab:red"),
        ("own layout", plan.own, "D", 60, "tab:orange"),
    )
    for label, candidate, marker, size, colour in marked:
        if candidate:
            point = (
                candidate.estimate.peak_reserved_bytes / GIB,
                candidate.estimate.tokens_per_second_per_gpu,
            )
            axes.scatter(
                *point, s=size, marker=marker, color=colour, edgecolor="black", label=label
            )
    axes.axvline(capacity, color="black", linestyle="--", label="capacity")
    axes.set(xlabel="GiB reserved on the fullest stage", ylabel="tokens/s a GPU")
    axes.set(title=f"{plan.evaluated:,} layouts", xlim=(0, _SHOWN_CAPACITIES * capacity), ylim=0)
    axes.legend(loc="upper left")
