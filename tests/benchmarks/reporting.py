"""The CPU time and memory of `report` and `import` on large logs: python tests/benchmarks/reporting.py"""

import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from logs import run_lines, step_lines


def only_steps():
    for step in itertools.count(1):
        yield "\n".join([*step_lines(step, 20.15, total=10**7), ""])


def one_line():
    yield "\n".join(run_lines())
    yield from itertools.repeat("iteration 1 (after 2 " * 5000)


def with_arguments():
    yield (Path(__file__).parent.parent / "data/megatron_lm.log").read_text()
    yield from only_steps()


def bare_seconds(path):
    """The time that a regular expression takes to get each step's figures, and nothing else."""
    step = re.compile(r"iteration +(\d+)/.*?iteration \(ms\): ([\d.]+).*?lm loss: (\S+)")
    start = time.process_time()
    with open(path) as lines:
        for line in lines:
            if match := step.search(line):
                int(match[1]), float(match[2]), float(match[3])
    return time.process_time() - start


def measure(pieces, size, *words):
    with tempfile.NamedTemporaryFile("w", suffix=".log") as log:
        written = 0
        while written < size:
            written += log.write(next(pieces))
        log.flush()
        command = [sys.executable, "-m", "perf_recipes_cli", *words, log.name, "--json"]
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        seconds = usage.ru_utime + usage.ru_stime
        if pieces.__name__ == "only_steps":
            bare = bare_seconds(log.name)
            print(
                f"{seconds / bare:.1f} times a bare regular expression, which takes {bare:.1f} s:"
            )
        return seconds, usage.ru_maxrss / 1024


if __name__ == "__main__":
    for pieces, size in itertools.product((only_steps, one_line), (0.25e9, 1e9)):
        seconds, mebibytes = measure(
            pieces(), size, "report", "qwen3_30b_a3b_pretrain_16gpu_h100_bf16", "--log"
        )
        print(f"report, {pieces.__name__}, {size / 1e9:g} GB: {seconds:.1f} s, {mebibytes:.0f} MiB")
    seconds, mebibytes = measure(with_arguments(), 1e9, "import", "--gpu", "h100")
    print(f"import, 1 GB: {seconds:.1f} s, {mebibytes:.0f} MiB")
