"""The roll call between two tests, which keeps the ranks in step and drops nodes that are lost."""

import collections
import json
import os
import time
from datetime import timedelta
from typing import Any, NamedTuple

import torch.distributed as dist

FAILED = "failed"
_SECONDS_BETWEEN_LOOKS = 0.1


class Roll(NamedTuple):
    present: list[int]
    """The nodes that take part in the next test."""
    absent: list[int]
    """The nodes of which some rank has not answered."""


def open_store(seconds: float, *, is_first_rank: bool = False) -> Any:
    """Connect to the store on the first node. Under torchrun, its agent has opened that."""
    has_agent = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    return dist.TCPStore(
        os.environ["MASTER_ADDR"],
        int(os.environ["MASTER_PORT"]),
        is_master=is_first_rank and not has_agent,
        timeout=timedelta(seconds=seconds),
        wait_for_workers=False,
    )


def answer(store: Any, name: str, node: int, state: str) -> None:
    """`state` is the kind of device that this rank has, or FAILED."""
    store.append(f"answers/{name}", f"{node}:{state} ")


def take_roll(store: Any, name: str, nodes: list[int], ranks_per_node: int, seconds: float) -> Roll:
    """On the first rank: wait for the answers of these nodes, and announce who goes on."""
    deadline = time.monotonic() + seconds
    while True:
        states = collections.defaultdict(list)
        for entry in store.get(f"answers/{name}").decode().split():
            node, _, state = entry.partition(":")
            states[int(node)].append(state)
        absent = [node for node in nodes if len(states[node]) < ranks_per_node]
        if not absent or time.monotonic() > deadline:
            break
        time.sleep(_SECONDS_BETWEEN_LOOKS)

    # A node that has lost its GPUs would wait on Gloo for a partner that uses NCCL.
    has_gpus = any("cuda" in node_states for node_states in states.values())
    unfit = {FAILED, "cpu"} if has_gpus else {FAILED}
    present = [node for node in nodes if node not in absent and unfit.isdisjoint(states[node])]
    store.set(f"roll/{name}", json.dumps([present, absent]))
    return Roll(present, absent)


def wait_for_roll(store: Any, name: str, seconds: float) -> Roll:
    store.wait([f"roll/{name}"], timedelta(seconds=seconds))
    return Roll(*json.loads(store.get(f"roll/{name}")))
