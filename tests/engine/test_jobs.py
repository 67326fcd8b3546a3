"""Job folders run in the engine, where none of our packages can be imported."""

import json
import socket
import subprocess

import pytest

import container
from hf_configs import HF_CONFIGS
from reference import LLAMA_8B, LORA, NANO, QWEN35, QWEN_30B, SFT

GPT_STEP = "megatron.bridge.training.gpt_step"
VISION_STEP = "megatron.bridge.models.qwen_vl.qwen3_vl_step"
WEIGHTS = "checkpoint.pretrained_checkpoint=/"


def run_in(folder, *command, **variables):
    environment = container.environment() | variables
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("arguments", "function", "step"),
    [
        ([LLAMA_8B], "pretrain", GPT_STEP),
        ([SFT], "pretrain", GPT_STEP),
        ([SFT, WEIGHTS], "finetune", GPT_STEP),
        ([LORA, WEIGHTS], "finetune", GPT_STEP),
        ([QWEN_30B], "pretrain", GPT_STEP),
        ([NANO, "--mock-tokenizer"], "pretrain", GPT_STEP),
        ([QWEN35], "pretrain", VISION_STEP),
        (["qwen3_vl_30b_a3b_pretrain_16gpu_h100_bf16"], "pretrain", VISION_STEP),
    ],
)
def test_dry_run_resolves_each_family_and_task(cli, tmp_path, arguments, function, step):
    assert cli("launch", *arguments, "--out", "job").exit_code == 0
    printed = run_in(tmp_path / "job", "python", "train.py", "--dry-run")
    assert (
        f"would call megatron.bridge.training.{function}.{function} with {step}.forward_step"
        in printed
    )
    assert container.ranks_in(tmp_path / "job") == []


def test_a_plan_for_a_users_own_config_launches(cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(HF_CONFIGS["Qwen/Qwen3-32B"]))
    assert (
        cli("plan", "--hf-config", "config.json", "--gpus", 24, "--save", "best.yaml").exit_code
        == 0
    )
    assert cli("launch", "best.yaml", "--out", "job").exit_code == 0
    assert "rank 0 of 24" in run_in(tmp_path / "job", "python", "train.py", "--dry-run")


def test_torchrun_starts_two_local_ranks(cli, tmp_path):
    note = f"NOTE={container.AWKWARD_TEXT}"
    launched = cli(
        "launch", LLAMA_8B, "--gpus", 2, "--launcher", "torchrun", "--env", note, "--out", "job"
    )
    assert launched.exit_code == 0
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # torchrun's store listens on every interface, so it gets a network that has only loopback.
    isolated = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        "ip link set lo up && job/run.sh",
    ]
    run_in(tmp_path, *isolated, MASTER_PORT=str(port), CUDA_DEVICE_MAX_CONNECTIONS="7")
    ranks = container.ranks_in(tmp_path / "job")
    assert [(rank["rank"], rank["local_rank"], rank["world_size"]) for rank in ranks] == [
        (0, 0, 2),
        (1, 1, 2),
    ]
    for rank in ranks:
        assert rank["master"] == ["127.0.0.1", port]
        assert rank["environment"]["CUDA_DEVICE_MAX_CONNECTIONS"] == "1"
        assert rank["environment"]["NOTE"] == container.AWKWARD_TEXT
        assert (rank["function"], rank["global_batch_size"]) == ("pretrain", 32)
        assert not rank["torch_was_loaded"]
        assert not rank["sees_our_packages"]
    assert len(list((tmp_path / "job/logs").glob("node0.*.log"))) == 1
