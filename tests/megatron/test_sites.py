"""Jobs suit real clusters: their images, limits, storage, networks and variables."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from kubeflow_trainer_api import models

from launching import IMAGE, directives, manifest, record, run_with_stand_ins
from perf_recipes import load
from reference import GBS, LLAMA_8B, QWEN35, QWEN_30B, QWEN_235B, SFT

KUBEFLOW = ("--launcher", "kubeflow", "--container", IMAGE)
DATA = ("--data", "/data/corpus")


def srun_options(**variables):
    arguments, environment = run_with_stand_ins("job/job.sbatch", **variables)
    return dict(
        word.partition("=")[::2] for word in arguments if word.startswith("--")
    ), environment


@pytest.mark.parametrize(
    ("image", "release"),
    [
        ("nvcr.io/nvidia/nemo:26.08", "0.6"),
        ("nvcr.io#nvidia/nemo:26.08.01", "0.6"),
        ("/images/nvidia+nemo+26.08.sqsh", "0.6"),
        ("nvcr.io/nvidia/nemo:26.10", "0.7"),
        ("nvcr.io/nvidia/nemo:26.12@sha256:00", "0.8"),
        ("nvcr.io/nvidia/pytorch:24.01-py3", "0.8"),
        ("/nemo-25.04/mine.sqsh", "0.8"),
    ],
)
def test_an_images_tag_implies_its_release(launch, image, release):
    result = launch("--container", image, recipe=QWEN35)
    config = load("job/config.yaml")
    assert result.exit_code == 0
    assert config.cluster.engine == release
    assert config.model.gdn_pre_gated_delta_rule_fusion is (release != "0.6")
    assert ("gdn_pre_gated_delta_rule_fusion: true -> false" in result.stderr) is (release == "0.6")
    assert ("warning[engine-unknown]" in result.stderr) is (release == "0.7")


@pytest.mark.parametrize("tag", ["26.06", "25.11.01", "24.07"])
def test_an_older_image_needs_the_release_named(launch, tag):
    refused = launch("--container", f"nvcr.io/nvidia/nemo:{tag}")
    assert refused.exit_code == 2
    assert "26.08 (Bridge 0.6) or 26.12 (Bridge 0.8)" in refused.stderr
    assert launch("--container", f"nvcr.io/nvidia/nemo:{tag}", "--engine", "0.6").exit_code == 0


def test_a_typed_switch_that_the_release_lacks_is_an_error(launch):
    result = launch("model.moe_use_grouped_tensor=true", "--engine", "0.6")
    assert result.exit_code == 1
    assert "fix: set model.moe_use_grouped_tensor=false" in result.stderr


@pytest.mark.parametrize(
    ("words", "minutes", "signal"),
    [
        (["--time", "4:00:00"], 225, 900),
        (["--time", "1-0"], 1425, 900),
        (["--time", "30:00"], 24, 360),
        (["--time", "1:00:00", "--sbatch=--time=20"], 16, 240),
        (["--time", "4:00:00", "train.exit_duration_in_mins=200"], 200, 2400),
        ([], None, 900),
    ],
)
def test_a_real_run_saves_before_its_limit(launch, words, minutes, signal):
    assert launch(*DATA, *words, recipe=QWEN_235B).exit_code == 0
    train = record()["settings"]["train"]
    assert train["exit_duration_in_mins"] == minutes
    assert train["exit_signal_handler"] is True
    assert f"--signal=TERM@{signal}" in directives()


def test_a_relaunch_follows_the_new_limit_and_a_benchmark_has_none(launch):
    launch(*DATA, "--time", 60)
    launch("--time", 600, "--force", recipe="job/config.yaml")
    assert record()["settings"]["train"]["exit_duration_in_mins"] == 585
    launch("--time", 60, "--force")
    assert record()["settings"]["train"]["exit_duration_in_mins"] is None
    assert not [line for line in directives() if "signal" in line]


def test_downloads_and_prepared_data_go_to_shared_storage(launch, tmp_path):
    launch("--container", IMAGE, recipe=SFT)
    options, environment = srun_options(HF_HOME="/home/me/hf")
    homes = {
        "HF_HOME": f"{tmp_path}/job/cache/huggingface",
        "NEMO_HOME": f"{tmp_path}/job/cache/nemo",
    }
    assert homes.items() <= environment.items()
    assert homes.keys() <= set(options["--container-env"].split(","))
    launch("--no-container", "--force", recipe=SFT)
    assert (homes | {"HF_HOME": "/mine"}).items() <= srun_options(HF_HOME="/mine")[1].items()
    launch("--cache-dir", "/fsx/cache", "--env", "NEMO_HOME=/fsx/nemo", "--force", recipe=SFT)
    assert {
        "HF_HOME": "/fsx/cache/huggingface",
        "NEMO_HOME": "/fsx/nemo",
    }.items() <= srun_options()[1].items()


def test_efa_names_its_nccl_plugin_for_the_container(launch):
    launch("--fabric", "efa", "--container", IMAGE)
    options, environment = srun_options()
    assert environment["NCCL_NET_PLUGIN"] == "/opt/amazon/ofi-nccl/lib/libnccl-net.so"
    assert "NCCL_NET_PLUGIN" in options["--container-env"].split(",")


def test_whole_nodes_come_with_all_their_memory(launch):
    launch()
    assert {"--exclusive", "--mem=0"} <= set(directives())
    launch("--sbatch=--mem-per-gpu=100G", "--force")
    assert "--mem=0" not in directives()
    launch("--gpus", 2, "--force", recipe=LLAMA_8B)
    assert {"--exclusive", "--mem=0"}.isdisjoint(directives())


def test_a_segment_of_the_users_own_that_cuts_groups_is_pointed_out(launch):
    assert (
        "take each 4 nodes"
        in launch("--gpu", "gb200", "--gpus", 80, "--sbatch=--segment=10").stderr
    )


def test_an_image_file_is_given_to_pyxis_as_a_path(launch, tmp_path):
    launch("--container", "nemo.sqsh")
    assert srun_options()[0]["--container-image"] == f"{tmp_path}/nemo.sqsh"
    launch("--container", "nemo.sqsh", "--job-dir", tmp_path / "job", "--force")
    assert srun_options()[0]["--container-image"] == "./nemo.sqsh"


def test_a_read_only_mount_does_not_hide_the_job_folder(launch, tmp_path):
    assert launch(*DATA, "--container", IMAGE, "--mount", f"{tmp_path}:ro").exit_code == 0
    assert srun_options()[0]["--container-mounts"].endswith(f":ro,{tmp_path}/job:{tmp_path}/job")


@pytest.mark.parametrize(
    ("visible", "bound"), [("", "--cpunodebind=3"), ("2,7", "--cpunodebind=6"), ("0,9", "ran")]
)
def test_a_rank_is_bound_to_the_numa_node_of_its_own_gpu(launch, visible, bound):
    launch()
    programs = {
        "nvidia-smi": "case $1 in --id=1) echo 00000000:1B:00.0;; --id=7) echo 00000009:01:00.0;; *) echo 00000000:FF:00.0;; esac",
        "cat": "case $1 in /sys/bus/pci/devices/0000:1b:00.0/numa_node) echo 3;; */0009:01:00.0/*) echo 6;; *) echo -1;; esac",
        "numactl": 'echo "$1"',
    }
    Path("bin").mkdir()
    for name, body in programs.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{body}\n")
        Path("bin", name).chmod(0o755)
    environment = {
        "PATH": f"{Path('bin').resolve()}:{os.defpath}",
        "SLURM_LOCALID": "1",
        "CUDA_VISIBLE_DEVICES": visible,
    }
    assert (
        subprocess.check_output(
            ["bash", "job/bind.sh", "echo", "ran"], env=environment, text=True
        ).strip()
        == bound
    )


def test_kubeflow_pods_get_their_network_and_keep_their_checkpoints(launch):
    assert "may get no fast network" in launch(*KUBEFLOW).stderr
    words = [
        "--resource",
        "vpc.amazonaws.com/efa=32",
        "--pull-secret",
        "ngc",
        "--python",
        "/opt/venv/bin/python",
    ]
    words += [
        "--security-context",
        "{capabilities: {add: [IPC_LOCK]}, runAsUser: 1000}",
        "--mount",
        "shared:/data",
    ]
    result = launch(*KUBEFLOW, *words, *DATA, "--checkpoint-dir", "/data/run", "--force")
    assert result.exit_code == 0
    assert "no fast network" not in result.stderr
    job = manifest()
    assert models.TrainerV1alpha1TrainJob.from_dict(job).to_dict() == job
    trainer = job["spec"]["trainer"]
    assert trainer["resourcesPerNode"]["limits"] == {
        "nvidia.com/gpu": 8,
        "vpc.amazonaws.com/efa": "32",
    }
    assert trainer["command"][:3] == ["/opt/venv/bin/python", "-m", "torch.distributed.run"]
    assert {"name": "NEMO_HOME", "value": "/data/run/cache/nemo"} in trainer["env"]
    patch = json.dumps(job["spec"]["runtimePatches"])
    assert '"securityContext": {"capabilities": {"add": ["IPC_LOCK"]}, "runAsUser": 1000}' in patch
    assert '"imagePullSecrets": [{"name": "ngc"}]' in patch


def test_kubeflow_names_leave_room_for_the_last_nodes_index(launch):
    launch(*KUBEFLOW, "--gpus", 1024, recipe=f"{QWEN_235B}_large_scale")
    assert manifest()["metadata"]["name"] == "qwen3-235b-a22b-pretrain-1024gpu-h100-fp8cs-la"
    statuses = [
        launch(*KUBEFLOW, "--job-name", "a" * length, "--force").exit_code for length in (48, 49)
    ]
    assert statuses == [0, 2]


def test_a_jobs_name_says_what_runs(launch):
    launch("--gpu", "gb200", "--gpus", 32, "mixed_precision=fp8mx")
    assert "--job-name=qwen3_30b_a3b_pretrain_32gpu_gb200_fp8mx" in directives()


def test_a_config_that_does_not_fit_is_written_with_a_warning(launch):
    recipe = "llama3_70b_pretrain_64gpu_b300_fp8mx"
    assert "does-not-fit" not in launch(recipe=recipe).stderr
    result = launch("--gpu", "gb200", "--force", recipe=recipe)
    assert result.exit_code == 0
    assert "warning[does-not-fit]" in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        *((["--env", f"{name}=1234"], "--pass-env") for name in ("NGC_KEY", "WANDB_KEY", "DB_PASSWD", "PGPASSWORD", "hf_token")),
        (["--srun=--export=ALL,HF_TOKEN=x"], "--pass-env"),
        (["--sbatch=--export=NGC_API_KEY=x"], "--pass-env"),
        (["--env", "https_proxy=http://me:word@proxy:3128"], "--pass-env"),
        (["+logger.comet_api_key=x"], "--pass-env"),
        (["--env", "PATH=/opt/bin:$PATH"], "cannot refer to itself"),
        (["--env", "LD_LIBRARY_PATH=/opt/lib:${LD_LIBRARY_PATH}"], "cannot refer to itself"),
        (["--env", "PATH=/opt/bin"], "whole path"),
        (["--env", "UID=1"], "belongs to the shell"),
        (["env_vars.RANDOM=1"], "belongs to the shell"),
        (["--env", "LOCAL_RANK=1"], "for each rank"),
        (["--env", "A=1", "--env", "A=2"], "twice"),
        ([*DATA, "--time", "60", "train.exit_duration_in_mins=60"], "no time to save"),
        ([*DATA, "--resubmit", "checkpoint.load=null"], "never finish"),
        ([*DATA, "--container", IMAGE, "--mount", "/data:ro", "--checkpoint-dir", "/data/run"], "read-only mount /data"),
        ([*DATA, *KUBEFLOW, "--mount", "shared:/data"], "lost with the pod"),
        ([*DATA, *KUBEFLOW, "--mount", "shared:/data", "--checkpoint-dir", "/data/../run"], "lost with the pod"),
        ([*KUBEFLOW, "--resource", "rdma/hca=many"], "write a quantity"),
        (["--engine", "latest"], "no release of Megatron Bridge"),
    ],
)  # fmt: skip
def test_what_could_not_be_kept_is_refused(launch, words, message):
    result = launch(*words)
    assert result.exit_code == 2, result.stderr
    assert message in result.stderr
    assert not Path("job").exists()


def test_sft_on_several_pods_needs_a_volume(launch):
    assert "other pods cannot see" in launch(*KUBEFLOW, recipe=SFT).stderr
    assert launch(*KUBEFLOW, "--mount", "shared:/shared", recipe=SFT).exit_code == 0


def test_variables_are_kept_as_given(launch):
    given = {
        "MASTER_PORT": "1234",
        "V": "'q'",
        "SPACED": " a ",
        "PATH": "/opt/bin:/usr/bin",
        "NCCL_IB_PKEY": "1",
    }
    words = [word for name, value in given.items() for word in ("--env", f"{name}={value}")]
    assert launch(*words, "tokenizer.hf_tokenizer_kwargs.pad_token=<pad>").exit_code == 0
    assert given.items() <= srun_options()[1].items()


def job_files():
    return {
        path.name: path.read_text()
        for path in Path("job").iterdir()
        if path.is_file() and path.name[0] != "."
    }


@pytest.mark.slow
def test_an_interrupted_force_leaves_the_old_job_whole(launch, monkeypatch):
    launch()
    before, replace = job_files(), Path.replace
    for moves in range(len(before) + 1):
        left = iter(range(moves))

        def interrupted(self, target, left=left):
            replace(self, target)
            if next(left, None) is None:
                raise KeyboardInterrupt

        monkeypatch.setattr(Path, "replace", interrupted)
        assert launch(f"{GBS}=512", "--launcher", "torchrun", "--force").exit_code == 1
        assert job_files() == before


@pytest.mark.parametrize("force", [[], ["--force"]])
@pytest.mark.slow
def test_launches_into_one_folder_leave_one_whole_job(launch, force):
    def run(gpus):
        words = ["launch", QWEN_30B, "--gpus", str(gpus), "--out", "job", *force]
        return subprocess.run(
            [sys.executable, "-m", "perf_recipes_cli", *words], capture_output=True
        ).returncode

    with ThreadPoolExecutor() as pool:
        statuses = sorted(pool.map(run, (16, 32, 48, 64)))
    assert statuses == ([0, 0, 0, 0] if force else [0, 2, 2, 2])
    gpus = load("job/config.yaml").cluster.num_gpus
    assert record()["settings"]["cluster"]["num_gpus"] == gpus
    assert f"--nodes={gpus // 8}" in directives()


def test_nothing_is_written_beside_a_folder_that_exists(launch, tmp_path):
    Path("job").mkdir()
    os.utime(tmp_path, ns=(1, 1))
    assert launch().exit_code == 0
    assert tmp_path.stat().st_mtime_ns == 1
