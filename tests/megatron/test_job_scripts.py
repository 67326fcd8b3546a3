"""What each built-in launcher asks of its cluster, and how a job is submitted."""

import json
import os
import subprocess
import time
from pathlib import Path

import click
import pytest
import yaml
from kubeflow_trainer_api import models

from launching import IMAGE, directives, manifest, profile, record, run_with_stand_ins, stand_in
from perf_recipes import load
from perf_recipes_cli.app import main
from perf_recipes_megatron.launching.time_limits import minutes_of
from reference import LLAMA_8B, QWEN_30B, SFT

KUBEFLOW = ("--launcher", "kubeflow", "--container", IMAGE)
DATA = ("--data", "/data/corpus", "--checkpoint-dir", "/data/run")
NODE = {"MASTER_ADDR": "n1", "NODE_RANK": "1", "SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n"}


def run_script(*words):
    return subprocess.run(words, env=os.environ | NODE, capture_output=True, text=True)


def pod():
    (patch,) = manifest()["spec"]["runtimePatches"]
    (node,) = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
    return node["template"]["spec"]["template"]["spec"]


def test_one_failed_rank_ends_a_slurm_job(launch):
    launch()
    arguments, _ = run_with_stand_ins("job/job.sbatch")
    assert "--kill-on-bad-exit=1" in arguments[: arguments.index("bash")]


@pytest.mark.parametrize(("gpus", "nodes", "ranks"), [(2, 1, 2), (8, 1, 8), (32, 4, 8)])
def test_torchrun_starts_one_rank_for_each_gpu(launch, gpus, nodes, ranks):
    launch("--launcher", "torchrun", "--gpus", gpus, recipe=LLAMA_8B)
    arguments, _ = run_with_stand_ins("job/run.sh", **NODE)
    assert f"--nnodes={nodes}" in arguments
    assert f"--nproc-per-node={ranks}" in arguments


@pytest.mark.parametrize(
    ("launcher", "script", "program"),
    [("slurm", "job/job.sbatch", "srun"), ("torchrun", "job/run.sh", "torchrun")],
)
def test_a_script_passes_its_arguments_on_and_fails_when_training_does(
    launch, monkeypatch, launcher, script, program
):
    launch("--launcher", launcher)
    stand_in(monkeypatch, "scontrol", "echo n1")
    stand_in(monkeypatch, program, 'echo "$@"; exit 3')
    done = run_script(script, "--dry-run")
    assert done.stdout.endswith(" train.py --keep-env --dry-run\n")
    assert done.returncode == 3


@pytest.mark.parametrize(
    ("training", "is_requeued"),
    [("touch .unfinished", True), ("true", False), ("touch .unfinished; exit 1", False)],
)
def test_only_a_run_that_has_just_stopped_early_is_requeued(
    launch, monkeypatch, training, is_requeued
):
    launch(*DATA, "--resubmit")
    assert record()["unfinished_file"] == ".unfinished"
    assert "--open-mode=append" in directives()
    Path("job/.unfinished").touch()  # From the attempt before.
    stand_in(monkeypatch, "scontrol", 'echo "$@"')
    stand_in(monkeypatch, "srun", training)
    assert ("requeue 7" in run_script("job/job.sbatch").stdout) is is_requeued


@pytest.mark.parametrize(
    ("words", "directive"),
    [
        (["--job-dir", "/a%j"], "--output=/a%%j/logs/slurm.%j.log"),
        (["--job-dir", "/a\\b"], r'--output="/a\\\\b/logs/slurm.log"'),
        (["--account", 'a" --qos=x'], r'--account="a\" --qos=x"'),
        (["--sbatch=-C a&b"], '-C"a&b"'),
    ],
)
def test_text_in_a_directive_is_escaped_as_sbatch_reads_it(launch, words, directive):
    launch(*words)
    assert directive in directives()


def test_a_container_gets_no_home_folder_and_binding_can_be_turned_off(launch):
    launch("--container", IMAGE, "--numa-nodes", 0)
    arguments, _ = run_with_stand_ins("job/job.sbatch")
    assert "--no-container-mount-home" in arguments
    assert "bind.sh" not in arguments
    assert not Path("job/bind.sh").exists()
    assert "numa_nodes must be 0" in launch("--numa-nodes", -1, "--force").stderr


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [("90", 90), ("5:01", 6), ("1:02:03", 63), ("2-3", 3060), ("1-0:30", 1470), ("1-1:1:1", 1502),
     ("0", None), ("unlimited", None)],
)  # fmt: skip
def test_a_time_limit_is_read_as_slurm_reads_it(limit, minutes):
    assert minutes_of(limit) == minutes


def test_the_last_time_among_the_extra_options_is_the_limit(launch):
    launch(*DATA, "--sbatch=--time=600", "--sbatch=-t 100")
    assert record()["settings"]["train"]["exit_duration_in_mins"] == 85


