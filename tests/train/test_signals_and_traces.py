"""In both releases, a run saves again on SIGTERM, and traces a few steps of each attempt."""

import gzip
import json
import os
import re
import signal
import subprocess

import pytest

import container
import tiny
from two_nodes import wait_until


@pytest.mark.parametrize(("release", "version"), [("0.8", "0.8.0"), ("0.6", "0.6.2")])
def test_sigterm_after_an_earlier_save_saves_again(launch, data, tmp_path, release, version):
    words = [*tiny.DENSE_WITHOUT_CP, *tiny.text(data), "--gpus", 1, "--engine", release]
    job = launch(*words, "--steps", 9000, "checkpoint.save_interval=20")
    log = tmp_path / "log"
    environment = container.environment(container.TRAINING, version)
    with (
        log.open("w") as output,
        subprocess.Popen(
            job / "run.sh", env=environment, stdout=output, start_new_session=True
        ) as run,
    ):
        try:
            wait_until(lambda: re.search(r"iteration +22/", log.read_text()) or run.poll(), 300)
        finally:
            os.killpg(run.pid, signal.SIGTERM)  # torchrun passes it on to each rank's helpers too.
    wait_until(lambda: re.search("exiting program|Error", log.read_text()), 120)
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
