"""Bringing a suite's folder up to a plan, without touching a result or a job in the queue."""

import shutil
from pathlib import Path
from typing import Any, Literal

import attrs

from perf_recipes import RecipeError, dumps
from perf_recipes_megatron.accepting import listing
from perf_recipes_megatron.accepting.assessment import Assessment, has_tested
from perf_recipes_megatron.accepting.folder import (
    NODE_CHECK_FOLDER,
    Entry,
    Selection,
    SuiteList,
    write_suite,
)
from perf_recipes_megatron.accepting.node_check.history import keep_settings_of_last_run
from perf_recipes_megatron.accepting.node_check.results import is_node_check, read_settings
from perf_recipes_megatron.accepting.planning import Plan, Planned
from perf_recipes_megatron.accepting.queueing import Queue, was_started
from perf_recipes_megatron.launching.folder import read_record, require_room, write_folder
from perf_recipes_megatron.launching.installed import Launchers
from perf_recipes_megatron.launching.job import CONFIG_FILE, digest
from perf_recipes_megatron.launching.ownership import edited_files, our_files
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


def items_of(plan: Plan, out: Path, queue: Queue, so_far: Assessment | None) -> list[Item]:
    """Return the plan's jobs, with the node check first."""
    standings: dict[str, Standing] = {}
    ended = set()
    if so_far:
        for outcome in (*so_far.outcomes, *so_far.replaced):
            if outcome.state not in ("not run", "queued"):
                is_judged = outcome.state in ("passed", "unjudged") and not outcome.is_too_fast
                standings[outcome.entry.name] = "done" if is_judged and outcome.speed else "again"
            if outcome.report and outcome.state != "unfinished":
                ended.add(outcome.entry.name)
        if so_far.nodes and plan.node_check:
            is_enough = has_tested(out / NODE_CHECK_FOLDER, plan.node_check.entry)
            if so_far.nodes.ok:
                standings[NODE_CHECK_FOLDER] = "done" if is_enough else "new"
            else:
                standings[NODE_CHECK_FOLDER] = "again"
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


def require_same_nodes(selection: Selection, earlier: Selection, out: Path, *, force: bool) -> None:
    if selection.each != earlier.each:
        raise RecipeError(
            f"{out} was written with another --each; give the same again, or another --out"
        )
    for option in ("nodes", "rack_size"):
        if getattr(selection, option) != getattr(earlier, option) and not force:
            raise RecipeError(
                f"{out} was written with another --{option.replace('_', '-')}; give the same "
                "again, or another --out. With --force, jobs that passed stay, and new nodes are "
                "tested"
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


def next_list(
    out: Path,
    items: list[Item],
    plan: Plan,
    queue: Queue,
    *,
    selection: Selection,
    site_options: dict[str, Any],
    earlier: SuiteList | None,
    passed: list[Entry],
) -> SuiteList:
    """An earlier job that is no longer asked for stays only if it may have been started."""
    planned = {item.folder.name: item for item in items if item.planned is not plan.node_check}
    passed_names = {entry.name for entry in passed}

    def may_have_started(name: str) -> bool:
        return was_started(out / name) or queue.has_folder(out / name) or queue.has_failed

    jobs: dict[str, Entry] = {}
    for entry in earlier.jobs if earlier else ():
        if entry.name in planned:
            jobs[entry.name] = attrs.evolve(entry, is_replaced=False)
        elif may_have_started(entry.name):
            is_replaced = listing.is_replaced(entry, plan, has_passed=entry.name in passed_names)
            jobs[entry.name] = attrs.evolve(entry, is_replaced=is_replaced)
    for name, item in planned.items():
        if item.is_due or name not in jobs:
            jobs[name] = item.planned.entry

    had_check = bool(earlier and earlier.has_node_check) and may_have_started(NODE_CHECK_FOLDER)
    entries = list(jobs.values())
    return SuiteList(
        selection=selection,
        jobs=entries,
        left_out=listing.left_out_of(entries, earlier.left_out if earlier else [], plan),
        has_node_check=bool(plan.node_check) or had_check,
        node_check=plan.node_check.entry if plan.node_check else None,
        without_nodes=listing.nodes_not_covered(entries, selection, plan),
        site_options=site_options,
    )


def write(out: Path, items: list[Item], suite: SuiteList, launchers: Launchers) -> None:
    """Write the jobs that are due. All of them are checked before any is written."""
    due = [(item, files_of(item.planned.job, item.folder)) for item in items if item.is_due]
    for item, files in due:
        require_room(item.folder, files, launchers, force=True)
    with without_interruption():
        # The list comes first: a job that it lacked would not be missed by `report`.
        write_suite(out, suite)
        for item, files in due:
            keep_settings_of_last_run(item.folder)
            write_folder(item.folder, files, launchers, force=True)


def remove_unused(folder: Path, launchers: Launchers) -> None:
    """Remove a job's folder, unless the user has added to it or edited it."""
    if not folder.is_dir() or folder.is_symlink():
        return
    ours = our_files(folder, launchers.usable.values())
    files = {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}
    has_others = any(not name.startswith(".launch.") for name in files - ours)
    config = (folder / CONFIG_FILE).read_text("utf-8") if CONFIG_FILE in ours else ""
    is_same_config = digest(config) == read_record(folder).get("config_sha256")
    if is_same_config and not has_others and not edited_files(folder, ours):
        shutil.rmtree(folder)
