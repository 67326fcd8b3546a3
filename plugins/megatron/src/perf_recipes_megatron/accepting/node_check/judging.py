"""Judging the node check's results: against the fleet's median, and against published figures."""

import collections
import statistics
from collections.abc import Iterator

from perf_recipes_megatron.accepting.hosts import compress_hosts
from perf_recipes_megatron.accepting.node_check import figures, health
from perf_recipes_megatron.accepting.node_check.figures import Figure, Metric
from perf_recipes_megatron.accepting.node_check.links import judge_links
from perf_recipes_megatron.accepting.node_check.results import Place, Results, Settings
from perf_recipes_megatron.accepting.node_check.verdict import (
    Finding,
    NodeVerdict,
    Summary,
    numbered,
    with_unit,
)
from perf_recipes_megatron.accepting.outliers import norm_of

_LEAST_SHORTFALL = 0.07
"""Healthy GPUs differ by 5%. Azure drains a node at 7% below its expected matmul speed."""
_LEAST_SHORTFALL_OF_A_LINK = 0.10
_LEAST_SHORTFALL_ON_A_CPU = 0.5
"""Other processes share a CPU."""
_OF_ONE_GPU = (figures.MATMUL, figures.MEMORY)
_FEWEST_NODES_FOR_LINKS = 3
_FEW_NODES = 6
_ALLOWS_CPUS = "PERF_RECIPES_CHECK_CPUS"


def judge_nodes(results: Results, settings: Settings) -> NodeVerdict:
    is_on_cpu = set(results.devices.values()) == {"cpu"}
    published = figures.published_figures(
        settings.gpu, settings.nic_gbit_per_second, is_usual_node=settings.is_usual_node
    )
    least, least_of_a_link = _LEAST_SHORTFALL, _LEAST_SHORTFALL_OF_A_LINK
    if is_on_cpu:
        published = {}
        least = least_of_a_link = _LEAST_SHORTFALL_ON_A_CPU

    findings = [
        *health.lost_nodes(results, settings),
        *health.failed_tests(results, settings),
        *health.unhealthy_gpus(results),
    ]
    if is_on_cpu and settings.environment.get(_ALLOWS_CPUS) != "1":
        message = "PyTorch finds no GPU on any node, so suspect the container or the driver"
        findings.append(Finding("no-gpu", None, message))
    summaries = []
    for metric in (*_OF_ONE_GPU, figures.ALL_REDUCE, figures.ALL_TO_ALL):
        speeds = {
            place: speed
            for place, speed in results.speeds.get(metric, {}).items()
            if is_on_cpu or results.devices.get(place) != "cpu"
        }
        if speeds:
            slow, summary = _judge_speeds(results, metric, speeds, published.get(metric), least)
            findings += slow
            summaries.append(summary)
    slow, of_links = judge_links(results, published.get(figures.LINK), least_of_a_link)
    findings += slow
    summaries += [of_links] if of_links else []
    findings += _below_published(summaries, settings)

    versions = collections.defaultdict(set)
    for own in results.versions.values():
        for name, version in own.items():
            versions[name].add(version)
    return NodeVerdict(
        num_nodes=settings.num_nodes,
        is_complete=_is_complete(results, settings),
        is_on_cpu=is_on_cpu,
        findings=sorted(findings, key=lambda finding: finding.host or ""),
        notes=[*_limits(results, settings, is_on_cpu=is_on_cpu), *_odd_versions(results)],
        summaries=summaries,
        versions=dict(versions),
    )


