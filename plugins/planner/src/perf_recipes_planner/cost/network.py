"""How long collectives take over NVLink and the NIC."""

from perf_recipes import Cluster
from perf_recipes_planner.cost.arrays import Value, larger, smaller, where
from perf_recipes_planner.cost.constants import Constants

# Assumed, as no measured run has RoCE: more headers, and flows that collide on a path.
_ROCE_BANDWIDTH, _ROCE_LATENCY = 0.9, 1.5


class Network:
    """Ranks are numbered TP first, then CP, DP and PP; for experts, ETP first and then EP."""

    def __init__(self, cluster: Cluster, constants: Constants, domain: Value) -> None:
        """`domain` is how many consecutive ranks share NVLink."""
        gpu, is_efa = cluster.hardware, cluster.fabric == "efa"
        line = (cluster.nic_gbit_per_second or gpu.nic_gbit_per_second) * 1e9 / 8
        self._nic_latency = (
            constants.efa_latency_seconds if is_efa else constants.nic_latency_seconds
        )
        if cluster.fabric == "roce":
            line, self._nic_latency = line * _ROCE_BANDWIDTH, self._nic_latency * _ROCE_LATENCY
        self._line, self._nic, self._is_efa = line, line * constants.nic_efficiency, is_efa
        self._one_way = gpu.nvlink_gb_per_second * 1e9 / 2 or line
        self._nvlink = self._one_way * constants.nvlink_efficiency
        self._domain, self._constants = domain, constants

    def gather_seconds(
        self, total_bytes: Value, ranks: Value, stride: Value = 1, pieces: Value = 1
    ) -> Value:
        """An all-gather or reduce-scatter among `ranks` GPUs that lie `stride` apart, in pieces."""
        neighbours = larger(self._domain // stride, 1)
        leaves = ranks > neighbours
        # Every neighbour adds its NIC to the rings.
        rate = where(leaves, smaller(self._nvlink, neighbours * self._nic), self._nvlink)
        latency = (ranks - 1) * self._constants.nvlink_latency_seconds
        latency = latency + where(leaves, ranks / neighbours * self._nic_latency, 0.0)
        return total_bytes * (1 - 1 / ranks) / rate + pieces * latency

    def send_seconds(self, size_bytes: Value, span: Value) -> Value:
        """From one GPU to another, within a group that covers `span` ranks."""
        inside = size_bytes / self._nvlink + self._constants.nvlink_latency_seconds
        return where(span <= self._domain, inside, size_bytes / self._nic + self._nic_latency)

    def exchange_seconds(
        self,
        tokens: Value,
        width_bytes: Value,
        top_k: int,
        ranks: Value,
        stride: Value,
        *,
        is_fused: bool,
    ) -> Value:
        """One all-to-all of a GPU's tokens. A fused dispatcher sends each place one copy."""
        constants = self._constants
        local = smaller(ranks, larger(self._domain // stride, 1))
        domains = ranks / local
        latency = (local - 1) * constants.nvlink_latency_seconds
        if is_fused:
            over_nvlink = (ranks - domains) * (1 - (1 - 1 / ranks) ** top_k)
            over_nic = (domains - 1) * (1 - (1 - 1 / domains) ** top_k)
            nvlink = self._one_way * constants.dispatch_efficiency
            on_efa = constants.efa_fused_exchange_efficiency
            each = constants.efa_proxy_seconds if self._is_efa else self._nic_latency
            latency = latency + (domains - 1) * each
            if self._is_efa:
                latency = latency + tokens * over_nic * constants.efa_proxy_seconds_per_token
        else:
            over_nvlink, over_nic = top_k * (local - 1) / ranks, top_k * (1 - local / ranks)
            nvlink = self._one_way * constants.all_to_all_efficiency
            on_efa = constants.efa_exchange_efficiency
            latency = latency + (ranks - local) * self._nic_latency
        nic = self._line * (on_efa if self._is_efa else constants.nic_exchange_efficiency)
        # The two kinds of link carry their shares at the same time.
        return tokens * width_bytes * larger(over_nvlink / nvlink, over_nic / nic) + latency
