"""What `accept` says: the jobs, their cost, and what it has left out."""

import collections
import shlex
from pathlib import Path
from typing import Any

import attrs

from perf_recipes_cli import output
from perf_recipes_megatron.accepting.planning import MINUTES_TO_START, Plan
from perf_recipes_megatron.accepting.queueing import Queue
from perf_recipes_megatron.accepting.showing.wording import left_out_line
from perf_recipes_megatron.accepting.updating import Item
from perf_recipes_megatron.hookspecs import Launcher
from perf_recipes_megatron.launching.notices import notices

_NOT_DUE = {"done": "done", "queued": "queued or running", "perhaps queued": "perhaps queued"}


def notices_of(plan: Plan, items: list[Item], queue: Queue) -> list[str]:
    lines = list(plan.notices)
    kinds = {(job.entry.workload, job.entry.gpus): job for job in plan.jobs}
    for (workload, _), planned in kinds.items():
        lines += notices(planned.job)
        lines += [f"{workload}: {problem}" for problem in planned.job.warnings]
    for planned in filter(None, (plan.node_check, *kinds.values())):
        limit = planned.job.site.minutes
        if limit and planned.minutes and limit < planned.minutes:
            lines.append(
                f"warning: {planned.entry.workload} needs about {planned.minutes:.0f} minutes, "
                f"and the time limit is {limit}."
            )
    if doubtful := [item for item in items if item.standing == "perhaps queued"]:
        lines.append(
            f"warning: {queue.why_unknown}. {output.counted(len(doubtful), 'job')}, such as "
            f"{doubtful[0].folder}, may still be queued or running, and will not be submitted "
            "again. If one is not, start it in its folder."
        )
    for gpu in sorted({job.floor.gpu.upper() for job in plan.jobs if job.floor}):
        lines.append(
            f"These GPUs are no slower than {gpu}s, so the published speeds of those are a floor."
        )
    if plan.jobs and not any(job.is_published or job.floor for job in plan.jobs):
        lines.append(
            "warning: no job has a published result, so each is held only against an estimate."
        )
    if items and not items[0].planned.job.site.launcher.runs_in_folder:
        lines.append("`report` reads the folder: save each job's log in its logs/.")
    return list(dict.fromkeys(lines))


def print_plan(plan: Plan, items: list[Item]) -> None:
    cells = collections.defaultdict(list)
    for item in items:
        cells[item.planned.entry.workload, item.planned.entry.gpus].append(item)
    rows = []
    for (workload, gpus), alike in cells.items():
        first = alike[0].planned
        reference = "published" if first.is_published else "estimate" if first.minutes else "none"
        if first.floor:
            reference = f"{first.floor.gpu.upper()}'s"
        due = sum(item.is_due for item in alike)
        rows.append(
            (
                workload,
                f"{gpus:,}",
                due if due == len(alike) else f"{due}/{len(alike)}",
                f"{_gpu_hours(alike):,.0f}" if first.minutes else "?",
                "fleet" if first is plan.node_check else reference,
            )
        )
    output.print_table(("workload", "GPUs", "jobs", "GPU h", "reference"), rows, numbers=".###.")
    if plan.left_out:
        output.show("\nLeft out", bold=True)
        for entry in plan.left_out:
            output.show(left_out_line(entry))
    output.show(f"\n{cost(items)}")


def cost(items: list[Item]) -> str:
    counts = collections.Counter(item.standing for item in items)
    due = [item for item in items if item.is_due]
    text = "Nothing is to be run."
    if due:
        again = f" ({counts['again']} that failed before)" if counts["again"] else ""
        text = (
            f"To run: {output.counted(len(due), 'job')}{again}, for about "
            f"{_gpu_hours(items):,.0f} GPU hours, with {MINUTES_TO_START} minutes for each start."
        )
    if unknown := sum(item.planned.minutes is None for item in due):
        text += f" That leaves out the time of {unknown}, for which there is no estimate."
    others = [f"{count} {_NOT_DUE[name]}" for name, count in counts.items() if name in _NOT_DUE]
    return f"{text} Of the others: {', '.join(others)}." if others else text


def print_next_step(
    out: Path, items: list[Item], launcher: Launcher, *, has_submitted: bool
) -> None:
    if not has_submitted and any(item.is_due for item in items):
        if launcher.submit_command:
            output.show("To start them, give the same command with --submit.")
        else:
            output.show(f"Start each in its folder, the node check first: {launcher.start_command}")
    output.show(f"For the verdict: perf-recipes report {shlex.quote(str(out))}")


def as_data(out: Path, plan: Plan, items: list[Item]) -> dict[str, Any]:
    jobs = [
        attrs.asdict(item.planned.entry)
        | {
            "folder": str(item.folder),
            "standing": item.standing,
            "job_id": item.job_id,
            "gpu_hours": item.planned.gpu_hours if item.planned.minutes else None,
        }
        for item in items
    ]
    return {
        "folder": str(out),
        "gpu_hours": _gpu_hours(items),
        "node_check": jobs.pop(0) if plan.node_check else None,
        "jobs": jobs,
        "left_out": [attrs.asdict(entry) for entry in plan.left_out],
    }


def _gpu_hours(items: list[Item]) -> float:
    return sum(item.planned.gpu_hours for item in items if item.is_due)
