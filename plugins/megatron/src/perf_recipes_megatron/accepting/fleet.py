"""The nodes that the user names, their racks, and which of them a job gets."""

import collections
import itertools
import re
from typing import NamedTuple

from perf_recipes import Cluster, RecipeError
from perf_recipes_megatron.accepting.folder import Entry, Selection
from perf_recipes_megatron.accepting.hosts import compress_hosts, expand_hosts

_NODES_IN_AN_AIR_COOLED_RACK = 4


class Fleet(NamedTuple):
    racks: list[list[str]]
    notice: str | None = None
    """What had to be assumed about the racks."""

    @property
    def nodes(self) -> list[str]:
        return list(itertools.chain(*self.racks))

    def groups(self, each: str, earlier_jobs: list[Entry]) -> dict[str, list[str]]:
        """A rack keeps the name that it has in earlier jobs, whichever racks come and go."""
        if each == "node":
            return {node: [node] for node in self.nodes}
        known = {node: job.group for job in earlier_jobs if job.group for node in job.nodes}
        taken = set(known.values())
        groups: dict[str, list[str]] = {}
        for number, rack in enumerate(self.racks, 1):
            own = (known[node] for node in rack if node in known and known[node] not in groups)
            unused = (f"rack{n}" for n in itertools.count(number) if f"rack{n}" not in taken)
            name = next(itertools.chain(own, unused))
            taken.add(name)
            groups[name] = rack
        return {name: rack for name, rack in groups.items() if rack}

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
    has_nvlink_racks = cluster.hardware.has_multi_node_nvlink
    usual = cluster.nvlink_domain // cluster.gpus_per_node
    is_each_a_rack = len(lists) > 1 and not (has_nvlink_racks and max(map(len, lists)) > usual)
    if not lists or (is_each_a_rack and not selection.rack_size):
        return Fleet(lists)

    size = selection.rack_size or (usual if has_nvlink_racks else _NODES_IN_AN_AIR_COOLED_RACK)
    racks = [nodes[start : start + size] for nodes in lists for start in range(0, len(nodes), size)]
    racks_matter = selection.each == "rack" or (has_nvlink_racks and not selection.each)
    if racks_matter and has_nvlink_racks and size == usual and selection.node_check != "only":
        for nodes in lists:
            _require_whole_racks(nodes, size, trusts_order=bool(selection.rack_size))
    if not racks_matter or selection.rack_size:
        return Fleet(racks)
    notice = f"Each {size} nodes of --nodes in turn are taken to be one rack."
    if any(len(nodes) % size for nodes in lists) and not has_nvlink_racks:
        notice = f"warning: {len(counts)} nodes are not whole racks. {notice}"
    return Fleet(racks, f"{notice} If not, give --rack-size, or one --nodes for each rack.")


def _require_whole_racks(nodes: list[str], size: int, *, trusts_order: bool) -> None:
    """After a missing node, every later job would have nodes of two NVLink racks."""
    if len(nodes) <= size:
        return
    racks = [nodes[start : start + size] for start in range(0, len(nodes), size)]
    if len(nodes) % size:
        doubt = f"{len(nodes)} nodes are not whole NVLink racks of {size}"
    elif not trusts_order and (odd := next(filter(_skips_a_number, racks), None)):
        doubt = f"{compress_hosts(odd)} skips a number, and may not be one NVLink rack"
    else:
        return
    raise RecipeError(
        f"{doubt}, so jobs could straddle two racks. Give one --nodes for each rack. Or list "
        "whole racks, and take nodes out with --sbatch=--exclude=LIST"
    )


def _skips_a_number(rack: list[str]) -> bool:
    """A spare with a distant number, in the place of the node that it replaces, is no skip."""
    first, last = (re.fullmatch(r"(.*?)([0-9]{1,9})", node) for node in (rack[0], rack[-1]))
    if not (first and last) or first[1] != last[1]:
        return False
    return len(rack) <= int(last[2]) - int(first[2]) < 2 * len(rack)
