"""How a job is placed in racks whose NVLink spans nodes, for the rules, costs and launchers."""

import functools
import math

from perf_recipes import Cluster
from perf_recipes_preflight.layout import Layout


def nvlink_gpus(cluster: Cluster, layout: Layout) -> int:
    """Return how many consecutive ranks are sure to share NVLink: a Slurm segment, or a node."""
    if not cluster.hardware.has_multi_node_nvlink or layout.num_gpus <= cluster.nvlink_domain:
        return cluster.nvlink_domain
    return segment_nodes(cluster, layout) * cluster.gpus_per_node


def holds_expert_groups(cluster: Cluster, layout: Layout) -> bool:
    """Return whether each group of ETP x EP ranks lies inside one NVLink domain."""
    domain = nvlink_gpus(cluster, layout)
    group = layout.expert_tp * layout.ep
    return group <= domain and (layout.num_gpus <= domain or domain % group == 0)


def segment_nodes(cluster: Cluster, layout: Layout) -> int:
    """Return the nodes in a Slurm segment, which Slurm places in one rack.

    It is the largest size that divides the job, fits a rack, and cuts no parallel group needlessly.
    """
    return _segment_nodes(
        nodes=math.ceil(layout.num_gpus / cluster.gpus_per_node),
        gpus_per_node=cluster.gpus_per_node,
        domain=cluster.nvlink_domain,
        # The groups with the most traffic come first.
        groups=(layout.tp, layout.expert_tp * layout.ep, layout.tp * layout.cp),
    )


@functools.lru_cache(maxsize=4096)
def _segment_nodes(*, nodes: int, gpus_per_node: int, domain: int, groups: tuple[int, ...]) -> int:
    nodes_per_rack = max(1, domain // gpus_per_node)
    sizes = [size for size in range(1, nodes_per_rack + 1) if nodes % size == 0]
    for group in groups:
        # A group that no segment holds should at least consist of whole segments.
        kept_together = {size: math.gcd(size * gpus_per_node, group) for size in sizes}
        sizes = [size for size in sizes if kept_together[size] == max(kept_together.values())]
    return max(sizes)
