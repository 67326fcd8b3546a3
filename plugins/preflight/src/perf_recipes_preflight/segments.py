"""How a job lies in racks whose NVLink spans nodes. The launcher, rules and costs all ask here."""

import functools
import math

from perf_recipes import Cluster
from perf_recipes_preflight.layout import Layout


def nvlink_gpus(cluster: Cluster, layout: Layout) -> int:
    """How many consecutive ranks are sure to share NVLink: a Slurm segment, or else a node."""
    if not cluster.hardware.has_multi_node_nvlink or layout.num_gpus <= cluster.nvlink_domain:
        return cluster.nvlink_domain
    return segment_nodes(cluster, layout) * cluster.gpus_per_node


def holds_expert_groups(cluster: Cluster, layout: Layout) -> bool:
    """Whether every group that exchanges tokens lies inside one NVLink domain."""
    joined, group = nvlink_gpus(cluster, layout), layout.expert_tp * layout.ep
    return group <= joined and (layout.num_gpus <= joined or not joined % group)


def segment_nodes(cluster: Cluster, layout: Layout) -> int:
    """The most nodes that divide the job, fit in a rack and cut no group that a rack could hold."""
    node = cluster.gpus_per_node
    return _segment_nodes(
        nodes=-(-layout.num_gpus // node),
        node=node,
        domain=cluster.nvlink_domain,
        # Those that talk most come first.
        groups=(layout.tp, layout.expert_tp * layout.ep, layout.tp * layout.cp),
    )


@functools.lru_cache(maxsize=4096)
def _segment_nodes(*, nodes: int, node: int, domain: int, groups: tuple[int, ...]) -> int:
    sizes = [size for size in range(1, max(1, domain // node) + 1) if not nodes % size]
    for group in groups:
        # A group that no segment holds should at least consist of whole segments.
        shares = {size: math.gcd(size * node, group) for size in sizes}
        sizes = [size for size in sizes if shares[size] == max(shares.values())]
    return max(sizes)