def test_options_add_to_a_profiles_lists_and_mappings(launch):
    launch(*profile("aws"), "--sbatch=--nice=5", "--env", "A=1")
    assert {"--qos=high", "--nice=5"} <= set(directives())
    assert {"NCCL_DEBUG": "INFO", "A": "1"}.items() <= record()["environment"].items()


def test_another_image_does_not_inherit_the_release_of_the_profiles(launch):
    Path("clusters.yaml").write_text("clusters: {old: {container: old.sqsh, engine: '0.6'}}")
    launch(*profile("old"))
    assert load("job/config.yaml").cluster.engine == "0.6"
    launch(*profile("old"), "--container", "nvcr.io/nvidia/nemo:26.12", "--force")
    assert load("job/config.yaml").cluster.engine == "0.8"


def test_the_keys_of_another_launcher_are_pointed_out(launch):
    said = launch(*KUBEFLOW, "--partition", "batch", "--namespace", "team").stderr
    assert "Kubeflow does not use these keys of another launcher: partition." in said
    assert "does not use" not in launch(*profile("aws"), "--force").stderr


def test_force_keeps_a_users_own_script_in_a_folder_that_held_no_job(launch):
    Path("job").mkdir()
    Path("job/run.sh").write_text("mine")
    assert launch("--force").exit_code == 0
    assert Path("job/run.sh").read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "function"), [([], "pretrain"), (["checkpoint.pretrained_checkpoint=/w"], "finetune")]
)
def test_fine_tuning_calls_finetune_only_with_weights(launch, words, function):
    launch(*words, recipe=SFT)
    assert record()["train_function"] == f"megatron.bridge.training.{function}.{function}"


def test_a_pod_keeps_mounts_read_only_and_has_time_to_save(launch):
    launch(*KUBEFLOW, *DATA, "--mount", "results:/data", "--mount", "models:/models:ro")
    mounts = {m["mountPath"]: m.get("readOnly") for m in pod()["containers"][0]["volumeMounts"]}
    assert mounts["/models"] is True
    assert mounts["/data"] is False
    assert pod()["terminationGracePeriodSeconds"] == 15 * 60


def test_a_pod_requires_only_the_secrets_that_the_user_named(launch):
    launch(*KUBEFLOW, "--pass-env", "MY_KEY", "--secret", "ours")
    variables = manifest()["spec"]["trainer"]["env"]
    sources = [entry["valueFrom"] for entry in variables if "valueFrom" in entry]
    assert [source["secretKeyRef"] for source in sources if "secretKeyRef" in source] == [
        {"name": "ours", "key": "HF_TOKEN", "optional": True},
        {"name": "ours", "key": "MY_KEY", "optional": False},
    ]


def test_kubeflow_reserves_its_own_variables_and_not_the_shells(launch):
    assert "by its controller" in launch(*KUBEFLOW, "--env", "MASTER_PORT=1").stderr
    assert launch(*KUBEFLOW, "--env", "UID=1").exit_code == 0


def test_the_pods_cache_is_on_a_claim_rather_than_on_one_host(launch):
    launch(*KUBEFLOW, "--mount", "/scratch", "--mount", "shared:/shared")
    assert record()["cache"] == "/shared/perf-recipes-cache"


def test_a_submitted_job_gives_its_id_and_its_log(launch, monkeypatch, tmp_path):
    stand_in(monkeypatch, "sbatch", '[ "$1" = --parsable ] && [ -f "$2" ] && echo "hi\n12;hall"')
    data = json.loads(launch("--submit", "--json").stdout)
    assert data["job_id"] == "12"
    assert data["log"] == f"{tmp_path}/job/logs/slurm.12.log"


def test_a_job_that_the_scheduler_refuses_is_an_error_and_its_folder_stays(launch, monkeypatch):
    stand_in(monkeypatch, "sbatch", "echo 'invalid account' >&2; exit 1")
    result = launch("--submit")
    assert result.exit_code == 1
    assert "Slurm refused the job, whose folder is kept:\ninvalid account" in result.stderr
    assert Path("job/job.sbatch").exists()


