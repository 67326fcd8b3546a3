"""With `--each`: finding the racks or nodes that are slower than their peers."""

import collections
import statistics
from typing import NamedTuple

import attrs

from perf_recipes_megatron.accepting.outcomes import HARDWARE_ENDINGS, Outcome
from perf_recipes_megatron.accepting.outliers import norm_of
from perf_recipes_megatron.reporting.causes import LOST_CONTACT

_LEAST_SHORTFALL = 0.05
_PLAIN_SHORTFALL = 0.10
"""Whole runs differ less than single GPUs do."""
_FEWEST_PEERS = 3
_PERHAPS_HARDWARE = (*HARDWARE_ENDINGS, *LOST_CONTACT, "cuda-error", "gpu-busy")


class BadGroup(NamedTuple):
    name: str
    nodes: list[str]
    message: str
    is_slow: bool
    """Otherwise its job failed, and the log blames no node."""


def compare_groups(outcomes: list[Outcome]) -> tuple[list[Outcome], list[BadGroup]]:
    """Return the outcomes, in which a slow group's jobs no longer pass, and the bad groups."""
    by_workload = collections.defaultdict(list)
    for outcome in outcomes:
        if outcome.entry.group:
            by_workload[outcome.entry.workload].append(outcome)
    changed: dict[str, Outcome] = {}
    bad: list[BadGroup] = []
    for peers in by_workload.values():
        by_nodes = collections.defaultdict(list)
        for outcome in peers:
            by_nodes[tuple(outcome.entry.nodes)].append(outcome)
        slow_groups = _slow(by_nodes)
        messages = slow_groups | _crashed(by_nodes)
        for nodes, message in messages.items():
            name = by_nodes[nodes][0].entry.group or ""
            bad.append(BadGroup(name, list(nodes), message, is_slow=nodes in slow_groups))
            for outcome in by_nodes[nodes]:
                if outcome.state in ("passed", "unjudged"):
                    slow = attrs.evolve(outcome, state="slow", reason=message)
                    changed[outcome.entry.name] = slow
    return [changed.get(outcome.entry.name, outcome) for outcome in outcomes], bad


def _slow(by_nodes: dict[tuple[str, ...], list[Outcome]]) -> dict[tuple[str, ...], str]:
    speeds = {}
    for nodes, repeats in by_nodes.items():
        if measured := [o.speed for o in repeats if o.speed and not o.is_too_fast]:
            speeds[nodes] = statistics.median_high(measured)
    if len(speeds) < 2:
        return {}
    norm = norm_of(speeds.values(), _LEAST_SHORTFALL, _PLAIN_SHORTFALL)
    # Where most groups reach the reference, a smaller shortfall marks one that misses it.
    missing = {nodes for nodes in speeds if all(o.state == "slow" for o in by_nodes[nodes])}
    plainly_slower = norm.median * (1 - _LEAST_SHORTFALL)
    are_exceptions = 2 * len(missing) <= len(speeds)
    return {
        nodes: f"{speed:,.0f} tokens/s a GPU, {speed / norm.median:.0%} of the median"
        for nodes, speed in speeds.items()
        if speed < norm.limit or (are_exceptions and nodes in missing and speed < plainly_slower)
    }


def _crashed(by_nodes: dict[tuple[str, ...], list[Outcome]]) -> dict[tuple[str, ...], str]:
    """A job that fails on most groups shows a fault of the job, and not of theirs."""
    working = [nodes for nodes, repeats in by_nodes.items() if any(o.speed for o in repeats)]
    if len(by_nodes) < _FEWEST_PEERS or 2 * len(working) <= len(by_nodes):
        return {}
    return {
        nodes: f"its job failed ({repeats[0].report.ending}) where most others finished. The log "
        "blames no node, so none is excluded"
        for nodes, repeats in by_nodes.items()
        if repeats[0].report and all(map(_is_unexplained, repeats))
    }


def _is_unexplained(outcome: Outcome) -> bool:
    ending = outcome.report.ending if outcome.report else None
    return ending in _PERHAPS_HARDWARE and not outcome.blamed_hosts
