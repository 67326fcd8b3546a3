"""What the tests of `launch` share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from reference import QWEN_30B

IMAGE = "registry.example/nemo:tag"
PROFILES = """
clusters:
  aws:
    gpu: H200
    fabric: efa
    account: 0042
    partition: batch
    time: 4:00:00
    gres: yes
    gres_type: h200
    container: /images/nemo.sqsh
    mounts: [/fsx]
    sbatch: [--qos high, --requeue]
    srun: [--cpu-bind=none]
    env: {NCCL_DEBUG: INFO, NCCL_NVLS_ENABLE: 1}
  rack: {gpu: gb200, numa_nodes: 2}
  wrong: {gpus_per_node: 128}
  misspelt: {partion: batch}
"""


@pytest.fixture
def launch(cli, tmp_path):
    (tmp_path / "clusters.yaml").write_text(PROFILES)
    return lambda *words, recipe=QWEN_30B: cli("launch", recipe, "--out", "job", *words)


def profile(name):
    return "--profiles", "clusters.yaml", "--cluster", name


def directives():
    return [
        line[8:]
        for line in Path("job/job.sbatch").read_text().splitlines()
        if line.startswith("#SBATCH")
    ]


def run_with_stand_ins(script, **variables):
    """Run a job's script. Returns the arguments and the environment that its launcher got."""
    Path("bin").mkdir(exist_ok=True)
    record = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
    for name, body in {"srun": record, "torchrun": record, "scontrol": "print('n1\\nn2')"}.items():
        Path("bin", name).write_text(f"#!{sys.executable}\n{body}\n")
        Path("bin", name).chmod(0o755)
    environment = {
        "PATH": f"{Path('bin').resolve()}:{os.defpath}",
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NODELIST": "n",
    }
    return json.loads(subprocess.check_output([script], env=environment | variables))


def record():
    return json.loads(Path("job/job.json").read_text())


def manifest():
    return yaml.safe_load(Path("job/trainjob.yaml").read_text())


def stand_in(monkeypatch, name, script):
    """Put a shell script on the path in place of a program."""
    Path("bin").mkdir(exist_ok=True)
    Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
    Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}:{os.defpath}")
