"""On a real two-node Slurm, a job is pre-empted or loses a rank, starts again and finishes."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

import container
import tiny
from two_nodes import NODES, wait_until

STEPS = 40


def pre_empt(job_id):
    subprocess.run(["scancel", "--signal=TERM", job_id], check=True)


def kill_second_rank(job_id):
    os.kill(int(Path("job/rank1.pid").read_text()), signal.SIGKILL)


@pytest.fixture
def pre_empted(slurm, cli, data, monkeypatch):
    """Submit a job of two ranks, and disturb it once it is training."""
    for name, value in container.environment(container.TRAINING).items():
        monkeypatch.setenv(name, value)

    def submit(*options, disturb=pre_empt, where=("--no-container",)):
        words = [*tiny.DENSE_WITHOUT_CP, *tiny.text(data), "--steps", STEPS, "--gpus", 2]
        words += ["--gpus-per-node", 1, *where, "--time", 60, "--out", "job"]
        result = cli("launch", *words, *options, "--submit", "--json")
        assert result.exit_code == 0, result.output
        job = json.loads(result.stdout)
        log = Path(job["log"])
        wait_until(lambda: log.exists() and re.search(r"iteration +3/|error", log.read_text()), 300)
        disturb(job["job_id"])
        assert "JobState=COMPLETED" in slurm.wait_for(job["job_id"]), log.read_text()[-4000:]
        return log.read_text()

    return submit


def steps_in(log):
    return [int(step) for step in re.findall(r"iteration +(\d+)/", log)]


def verdict(cli):
    result = cli("report", "job", "--json", "--min-ratio", 0, "--window", f"1-{STEPS}")
    data = json.loads(result.stdout)
    return data | {"codes": {problem["code"] for problem in data["problems"]}}


def test_it_saves_on_the_signal_and_report_judges_both_starts(pre_empted, slurm, cli):
    first = steps_in(pre_empted())
    assert 3 <= first[-1] < STEPS
    assert Path("job/checkpoints/latest_checkpointed_iteration.txt").read_text() == str(first[-1])
    paused = verdict(cli)
    assert paused["ok"] is False
    assert "stopped-early" in paused["codes"]
    assert {problem["severity"] for problem in paused["problems"]} == {"warning"}

    job_id = subprocess.check_output(
        ["sbatch", "--parsable", "job.sbatch"], cwd="job", text=True
    ).strip()
    assert "JobState=COMPLETED" in slurm.wait_for(job_id)
    assert first + steps_in(Path(f"job/logs/slurm.{job_id}.log").read_text()) == list(
        range(1, STEPS + 1)
    )
    whole = verdict(cli)
    assert whole["ok"] is True, whole
    assert whole["window"] == [2, STEPS], whole  # A start's first step is never timed.
    assert len(whole["logs"]) == 2, whole


def test_with_resubmit_it_starts_again_by_itself(pre_empted, cli):
    log = pre_empted("--resubmit")
    assert log.count("goes back into the queue") == 1
    assert steps_in(log) == list(range(1, STEPS + 1))
    whole = verdict(cli)
    assert whole["ok"] is True, whole
    assert whole["window"] == [2, STEPS], whole  # A start's first step is never timed.
    assert whole["codes"].isdisjoint({"cancelled", "pre-empted", "several-runs"})


def test_a_run_whose_rank_is_killed_finishes_by_itself(pre_empted, cli):
    python = Path("python").resolve()
    python.write_text('#!/bin/sh\necho $$ >"rank$SLURM_PROCID.pid"\nexec python "$@"\n')
    python.chmod(0o755)
    options = ["--resubmit", "--python", python, "checkpoint.save_interval=2"]
    log = pre_empted(*options, disturb=kill_second_rank)
    before, after = log.split("resubmit: after the loss of a rank")
    assert f"It cannot avoid {NODES[1]}" in after
    assert 2 < steps_in(after)[0] <= steps_in(before)[-1] + 1
    assert steps_in(after)[-1] == STEPS
    assert log.count(f"perf-recipes: host {NODES[1]} has ranks 1-1;") == 2
    assert len(list(Path("job/logs/flight").iterdir())) == 2
    assert verdict(cli)["ok"] is True


def test_under_apptainer_it_saves_when_warned_and_goes_on_to_trace_and_export(
    pre_empted, thin_image, data
):
    def warn(job_id):
        (number,) = re.findall(r"--signal=(\d+)@", Path("job/job.sbatch").read_text())
        subprocess.run(["scancel", f"--signal={number}", job_id], check=True)

    # Without privileges, as on most clusters, a process of the job mounts the image.
    where = [*thin_image.options, "--mount", f"{data}:ro", "--env", "APPTAINER_USERNS=1"]
    options = ["--resubmit", "--trace", "torch", "--export", "job/model"]
    log = pre_empted(*options, disturb=warn, where=where)
    assert log.count("goes back into the queue") == 1
    assert steps_in(log) == list(range(1, STEPS + 1))
    assert Path("job/model/config.json").exists()
    assert list(Path("job/traces").glob("*.1/rank_1.pt.trace.json.gz"))
