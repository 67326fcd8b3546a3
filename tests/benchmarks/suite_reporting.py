"""Time `report` on a suite of 500 jobs, and on a check of 512 nodes: python tests/benchmarks/suite_reporting.py"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from accepting import check_nodes, jobs_in, run_at

LONGEST_SECONDS = 10


def timed(*words):
    start = time.perf_counter()
    command = [sys.executable, "-m", "perf_recipes_cli", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    return time.perf_counter() - start, done.stdout


def measure(title, suite, *words):
    writing, _ = timed("accept", *words, "--no-container", "--out", suite)
    check_nodes(suite)
    for folder in jobs_in(suite):
        run_at(folder, random.gauss(5000, 50))
    seconds, printed = timed("report", suite, "--json", "--html", suite / "page.html")
    jobs = json.loads(printed)["jobs"]
    assert all(job["tokens_per_second_per_gpu"] for job in jobs)
    print(f"{len(jobs)} jobs, {title}: accept {writing:.1f} s, report {seconds:.1f} s")
    assert len(jobs) >= 500
    assert seconds < LONGEST_SECONDS


if __name__ == "__main__":
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        words = ("--gpu", "gb300", "--gpus", "256,512,1024", "--repeats", 12)
        measure("of 45 configs", Path(folder, "sizes"), *words)
        words = ("--gpu", "h100", "--nodes", "n[000-511]", "--each", "node")
        measure("on 512 nodes", Path(folder, "nodes"), *words)
