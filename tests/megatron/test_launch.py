import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from kubeflow_trainer_api import models

from container import AWKWARD_TEXT
from launching import IMAGE, directives, profile, run_with_stand_ins
from perf_recipes import load, registry
from reference import GBS, LLAMA_8B, LORA, QWEN35, QWEN_30B, SFT


def test_a_slurm_job_in_a_container(launch, tmp_path):
    assert (
        launch("--container", IMAGE, "--mount", "/data:/mnt:ro", "--account", "team").exit_code == 0
    )
    assert {"--nodes=2", "--ntasks-per-node=8", "--gpus-per-node=8", "--account=team"} <= set(
        directives()
    )
    assert f"--output={tmp_path}/job/logs/slurm.%j.log" in directives()
    assert (tmp_path / "job/logs").is_dir()
    arguments, environment = run_with_stand_ins("job/job.sbatch")
    options = dict(word.partition("=")[::2] for word in arguments if word.startswith("--"))
    assert options["--mpi"] == "pmix"
    assert options["--container-image"] == IMAGE
    assert options["--container-mounts"] == f"{tmp_path}/job:{tmp_path}/job,/data:/mnt:ro"
    expected = registry.get(QWEN_30B).environment()
    assert {*expected, "MASTER_ADDR", "HF_TOKEN"} <= set(options["--container-env"].split(","))
    assert (expected | {"MASTER_ADDR": "n1"}).items() <= environment.items()
    assert load("job/config.yaml") == registry.get(QWEN_30B)
    assert json.loads(Path("job/job.json").read_text())["made_with"]["perf-recipes-qwen"] == "0.1.0"


def test_no_container_is_guessed(launch):
    assert "Pass --container" in launch().stderr
    assert "--container" not in Path("job/job.sbatch").read_text()
    assert "--container" not in launch("--no-container", "--force").stderr
    assert "needs --container" in launch("--launcher", "kubeflow", "--force").stderr


def test_a_profile_sets_the_site_and_flags_win(launch):
    result = launch(*profile("aws"), "--partition", "debug", "env_vars.NCCL_DEBUG=WARN")
    assert "warning[hybridep-on-efa]" in result.stderr
    wanted = {
        "--account=0042",
        "--partition=debug",
        "--time=4:00:00",
        "--gres=gpu:h200:8",
        "--qos=high",
        "--requeue",
    }
    assert wanted <= set(directives())
    assert not [line for line in directives() if "gpus-per-node" in line]
    arguments, environment = run_with_stand_ins("job/job.sbatch")
    assert "--cpu-bind=none" in arguments
    assert [environment[n] for n in ("FI_PROVIDER", "NCCL_DEBUG", "NCCL_NVLS_ENABLE")] == [
        "efa",
        "WARN",
        "1",
    ]
    assert load("job/config.yaml").cluster.gpu == "h200"


@pytest.mark.parametrize(
    ("gpus", "segment"), [(16, 4), (64, 16), (96, 12), (144, 12), (80, 4), (288, 12), (256, 16)]
)
def test_an_nvl72_job_keeps_its_nodes_together(launch, gpus, segment):
    assert launch(*profile("rack"), "--gpus", gpus).exit_code == 0
    assert {f"--segment={segment}", f"--nodes={gpus // 4}", "--ntasks-per-node=4"} <= set(
        directives()
    )
    assert "SLURM_LOCALID / 2" in Path("job/bind.sh").read_text()


