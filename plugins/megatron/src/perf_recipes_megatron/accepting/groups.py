"""With `--each`: finding the racks or nodes that are slower than their peers."""

import collections
import statistics
from typing import NamedTuple

import attrs

from perf_recipes_megatron.accepting.outcomes import Outcome
from perf_recipes_megatron.accepting.outliers import norm_of

_LEAST_SHORTFALL = 0.05
_PLAIN_SHORTFALL = 0.10
"""Whole runs differ less than single GPUs do."""
_FEWEST_PEERS = 3


class BadGroup(NamedTuple):
    name: str
    nodes: list[str]
    message: str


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
        messages = _slow(by_nodes) | _crashed(by_nodes)
        for nodes, message in messages.items():
            bad.append(BadGroup(by_nodes[nodes][0].entry.group or "", list(nodes), message))
            for outcome in by_nodes[nodes]:
                if outcome.state in ("passed", "unjudged"):
                    slow = attrs.evolve(outcome, state="slow", reason=message)
                    changed[outcome.entry.name] = slow
    return [changed.get(outcome.entry.name, outcome) for outcome in outcomes], bad


def _slow(by_nodes: dict[tuple[str, ...], list[Outcome]]) -> dict[tuple[str, ...], str]:
    speeds = {}
    for nodes, repeats in by_nodes.items():
        if measured := [outcome.speed for outcome in repeats if outcome.speed]:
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
        nodes: f"its job failed ({repeats[0].report.ending}) where most others finished"
        for nodes, repeats in by_nodes.items()
        if repeats[0].report and all(outcome.has_crashed for outcome in repeats)
    }
