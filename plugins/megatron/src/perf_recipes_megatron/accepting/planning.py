"""From what the user asks for to the jobs of a suite. Nothing is written here."""

import itertools
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import attrs

from perf_recipes import RecipeError
from perf_recipes_megatron.accepting.fleet import Fleet, fleet_of
from perf_recipes_megatron.accepting.floors import Floor
from perf_recipes_megatron.accepting.folder import (
    EVERY_TEST,
    NODE_CHECK_FOLDER,
    Entry,
    LeftOut,
    Selection,
)
from perf_recipes_megatron.accepting.hosts import compress_hosts, expand_hosts
from perf_recipes_megatron.accepting.node_check import job as node_check
from perf_recipes_megatron.accepting.rows import short_name
from perf_recipes_megatron.accepting.workloads import Sized, Workload, workloads_of
from perf_recipes_megatron.launching.job import Job, digest
from perf_recipes_megatron.launching.site import Site
from perf_recipes_megatron.short_jobs import minutes_to_allow
from perf_recipes_preflight import ConfigError, Layout, segment_nodes

MINUTES_TO_START = 5
"""What a job usually takes to start its container, build its model and warm up."""
_MOST_JOBS = 20_000
_LONGEST_JOB_NAME = 48


class Planned(NamedTuple):
    entry: Entry
    job: Job
    minutes: float | None
    """How long it is expected to hold its GPUs."""
    is_published: bool = False
    floor: Floor | None = None

    @property
    def gpu_hours(self) -> float:
        return self.entry.gpus * (self.minutes or 0) / 60


class Plan(NamedTuple):
    jobs: list[Planned]
    node_check: Planned | None
    left_out: list[LeftOut]
    notices: list[str]
    nodes: set[str]
    """Those of --nodes that are not excluded."""


