"""No command replaces a file that is not its own."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from logs import run_lines
from perf_recipes import load
from perf_recipes_megatron.sweep import command as sweep_command
from reference import DATA, GBS, LLAMA_8B

OTHER_FILES = {
    "config.json": '{"model_type": "llama"}',
    "run_config.yaml": (DATA / "run_config.yaml").read_text(),
    "clusters.yaml": "clusters: {hall: {gpu: h100}}",
    "sweep.json": '{"sweep_version": 1}',
    "list.yaml": "- 1",
    "log.json": "iteration 1/ 50 | elapsed time: [",
}
CALIBRATION = '{"calibration_version": 1, "gpus": ["h100"], "runs": 1, "factors": {}}'
SAVING = [
    ("show", LLAMA_8B),
    ("check", LLAMA_8B),
    ("plan", LLAMA_8B),
    ("import", DATA / "megatron_lm.log", "--gpu", "h100"),
    ("report", "trials"),
    ("calibrate", LLAMA_8B, "--log", "run.log"),
]


def said(result):
    return " ".join(result.stderr.split())


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("name", OTHER_FILES)
@pytest.mark.parametrize("command", SAVING, ids=lambda words: words[0])
def test_save_refuses_a_file_of_another_kind(cli, command, name):
    Path(name).write_text(OTHER_FILES[name])
    result = cli(*command, "--save", name)
    assert result.exit_code == 2
    assert f"{name} exists and is not a c" in said(result)
    assert Path(name).read_text() == OTHER_FILES[name]


def test_a_config_and_a_calibration_replace_only_their_own_kind(cli):
    Path("run.log").write_text("\n".join(run_lines(15.0, range(1, 51), batch=128)))
    Path("site.json").write_text(CALIBRATION)
    Path("mine.json").write_text(json.dumps({"base": LLAMA_8B}))
    Path("empty.yaml").touch()
    assert cli(*SAVING[0], "--save", "site.json").exit_code == 2
    assert cli(*SAVING[-1], "--save", "mine.json").exit_code == 2
    assert cli(*SAVING[-1], "--save", "site.json").exit_code == 0
    for name in ("mine.json", "mine.json", "empty.yaml"):
        assert cli(*SAVING[0], "--save", name).exit_code == 0


def launch(cli, *words):
    return cli("launch", LLAMA_8B, "--out", "job", "--force", *words)


@pytest.mark.parametrize("name", ["train.py", "config.yaml", "job.json", "job.sbatch"])
def test_force_refuses_to_replace_the_users_file(cli, name):
    Path("job").mkdir()
    Path("job", name).write_text("mine")
    result = launch(cli)
    assert result.exit_code == 2
    assert f"job has {name}, which perf-recipes did not write" in said(result)
    assert [path.read_text() for path in Path("job").iterdir()] == ["mine"]


@pytest.mark.parametrize("has_list", [True, False], ids=["today", "earlier release"])
def test_the_users_script_outlives_any_number_of_launches(cli, has_list):
    Path("job").mkdir()
    Path("job/run.sh").write_text("perf-recipes launch ...")
    for words in ([], [], ["--launcher", "kubeflow", "--container", "a/b"], []):
        assert launch(cli, *words).exit_code == 0
        assert Path("job/job.sbatch").exists() != Path("job/trainjob.yaml").exists()
        if not has_list:
            Path("job/.launch.files").unlink()
    assert launch(cli, "--launcher", "torchrun").exit_code == 2
    assert Path("job/run.sh").read_text() == "perf-recipes launch ..."


def test_a_rehearsal_replaces_a_rehearsal_but_not_a_real_run(cli):
    for words in (["--rehearse"], ["--rehearse"], ["--steps", 9000]):
        assert launch(cli, "--data", "/corpus", *words).exit_code == 0
    assert launch(cli, "--data", "/corpus", "--rehearse").exit_code == 2
    assert load("job/config.yaml").train.train_iters == 9000


KILLED = """
import os, pathlib, signal, sys
from perf_recipes_cli.app import main

replace, left = pathlib.Path.replace, iter(range(int(sys.argv.pop(1))))
def dying(self, target):
    if next(left, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)
pathlib.Path.replace = dying
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("moves", [0, 1, 2, 3, 12])
def test_a_killed_force_leaves_a_config_and_no_mixed_job_to_start(cli, moves):
    launch(cli)
    words = ["launch", LLAMA_8B, f"{GBS}=64", "--out", "job", "--force"]
    killed = subprocess.run([sys.executable, "-c", KILLED, str(moves), *words], capture_output=True)
    assert killed.returncode == -signal.SIGKILL
    batch = load("job/config.yaml").train.global_batch_size
    assert batch in (64, 128)
    if Path("job/job.sbatch").exists():
        record = json.loads(Path("job/job.json").read_text())
        assert record["settings"]["train"]["global_batch_size"] == batch
    assert cli(*words).exit_code == 0


