"""Bringing a suite's folder up to a plan, without touching a result or a job in the queue."""

from pathlib import Path
from typing import Literal

import attrs

from perf_recipes import RecipeError, dumps
from perf_recipes_megatron.accepting.assessment import assess
from perf_recipes_megatron.accepting.folder import (
    NODE_CHECK_FOLDER,
    Selection,
    SuiteList,
    is_suite,
    write_suite,
)
from perf_recipes_megatron.accepting.node_check.results import is_node_check, read_settings
from perf_recipes_megatron.accepting.planning import EVERY_TEST, Plan, Planned
from perf_recipes_megatron.accepting.queueing import Queue
from perf_recipes_megatron.launching.folder import read_record, require_room, write_folder
from perf_recipes_megatron.launching.installed import Launchers
from perf_recipes_megatron.launching.job import CONFIG_FILE, digest
from perf_recipes_megatron.launching.writing import files_of
from perf_recipes_megatron.short_jobs import without_interruption

Standing = Literal["done", "queued", "perhaps queued", "new", "again"]


@attrs.define
class Item:
    """A job of the plan, and how it stands in the folder."""

    planned: Planned
    folder: Path
    standing: Standing
    job_id: str | None = None

    @property
    def is_due(self) -> bool:
        return self.standing in ("new", "again")


def items_of(
    plan: Plan, out: Path, queue: Queue, min_ratio: float, calibration: str | None
) -> list[Item]:
    """Return the plan's jobs, with the node check first."""
    standings: dict[str, Standing] = {}
    ended = set()
    if is_suite(out):
        so_far = assess([out], min_ratio=min_ratio, calibration=calibration)
        for outcome in so_far.outcomes:
            if outcome.state != "not run":
                is_done = outcome.state in ("passed", "unjudged") and bool(outcome.speed)
                standings[outcome.entry.name] = "done" if is_done else "again"
            if outcome.report and outcome.state != "unfinished":
                ended.add(outcome.entry.name)
        if so_far.nodes and plan.node_check:
            is_large_enough = so_far.nodes.num_nodes >= plan.node_check.job.num_nodes
            is_done = so_far.nodes.ok and is_large_enough
            standings[NODE_CHECK_FOLDER] = "done" if is_done else "again"
            if so_far.nodes.is_complete:
                ended.add(NODE_CHECK_FOLDER)

    items = []
    for planned in filter(None, (plan.node_check, *plan.jobs)):
        name = planned.entry.name
        folder, standing = out / name, standings.get(name, "new")
        if job_id := queue.id_of(planned.job, folder):
            standing = "queued"
        elif standing != "done" and queue.may_have(folder, has_ended=name in ended):
            standing = "perhaps queued"
        items.append(Item(planned, folder, standing, job_id))
    return items


def require_same_nodes(selection: Selection, earlier: Selection, out: Path) -> None:
    """A group's name, and the node check, stand for the same nodes throughout one folder."""
    for option in ("nodes", "each", "rack_size"):
        if getattr(selection, option) != getattr(earlier, option):
            raise RecipeError(
                f"{out} was written with another --{option.replace('_', '-')}; give the same "
                "again, or another --out"
            )


def other_set_up(items: list[Item]) -> str | None:
    """Return how some job in the folder differs from the one that is planned now."""
    digests: dict[tuple[str, int], str] = {}  # Repeats share a config, which is slow to dump.
    for item in items:
        job, record = item.planned.job, read_record(item.folder)
        if is_node_check(item.folder) and read_settings(item.folder).gpu != job.config.cluster.gpu:
            return f"{item.folder} was written for another GPU type"
        if not record:
            continue
        if item.planned.entry.group and f" on {item.planned.entry.gpus} x " not in str(
            record.get("summary")
        ):
            continue  # Its rack has lost a node that is now excluded, or has got one back.
        key = (item.planned.entry.workload, item.planned.entry.gpus)
        planned_digest = digests[key] = digests.get(key) or digest(dumps(job.config))
        if record.get("config_sha256") != planned_digest:
            return f"{item.folder} was written with another config"
        config_file = item.folder / CONFIG_FILE
        if config_file.exists() and digest(config_file.read_text("utf-8")) != planned_digest:
            return f"{config_file} has been edited"
        made_for = record.get("made_for")
        container = made_for.get("container") if isinstance(made_for, dict) else None
        if container != (job.site.container or None):
            return f"{item.folder} was written for {container or 'no container'}"
        if record.get("environment") != job.environment:
            return f"{item.folder} was written with other variables"
    return None


def write(
    out: Path,
    items: list[Item],
    plan: Plan,
    selection: Selection,
    earlier: SuiteList | None,
    launchers: Launchers,
) -> None:
    """Write the jobs that are due. All of them are checked before any is written."""
    due = [(item, files_of(item.planned.job, item.folder)) for item in items if item.is_due]
    for item, files in due:
        require_room(item.folder, files, launchers, force=True)

    jobs = {entry.name: entry for entry in (earlier.jobs if earlier else ())}
    for item in items:
        if item.planned is not plan.node_check and (item.is_due or item.folder.name not in jobs):
            jobs[item.folder.name] = item.planned.entry
    present = {(entry.workload, entry.gpus) for entry in jobs.values()}
    before = [e for e in earlier.left_out if e.workload != EVERY_TEST] if earlier else []
    reasons = {(entry.workload, entry.gpus): entry for entry in (*before, *plan.left_out)}
    suite = SuiteList(
        selection=selection,
        jobs=list(jobs.values()),
        left_out=[entry for key, entry in reasons.items() if key not in present],
        has_node_check=bool(plan.node_check or (earlier and earlier.has_node_check)),
    )
    with without_interruption():
        # The list comes first: a job that it lacked would not be missed by `report`.
        write_suite(out, suite)
        for item, files in due:
            write_folder(item.folder, files, launchers, force=True)