@attrs.define(kw_only=True)
class Planner:
    selection: Selection
    site: Site
    out: Path
    trust_remote_code: bool
    _left_out: list[LeftOut] = attrs.field(factory=list, init=False)
    _sized: dict[tuple[str, int], Sized | str] = attrs.field(factory=dict, init=False)
    """Each workload at each size that was tried, or the reason why it cannot run at that size."""

    def plan(self, earlier_jobs: list[Entry]) -> Plan:
        """`earlier_jobs` have been started. The node check is as large as the largest of all."""
        selection = self.selection
        workloads = workloads_of(selection, self.site)
        whole_fleet = fleet_of(selection, workloads[0].config.cluster)
        fleet = self._without_excluded(whole_fleet, workloads[0].config.cluster.gpus_per_node)
        if selection.node_check == "only":
            alone = self._node_check_alone(workloads, fleet, earlier_jobs)
            return Plan([], alone, self._left_out, [], set(fleet.nodes))
        if selection.each:
            if not (selection.sources or selection.suites):
                # The suite keeps its workload, though another may suit the racks that are left.
                names = {entry.workload for entry in earlier_jobs}
                choices = [each for each in workloads if each.name in names] or workloads
                workloads = [self._smallest(choices, whole_fleet.groups(selection.each, []))]
            groups = fleet.groups(selection.each, earlier_jobs)
            planned = self._on_each(workloads, groups, earlier_jobs)
        else:
            planned = self._at_sizes(workloads, fleet)
        jobs = list(itertools.islice(planned, _MOST_JOBS + 1))
        if len(jobs) > _MOST_JOBS:
            raise RecipeError(f"that is more than {_MOST_JOBS:,} jobs; ask for fewer")
        if not jobs:
            reasons = (f"{e.workload} on {e.gpus} GPUs: {e.reason}" for e in self._left_out)
            raise ConfigError("\n".join(["no workload can run, so nothing was written:", *reasons]))

        check = None
        if selection.node_check != "skip":
            largest = max(entry.gpus for entry in (*earlier_jobs, *(job.entry for job in jobs)))
            check = self._node_check(jobs[0].job, fleet, largest)
        notices = [fleet.notice] if fleet.notice else []
        notices += _notes_of(workloads)
        return Plan(jobs, check, list(dict.fromkeys(self._left_out)), notices, set(fleet.nodes))

    def _without_excluded(self, fleet: Fleet, gpus_per_node: int) -> Fleet:
        """A scheduler refuses a job that both asks for a node and excludes it."""
        read = self.site.launcher.excluded_nodes
        lists = read(self.site) if read and fleet.racks else []
        excluded = {host for text in lists for host in expand_hosts(text)} & set(fleet.nodes)
        if excluded:
            gpus, reason = len(excluded) * gpus_per_node, f"{compress_hosts(excluded)} excluded"
            self._left_out.append(LeftOut(workload=EVERY_TEST, gpus=gpus, reason=reason))
        return fleet.without(excluded)

    def _at_sizes(self, workloads: list[Workload], fleet: Fleet) -> Iterator[Planned]:
        # Each repeat comes after all of the first runs, so that those give an early verdict.
        for repeat, (index, workload) in itertools.product(self._repeats(), enumerate(workloads)):
            turn = index + repeat - 1
            for gpus in self.selection.sizes or [workload.config.cluster.num_gpus]:
                sized = self._at_size(workload, gpus)
                nodes = [] if isinstance(sized, str) else _placed(sized.job, fleet, turn)
                if isinstance(sized, str) or isinstance(nodes, str):
                    reason = sized if isinstance(sized, str) else str(nodes)
                    self._left_out.append(LeftOut(workload=workload.name, gpus=gpus, reason=reason))
                    continue
                name = f"{workload.name}.{gpus}gpu.{repeat}"
                entry = Entry(name=name, workload=workload.name, gpus=gpus, nodes=nodes)
                yield self._planned(entry, sized)

    def _on_each(
        self, workloads: list[Workload], groups: dict[str, list[str]], earlier_jobs: list[Entry]
    ) -> Iterator[Planned]:
        earlier = {entry.name: set(entry.nodes) for entry in earlier_jobs}
        for repeat, workload, group in itertools.product(self._repeats(), workloads, groups):
            nodes = groups[group]
            sized = self._largest_on(workload, len(nodes))
            if isinstance(sized, str):
                gpus = len(nodes) * workload.config.cluster.gpus_per_node
                reason = f"{compress_hosts(nodes)} cannot run it: {sized}"
                self._left_out.append(LeftOut(workload=workload.name, gpus=gpus, reason=reason))
                continue
            # A workload that cannot use a whole rack runs at both of its ends, to test every node.
            count = sized.job.num_nodes
            parts = {"": nodes} if count == len(nodes) else {"": nodes[:count], "b": nodes[-count:]}
            for letter, part in parts.items():
                # Other nodes get another folder, so that no log is taken for theirs.
                marks = (f"-{number}" if number > 1 else "" for number in itertools.count(1))
                names = (f"{workload.name}.{group}{letter}{mark}.{repeat}" for mark in marks)
                entry = Entry(
                    name=next(name for name in names if earlier.get(name) in (None, set(part))),
                    workload=workload.name,
                    gpus=sized.job.config.cluster.num_gpus,
                    group=group,
                    nodes=part,
                )
                yield self._planned(entry, sized)

    def _smallest(self, workloads: list[Workload], groups: dict[str, list[str]]) -> Workload:
        """Prefer one that fills every group, then one with a published result, then a short one."""
        counts = [len(nodes) for nodes in groups.values()]

        def drawbacks(workload: Workload) -> tuple[float, ...]:
            tried = [(count, self._largest_on(workload, count)) for count in counts]
            usable = [(count, sized) for count, sized in tried if isinstance(sized, Sized)]
            return (
                len(tried) - len(usable),
                sum(sized.job.num_nodes < count for count, sized in usable),
                sum(not sized.is_published for _, sized in usable),
                sum(sized.seconds or 0 for _, sized in usable),
            )

        return min(workloads, key=drawbacks)

    def _largest_on(self, workload: Workload, num_nodes: int) -> Sized | str:
        per_node = workload.config.cluster.gpus_per_node
        for count in range(num_nodes, (num_nodes - 1) // 2, -1):
            if isinstance(sized := self._at_size(workload, count * per_node), Sized):
                return sized
        return self._at_size(workload, num_nodes * per_node)

    def _at_size(self, workload: Workload, gpus: int) -> Sized | str:
        if (key := (workload.name, gpus)) not in self._sized:
            try:
                self._sized[key] = workload.at_size(
                    gpus, self.site, self.out, trust_remote_code=self.trust_remote_code
                )
            except ConfigError as error:
                self._sized[key] = error.problems[0].message if error.problems else error.reason
        return self._sized[key]

    def _planned(self, entry: Entry, sized: Sized) -> Planned:
        limit = minutes_to_allow(sized.seconds) if sized.seconds else None
        site = self._site_of(entry.name, limit)
        job = attrs.evolve(
            sized.job, site=site, folder=sized.job.folder / entry.name, nodes=entry.nodes
        )
        minutes = MINUTES_TO_START + sized.seconds / 60 if sized.seconds else None
        return Planned(entry, job, minutes, sized.is_published, sized.floor)

    def _node_check_alone(
        self, workloads: list[Workload], fleet: Fleet, earlier_jobs: list[Entry]
    ) -> Planned:
        """The workloads need not fit the nodes. One of them serves to check the site's options."""
        own_sizes = [workload.config.cluster.num_gpus for workload in workloads]
        sizes = [*(self.selection.sizes or own_sizes), *(entry.gpus for entry in earlier_jobs)]
        for workload, gpus in zip(workloads, own_sizes, strict=True):
            if isinstance(sized := self._at_size(workload, gpus), Sized):
                return self._node_check(sized.job, fleet, max(sizes))
        raise ConfigError(f"no workload can run, so nothing was written: {sized}")

    def _node_check(self, workload: Job, fleet: Fleet, largest_gpus: int) -> Planned:
        per_node = workload.config.cluster.gpus_per_node
        count = len(fleet.nodes) or len(range(0, largest_gpus, per_node))
        site = self._site_of(NODE_CHECK_FOLDER, node_check.LONGEST_MINUTES)
        folder = Path(site.job_dir or self.out.resolve() / NODE_CHECK_FOLDER)
        job = node_check.node_check_job(workload, site, folder, count, fleet.nodes)
        entry = Entry(
            name=NODE_CHECK_FOLDER, workload="node check", gpus=count * per_node, nodes=fleet.nodes
        )
        return Planned(entry, job, node_check.EXPECTED_MINUTES)

    def _site_of(self, name: str, minutes: int | None) -> Site:
        site = self.site
        limits = list(filter(None, (minutes, site.minutes)))
        return attrs.evolve(
            site,
            job_name=self._job_name(name),
            job_dir=posixpath.join(site.job_dir, name) if site.job_dir else None,
            # Jobs run at once, and must not write the same index of their data.
            cache_dir=posixpath.join(site.cache_dir, name) if site.cache_dir else None,
            time=str(min(limits)) if limits else site.time,
        )

    def _job_name(self, folder_name: str) -> str:
        """Kubernetes is the strictest about names: short, plain, and different for each job."""
        workload, _, rest = folder_name.partition(".")
        words = re.findall("[a-z0-9]+", f"{short_name(workload)} {rest}".lower())
        name = "-".join([self.site.job_name or "accept", *words])
        mark = digest(str(self.out.resolve() / folder_name))[:4]
        return f"{name[: _LONGEST_JOB_NAME - len(mark) - 1].rstrip('-')}-{mark}"

    def _repeats(self) -> range:
        return range(1, self.selection.repeats + 1)


def _notes_of(workloads: list[Workload]) -> Iterator[str]:
    """Say only once what holds for all of them."""
    shared = [note for note in workloads[0].notes if all(note in w.notes for w in workloads)]
    yield from shared
    for workload in workloads:
        yield from (f"{workload.name}: {note}" for note in workload.notes if note not in shared)


def _placed(job: Job, fleet: Fleet, turn: int) -> list[str] | str:
    """Return a job's nodes, or why the fleet has no room for it. Each turn takes the next ones."""
    if not fleet.racks:
        return []
    cluster = job.config.cluster
    has_nvlink_racks = cluster.hardware.has_multi_node_nvlink
    size = segment_nodes(cluster, Layout.of(job.config)) if has_nvlink_racks else 1
    segments, needed = fleet.segments(size), job.num_nodes // size
    if needed > len(segments):
        in_racks = f", each {size} of them in one rack" if size > 1 else ""
        return f"it needs {job.num_nodes} nodes{in_racks}, and --nodes has too few"
    chosen = sorted((turn * needed + step) % len(segments) for step in range(needed))
    return [node for index in chosen for node in segments[index]]
