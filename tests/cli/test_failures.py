"""No mistake of a user, and no state of their machine, ends in a traceback or in mangled output."""

import contextlib
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import click
import pytest

from perf_recipes import RecipeError, load
from reference import LLAMA_8B, QWEN_30B, QWEN_235B, TP

COMMANDS = [["show"], ["check"], ["estimate"], ["plan"], ["launch", "--out", "job"]]
ESCAPE = "\x1b]0;title\x07\x1b[2J"


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"METADATA": "Name: oldpkg\nAuthor: Ren\xe9\n".encode("latin-1")},
        {"METADATA": b"Name: oldpkg\n", "entry_points.txt": b"[console_scripts]\nno equals sign\n"},
        {"entry_points.txt": b"[console_scripts]\nr\xe9 = x:y\n"},
    ],
)
def test_a_damaged_unrelated_distribution_makes_no_difference(site, tmp_path, files):
    (info := site.folder / "oldpkg-1.0.dist-info").mkdir()
    for name, content in files.items():
        (info / name).write_bytes(content)
    done = site.cli("launch", LLAMA_8B, "--no-container", "--out", tmp_path / "job")
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr
    assert "perf-recipes-llama" in json.loads((tmp_path / "job/job.json").read_text())["made_with"]


@pytest.mark.slow
def test_bad_recipes_and_plugins_are_named_and_the_rest_is_listed(site):
    site.add(
        "ours",
        """
        from perf_recipes import Gpu, Published, hookimpl, recipe

        def a_pretrain_8gpu_h100_bf16_config():
            raise SystemExit(0)

        @recipe(published=Published(tokens_per_second_per_gpu="12,000", source="a table"))
        def b_pretrain_8gpu_h100_bf16_config():
            pass

        @hookimpl
        def perf_recipes_register():
            return [a_pretrain_8gpu_h100_bf16_config, b_pretrain_8gpu_h100_bf16_config]

        @hookimpl
        def perf_recipes_gpus():
            return [Gpu("h20", "96 GB", 148, 296, None, 4000, 900, 8, 400, 8, 9.0)]
        """,
    )
    site.add("nameless", "raise RuntimeError('no licence')")
    (site.folder / "nameless-1.0.dist-info/METADATA").unlink()
    site.add("garbled", "")
    (site.folder / "garbled-1.0.dist-info/entry_points.txt").write_text("[perf_recipes]\ngarbled\n")
    done = site.cli("list", "pretrain_8gpu_h100_bf16")
    assert done.returncode == 0, done.stderr
    assert LLAMA_8B in done.stdout
    for cause in ("SystemExit", "'12,000'", "no licence", "entry_points.txt is bad"):
        assert cause in done.stderr
    assert "'96 GB'" in site.cli("plugins").stdout


@pytest.mark.parametrize(
    "command", [*COMMANDS[:4], ["show", "--format", "env"], ["diff", LLAMA_8B]]
)
def test_escape_sequences_do_not_reach_the_terminal(cli, command):
    Path("odd.json").write_text(
        json.dumps({"base": LLAMA_8B, "model.hf_model_id": ESCAPE, "env_vars.A": ESCAPE, f"model.hf_config.{ESCAPE}": 1})
    )  # fmt: skip
    result = cli(*command, "odd.json")
    assert result.exit_code == 0
    assert "\x1b" not in result.output
    assert "\\x1b" in result.output


@pytest.mark.slow
def test_a_picture_takes_any_name_and_a_failed_one_keeps_the_last(cli, monkeypatch):
    words = ("estimate", LLAMA_8B, "model.hf_model_id=/models/$USER_$RUN", "--plot", "p.svg")
    assert cli(*words).exit_code == 0
    drawn = Path("p.svg").read_text()
    assert "$USER_$RUN" in drawn

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in cli(*words).stderr
    assert os.listdir() == ["p.svg"]
    assert Path("p.svg").read_text() == drawn


@pytest.mark.parametrize(
    "word", ["model.hf_model_id=\udcff", "env_vars.A=\udcff", "model.hf_config.\udcff=1"]
)
def test_a_byte_that_is_not_utf8_is_not_saved(cli, word):
    result = cli("show", LLAMA_8B, word, "--save", "job.yaml")
    assert result.exit_code == 2
    assert "not UTF-8" in result.stderr
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["check", "nosuch"], 2, "no recipe"),
        (["check", LLAMA_8B, "--nosuch"], 2, "--nosuch"),
        (["estimate", LLAMA_8B, "--tokens", "1T", "--price", "nan"], 2, "no number"),
        (["report", LLAMA_8B, "--min-ratio", "nan"], 2, "no number"),
        (["estimate", LLAMA_8B, f"{TP}=3"], 1, "not estimated"),
        (["launch", LLAMA_8B, f"{TP}=3", "--out", "job"], 1, "has errors"),
        (["check", LLAMA_8B, "--gpu", "h100", "--gpu=b300"], 2, "given h100 and b300"),
        (["launch", LLAMA_8B, "--out", "a", "--out", "b"], 2, "given a and b"),
    ],
)
def test_with_json_an_error_is_json(cli, words, status, cause):
    result = cli(*words, "--json")
    data = strict_json(result.stdout)
    assert result.exit_code == status
    assert data["ok"] is False
    assert cause in data["error"]
    assert bool(data["problems"]) == (status == 1)