def _judge_speeds(
    results: Results,
    metric: Metric,
    speeds: dict[Place, float],
    published: Figure | None,
    least_shortfall: float,
) -> tuple[list[Finding], Summary]:
    """Compare whole nodes, whose means are less noisy, and then single GPUs."""
    by_node: dict[int, dict[int, float]] = collections.defaultdict(dict)
    for place, speed in speeds.items():
        by_node[place.node][place.gpu] = speed
    means = {node: statistics.fmean(own.values()) for node, own in by_node.items()}
    # The ranks of a collective share one result, and those without a GPU share the CPUs.
    is_of_gpus = metric in _OF_ONE_GPU and "cuda" in results.devices.values()
    compared = list((speeds if is_of_gpus else means).values())
    node_norm = norm_of(means.values(), least_shortfall)
    norm = norm_of(compared, least_shortfall)
    limit = norm.limit
    floor = published.value * metric.least_share if published else 0
    if len(means) <= _FEW_NODES and norm.median >= floor:
        # So few show little of how healthy nodes differ, and the published figure helps.
        limit = max(limit, min(floor, norm.median * (1 - 2 * least_shortfall)))

    findings = []
    for node, own in by_node.items():
        if not is_of_gpus:
            if means[node] >= limit:
                continue
            where, speed = "", means[node]
        elif slow := [gpu for gpu, speed in own.items() if speed < limit]:
            where, speed = f" on {numbered('GPU', slow)}", min(own.values())
        elif means[node] < node_norm.limit:
            where, speed = " over its GPUs", means[node]
        else:
            continue
        message = (
            f"{metric.title}{where}: {with_unit(speed, metric)}, "
            f"{speed / norm.median:.0%} of the median"
        )
        code = "slow-gpu" if metric in _OF_ONE_GPU else "slow-collectives"
        findings.append(Finding(code, results.name(node), message))
    summary = Summary(
        metric=metric,
        speeds=compared,
        median=norm.median,
        resolution=1 - limit / norm.median if len(compared) > 1 else None,
        published=published,
    )
    return findings, summary


def _below_published(summaries: list[Summary], settings: Settings) -> Iterator[Finding]:
    """A fleet that is slow throughout has no outlier."""
    for summary in summaries:
        metric, published = summary.metric, summary.published
        if published and summary.median < published.value * metric.least_share:
            message = (
                f"the median {metric.title} is {with_unit(summary.median, metric)}, "
                f"{summary.median / published.value:.0%} of the published "
                f"{with_unit(published.value, metric)}; healthy hardware reaches "
                f"{metric.least_share:.0%}"
            )
            if metric == figures.LINK:
                message += (
                    f". If a GPU has less than {settings.nic_gbit_per_second:g} Gbit/s, give the "
                    "cluster's profile its nic_gbit_per_second"
                )
            yield Finding("slow-fleet", None, message)


def _is_complete(results: Results, settings: Settings) -> bool:
    alive = set(range(settings.num_nodes)) - results.absent
    places = {Place(node, gpu) for node in alive for gpu in range(settings.gpus_per_node)}
    tested = results.devices.keys() | results.gpu_errors.keys()
    # A node can lose the first one after the last test, when that has already left.
    linked = {end for link in results.links for end in (link.one, link.other)}
    was_cut_off = any(place.node in results.lost and place not in linked for place in places)
    has_first_ended = Place(0, 0) in results.ended and 0 not in results.lost
    return places <= results.ended & tested and has_first_ended and not was_cut_off


def _limits(results: Results, settings: Settings, *, is_on_cpu: bool) -> Iterator[str]:
    if is_on_cpu:
        yield "PyTorch found no GPU, so the check measured CPUs over Gloo. It says nothing of GPUs."
    if settings.num_nodes == 1:
        yield "With one node, the check cannot tell how it compares, or test the network."
    elif settings.num_nodes < _FEWEST_NODES_FOR_LINKS:
        yield "With two nodes, the check cannot tell which end of a slow link is the cause."
    gpus = {place for place, device in results.devices.items() if device == "cuda"}
    read = results.clock_events.keys() & results.error_counts.keys()
    unread = [results.name(place.node) for place in gpus - read]
    if unread:
        yield (
            f"nvidia-smi did not give throttling or errors on {compress_hosts(unread)}, so the "
            "check cannot tell whether there are any."
        )


def _odd_versions(results: Results) -> Iterator[str]:
    hosts: dict[str, dict[str, set[str]]] = collections.defaultdict(dict)
    for place, own in results.versions.items():
        for name, version in own.items():
            hosts[name].setdefault(version, set()).add(results.name(place.node))
    for name, by_version in hosts.items():
        usual = max(by_version, key=lambda version: len(by_version[version]))
        for version, names in by_version.items():
            if version != usual:
                yield f"{compress_hosts(names)}: {name} {version}, where most have {usual}."
