"""Everything that is known about a suite's folder, or about several job folders."""

import collections
from collections.abc import Sequence
from pathlib import Path

import attrs

from perf_recipes import RecipeError, RecipeName
from perf_recipes_megatron.accepting.folder import (
    DEFAULT_MIN_RATIO,
    NODE_CHECK_FOLDER,
    SUITE_FILE,
    Entry,
    LeftOut,
    is_suite,
    read_suite,
)
from perf_recipes_megatron.accepting.groups import BadGroup, compare_groups
from perf_recipes_megatron.accepting.node_check.history import settings_of_last_run
from perf_recipes_megatron.accepting.node_check.results import is_node_check
from perf_recipes_megatron.accepting.node_check.verdict import NodeVerdict
from perf_recipes_megatron.accepting.outcomes import Judge, Outcome, node_verdict
from perf_recipes_megatron.accepting.queueing import awaited_job
from perf_recipes_megatron.accepting.rows import Row, rows_of
from perf_recipes_megatron.launching.job import CONFIG_FILE, default_name

_HIGHEST_MIN_RATIO = 1.25
"""No faster job is believed."""


@attrs.frozen(kw_only=True)
class Assessment:
    name: str
    min_ratio: float
    outcomes: list[Outcome]
    rows: list[Row]
    bad_groups: list[BadGroup]
    left_out: list[LeftOut]
    has_node_check: bool
    nodes: NodeVerdict | None
    """None if there is no node check, or it has not run."""
    is_node_check_outdated: bool
    """Whether the suite has been given nodes that the check's last run did not test."""
    is_node_check_queued: bool
    replaced: list[Outcome]
    """The jobs that do not count, since the suite has gone on with other nodes."""
    without_nodes: list[str]

    @property
    def passed_jobs(self) -> list[Entry]:
        return [o.entry for o in (*self.outcomes, *self.replaced) if o.state == "passed"]

    @property
    def ok(self) -> bool:
        nodes_pass = not self.has_node_check or bool(self.nodes and self.nodes.ok)
        nodes_pass = nodes_pass and not self.is_node_check_outdated
        has_anything = bool(self.outcomes) or self.has_node_check
        return has_anything and nodes_pass and all(o.state == "passed" for o in self.outcomes)

    @property
    def has_failure(self) -> bool:
        """Whether it would not pass even if the jobs that have no verdict yet did."""
        has_bad_job = any(outcome.state in ("failed", "slow") for outcome in self.outcomes)
        return has_bad_job or bool(self.nodes and self.nodes.findings)

    @property
    def bad_hosts(self) -> set[str]:
        return self.nodes.bad_hosts if self.nodes else set()

    @property
    def excluded(self) -> set[str]:
        """A slow rack goes whole, unless a bad node in it explains it."""
        named = self.bad_hosts.union(*(outcome.blamed_hosts for outcome in self.outcomes))
        slow = [group.nodes for group in self.bad_groups if group.is_slow]
        unexplained = [nodes for nodes in slow if named.isdisjoint(nodes)]
        return named.union(*unexplained)

    @property
    def versions(self) -> dict[str, str]:
        """Where jobs or nodes differ, a value lists all that were seen."""
        seen = collections.defaultdict(set)
        for outcome in self.outcomes:
            for name, version in outcome.versions.items():
                seen[name].update(version.split(", "))
        for name, versions in (self.nodes.versions if self.nodes else {}).items():
            # Jobs spell the container's versions in their own way. The driver is each node's own.
            if name not in seen or name == "driver":
                seen[name] |= versions
        return {name: ", ".join(sorted(seen[name])) for name in sorted(seen, key=str.lower)}