@pytest.mark.parametrize(
    ("recipe", "words", "status", "message"),
    [
        (QWEN_30B, [f"{GBS}=1000"], 1, "error[global-batch]"),
        (QWEN_30B, profile("wrong"), 1, "128 GPUs a node"),
        (LORA, [], 1, "pass checkpoint.pretrained_checkpoint=PATH"),
        (SFT, ["--data", "/d"], 1, "pass checkpoint.pretrained_checkpoint=PATH"),
        (
            LLAMA_8B,
            ["ddp.use_megatron_fsdp=true", "--env", "CUDA_DEVICE_MAX_CONNECTIONS=1"],
            1,
            "FSDP refuses",
        ),
        (SFT, ["--mock-tokenizer"], 2, "reads real text"),
        (QWEN_30B, profile("misspelt"), 2, "did you mean partition"),
        (QWEN_30B, profile("other"), 2, "must be aws, rack"),
        (QWEN_30B, ["--time", "2h"], 2, "HH:MM:SS"),
        (QWEN_30B, ["--time", "5\n"], 2, "HH:MM:SS"),
        (QWEN_30B, ["--account", "a\n#SBATCH --qos=x"], 2, "control character"),
        (QWEN_30B, ["env_vars.A=b\tc"], 2, "control character"),
        (QWEN_30B, ["--env", "A=b\n"], 2, "control character"),
        (QWEN_30B, ["--job-dir", "/a\rb"], 2, "control character"),
        (QWEN_30B, ["--sbatch", "qos"], 2, "no Slurm option"),
        (QWEN_30B, ["--container", IMAGE, "--mount", "/a,b"], 2, "comma"),
        (QWEN_30B, ["--container", IMAGE, "--mount", "data"], 2, "absolute TARGET"),
        (QWEN_30B, ["env_vars.HF_TOKEN=hf_secret"], 2, "--pass-env"),
        (QWEN_30B, ["--env", "WANDB_API_KEY=hf_secret"], 2, "--pass-env"),
        (QWEN_30B, ["--pass-env", "HF_TOKEN=hf_secret"], 2, "only a variable's name"),
        (QWEN_30B, ["tokenizer.hf_tokenizer_kwargs.token=hf_secret"], 2, "--pass-env"),
        (QWEN_30B, ["--launcher", "torchrun", "--submit"], 2, "--submit needs the slurm launcher"),
        (
            QWEN_30B,
            ["--launcher", "kubeflow", "--container", IMAGE, "--job-name", "A_b"],
            2,
            "lower-case",
        ),
        (
            QWEN_30B,
            ["--launcher", "kubeflow", "--container", IMAGE, "--env", "PET_NNODES=1"],
            2,
            "controller",
        ),
    ],
)
def test_a_refused_launch_writes_nothing(launch, tmp_path, recipe, words, status, message):
    result = launch(*words, recipe=recipe)
    assert result.exit_code == status, result.stderr
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["clusters.yaml"]


def test_a_folder_in_use_is_kept_and_force_spares_what_is_not_the_jobs(launch):
    launch()
    Path("job/logs/slurm.1.log").write_text("precious")
    assert launch(f"{GBS}=512").exit_code == 2
    assert load("job/config.yaml").train.global_batch_size == 1024
    assert launch(f"{GBS}=512", "--force").exit_code == 0
    assert load("job/config.yaml").train.global_batch_size == 512
    assert launch("--launcher", "torchrun", "--force").exit_code == 0
    assert not Path("job/job.sbatch").exists()
    assert Path("job/logs/slurm.1.log").read_text() == "precious"


def test_a_failure_while_writing_leaves_no_folder(launch, tmp_path, monkeypatch):
    def disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "chmod", disk_full)
    assert "No space left" in launch().stderr
    assert [path.name for path in tmp_path.iterdir()] == ["clusters.yaml"]


