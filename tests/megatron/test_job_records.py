"""What a job records of its nodes, and where its flight recorder dumps go."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import perf_recipes_megatron
from launching import IMAGE, manifest, record, stand_in
from perf_recipes import RecipeError
from perf_recipes_megatron.in_job import job_attempt, job_flight_recorder, job_host
from reference import EP, PP, QWEN_30B, VP

SLURM = {"SLURM_PROCID": "8", "SLURM_LOCALID": "0", "SLURM_NTASKS": "16", "SLURMD_NODENAME": "gb7"}
PACKAGES = {
    "torch/version.py": "cuda: Optional[str] = '13.0'\n",
    "torch/__init__.py": "raise SystemExit('PyTorch was imported')",
    "torch-2.9.0.dist-info/METADATA": "Name: torch\nVersion: 2.9.0\n",
    "nvidia_nccl_cu13-2.28.3.dist-info/METADATA": "Name: nvidia-nccl-cu13\nVersion: 2.28.3\n",
    "megatron_bridge-0.8.0.dist-info/METADATA": "Name: megatron-bridge\nVersion: 0.8.0\n",
    "megatron/core/package_info.py": "MAJOR = 0\nMINOR = 16\nPATCH = 1\n",
}


def host_lines(**variables):
    done = subprocess.run(
        [sys.executable, "job/train.py"], env=os.environ | variables, capture_output=True, text=True
    )
    lines = [line for line in done.stdout.splitlines() if line.startswith("perf-recipes: host")]
    return [re.sub(r"; driver [\d.]+", "", line) for line in lines]  # This machine may have one.


def test_the_first_rank_of_a_node_logs_its_name_ranks_and_versions(launch, tmp_path):
    launch("--mock-tokenizer")
    for name, text in PACKAGES.items():
        Path("site", name).parent.mkdir(parents=True, exist_ok=True)
        Path("site", name).write_text(text)
    assert host_lines(**SLURM, PYTHONPATH=str(tmp_path / "site")) == [
        "perf-recipes: host gb7 has ranks 8-15; CUDA 13.0; NCCL 2.28.3; PyTorch 2.9.0; "
        "Megatron Bridge 0.8.0; Megatron Core 0.16.1"
    ]
    assert host_lines(**SLURM | {"SLURM_PROCID": "9", "SLURM_LOCALID": "1"}) == []


def test_the_driver_is_read_and_ranks_may_be_dealt_in_turn(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("version").write_text("NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.65.06  Sun Jul")
    monkeypatch.setattr(job_host, "_DRIVER_FILES", ["missing", "version"])
    for name, value in {"RANK": "1", "SLURM_GTIDS": "1,3", "SLURMD_NODENAME": "n2"}.items():
        monkeypatch.setenv(name, value)
    assert job_host.host_line(2).startswith("perf-recipes: host n2 has ranks 1,3; driver 580.65.06")


@pytest.fixture
def dist(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "2")
    job_attempt.name.cache_clear()
    return SimpleNamespace(
        flight_recorder_dump_path=None,
        flight_recorder_trace_buffer_size=2000,
        flight_recorder_dump_on_timeout=True,
    )


def test_each_attempt_has_a_folder_for_its_dumps(dist, tmp_path):
    said = job_flight_recorder.turn_on(dist, ".", is_first_rank=True)
    assert said == f"flight recorder dumps go to {tmp_path}/logs/flight/7.2"
    assert dist.flight_recorder_dump_path == f"{tmp_path}/logs/flight/7.2/rank_"
    assert Path("logs/flight/7.2").is_dir()


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("TORCH_FR_DUMP_TEMP_FILE", "/mine/r", "flight recorder dumps go to /mine"),
        ("TORCH_FR_BUFFER_SIZE", "0", None),
    ],
)
def test_the_users_own_choice_for_the_recorder_wins(dist, monkeypatch, name, value, said):
    monkeypatch.setenv(name, value)
    assert job_flight_recorder.turn_on(dist, ".", is_first_rank=True) == said
    assert dist.flight_recorder_dump_path is None


def test_a_pod_knows_its_node_and_dumps_onto_a_volume_or_says_that_it_cannot(launch, dist):
    launch("--launcher", "kubeflow", "--container", IMAGE)
    sources = {
        entry["name"]: entry.get("valueFrom") for entry in manifest()["spec"]["trainer"]["env"]
    }
    assert sources["PERF_RECIPES_NODE_NAME"] == {"fieldRef": {"fieldPath": "spec.nodeName"}}
    said = job_flight_recorder.turn_on(dist, record()["outputs"], is_first_rank=True)
    assert "lost with the pod" in said
    launch("--launcher", "kubeflow", "--container", IMAGE, "--mount", "claim:/shared", "--force")
    assert record()["outputs"] == "/shared/perf-recipes-cache"


@pytest.mark.parametrize(
    ("words", "steps", "ranks"),
    [
        ([], (11, 13), [0, 15]),
        (["train.train_iters=3", f"{EP}=2", f"{PP}=8", f"{VP}=2"], (2, 3), [0, 4, 8, 14]),
        (["--rehearse"], (8, 10), [0]),
    ],
)  # fmt: skip
def test_the_record_says_what_is_traced(launch, words, steps, ranks):
    result = launch("--trace", "torch", *words)
    assert result.exit_code == 0, result.stderr
    first, last = steps
    expected = {"tool": "torch", "first_step": first, "last_step": last, "ranks": ranks}
    assert record()["trace"] == expected


def test_a_trace_that_cannot_be_made_is_refused(launch):
    assert (
        "lost with the pod"
        in launch("--trace=torch", "--launcher=kubeflow", "--container=x").stderr
    )
    assert "two profilers" in launch("--trace=torch", "+profiling.use_nsys_profiler=true").stderr
    with pytest.raises(RecipeError, match="trace must be nsys or torch"):
        perf_recipes_megatron.launch(QWEN_30B, "job", trace="perf")


def test_a_traced_rank_runs_under_nsys_or_says_that_there_is_none(cli, monkeypatch, tmp_path):
    def start(rank):
        place = {"SLURM_JOB_ID": "7", "SLURM_PROCID": rank, "PATH": str(tmp_path / "bin")}
        command = [sys.executable, "100%/train.py", "--keep-env"]
        return subprocess.run(command, env=SLURM | place, capture_output=True, text=True)

    perf_recipes_megatron.launch(QWEN_30B, "100%", trace="nsys", mock_tokenizer=True)
    assert "cannot start. error: --trace nsys: there is no nsys" in start("0").stderr
    stand_in(monkeypatch, "nsys", 'echo "nsys $*"; shift 8; exec "$@"')
    command, attempt, *_ = start("0").stdout.splitlines()
    assert "--capture-range=cudaProfilerApi" in command
    assert f"-o {tmp_path}/100%%/traces/7.0/rank_0 {sys.executable} " in command
    assert command.endswith("/train.py --keep-env")
    assert attempt.startswith("perf-recipes: attempt")
    assert start("8").stdout.startswith("perf-recipes: attempt")