def assess(
    folders: Sequence[Path],
    *,
    min_ratio: float | None = None,
    window: range | None = None,
    calibration: str | None = None,
) -> Assessment:
    """`folders` is one suite's folder, or else job folders, of which one can be a node check."""
    suite = read_suite(folders[0]) if len(folders) == 1 and is_suite(folders[0]) else None
    if min_ratio is None:
        min_ratio = suite.selection.min_ratio if suite else DEFAULT_MIN_RATIO
    require_share(min_ratio)
    judge = Judge(min_ratio=min_ratio, window=window, calibration=calibration)
    if suite:
        name = folders[0].resolve().name
        jobs = [(entry, folders[0] / entry.name) for entry in suite.jobs]
        check = folders[0] / NODE_CHECK_FOLDER if suite.has_node_check else None
    else:
        job_folders, check = _sorted_out(folders)
        name = str(folders[0]) if len(folders) == 1 else f"{len(folders)} folders"
        jobs = [(_entry_of(folder, judge), folder) for folder in job_folders]
    judged = [judge.outcome(*job) for job in jobs]
    outcomes, bad_groups = compare_groups([o for o in judged if not o.entry.is_replaced])
    nodes = node_verdict(check) if check else None
    asked = suite.node_check if suite else None
    return Assessment(
        name=name,
        min_ratio=min_ratio,
        outcomes=outcomes,
        rows=rows_of(outcomes),
        bad_groups=bad_groups,
        left_out=suite.left_out if suite else [],
        has_node_check=check is not None,
        nodes=nodes,
        is_node_check_outdated=bool(check and nodes and asked and not has_tested(check, asked)),
        is_node_check_queued=bool(check and awaited_job(check)),
        replaced=[outcome for outcome in compare_groups(judged)[0] if outcome.entry.is_replaced],
        without_nodes=suite.without_nodes if suite else [],
    )


def require_share(min_ratio: float) -> None:
    if min_ratio > _HIGHEST_MIN_RATIO:
        meant = (
            min_ratio / 100 if 10 <= min_ratio <= 100 * _HIGHEST_MIN_RATIO else DEFAULT_MIN_RATIO
        )
        raise RecipeError(
            f"--min-ratio {min_ratio:g} asks for {min_ratio:g} times the published speed. It is a "
            f"share, of at most {_HIGHEST_MIN_RATIO}: for {100 * meant:g}%, write "
            f"--min-ratio {meant:g}"
        )


def has_tested(check: Path, asked: Entry) -> bool:
    """Whether the node check's last run was on all the nodes that are now asked for."""
    ran = settings_of_last_run(check)
    is_large_enough = ran.num_nodes * ran.gpus_per_node >= asked.gpus
    return is_large_enough and set(asked.nodes) <= set(ran.nodes)


def _sorted_out(folders: Sequence[Path]) -> tuple[list[Path], Path | None]:
    """Return the job folders, each once, and the node check's folder."""
    jobs, checks = [], []
    for folder in {folder.resolve(): folder for folder in folders}.values():
        if is_node_check(folder):
            checks.append(folder)
        elif is_suite(folder):
            raise RecipeError(f"{folder} is a suite; give it alone, or compare two with --against")
        elif (folder / CONFIG_FILE).is_file():
            jobs.append(folder)
        elif folder.name != SUITE_FILE:  # A shell's wildcard finds that too.
            raise RecipeError(f"{folder} is no folder from `launch` or `accept`")
    if len(checks) > 1:
        raise RecipeError(f"{checks[0]} and {checks[1]} are both node checks; give one")
    return jobs, checks[0] if checks else None


def _entry_of(folder: Path, judge: Judge) -> Entry:
    """A job that was launched alone is named for its recipe, at whatever size it ran."""
    config = judge.config_in(folder)
    gpus, recipe = config.cluster.num_gpus, RecipeName.parse(config.origin or "")
    own_size = f"_{recipe.num_gpus}gpu_" if recipe else "_"
    workload = default_name(config).replace(f"_{gpus}gpu_", own_size)
    return Entry(name=str(folder), workload=workload, gpus=gpus)
