"""How long collectives take over NVLink and the NIC."""

import functools
from collections.abc import Callable

from perf_recipes import Cluster
from perf_recipes_planner.cost.calibration import Constants

# For each step of a collective, as nccl-tests show for small messages.
_NVLINK_LATENCY_SECONDS = 3e-6
_NIC_LATENCY_SECONDS = 10e-6


class Network:
    """Ranks are numbered TP first, then CP, DP and PP; for experts, ETP first and then EP."""

    def __init__(self, cluster: Cluster, constants: Constants, domain: int) -> None:
        """`domain` is how many consecutive ranks share NVLink."""
        gpu = cluster.hardware
        one_way = gpu.nvlink_gb_per_second * 1e9 / 2
        self.domain = domain
        self._nic = gpu.nic_gbit_per_second * 1e9 / 8 * constants.nic_efficiency
        self._nvlink = one_way * constants.nvlink_efficiency or self._nic
        self._dispatch = one_way * constants.dispatch_efficiency or self._nic

    def gather_seconds(self, total_bytes: float, ranks: int, stride: int = 1) -> float:
        """An all-gather or reduce-scatter among `ranks` GPUs that lie `stride` apart."""
        if ranks == 1:
            return 0.0
        neighbours = self.domain // stride or 1
        moved = total_bytes * (ranks - 1) / ranks
        if ranks <= neighbours:
            return moved / self._nvlink + ranks * _NVLINK_LATENCY_SECONDS
        # Every neighbour adds its NIC to the rings.
        latency = ranks * _NVLINK_LATENCY_SECONDS + ranks / neighbours * _NIC_LATENCY_SECONDS
        return moved / min(self._nvlink, neighbours * self._nic) + latency

    def send_seconds(self, size_bytes: float, span: int) -> float:
        """From one GPU to another, within a group that covers `span` ranks."""
        if span <= self.domain:
            return size_bytes / self._nvlink + _NVLINK_LATENCY_SECONDS
        return size_bytes / self._nic + _NIC_LATENCY_SECONDS

    def exchange_seconds(
        self, token_bytes: float, top_k: int, ranks: int, stride: int, *, is_fused: bool
    ) -> float:
        """One all-to-all of a GPU's tokens. A fused dispatcher sends each place one copy."""
        if ranks == 1:
            return 0.0
        local = min(ranks, self.domain // stride or 1)
        domains = ranks / local
        if is_fused:
            over_nvlink = (ranks - domains) * (1 - (1 - 1 / ranks) ** top_k)
            over_nic = (domains - 1) * (1 - (1 - 1 / domains) ** top_k)
        else:
            over_nvlink, over_nic = top_k * (local - 1) / ranks, top_k * (1 - local / ranks)
        latency = local * _NVLINK_LATENCY_SECONDS + (domains - 1) * _NIC_LATENCY_SECONDS
        # The two kinds of link carry their shares at the same time.
        return token_bytes * max(over_nvlink / self._dispatch, over_nic / self._nic) + latency


def networks(cluster: Cluster, constants: Constants) -> Callable[[int], Network]:
    """The cluster's network by the size of its NVLink domain, which follows the layout."""
    return functools.cache(functools.partial(Network, cluster, constants))
