"""What ~ and null mean in a cluster profile."""

import json
from pathlib import Path
from typing import Any

import pytest

from perf_recipes import RecipeError
from perf_recipes_cli import Profile, read_profile
from reference import LLAMA_8B

TYPES = {
    **dict.fromkeys(("python", "mpi", "job_dir", "cache_dir"), str),
    "mounts": list[str],
    "env": dict[str, str],
    "security_context": dict[str, Any],
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")

    def run(text, name="clusters.yaml"):
        (tmp_path / name).write_text(f'{{"clusters": {{"hall": {{{text}}}}}}}')
        return read_profile(Profile, "hall", tmp_path / name, types=TYPES)

    return run


@pytest.mark.parametrize("key", ["container", "calibration", "python", "job_dir", "cache_dir"])
def test_a_path_can_start_at_home(read, key):
    assert read(f"{key}: ~/a") == {key: "/home/me/a"}


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("mounts: ['~/a:~/b:ro', /c~]", {"mounts": ["/home/me/a:/home/me/b:ro", "/c~"]}),
        ("env: {A: '~/a:~/b'}", {"env": {"A": "/home/me/a:/home/me/b"}}),
        ("env: {A: null, B: ~, C: }", {"env": {}}),
        ("env: {A: 'null', B: none, C: ''}", {"env": {"A": "null", "B": "none", "C": ""}}),
        ("security_context: {a: null, b: 1}", {"security_context": {"b": 1}}),
        ("mounts: [null, /a]", {"mounts": ["/a"]}),
        ("python: null, env: null, container: ~", {}),
        ("mpi: none", {"mpi": "none"}),
    ],
)
def test_lists_and_mappings(read, text, settings):
    assert read(text) == settings


def test_null_in_json(read):
    assert read('"env": {"A": null, "B": 1}', "clusters.json") == {"env": {"B": "1"}}


@pytest.mark.parametrize("text", ["env: [A=hidden]", "env: {A: hidden, B: [1]}"])
def test_an_error_quotes_no_variables_value(read, text):
    with pytest.raises(RecipeError, match=r"hall\.env") as caught:
        read(text)
    assert "hidden" not in str(caught.value)


def test_the_job_gets_what_was_meant(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    profile = {"container": "~/n.sqsh", "env": {"NOT_SET": None}}
    (tmp_path / "clusters.yaml").write_text(json.dumps({"clusters": {"hall": profile}}))
    cli("launch", LLAMA_8B, "--profiles", "clusters.yaml", "--out", "job")
    script = (tmp_path / "job/job.sbatch").read_text()
    assert "--container-image=/home/me/n.sqsh" in script
    assert "NOT_SET" not in script


def test_a_file_of_several_clusters_asks_for_one_by_name(cli):
    Path("two.yaml").write_text("clusters:\n  old: {gpu: h100}\n  new: {gpu: b200}\n")
    result = cli("estimate", "qwen3_30b_a3b_pretrain_16gpu_h100_bf16", "--profiles", "two.yaml")
    assert result.stderr.strip().endswith("--cluster must be old or new")
