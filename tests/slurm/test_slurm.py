"""Generated jobs, submitted to a real Slurm."""

import json
import re
import shutil
from pathlib import Path

import pytest

import container
from perf_recipes import registry
from reference import CP, EP, LLAMA_8B, QWEN_30B
from two_nodes import NODES, output_of


@pytest.fixture
def submit(slurm, cli):
    def run(*options):
        result = cli("launch", QWEN_30B, "--submit", "--json", *options)
        assert result.exit_code == 0, result.output
        job = json.loads(result.stdout)
        record = slurm.wait_for(job["job_id"])
        log = Path(job["log"]).read_text()
        assert "JobState=COMPLETED" in record, log
        return record, log

    return run


def test_sixteen_ranks_each_get_their_place_and_the_config(submit, tmp_path, monkeypatch):
    for name, value in (container.environment() | {"HF_TOKEN": "hf_example"}).items():
        monkeypatch.setenv(name, value)
    record, _ = submit(
        "train.global_batch_size=512",
        "--mock-tokenizer",
        "--pass-env",
        "HF_TOKEN",
        "--partition",
        "gpu",
        "--time",
        "15",
        "--out",
        "job",
    )
    assert "MinMemoryNode=0" in record
    ranks = container.ranks_in(tmp_path / "job")
    assert [(r["rank"], r["local_rank"]) for r in ranks] == [(rank, rank % 8) for rank in range(16)]
    assert len({tuple(rank["master"]) for rank in ranks}) == 1
    for rank in ranks:
        assert (rank["world_size"], rank["master"][0]) == (16, "127.0.0.1")
        assert registry.get(QWEN_30B).environment().items() <= rank["environment"].items()
        assert rank["environment"]["HF_TOKEN"] == "hf_example"
        assert rank["environment"]["CUDA_VISIBLE_DEVICES"] == "0,1,2,3,4,5,6,7"
        assert "PMIX_RANK" in rank["environment"]
        assert (rank["data_parallel_size"], rank["expert_model_parallel_size"]) == (16, 16)
        assert (rank["function"], rank["global_batch_size"]) == ("pretrain", 512)
        assert not rank["torch_was_loaded"]
        assert not rank["sees_our_packages"]


@pytest.mark.parametrize("folder", ["a b 'c' \"d\" $(touch pwned) #e", "100%j %x", "back\\slash"])
def test_users_text_stays_text(submit, tmp_path, folder):
    python = tmp_path / "print note"
    python.write_text('#!/bin/sh\nprintf "%s\\n" "$NOTE"\n')
    python.chmod(0o755)
    text = container.AWKWARD_TEXT
    record, log = submit(
        "--out", folder, "--job-name", text, "--env", f"NOTE={text}", "--python", python, "--gres",
        f"--sbatch=--comment={text}",
    )  # fmt: skip
    assert f"JobName={text}\n" in record
    assert f"Comment={text}" in record
    assert "TresPerNode=gres:gpu:8" in record
    assert log.count(text) == 16
    assert not list(tmp_path.rglob("pwned"))


def test_the_schedulers_own_refusal_is_shown(slurm, cli):
    result = cli("launch", QWEN_30B, "--submit", "--partition", "nowhere", "--out", "job")
    assert result.exit_code == 1
    assert "invalid partition specified: nowhere" in result.stderr


def test_a_sweep_submits_each_trial_and_report_reads_their_logs(slurm, cli, tmp_path):
    python = tmp_path / "fail"
    python.write_text('#!/bin/sh\necho "torch.OutOfMemoryError: CUDA out of memory."\n')
    python.chmod(0o755)
    result = cli(
        "sweep", QWEN_30B, "--top", 2, "--python", python, "--out", "trials", "--submit", "--json"
    )
    for trial in json.loads(result.stdout)["trials"]:
        assert f"JobName={Path(trial['folder']).name}-" in slurm.wait_for(trial["job_id"])
    assert cli("report", "trials").stdout.count("failed (out-of-memory)") == 2


def test_a_rehearsal_gets_an_eighth_of_a_node(submit):
    record, _ = submit("--rehearse", "--python", "true", "--out", "job")
    assert "CPUs/Task=2" in record
    assert "MinMemoryNode=8000M" in record


@pytest.fixture
def resubmitted(slurm, cli, tmp_path):
    """Submit a job of one node, whose one rank runs a shell script in place of Python."""

    def run(script, *options):
        python = tmp_path / "python"
        python.write_text(f'#!/bin/sh\necho "runs on $SLURMD_NODENAME"\n{script}\n')
        python.chmod(0o755)
        words = [
            LLAMA_8B,
            f"{CP}=1",
            "--gpus",
            1,
            "--data",
            "/corpus",
            "--python",
            python,
            "--resubmit",
        ]
        job = json.loads(
            cli("launch", *words, *options, "--out", "job", "--submit", "--json").stdout
        )
        return slurm.wait_for(job["job_id"]), Path(job["log"]).read_text()

    return run


def test_a_node_that_keeps_failing_is_avoided_while_one_is_left_and_then_the_job_gives_up(
    resubmitted,
):
    record, log = resubmitted('echo "RuntimeError: CUDA error: uncorrectable ECC error"; exit 1')
    first, second, third = re.findall(r"runs on (\S+)", log)
    assert second != first
    assert third == second
    assert f"It avoids {first}." in log
    assert f"It cannot avoid {second}," in log
    assert "giving up: 3 attempts" in log
    assert f"ExcNodeList={first}" in record
    assert "JobState=FAILED" in record


def test_a_job_that_slurm_requeues_for_a_failed_node_goes_on(resubmitted):
    fail = 'scontrol update NodeName="$SLURMD_NODENAME" State=DOWN Reason=test; sleep 20'
    try:
        record, log = resubmitted(f'[ -n "$SLURM_RESTART_COUNT" ] || {{ {fail}; }}')
    finally:
        for node in NODES:
            output_of("scontrol", "update", f"NodeName={node}", "State=RESUME")
    assert log.count("perf-recipes: resubmit: ") == 1
    assert "JobState=COMPLETED" in record


@pytest.mark.parametrize("folder", ["a b,'c' \"d\" $(touch pwned) #e=f", "back\\slash"])
def test_users_text_stays_text_under_apptainer(submit, thin_image, tmp_path, monkeypatch, folder):
    text = f"{container.AWKWARD_TEXT},a=b"
    shared = tmp_path / text
    shared.mkdir()
    image = shutil.copy(thin_image.path, shared)
    (shared / "show").write_text(
        '#!/bin/sh\nprintf "%s|" "$NOTE" "$CPATH" "$PWD" "$0" "$SLURM_PROCID"\n'
        'touch ~/mine && ! touch "$0" 2>/dev/null && echo "home is $HOME"\n'
    )
    (shared / "show").chmod(0o755)
    monkeypatch.setenv("CPATH", secret := f"secret {text}")
    _, log = submit(
        *thin_image.mounts, "--container", image, "--out", folder, "--env", f"NOTE={text}",
        "--pass-env", "CPATH", "--mount", f"{shared}:/in/{text}:ro", "--python", f"/in/{text}/show",
        "--gpus", 8, "--gpus-per-node", 4, f"{EP}=4",
    )  # fmt: skip
    for rank in range(8):
        assert (
            f"{text}|{secret}|{tmp_path / folder}|/in/{text}/show|{rank}|home is /home/job" in log
        )
    homes = (tmp_path / folder).glob("cache/home/*/mine")
    assert {path.parent.name for path in homes} == set(NODES)
    assert secret not in (tmp_path / folder / "container.sh").read_text()
    assert not list(tmp_path.rglob("pwned"))
