"""`report` on a job's hosts, their versions, and the flight recorder's dumps."""

import json
import os
import pickle
import shutil
from pathlib import Path

import pytest

from logs import run_lines
from perf_recipes import registry
from perf_recipes_megatron import report
from perf_recipes_megatron.launching.job import summary
from reference import DATA, LLAMA_8B, PP

HALF = run_lines(steps=range(1, 31))
TIME_OUT = "[rank0]: [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=3)"
SOFTWARE = "driver 580.65.06; CUDA 13.0; PyTorch 2.9.0a0+145a3a7.nv25.10; Megatron Bridge 0.8.0"
DUMPS = Path("logs/flight/7.0")


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DUMPS.mkdir(parents=True)
    config = registry.get(LLAMA_8B)
    config.cluster.num_gpus = 4
    return config


def start(config, second="2-3; " + SOFTWARE):
    stamp = f"perf-recipes: attempt of config {'0' * 16} ({summary(config)}) on rank"
    return [
        f"2: {stamp} 2",
        f"2: perf-recipes: host node-b has ranks {second}",
        f"0: {stamp} 0",
        f"0: perf-recipes: host node-a has ranks 0-1; {SOFTWARE}",
        f"0: perf-recipes: flight recorder dumps go to /where/it/ran/{DUMPS}",
    ]


def judged(config, lines):
    Path("logs/run.log").write_text("\n".join(lines))
    return report(config, logs="logs/run.log")


def problem(result, code):
    (found,) = (problem for problem in result.problems if problem.code == code)
    return found


def copy_dumps(name):
    shutil.copytree(DATA / "flight" / name, DUMPS, dirs_exist_ok=True)


def after_a_time_out(config):
    return problem(judged(config, [*start(config), *HALF, TIME_OUT]), "nccl-timeout")


def test_hosts_and_versions(config, cli):
    result = judged(config, [*start(config, "2-3; CUDA 13.0"), *HALF])
    assert result.hosts == ("node-a", "node-b")
    assert result.versions == {
        "driver": "580.65.06",
        "CUDA": "13.0",
        "PyTorch": "2.9.0a0+145a3a7.nv25.10",
        "Megatron Bridge": "0.8.0",
    }
    assert "versions-differ" not in str(result.problems)
    words = ("report", LLAMA_8B, "--gpus", 4, "--log", "logs/run.log")
    assert "driver 580.65.06" in cli(*words).stdout
    assert json.loads(cli(*words, "--json").stdout)["hosts"] == ["node-a", "node-b"]


def test_hosts_that_differ_are_named(config):
    result = judged(config, [*start(config, "2-3; driver 575.1; CUDA 13.0"), *HALF])
    message = problem(result, "versions-differ").message
    assert message.endswith(": driver 575.1 on node-b, but 580.65.06 on node-a.")


@pytest.mark.parametrize("ranks", ["2-3", "2,3"])
def test_a_failed_rank_gets_its_host(config, ranks):
    fault = "[rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered"
    result = judged(config, [*start(config, ranks), *HALF, fault])
    assert "--exclude=node-b" in problem(result, "gpu-fault").fix


@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize("dumps", ["waiting", "timed_out"])
def test_the_rank_that_hung_is_told_from_those_that_it_held_up(config, dumps, stages):
    config.update({PP: stages})
    copy_dumps(dumps)
    found = after_a_time_out(config)
    assert "points to rank 3 on node-b, which had " in found.message
    assert "--exclude=node-b" in found.fix


@pytest.mark.parametrize("dumps", ["waiting", "timed_out"])
def test_a_rank_without_a_dump_is_the_suspect(config, dumps):
    copy_dumps(dumps)
    (DUMPS / "rank_3").unlink()
    assert after_a_time_out(config).message.endswith("to rank 3 on node-b, which left no dump.")


@pytest.mark.parametrize(
    ("copies", "reason"),
    [(0, "there is no dump"), (1, "only 1 of 4 ranks"), (4, "Every rank was in a collective")],
)
def test_dumps_that_do_not_tell_blame_no_rank(config, copies, reason):
    for rank in range(copies):
        shutil.copy(DATA / "flight/waiting/rank_0", DUMPS / f"rank_{rank}")
    message = after_a_time_out(config).message
    assert "does not tell which rank hung" in message
    assert reason in message


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize(
    "content", [pickle.dumps(MakesAFolder()), b"", b"\x80\x02}", pickle.dumps([1])]
)
def test_a_dump_that_is_no_plain_record_is_neither_run_nor_believed(config, content):
    copy_dumps("timed_out")
    (DUMPS / "rank_3").write_bytes(content)
    assert "the dumps of rank 3 cannot be read" in after_a_time_out(config).message
    assert not Path("made").exists()


def test_an_earlier_attempt_keeps_its_hung_rank(config):
    copy_dumps("waiting")
    again = [line.replace("7.0", "8.0").replace("node-b", "node-c") for line in start(config)]
    result = judged(
        config, [*start(config), *HALF, TIME_OUT, *again, *run_lines(steps=range(21, 51))]
    )
    assert result.attempts[0].hung_ranks == (3,)
    assert result.attempts[0].hung_hosts == ("node-b",)
    assert "rank 3 on node-b" in problem(result, "nccl-timeout").message
    assert result.hosts == ("node-a", "node-c")
