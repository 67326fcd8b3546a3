"""The PBS launcher of docs/launcher-plugins.md, installed from the page's own text."""

import json
import sys
from pathlib import Path

import pytest

import manual
from logs import run_lines
from reference import QWEN_30B

pytestmark = pytest.mark.slow

PAGE = "docs/launcher-plugins.md"
# It runs the job at once, on this machine, as PBS would on the job's first node.
QSUB = """#!/bin/bash
if [ "$1" = -v ]; then export "$2"; shift 2; fi
printf 'n1\\nn2\\n' >../nodes
script=$PWD/$1 nodes=$PWD/../nodes
cd / && PBS_JOBID=41.server PBS_NODEFILE=$nodes "$script" && echo 41.server
"""
MPIEXEC = """#!/bin/bash
printf '%s\\n' "$@" >../arguments
cat ../training.log
"""


def test_the_tutorials_launcher_is_installed_and_used_from_a_profile(fresh, dist):
    fresh.run(f"pip install --find-links {dist} perf-recipes-megatron perf-recipes-qwen")
    for name, text in {"qsub": QSUB, "mpiexec": MPIEXEC}.items():
        fresh.write(f"venv/bin/{name}", text)
        (fresh.folder / "venv/bin" / name).chmod(0o755)
    fresh.write("training.log", "\n".join(run_lines()))
    printed = ""
    for language, title, text in manual.blocks_of(PAGE):
        if title:
            fresh.write(title, text)
        elif language == "sh":
            printed += fresh.run(text)
    assert "Submitted job 41.server." in printed

    script = fresh.folder / "job/job.pbs"
    assert [line for line in script.read_text().splitlines() if line.startswith("#PBS")] == [
        f"#PBS -N {QWEN_30B}",
        "#PBS -q gpu",
        "#PBS -l select=2:ngpus=8",
        "#PBS -l place=scatter:excl",
        "#PBS -A team",
        "#PBS -l walltime=1:30:00",
        "#PBS -V",
    ]
    fresh.run(f"{Path(sys.executable).with_name('shellcheck')} job/job.pbs")
    arguments = fresh.run("cat arguments").split()
    assert {"--nnodes=2", "--nproc-per-node=8", "--rdzv-endpoint=n1:29500"} <= set(arguments)
    assert "HF_TOKEN" in arguments
    assert arguments[-1] == "train.py"

    assert "--queue" in fresh.run("perf-recipes launch --help")
    other = f"perf-recipes launch {QWEN_30B} --profiles clusters.yaml --out other"
    assert "PBS cannot take 'a b'" in fresh.run(f"{other} --queue 'a b'", status=2)

    fresh.run("pip uninstall --yes perf-recipes-pbs")
    assert "no launcher 'pbs' is installed" in fresh.run(other, status=2)
    report = json.loads(fresh.run("perf-recipes report job --json 2>/dev/null"))
    assert report["tokens_per_second_per_gpu"] == pytest.approx(1024 * 4096 / 16 / 20.15)

    fresh.run("cd job && qsub -v EXPORT_ONLY=1 job.pbs")
    assert fresh.run("cat arguments").split()[-2:] == ["train.py", "--export"]
