"""Check the nodes. One copy runs on each GPU, and logs its results as lines of JSON.

It trains nothing: the file has this name because every launcher starts train.py.
`perf-recipes report` judges the results.
"""

import contextlib
import json
import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perf_recipes_megatron.accepting.on_nodes import check_pairs, check_roll, check_speeds
    from perf_recipes_megatron.in_job import job_host
else:
    import check_pairs
    import check_roll
    import check_speeds
    import job_host

_SECONDS_TO_ANSWER = 10
_LONGEST_ERROR = 300
_NODES_THAT_LOG_THE_LIST = 3


class Rank:
    """One copy of the check. It never touches the GPU itself, so it outlives one that hangs."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.ranks_per_node: int = settings["gpus_per_node"]
        self.test_seconds: float = settings["test_seconds"]
        rank = int(_variable("RANK", "SLURM_PROCID") or 0)
        self.local_rank = int(_variable("LOCAL_RANK", "SLURM_LOCALID") or 0)
        self.node = int(_variable("GROUP_RANK", "SLURM_NODEID") or rank // self.ranks_per_node)
        self.is_first = self.node == 0 and self.local_rank == 0
        self.present = list(range(settings["num_nodes"]))
        self.state = "started"
        self.store: Any = None

    def run(self) -> None:
        self.log_start()
        try:
            self.store = check_roll.open_store(
                self.settings["start_seconds"], is_first_rank=self.is_first
            )
            self.call_roll("start", self.settings["start_seconds"])
            self.test_gpu()
            self.test_collectives()
        except (RuntimeError, OSError) as error:  # Only the store raises these here.
            self.log("lost", error=_described(error))
            if self.state == "started":
                self.test_gpu()
        self.log("end")

    def log_start(self) -> None:
        facts = {"host": job_host.node_name()}
        if self.local_rank == 0 and self.node < _NODES_THAT_LOG_THE_LIST:
            # This names the nodes that never start.
            facts["hosts"] = os.environ.get("SLURM_JOB_NODELIST", "")
        self.log("start", **facts)

    def test_gpu(self) -> None:
        result = self.in_own_process(lambda: check_speeds.measure_gpu(self.local_rank))
        self.state = result.get("device", check_roll.FAILED)
        self.log("gpu", **result)

    def test_collectives(self) -> None:
        self.call_roll("gpu", self.test_seconds)
        rounds = check_pairs.round_count(len(self.present))
        if self.ranks_per_node > 1:
            if self.node in self.present:
                self.test_node()
            self.call_roll("node", self.test_seconds)
        for number in range(rounds):
            for pair in check_pairs.pairs_in_round(self.present, number):
                if self.node in pair:
                    self.test_link(number, pair)
            self.call_roll(f"round-{number}", self.test_seconds)
        if self.is_first:
            time.sleep(self.test_seconds / 30)  # The others have yet to read the last roll.

    def test_node(self) -> None:
        group = check_speeds.Group(f"node-{self.node}", self.local_rank, self.ranks_per_node)
        self.log("node", **self.in_group(check_speeds.measure_node, group))

    def test_link(self, number: int, pair: tuple[int, int]) -> None:
        place = pair.index(self.node)
        group = check_speeds.Group(f"link-{number}-{pair[0]}-{self.local_rank}", place, 2)
        result = self.in_group(check_speeds.measure_link, group)
        self.log("link", round=number, partner=pair[1 - place], **result)

    def call_roll(self, name: str, seconds: float) -> None:
        """Wait for the other ranks, which may need `seconds` more than this one."""
        seconds += min(_SECONDS_TO_ANSWER, seconds)
        check_roll.answer(self.store, name, self.node, self.state)
        if self.is_first:
            roll = check_roll.take_roll(
                self.store, name, self.present, self.ranks_per_node, seconds
            )
            for node in roll.absent:
                self.log("absent", absent=node, after=name)
        else:
            # The first rank may itself be `seconds` behind, and then waits as long again.
            roll = check_roll.wait_for_roll(self.store, name, 2 * seconds + _SECONDS_TO_ANSWER)
        self.present = roll.present

    def in_group(
        self, measure: Callable[..., dict[str, Any]], group: check_speeds.Group
    ) -> dict[str, Any]:
        seconds = self.test_seconds
        return self.in_own_process(
            lambda: measure(self.local_rank, check_roll.open_store(seconds), group, seconds)
        )

    def in_own_process(self, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Return a measurement, or its `error`. A hung kernel or collective can only be killed."""
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)

        def measure_and_send() -> None:
            try:
                sender.send(measure())
            except Exception as error:
                sender.send({"error": _described(error)})
            time.sleep(self.test_seconds)  # Leaving now could break a partner's last collective.

        process = context.Process(target=measure_and_send)
        process.start()
        sender.close()
        try:
            if receiver.poll(self.test_seconds):
                return dict(receiver.recv())
            return {"error": f"no result within {self.test_seconds:g} s"}
        except EOFError:
            return {"error": "its process crashed"}
        finally:
            time.sleep(self.test_seconds / 100)
            process.kill()
            process.join(_SECONDS_TO_ANSWER / 2)

    def log(self, event: str, **facts: Any) -> None:
        record = {"event": event, "node": self.node, "gpu": self.local_rank, **facts}
        # One write, so that the lines of several ranks do not mix.
        os.write(sys.stdout.fileno(), f"node-check: {json.dumps(record)}\n".encode())


def _variable(*names: str) -> str | None:
    return next((os.environ[name] for name in names if name in os.environ), None)


def _described(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"[:_LONGEST_ERROR]


def allow_many_sockets() -> None:
    """The first rank's store has two for each rank, and a process usually gets only 1,024."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def main() -> None:
    settings = json.loads(Path(__file__).with_name("node_check.json").read_text(encoding="utf-8"))
    if "--dry-run" in sys.argv:
        print("Dry run passed: the node check has found PyTorch and its settings.")
        return
    for name, value in settings["environment"].items():
        os.environ.setdefault(name, value)
    allow_many_sockets()
    Rank(settings).run()
    # A failure would make the launcher end the other ranks. A normal exit would wait for a
    # process that is stuck in the driver.
    os._exit(0)


if __name__ == "__main__":
    main()
