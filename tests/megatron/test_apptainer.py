"""A .sif image under each launcher. tests/slurm and tests/train have the real Apptainer."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from launching import run_with_stand_ins, stand_in

SIF = "--container=nemo.sif"


def test_slurm_runs_a_sif_through_apptainer_and_not_pyxis(launch):
    said = launch("--container", "nemo.sif", "--mount", "/it's,$(a):ro").stderr
    assert "./container.sh python train.py --fetch" in said
    assert f"there is no {Path.cwd()}/nemo.sif" in said
    arguments, _ = run_with_stand_ins("job/job.sbatch")
    assert not [word for word in arguments if word.startswith("--container")]
    assert " ".join(arguments).endswith("bash container.sh bash bind.sh python train.py --keep-env")
    shellcheck = Path(sys.executable).with_name("shellcheck")
    subprocess.run([shellcheck, "job/job.sbatch", "job/container.sh"], check=True)


def test_a_rehearsal_runs_in_the_same_image(launch):
    assert (
        "container.sh"
        in json.loads(launch("--container=n.sif", "--rehearse", "--json").stdout)["files"]
    )


def test_an_image_for_a_copied_folder_is_beside_the_job(launch):
    assert "there is no" not in launch("--container", "../n.sif", "--job-dir", "/runs/job").stderr
    assert "job_script_image=/runs/n.sif\n" in Path("job/container.sh").read_text()


def test_a_node_without_apptainer_or_the_image_says_so(launch, monkeypatch):
    def start():
        return subprocess.run(["job/container.sh", "true"], capture_output=True, text=True).stderr

    launch("--container", "nemo.sif")
    stand_in(monkeypatch, "apptainer", "true")
    assert f"has no {Path.cwd()}/nemo.sif that can be read" in start()
    monkeypatch.setitem(os.environ, "job_script_path", "/nowhere")
    assert "has no apptainer on its PATH" in start()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--container=oras://registry.example/nemo.sif"], "get it once with `apptainer pull`"),
        ([SIF, "--env", "HOME=/mine"], "Apptainer takes no HOME"),
        ([SIF, "--job-dir", "/a:b"], "a colon would split it"),
        ([SIF, "--launcher", "kubeflow"], "Kubernetes cannot run a .sif"),
    ],
)
def test_what_apptainer_cannot_do_is_refused(launch, words, said):
    result = launch(*words)
    assert result.exit_code == 2
    assert said in result.stderr


def test_torchrun_says_how_to_start_inside_the_image(launch):
    said = launch("--container", "nemo.sif", "--launcher", "torchrun").stderr
    assert "apptainer exec --nv nemo.sif ./run.sh" in said
