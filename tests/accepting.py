"""What the tests of `accept` share: a scheduler's stand-in, and made-up runs of a suite's jobs."""

import json
from pathlib import Path

from fleets import Fleet
from launching import stand_in
from logs import run_lines

HOST_LINE = "perf-recipes: host {} has ranks 0-7; driver {}; NCCL 2.28.3"


class Scheduler:
    """sbatch puts a job into a queue that squeue lists, until `drain` empties it."""

    def __init__(self, monkeypatch):
        self.calls, self.queue = Path("sbatch.calls").resolve(), Path("queue").resolve()
        self.calls.touch()
        self.queue.touch()
        self.refused = Path("refused").resolve()
        stand_in(
            monkeypatch,
            "sbatch",
            f"""if [ "$(basename "$PWD")" = "$(cat {self.refused} 2>/dev/null)" ]; then
              echo "QOSMaxSubmitJobPerUserLimit" >&2; exit 1
            fi
            echo "$(basename "$PWD") $*" >> {self.calls}
            id=$((100 + $(wc -l < {self.calls})))
            echo "$id $PWD" >> {self.queue}
            echo $id""",
        )
        stand_in(monkeypatch, "squeue", f"cat {self.queue}")

    @property
    def submitted(self):
        return [line.split()[0] for line in self.calls.read_text().splitlines()]

    def drain(self):
        self.queue.write_text("")


def jobs_in(suite):
    return [
        Path(suite, job["name"])
        for job in json.loads(Path(suite, "suite.json").read_text())["jobs"]
    ]


def add_log(folder, lines):
    logs = Path(folder, "logs")
    (logs / f"slurm.{len(list(logs.iterdir())) + 1}.log").write_text("\n".join(lines) + "\n")


def run_at(folder, speed, *, steps=50, host="n000", driver="580.65.06"):
    """Leave the log of a run at this many tokens/s a GPU."""
    settings = json.loads(Path(folder, "job.json").read_text())["settings"]
    batch = settings["train"]["global_batch_size"]
    seconds = batch * settings["model"]["seq_length"] / settings["cluster"]["num_gpus"] / speed
    lines = run_lines(seconds, range(1, steps + 1), batch=batch)
    add_log(folder, [HOST_LINE.format(host, driver), *lines])


def run_out_of_memory(folder):
    add_log(folder, ["torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."])


def check_nodes(suite, **fleet):
    folder = Path(suite, "node-check")
    settings = json.loads((folder / "node_check.json").read_text())
    add_log(folder, Fleet(settings["num_nodes"], settings["gpus_per_node"], **fleet).lines())
