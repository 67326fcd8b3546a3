"""`report` knows which of a job folder's logs to judge."""

import gzip
import json
import os
import shutil
from pathlib import Path

import pytest

from launching import record
from logs import run_lines
from reference import DATA, QWEN_30B

WHOLE, HALF = run_lines(), run_lines(steps=range(1, 31))
OOM = ["torch.OutOfMemoryError: CUDA out of memory."]


@pytest.fixture
def judge(cli, launch):
    launch("--mock-tokenizer")

    def run(logs, source=("job",)):
        for name, lines in logs.items():
            text = "\n".join(lines).encode()
            Path("job/logs", name).write_bytes(
                gzip.compress(text) if name.endswith(".gz") else text
            )
        result = cli("report", *source, "--min-ratio", 0.95, "--json")
        data = json.loads(result.stdout)
        return (
            result.exit_code,
            [problem["code"] for problem in data["problems"]],
            [Path(log).name for log in data["logs"]],
        )

    return run


def started(rank=0, kind="attempt"):
    job = record()
    return f" {rank}: perf-recipes: {kind} of config {job['config_sha256'][:16]} ({job['summary']}) on rank {rank} at 2026-03-02T09:00:00Z"


def finished(rank=0):
    return f" {rank}: perf-recipes: attempt finished on rank {rank}."


def test_the_newest_job_id_is_judged_whatever_the_files_times(judge):
    logs = {
        "slurm.100.log": OOM,
        "slurm.99.log": WHOLE,
        "slurm.98.log.gz": WHOLE,
        "notes.gz": WHOLE,
    }
    assert judge(logs) == (1, ["out-of-memory"], ["slurm.100.log"])
    assert judge({"slurm.101.log.gz": WHOLE, "slurm.100.log": OOM}) == (0, [], ["slurm.101.log.gz"])
    assert judge({"slurm.102.log": [started(kind="dry run")]}) == (0, [], ["slurm.101.log.gz"])


@pytest.mark.parametrize("is_stamped", [True, False])
def test_a_log_from_before_the_job_was_replaced_is_not_scored(judge, launch, is_stamped):
    logs = {"slurm.1.log": [started(), *WHOLE, finished()] if is_stamped else WHOLE}
    assert judge(logs)[:2] == (0, [])
    launch("--mock-tokenizer", "--force", "--account", "other")
    assert judge({})[:2] == (0, [])
    for _ in range(2):
        launch("--mock-tokenizer", "--force", "model.seq_length=8192")
        assert judge({})[:2] == (1, ["other-config"])


def test_a_stamped_log_is_not_scored_against_another_size(judge):
    logs = {"slurm.1.log": [started(), *WHOLE, finished()]}
    given = ("--log", "job/logs/slurm.1.log")
    assert judge(logs, (QWEN_30B, *given))[:2] == (0, [])
    assert judge(logs, (QWEN_30B, "--gpus", 32, *given))[:2] == (1, ["other-config"])


def test_every_node_must_have_finished(judge):
    assert judge({"slurm.1.log": [started(), started(8), *WHOLE, finished(8)]})[:2] == (
        1,
        ["unclear-end"],
    )
    assert judge({"slurm.1.log": [started(), started(8), *WHOLE, finished(8), finished()]})[:2] == (
        0,
        [],
    )


def test_a_requeued_job_is_judged_by_its_last_attempt(judge):
    assert judge({"slurm.1.log": [started(), *WHOLE, finished(), started()]})[:2] == (
        1,
        ["stopped-early"],
    )
    resumed = [started(), *HALF, *OOM, started(), *run_lines(steps=range(26, 51)), finished()]
    assert judge({"slurm.1.log": resumed})[:2] == (0, ["out-of-memory"])


def test_a_resumed_run_is_followed_back_to_its_start_and_no_further(judge):
    paused = [
        started(),
        *HALF,
        "[exiting program after receiving SIGTERM.]",
        "Traceback (most recent call last):",
        "SystemExit: 0",
    ]
    logs = {"slurm.1.log": run_lines(nan_from=3), "slurm.2.log": paused, "slurm.3.log": [started()]}
    logs["slurm.4.log"] = [started(), *run_lines(steps=range(31, 51)), finished()]
    assert judge(logs) == (0, [], ["slurm.2.log", "slurm.3.log", "slurm.4.log"])


def test_each_nodes_log_of_the_newest_start_counts(judge):
    first, last = (
        [line for line in WHOLE if ("elapsed" in line) is wanted] for wanted in (False, True)
    )
    logs = {"node0.20260302-090000.log": first, "node1.20260302-090002.log": last}
    assert judge(logs) == (0, [], list(logs))
    assert judge({"node0.20260302-090000.log": [*first, *OOM]})[:2] == (1, ["out-of-memory"])
    assert judge({"node0.20260303-090000.log": first[:9]}) == (
        1,
        ["stopped-early", "unsettled", "slower-than-reference"],
        ["node0.20260303-090000.log"],
    )


def test_a_folder_of_the_first_release_is_still_reported_on(judge, cli):
    shutil.rmtree("job")
    shutil.copytree(DATA / "job_folder_1", "job", copy_function=shutil.copy)
    Path("job/logs").mkdir()
    assert judge({"slurm.7.log": WHOLE})[:2] == (0, [])
    os.utime("job/logs/slurm.7.log", (0, 0))
    assert judge({})[:2] == (1, ["other-config"])
    assert cli("launch", "job/config.yaml", "--out", "job", "--force").exit_code == 0