def test_downloads_are_listed_and_tokens_are_written_nowhere(launch, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    assert json.loads(launch("--json", recipe=SFT).stdout)["downloads"] == [
        "tokenizer meta-llama/Meta-Llama-3-70B",
        "data set rajpurkar/squad",
    ]
    assert not [path for path in Path("job").glob("*.*") if "hf_secret" in path.read_text()]
    assert "image processor Qwen/Qwen3.5-35B-A3B" in launch("--force", recipe=QWEN35).stderr
    assert "downloads nothing" in launch("--force", "--mock-tokenizer").stderr
    assert load("job/config.yaml").tokenizer.vocab_size == 151936


def test_paths_that_the_job_will_not_reach_are_pointed_out(launch):
    said = launch(
        "--container", IMAGE, "--mount", "/data", "--data", "/data/a", "--data", "/else/b"
    ).stderr
    assert "/else/b is under no --mount" in said
    assert "/data/a is under" not in said
    assert "checkpoints is relative" in said


@pytest.mark.parametrize(
    ("launcher", "script"), [("slurm", "job/job.sbatch"), ("torchrun", "job/run.sh")]
)
@pytest.mark.parametrize(
    "text", [AWKWARD_TEXT, "~/a,b", "trailing\\", "\u2018curly\u2019 *", "$HOME"]
)
def test_scripts_pass_shellcheck_and_users_text_stays_text(
    launch, tmp_path, launcher, script, text
):
    words = [
        "--env",
        f"NOTE={text}",
        "--container",
        text,
        "--account",
        text,
        f"--srun=--comment={text}",
    ]
    assert launch("--launcher", launcher, *words).exit_code == 0
    scripts = [*Path("job").glob("*.sh"), *Path("job").glob("*.sbatch")]
    subprocess.run([Path(sys.executable).with_name("shellcheck"), *scripts], check=True)
    arguments, environment = run_with_stand_ins(script, MASTER_ADDR="n1", NODE_RANK="1")
    assert environment["NOTE"] == text
    expected = {"slurm": f"--comment={text}", "torchrun": "--node-rank=1"}
    assert expected[launcher] in arguments
    assert not list(tmp_path.rglob("pwned"))


def test_the_kubeflow_manifests_survive_the_api_and_carry_the_files(launch):
    words = [
        "--container",
        IMAGE,
        "--mount",
        "datasets:/data:ro",
        "--mount",
        "/scratch",
        "--namespace",
        "y",
    ]
    words += ["--env", "NOTE=$(HOME) 'a' \\ %", "--pass-env", "WANDB_API_KEY"]
    name = "qwen3_235b_a22b_pretrain_256gpu_h100_fp8cs_large_scale"
    assert launch("--launcher", "kubeflow", *words, recipe=name).exit_code == 0
    manifest, files = (
        yaml.safe_load(Path(f"job/{n}.yaml").read_text()) for n in ("trainjob", "configmap")
    )
    assert models.TrainerV1alpha1TrainJob.from_dict(manifest).to_dict() == manifest
    trainer = manifest["spec"]["trainer"]
    assert trainer["numNodes"] == 32
    assert trainer["numProcPerNode"] == 8
    assert trainer["image"] == IMAGE
    variables = {
        entry["name"]: entry.get("value") or entry["valueFrom"] for entry in trainer["env"]
    }
    assert variables["NOTE"] == "$$(HOME) 'a' \\ %"
    assert variables["WANDB_API_KEY"]["secretKeyRef"]["key"] == "WANDB_API_KEY"
    assert files["data"] == {name: Path("job", name).read_text() for name in files["data"]}
    assert set(files["data"]) == {
        "config.yaml",
        "job.json",
        *(path.name for path in Path("job").glob("*.py")),
    }
    patch = json.dumps(manifest["spec"]["runtimePatches"])
    assert f'"configMap": {{"name": "{files["metadata"]["name"]}"}}' in patch
    assert f'"mountPath": "{Path(trainer["command"][1]).parent}"' in patch
    assert '"claimName": "datasets"' in patch


def test_the_entry_point_refuses_a_job_that_is_not_what_was_checked(launch):
    def train(*words):
        return subprocess.run(
            [sys.executable, "job/train.py", *words], capture_output=True, text=True
        ).stderr

    launch("--mock-tokenizer")
    assert "the config is for 16 GPUs, but 1 ranks were started" in train()
    assert "Megatron Bridge 0.8.0 is needed here" in train("--dry-run")
    Path("job/config.yaml").write_text(Path("job/config.yaml").read_text().replace("1024", "512"))
    assert "config.yaml was edited" in train("--dry-run")


def test_kubeflow_takes_as_much_as_a_config_map_holds(launch):
    words = ["--launcher", "kubeflow", "--container", IMAGE, "--mount", "datasets:/data"]
    assert "kubectl apply --server-side -f" in launch(*words).output
    corpora = ",".join(f"/data/{'shard' * 20}{number}" for number in range(4000))
    refused = launch(*words, "--force", f"dataset.data_path=[{corpora}]")
    assert refused.exit_code != 0
    assert "a ConfigMap holds 1,048,576" in " ".join(refused.stderr.split())
