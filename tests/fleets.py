"""A simulated fleet, and the log that the node check would leave on it."""

import json
import random
from dataclasses import dataclass, field

from perf_recipes_megatron.accepting.on_nodes.check_pairs import pairs_in_round, round_count

# What healthy H100 nodes reach under the check's conditions, which is less than is published.
HEALTHY = {
    "matmul_tflops": 650,
    "memory_gb_per_second": 2750,
    "all_reduce_gb_per_second": 360,
    "all_to_all_gb_per_second": 330,
    "link_gb_per_second": 44,
}


def host(node):
    return f"n{node:03}"


def line(event, node, gpu, **facts):
    return f"{node}: node-check: {json.dumps({'event': event, 'node': node, 'gpu': gpu, **facts})}"


@dataclass
class Fleet:
    """Each part differs from the others by `noise`, and each reading of a link by as much again."""

    nodes: int
    gpus: int = 8
    noise: float = 0.03
    seed: int = 0
    shares: dict = field(default_factory=dict)
    """The share of its healthy speed that a part has, by (metric, node, gpu). None means all."""
    gpu_facts: dict = field(default_factory=dict)
    """What a GPU logs in place of the usual, by (node, gpu)."""
    nodes_per_switch: int = 0
    """Links between switches then have 60% of the speed."""

    def lines(self):
        self.random = random.Random(self.seed)
        places = [(node, gpu) for node in range(self.nodes) for gpu in range(self.gpus)]
        hosts = f"n[000-{self.nodes - 1:03}]"
        lines = [
            line("start", node, gpu, host=host(node), **({"hosts": hosts} if node < 3 else {}))
            for node, gpu in places
        ]
        lines += [line("gpu", *place, **self.gpu(*place)) for place in places]
        for node in range(self.nodes):
            speeds = {name: self.speed(name, node, None) for name in HEALTHY if "all_" in name}
            lines += [line("node", node, gpu, **speeds) for gpu in range(self.gpus)]
        nics = {place: self.speed("link_gb_per_second", *place) for place in places}
        for number in range(round_count(self.nodes)):
            for one, other in pairs_in_round(list(range(self.nodes)), number):
                for gpu in range(self.gpus):
                    facts = self.link(min(nics[one, gpu], nics[other, gpu]), one, other)
                    lines.append(line("link", one, gpu, round=number, partner=other, **facts))
                    lines.append(line("link", other, gpu, round=number, partner=one, **facts))
        return lines + [line("end", *place) for place in places]

    def gpu(self, node, gpu):
        return {
            "device": "cuda",
            "versions": {"driver": "580.65.06", "NCCL": "2.28.3"},
            "clock_events": 0x4,
            "error_counts": {"uncorrected_ecc_errors": 0},
            "matmul_tflops": self.speed("matmul_tflops", node, gpu),
            "memory_gb_per_second": self.speed("memory_gb_per_second", node, gpu),
            **self.gpu_facts.get((node, gpu), {}),
        }

    def link(self, speed, one, other):
        if not speed:
            return {"error": "no result within 180 s"}
        size = self.nodes_per_switch
        if size and one // size != other // size:
            speed *= 0.6
        return {"link_gb_per_second": speed * self.random.gauss(1, self.noise)}

    def speed(self, metric, node, gpu):
        keys = [
            (metric, node, gpu),
            (metric, node, None),
            (metric, None, gpu),
            (metric, None, None),
        ]
        share = next((self.shares[key] for key in keys if key in self.shares), 1)
        return HEALTHY[metric] * share * self.random.gauss(1, self.noise)