def sweep(cli, *words):
    return cli("sweep", LLAMA_8B, "--top", 3, "--out", "trials", "--force", *words)


def run_trial(number, seconds):
    config = load(f"trials/trial-{number}/config.yaml")
    lines = run_lines(seconds, range(1, 33), batch=config.train.global_batch_size, total=32)
    Path(f"trials/trial-{number}/logs/slurm.1.log").write_text("\n".join(lines))


@pytest.fixture
def ctrl_c_works():
    """A shell starts its background jobs with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.slow
@pytest.mark.usefixtures("ctrl_c_works")
def test_ctrl_c_does_not_mix_two_sweeps(cli, monkeypatch):
    sweep(cli)
    write_folder = sweep_command.write_folder

    def interrupted(*arguments, **keywords):
        write_folder(*arguments, **keywords)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(sweep_command, "write_folder", interrupted)
    assert sweep(cli, "--gpus", 16).exit_code != 0
    sizes = [load(f"trials/trial-{n}/config.yaml").cluster.num_gpus for n in (1, 2, 3)]
    assert sizes == [16, 16, 16]


@pytest.mark.slow
def test_a_sweep_writes_nothing_if_one_trial_is_blocked(cli):
    sweep(cli)
    shutil.rmtree("trials/trial-3")
    Path("trials/trial-3").mkdir()
    Path("trials/trial-3/train.py").write_text("mine")
    before = contents("trials")
    assert sweep(cli, "--gpus", 16).exit_code == 2
    assert contents("trials") == before


@pytest.mark.slow
def test_the_winner_is_saved_as_it_ran_and_a_deleted_trial_is_passed_over(cli):
    sweep(cli, "--data", "/corpus", "--steps", 7000)
    edit = "model.recompute_granularity=selective"
    assert cli("launch", "trials/trial-2", edit, "model.recompute_modules=[layernorm]", "--out", "trials/trial-2", "--force").exit_code == 0  # fmt: skip
    run_trial(1, 16.0)
    run_trial(2, 15.0)
    shutil.rmtree("trials/trial-3")
    result = cli("report", "trials", "--save", "best.yaml")
    assert result.exit_code == 0
    assert "trial-3: has been deleted" in result.stdout
    best = load("best.yaml")
    assert best.model.recompute_modules == ["layernorm"]
    assert best.train.train_iters == 7000
    assert best.checkpoint.save == "checkpoints"


@pytest.fixture
def sbatch(tmp_path, monkeypatch):
    def install(script):
        program = tmp_path / "bin/sbatch"
        program.parent.mkdir()
        program.write_bytes(b"#!/bin/bash\n" + script)
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")

    return install


@pytest.mark.parametrize(
    "printed",
    [
        b"Welcome\n4242",
        b"4242;hall\nYour quota is 90%",
        b"caf\xe9\nSubmitted batch job 4242\n\n12 jobs are waiting",
    ],
)
def test_the_job_id_is_found_among_a_sites_banners(cli, sbatch, printed):
    sbatch(b"cat <<'END'\n" + printed + b"\nEND\n")
    assert json.loads(launch(cli, "--submit", "--json").stdout)["job_id"] == "4242"


def test_a_sweep_that_is_refused_halfway_names_the_jobs_in_the_queue(cli, sbatch):
    sbatch(b'case $PWD in *-3) echo limit >&2; exit 1;; *) echo "10${PWD##*-}";; esac')
    result = sweep(cli, "--submit", "--json")
    assert result.exit_code == 1
    assert "jobs 101, 102" in json.loads(result.stdout)["error"]


@pytest.mark.parametrize("seconds", [3.0, 90.0])
def test_calibrate_refuses_the_log_of_another_model_or_size(cli, seconds):
    Path("run.log").write_text("\n".join(run_lines(seconds, range(1, 51), batch=128)))
    result = cli(*SAVING[-1], "--save", "site.json")
    assert result.exit_code == 1
    assert "Left out run.log: is not this config's" in said(result)
    assert not Path("site.json").exists()


def test_calibrate_refuses_a_speed_above_the_gpus_peak(cli):
    log = "\n".join(run_lines(3.0, range(1, 51), batch=128))
    without_flops = re.sub(r"(?m)^.*MODEL_TFLOP.*$| throughput per GPU[^|]*\|", "", log)
    Path("run.log").write_text(without_flops)
    assert "of the GPU's peak" in said(cli(*SAVING[-1], "--save", "site.json"))
    assert not Path("site.json").exists()
