"""In both releases, a run saves again on SIGTERM, and traces a few steps of each attempt."""

import contextlib
import gzip
import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

import container
import tiny
from launching import stand_in
from two_nodes import wait_until


def is_running(group):
    """A process that has ended and that nobody has waited for does not count."""
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, its_group, *_ = stat.read_text().rpartition(")")[2].split()
            if int(its_group) == group and state != "Z":
                return True
    return False


@pytest.mark.parametrize(
    ("version", "is_async"), [("0.8.0", False), ("0.6.2", False), ("0.6.2", True)]
)
def test_sigterm_after_an_earlier_save_saves_again(launch, data, tmp_path, version, is_async):
    words = [*tiny.DENSE_WITHOUT_CP, *tiny.text(data), "--gpus", 1, "--engine", version[:3]]
    words += ["checkpoint.save_interval=20", f"checkpoint.async_save={is_async}"]
    job = launch(*words, "--steps", 9000)
    log = tmp_path / "log"
    environment = container.environment(container.TRAINING, version)
    with (
        log.open("w") as output,
        subprocess.Popen(
            job / "run.sh", env=environment, stdout=output, start_new_session=True
        ) as run,
    ):
        try:
            wait_until(lambda: "successfully saved" in log.read_text() or run.poll(), 300)
        finally:
            os.killpg(run.pid, signal.SIGTERM)  # torchrun passes it on to each rank's helpers too.
    wait_until(lambda: not is_running(run.pid), 120)
    text = log.read_text()
    last_step = re.findall(r"iteration +(\d+)/", text)[-1]
    assert (job / "checkpoints/latest_checkpointed_iteration.txt").read_text() == last_step, text
    (dumps,) = (job / "logs/flight").iterdir()
    assert re.fullmatch(r"\d{8}T\d{6}Z", dumps.name)
    assert f"TORCH_FR_DUMP_TEMP_FILE={dumps}/rank_" in text


@pytest.mark.parametrize("release", ["0.8", "0.6"])
def test_each_attempt_traces_three_steps(launch, engines, data, release):
    words = [*tiny.DENSE_WITHOUT_CP, *tiny.text(data), "--gpus", 1, "--engine", release]
    job = launch(*words, "--steps", 20, "+train.exit_interval=14", "--trace", "torch")
    for steps in ("11-13", "18-20"):
        run = engines(release).start(job)
        assert run.losses
        (folder,) = re.findall(f"tracing steps {steps} with torch into (.*)", run.log)
        with gzip.open(job / folder / "rank_0.pt.trace.json.gz") as trace:
            names = [event.get("name", "") for event in json.load(trace)["traceEvents"]]
        assert sum(name.startswith("Optimizer.step#") for name in names) == 3


def test_nsys_captures_the_traced_steps_while_another_job_has_the_usual_port(
    launch, run_script, data, monkeypatch
):
    stand_in(monkeypatch, "nsys", 'echo "under nsys"; shift 8; exec "$@"')
    words = [*tiny.DENSE_WITHOUT_CP, *tiny.text(data), "--gpus", 1, "--steps", 14]
    with socket.create_server(("127.0.0.1", 29500)):
        run = run_script(launch(*words, "--trace", "nsys"))
    assert run.losses
    assert run.log.count("under nsys") == 1
    (captured,) = re.findall("cudaProfilerStart(.*)cudaProfilerStop", run.log, re.DOTALL)
    # The engine logs a step after that step's callbacks.
    assert re.findall(r"iteration +(\d+)/", captured) == ["11", "12"]