def test_nothing_is_written_if_the_scheduler_is_missing(launch, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "--submit needs sbatch on this machine" in launch("--submit").stderr
    assert not Path("job").exists()


def test_a_sweep_submits_each_trial(cli, monkeypatch):
    stand_in(monkeypatch, "sbatch", 'echo "${PWD##*-}0"')
    result = cli("sweep", QWEN_30B, "--top", 2, "--out", "trials", "--submit", "--json")
    assert [trial["job_id"] for trial in json.loads(result.stdout)["trials"]] == ["10", "20"]


@pytest.mark.parametrize(("name", "hidden"), [("launch", []), ("sweep", ["resubmit"])])
def test_every_option_has_a_group_and_a_sentence(cli, name, hidden):
    parameters = main.get_command(click.Context(main), name).params
    options = [parameter for parameter in parameters if isinstance(parameter, click.Option)]
    assert [option.name for option in options if not (option.help or "").endswith(".")] == []
    assert [option.name for option in options if option.hidden] == hidden
    titles = {line for line in cli(name, "--help").stdout.splitlines() if line.endswith(":")}
    assert {"Job:", "Slurm:", "Kubeflow:"} <= titles
    assert "Options:" not in titles


SINFO = """echo 'cpu* 256 500000 (null)
gpu 112 2000000 gpu:h100:8(S:0-1)
gpu 96 2400000 gpu:8,nic:8
small 32 256000 gpu:4'"""


@pytest.mark.parametrize(
    ("sinfo", "words", "expected"),
    [
        (SINFO, ["--gpus", 2], ["--cpus-per-task=12", "--mem=500000M"]),
        (SINFO, ["--rehearse", "--sbatch=-p small"], ["--cpus-per-task=8", "--mem=64000M"]),
        (SINFO, ["--gpus", 2, "--sbatch=--mem-per-gpu=9G", "--sbatch=-c 3"], ["--mem-per-gpu=9G"]),
        ("exit 1", ["--gpus", 2], ["--cpus-per-task=8", "--mem=196608M"]),
    ],
)
def test_part_of_a_node_asks_for_its_share(launch, monkeypatch, sinfo, words, expected):
    stand_in(monkeypatch, "sinfo", sinfo)
    launch("--partition", "gpu", *words, recipe=LLAMA_8B)
    assert [line for line in directives() if line.startswith(("--cpus", "--mem"))] == expected
    arguments, _ = run_with_stand_ins("job/job.sbatch")
    assert [word for word in arguments if word.startswith("--cpus")] == expected[:-1]


def test_pods_on_nvlink_racks_claim_a_compute_domain_or_are_warned(launch):
    recipe = "llama3_70b_pretrain_64gpu_gb200_fp8cs"
    assert "Give --compute-domain" in launch(*KUBEFLOW, recipe=recipe).stderr
    assert "ComputeDomain" not in launch(*KUBEFLOW, "--force").stderr
    launch(*KUBEFLOW, "--compute-domain", "--force", recipe=recipe)
    _, domain, runtime = yaml.safe_load_all(Path("job/configmap.yaml").read_text())
    assert domain["spec"]["numNodes"] == 16
    assert models.TrainerV1alpha1TrainingRuntime.from_dict(runtime).to_dict() == runtime
    reference = {"name": runtime["metadata"]["name"], "kind": "TrainingRuntime"}
    assert manifest()["spec"]["runtimeRef"] == reference
    (node,) = runtime["spec"]["template"]["spec"]["replicatedJobs"]
    spec = node["template"]["spec"]["template"]["spec"]
    (claim,) = spec["resourceClaims"]
    template = domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
    assert claim["resourceClaimTemplateName"] == template
    resources = {"limits": {"nvidia.com/gpu": 4}, "claims": [{"name": claim["name"]}]}
    assert spec["containers"][0]["resources"] == resources


def test_a_train_job_is_deleted_before_it_is_applied_for_an_export(launch):
    launch(*KUBEFLOW, *DATA, "--mount", "results:/data", "--export", "/data/hf")
    assert "delete -f trainjob.yaml && kubectl apply" in record()["export"]["command"]


def test_torchrun_on_one_node_takes_a_free_port_unless_given_one(launch):
    launch("--launcher", "torchrun", recipe=LLAMA_8B)
    assert "--rdzv-endpoint=127.0.0.1:0" in run_with_stand_ins("job/run.sh")[0]
    assert "--master-port=1234" in run_with_stand_ins("job/run.sh", MASTER_PORT="1234")[0]


def test_a_tilde_that_the_shell_has_left_is_the_home_folder(launch, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    launch("--container=~/n.sqsh", "--mount=~/data:ro", "--cache-dir=~/cache")
    assert "--container-image=/home/me/n.sqsh" in run_with_stand_ins("job/job.sbatch")[0]
    assert "/home/me/data:/home/me/data:ro" in Path("job/job.sbatch").read_text()
    assert record()["cache"] == "/home/me/cache"


@pytest.mark.parametrize("has_digests", [True, False])
def test_force_keeps_an_edited_script_and_says_so(launch, has_digests):
    launch()
    assert "edited" not in launch("--force", "--time", 5).stderr
    Path("job/job.sbatch").write_text(edited := Path("job/job.sbatch").read_text() + "# mine\n")
    if not has_digests:
        Path("job/.launch.files").unlink()
        os.utime("job/job.sbatch", (time.time() + 60,) * 2)
    assert "job.sbatch was edited" in launch("--force").stderr
    assert [path.read_text() for path in Path("job").glob("*.edited.*")] == [edited]
    assert "edited" not in launch("--force").stderr