def test_json_is_one_valid_document(cli):
    assert (
        "nothing fits"
        in strict_json(cli("plan", QWEN_235B, "--gpus", 8, "--json").stdout)["reason"]
    )
    shown = cli("show", LLAMA_8B, "model.hf_config.limit=.inf", "--json", "--save", "job.json")
    assert strict_json(shown.stdout)["model"]["hf_config"]["limit"] == float("inf")
    assert load("job.json").model.hf_config["limit"] == float("inf")
    assert cli("check", LLAMA_8B, "--gpus", 16, "--gpus", 16).exit_code == 0


def test_a_whole_number_in_json_is_a_whole_number_in_the_environment(tmp_path):
    values = {
        "base": LLAMA_8B,
        "env_vars": {"A": 0.0, "B": 1.5, "C": "2.0"},
        "model.hf_config.rope_theta": 1e4,
    }
    (tmp_path / "job.json").write_text(json.dumps(values))
    config = load(tmp_path / "job.json")
    assert [config.environment()[name] for name in "ABC"] == ["0", "1.5", "2.0"]
    assert type(config.model.hf_config["rope_theta"]) is float


@pytest.mark.parametrize(
    "path", ["loop.yaml", "loop.yaml/a.yaml", "x" * 300 + ".yaml", "file/a.yaml"]
)
def test_a_path_that_cannot_be_used_is_named(cli, path):
    os.symlink("loop.yaml", "loop.yaml")
    Path("file").touch()
    for words in (
        ["show", path],
        ["show", LLAMA_8B, "--save", path],
        ["launch", LLAMA_8B, "--out", path],
        ["launch", LLAMA_8B, "--out", "job", "--profiles", path],
        ["plan", "--hf-config", path],
        ["report", LLAMA_8B, "--log", path],
    ):
        result = cli(*words)
        assert result.exit_code == 2, result.output
        assert path[:9] in result.stderr


def test_the_longest_file_name_can_be_saved(cli):
    assert cli("show", LLAMA_8B, "--save", name := "x" * 250 + ".yaml").exit_code == 0
    assert os.listdir() == [name]


def test_without_a_home(cli, monkeypatch):
    monkeypatch.delenv("HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    result = cli("launch", LLAMA_8B, "--cluster", "aws", "--out", "job")
    assert result.exit_code == 2
    assert "clusters.yaml: cannot be read" in result.stderr


@pytest.mark.parametrize("words", ["list", "list --json", "--help", f"check {LLAMA_8B}"])
def test_a_full_disk_under_the_output(words):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "perf_recipes_cli", *words.split()]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 2
    assert done.stderr == "error: No space left on device\n"


def test_many_entries_load_and_a_deep_key_is_refused(tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text(
        f"base: {LLAMA_8B}\n" + "".join(f"model.hf_config.k{n}: 1\n" for n in range(4000))
    )
    assert load(path).model.hf_config["k3999"] == 1
    path = tmp_path / "job.json"
    path.write_text(json.dumps({"base": LLAMA_8B, "model.hf_config" + ".k" * 2000: 1}))
    with pytest.raises(RecipeError, match="deeper than 32"):
        load(path)


@pytest.mark.parametrize(
    "words",
    [
        ["list"],
        ["list", "--published"],
        ["list", "llama3_70b"],
        ["plugins"],
        ["diff", QWEN_235B, QWEN_30B],
        ["check", QWEN_30B, "--task", "lora", "--weights", "/w", "--data", "/d"],
        ["plan", QWEN_30B, "--gpu", "h100,gb200", "--tokens", "1T", "--price", "2,4"],
        ["sweep", QWEN_30B, "--top", 2, "--no-container", "--out", "trials"],
        ["show", QWEN_235B, "--gpu", "gb200", "--explain"],
        ["check", QWEN_235B, "cluster.num_gpus=64"],
        ["estimate", QWEN_235B],
        ["plan", QWEN_30B, "--gpus", 32, "--gpu", "gb200", "--tokens", "1T", "--price", 4, "--save", "best.yaml"],
    ],
)  # fmt: skip
def test_output_fits_a_terminal_of_80_columns(tmp_path, words):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "perf_recipes_cli", *map(str, words)]
    variables = {"TERM": "dumb", "COLUMNS": "80"}
    chunks = []
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, cwd=tmp_path, env=variables):
        os.close(terminal)
        with contextlib.suppress(OSError):  # How a terminal says that it has closed.
            while chunk := os.read(screen, 2**16):
                chunks.append(chunk)
    os.close(screen)
    lines = click.unstyle(b"".join(chunks).decode()).splitlines()
    assert len(lines) > 3
    assert [line for line in lines if len(line) > 80] == []


@pytest.mark.parametrize(
    ("words", "said", "not_said"),
    [
        (["tp=2"], f"did you mean {TP}?", "ddp"),
        (["model.mbs=2"], "did you mean train.micro_batch_size?", "ddp"),
        (["logger.mlflow_tags=x"], "+logger.mlflow_tags", "did you mean"),
        (["--gpu", "l40s"], "perf_recipes_gpus", "did you mean"),
    ],
)
def test_an_error_shows_a_way_forward(cli, words, said, not_said):
    message = cli("check", LLAMA_8B, *words).stderr
    assert said in message
    assert not_said not in message
