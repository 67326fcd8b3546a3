"""Every command takes a recipe, a file or a job folder."""

import json
import shutil
from pathlib import Path

import pytest

from perf_recipes import load
from reference import GBS, LLAMA_8B, ROOT, TP

NEW_JOB = ["--no-container", "--out", "again"]


@pytest.fixture
def job(cli):
    assert cli("launch", LLAMA_8B, f"{GBS}=64", "--no-container", "--out", "job").exit_code == 0
    return "job"


@pytest.mark.parametrize(
    "command", [["show"], ["check"], ["estimate"], ["plan", "--top", 1], ["diff", LLAMA_8B]]
)
def test_a_job_folder_gives_the_answer_of_its_config(cli, job, command):
    result = cli(*command, job, "--json")
    assert result.exit_code == 0
    assert result.stdout == cli(*command, LLAMA_8B, f"{GBS}=64", "--json").stdout


def test_a_job_folder_can_be_launched_again_with_changes(cli, job):
    assert cli("launch", job, "--gpus", 16, *NEW_JOB).exit_code == 0
    assert load("again/config.yaml").train.global_batch_size == 128


def test_a_job_folder_can_be_swept(cli, job):
    assert cli("sweep", job, "--top", 1, *NEW_JOB).exit_code == 0
    assert load("again/trial-1/config.yaml").train.global_batch_size == 64
    assert "such as again/trial-1" in cli("estimate", "again").stderr


def test_a_job_folder_of_the_first_release_opens(cli):
    folder = ROOT / "tests/data/job_folder_1"
    assert cli("estimate", folder).exit_code == 0
    assert "the same" in cli("diff", folder, folder / "config.yaml").stderr


def test_a_rehearsals_folder_is_not_taken_for_the_real_run_in_silence(cli, job):
    cli("launch", LLAMA_8B, "--rehearse", *NEW_JOB)
    assert "again is a rehearsal" in cli("estimate", "again").stderr
    assert "rehearsal" not in cli("estimate", job).stderr


def test_a_recipes_name_means_the_recipe_even_beside_a_folder_of_that_name(cli, job):
    shutil.move(job, LLAMA_8B)
    result = cli("show", LLAMA_8B)
    assert "128 sequences" in result.stdout
    assert f"write ./{LLAMA_8B}" in result.stderr
    assert "64 sequences" in cli("show", f"./{LLAMA_8B}").stdout


@pytest.mark.parametrize(
    ("file", "hint"), [("notes.txt", "has no config.yaml"), ("config.json", "--hf-config other")]
)
def test_another_folder_is_refused_with_a_hint(cli, file, hint):
    Path("other").mkdir()
    Path("other", file).write_text("{}")
    result = cli("check", "other")
    assert result.exit_code == 2
    assert hint in result.stderr


@pytest.fixture
def files(cli):
    Path("good.yaml").write_text(f"base: {LLAMA_8B}\n")
    Path("tp=3.yaml").write_text(f"base: {LLAMA_8B}\n{TP}: 3\n")


@pytest.mark.parametrize(
    ("words", "status", "passed"),
    [
        (["good.yaml", LLAMA_8B], 0, "2 of 2"),
        (["tp=3.yaml", "good.yaml"], 1, "1 of 2"),
        (["good.yaml", "tp=3.yaml"], 1, "1 of 2"),
        (["good.yaml", f"{TP}=1", "tp=3.yaml"], 0, "2 of 2"),
        (["missing.yaml", "tp=3.yaml", "good.yaml"], 2, "1 of 3"),
    ],
)
def test_check_takes_several_configs_and_exits_with_the_worst(cli, files, words, status, passed):
    result = cli("check", *words)
    assert result.exit_code == status
    assert f"Passed: {passed} configs." in result.stdout


def test_several_checks_are_one_json_document(cli, files):
    data = json.loads(cli("check", "good.yaml", "tp=3.yaml", "missing.yaml", "--json").stdout)
    good, bad, missing = data["configs"]
    assert data["ok"] is False
    assert good["config"] == "good.yaml"
    assert good["ok"] is True
    assert bad["problems"]
    assert "missing.yaml" in missing["error"]


def test_several_checks_cannot_be_saved_to_one_file(cli, files):
    assert cli("check", "good.yaml", LLAMA_8B, "--save", "out.yaml").exit_code == 2
    assert not Path("out.yaml").exists()
