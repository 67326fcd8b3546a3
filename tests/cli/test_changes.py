"""What a command says about the settings that it changed."""

from pathlib import Path

import pytest

from perf_recipes import load, registry, save
from reference import GBS, LLAMA_8B, LLAMA_70B, QWEN_30B, QWEN_235B

SFT = ["--task", "sft", "--weights", "/w", "--data", "/d"]
JOB = ["--no-container", "--out", "job"]


def changes_in(result):
    return [line for line in result.stderr.splitlines() if line.startswith("changed ")]


@pytest.mark.parametrize(
    "command",
    [
        ["show"],
        ["check"],
        ["estimate"],
        ["plan"],
        ["plan", "--save", "best.yaml"],
        ["plan", "--gpu", "h100,h200"],
        ["launch", *JOB],
        ["sweep", "--top", 2, *JOB],
    ],
)
def test_derived_changes_take_one_line_that_names_what_alters_the_training(cli, command):
    result = cli(*command, LLAMA_8B, *SFT)
    assert result.exit_code == 0, result.output
    (line,) = changes_in(result)
    for fact in ("learning rate 5e-06", "epochs 1", "tokenizer /w", "loss", "packing", "--explain"):
        assert fact in line


@pytest.mark.parametrize("command", [["check"], ["estimate"], ["plan"], ["launch", *JOB]])
def test_explain_lists_the_changes(cli, command):
    lines = changes_in(cli(*command, LLAMA_8B, *SFT, "--explain"))
    assert "changed optimizer.lr: 0.0003 -> 5e-06 (derived)" in lines
    assert "changed checkpoint.pretrained_checkpoint: null -> /w (command line)" in lines


def test_explain_leaves_no_change_out(cli):
    words = ["mixed_precision=bf16", "--gpus", 128, "--gpu", "b200", "--save", "job.json"]
    said = cli("check", LLAMA_70B, *words, "--explain").stderr
    changed = registry.get(LLAMA_70B).diff(load("job.json"))
    assert len(changed) > 6
    for key in changed:
        assert f"changed {key}: " in said
    assert f"changed {GBS}: 256 -> 512 (derived)" in said
    assert "changed env_vars.CUDA_DEVICE_MAX_CONNECTIONS: 1 -> 32 (derived)" in said


def test_a_rehearsals_changes_take_one_line(cli):
    (line,) = changes_in(cli("launch", QWEN_30B, "--rehearse", *JOB))
    assert "10 steps" in line
    lines = changes_in(cli("launch", QWEN_30B, "--rehearse", *JOB, "--force", "--explain"))
    assert "changed train.train_iters: 50 -> 10 (rehearsal)" in lines


def test_a_rehearsal_does_not_announce_the_length_of_the_real_run(cli):
    said = cli("launch", LLAMA_8B, "--data", "/d", "--rehearse", *JOB).stderr
    assert "10 steps" in said
    assert "10000 steps" not in said


def test_launch_announces_the_batch_that_it_fits_to_the_data(cli):
    Path("rows.jsonl").write_text('{"prompt": "Hello", "completion": "Hi"}\n' * 400)
    words = ["--task", "sft", "--weights", "/w", "--data", "rows.jsonl", "--explain"]
    lines = changes_in(cli("launch", LLAMA_8B, *words, *JOB))
    batch = load("job/config.yaml").train.global_batch_size
    assert batch < 128
    assert f"changed {GBS}: 128 -> {batch} (derived)" in lines


def test_a_few_changes_are_spelt_out_and_an_override_is_not_repeated(cli):
    assert cli("check", LLAMA_8B, "--gpus", 16).stderr == f"changed {GBS}: 128 -> 256 (derived)\n"
    assert cli("check", LLAMA_8B, f"{GBS}=64").stderr == ""


def test_a_batch_that_the_data_may_lower_is_not_promised(cli):
    assert "global batch up to 128" in cli("check", QWEN_30B, *SFT).stderr


def test_a_profile_does_not_change_the_gpu_in_silence(cli):
    Path("clusters.yaml").write_text("clusters: {hall: {gpu: h200}}")
    (line,) = changes_in(cli("estimate", LLAMA_8B, "--profiles", "clusters.yaml"))
    assert "h200" in line


@pytest.mark.parametrize("origin", [LLAMA_8B, None])
def test_a_value_of_the_users_file_is_not_replaced_in_silence(cli, origin):
    config = registry.get(LLAMA_8B)
    config.optimizer.adam_beta2, config.origin = 0.999, origin
    save(config, "mine.yaml")
    assert "optimizer.adam_beta2: 0.999 -> 0.98" in cli("check", "mine.yaml", *SFT).stderr


def test_a_recipes_values_are_not_called_the_users(cli):
    assert "your own" not in cli("check", LLAMA_8B, *SFT).stderr


@pytest.mark.parametrize("words", [[], ["--explain"], ["--save", "best.yaml"]])
def test_plan_announces_only_the_batch_that_it_uses(cli, words):
    # 8,192 sequences, halved for twice the length, and then scaled from 256 GPUs to 192.
    question = [QWEN_235B.replace("bf16", "fp8cs"), "model.seq_length=8192", "--gpus", 192]
    said = cli("plan", *question, "--gpu", "h200", *words).stderr
    assert "Global batch: 3072, scaled with the GPUs and for the sequence length." in said
    assert GBS not in said.partition("Global batch")[0]


def test_plan_announces_the_length_that_it_saves(cli):
    # 128 sequences of 8,192 tokens are 2**20 tokens a step.
    said = cli("plan", LLAMA_8B, "--data", "/d", "--tokens", 2**30, "--save", "best.yaml").stderr
    assert "1024 steps" in said
    assert "10000" not in said
