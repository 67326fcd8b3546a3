"""The nodes that the user names, their racks, and which of them a job gets."""

import collections
import itertools
from typing import NamedTuple

from perf_recipes import Cluster, RecipeError
from perf_recipes_megatron.accepting.folder import Selection
from perf_recipes_megatron.accepting.hosts import compress_hosts, expand_hosts

_NODES_IN_AN_AIR_COOLED_RACK = 4


class Fleet(NamedTuple):
    racks: list[list[str]]
    notice: str | None = None
    """What had to be assumed about the racks."""

    @property
    def nodes(self) -> list[str]:
        return list(itertools.chain(*self.racks))

    def groups(self, each: str) -> dict[str, list[str]]:
        if each == "node":
            return {node: [node] for node in self.nodes}
        return {f"rack{number}": rack for number, rack in enumerate(self.racks, 1) if rack}

    def without(self, excluded: set[str]) -> "Fleet":
        """The racks keep their numbers, and their other nodes."""
        racks = [[node for node in rack if node not in excluded] for rack in self.racks]
        if self.racks and not any(racks):
            raise RecipeError("every node of --nodes is excluded")
        return self._replace(racks=racks)

    def segments(self, size: int) -> list[list[str]]:
        """Return runs of this many nodes, none of which crosses from one rack to the next."""
        if size == 1:
            return [[node] for node in self.nodes]
        return [
            rack[start : start + size]
            for rack in self.racks
            for start in range(0, len(rack) - size + 1, size)
        ]


def fleet_of(selection: Selection, cluster: Cluster) -> Fleet:
    lists = [expand_hosts(text) for text in selection.nodes]
    if not all(lists):
        raise RecipeError("--nodes is empty; give a list such as gb[001-144]")
    counts = collections.Counter(itertools.chain(*lists))
    if repeated := [node for node, count in counts.items() if count > 1]:
        raise RecipeError(f"--nodes has {compress_hosts(repeated)} more than once")
    if not lists or (len(lists) > 1 and not selection.rack_size):
        return Fleet(lists)

    has_nvlink_racks = cluster.hardware.has_multi_node_nvlink
    usual = cluster.nvlink_domain // cluster.gpus_per_node
    size = selection.rack_size or (usual if has_nvlink_racks else _NODES_IN_AN_AIR_COOLED_RACK)
    racks = [nodes[start : start + size] for nodes in lists for start in range(0, len(nodes), size)]
    racks_matter = selection.each == "rack" or (has_nvlink_racks and not selection.each)
    if not racks_matter or selection.rack_size:
        return Fleet(racks)
    notice = f"Each {size} nodes of --nodes in turn are taken to be one rack."
    if len(counts) % size:
        notice = f"warning: {len(counts)} nodes are not whole racks. {notice}"
    return Fleet(racks, f"{notice} If not, give --rack-size, or one --nodes for each rack.")
