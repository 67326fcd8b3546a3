"""Job folders run in the engine, where none of our packages can be imported."""

import json
import os
import socket
import subprocess

import container
from hf_configs import HF_CONFIGS
from reference import LLAMA_8B, QWEN_30B

REACHING_THE_HUB = ("HF_HUB_", "HF_ENDPOINT", "SSL_CERT_", "REQUESTS_CA_")


def run_in(folder, *command, **variables):
    environment = container.environment() | variables
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_plan_for_a_users_own_config_passes_a_dry_run_without_a_gpu(cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(HF_CONFIGS["Qwen/Qwen3-32B"]))
    assert (
        cli("plan", "--hf-config", "config.json", "--gpus", 24, "--save", "best.yaml").exit_code
        == 0
    )
    assert cli("launch", "best.yaml", "--out", "job").exit_code == 0
    assert "rank 0 of 24" in run_in(tmp_path / "job", "python", "train.py", "--dry-run")
    assert container.ranks_in(tmp_path / "job") == []


def test_what_a_login_node_fetches_serves_a_job_without_a_network(cli, tmp_path):
    tokenizer = [
        "tokenizer.tokenizer_model=openai-community/gpt2",
        "tokenizer.hf_tokenizer_kwargs={}",
    ]
    assert cli("launch", QWEN_30B, *tokenizer, "--out", "job").exit_code == 0
    online = {
        name: value for name, value in os.environ.items() if name.startswith(REACHING_THE_HUB)
    }
    without_engine = container.environment() | online | {"PYTHONPATH": "", "HF_HUB_OFFLINE": "0"}
    subprocess.run(["python", "job/train.py", "--fetch"], env=without_engine, check=True)
    fetched = {path.name for path in (tmp_path / "job/cache/huggingface").rglob("snapshots/*/*")}
    assert "tokenizer.json" in fetched
    assert not [name for name in fetched if name.endswith((".safetensors", ".bin"))]
    offline = ["unshare", "--map-root-user", "--net", "env", "--unset=HF_HUB_OFFLINE"]
    assert "Dry run passed" in run_in(tmp_path / "job", *offline, "python", "train.py", "--dry-run")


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
