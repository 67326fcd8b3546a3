"""`--tokens` beside a run's own length, its progress and its data."""

import json
from pathlib import Path

import pytest

from perf_recipes import load
from reference import LLAMA_8B

TOKENS_A_STEP = 128 * 8192
FINE_TUNE = (LLAMA_8B, "--task", "lora", "--data", "chat.jsonl")


def said(result):
    return " ".join(f"{result.stdout} {result.stderr}".split())


@pytest.fixture
def half_done(cli):
    cli("launch", LLAMA_8B, "--data", "/d", "--steps", 10_000, "--out", "job")
    Path("job/checkpoints").mkdir(exist_ok=True)
    Path("job/checkpoints/latest_checkpointed_iteration.txt").write_text("6000")


@pytest.fixture
def chats(cli):
    """A file of 2 MB."""
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    Path("chat.jsonl").write_text((json.dumps({"messages": turns}).ljust(199) + "\n") * 10_000)


def test_a_started_run_is_told_what_is_done_and_how_to_budget_the_rest(cli, half_done):
    words = ("job", "--tokens", 10_000 * TOKENS_A_STEP)
    texts = [said(cli("estimate", *words)), said(cli("plan", *words, "--html", "half.html"))]
    texts.append(Path("half.html").read_text())
    for command in ("estimate", "plan"):
        texts += json.loads(cli(command, *words, "--json").stdout)["notes"]
    assert len(texts) == 5
    for text in texts:
        assert "all 10.5B from step 0" in text
        assert "6.29B tokens are done" in text
        assert "--tokens 4.19B budgets the rest" in text
        assert "perf-recipes calibrate" in text


@pytest.mark.parametrize(("budgeted", "saved"), [(4000, 10_000), (20_000, 20_000)])
def test_a_budget_never_shortens_a_started_run(cli, half_done, budgeted, saved):
    cli("plan", "job", "--tokens", budgeted * TOKENS_A_STEP, "--save", "next.yaml")
    assert load("next.yaml").train.train_iters == saved
    assert load("next.yaml").scheduler.lr_decay_iters == saved


def test_steps_from_tokens_keep_their_batch_and_small_data_is_warned_of(cli, chats):
    text = said(cli("plan", *FINE_TUNE, "--tokens", "1B", "--save", "lora.yaml"))
    assert "whole packed sequences" in text
    assert "at least 500 times" in text
    assert cli("launch", "lora.yaml", "--weights", "/w", "--out", "job").exit_code == 0
    job = load("job/config.yaml")
    assert job.dataset.enable_offline_packing
    trained = job.train.train_iters * job.train.global_batch_size * job.model.seq_length
    assert trained == pytest.approx(1e9, rel=0.002)


def test_compressed_data_gives_no_bound(cli):
    Path("chat.parquet").write_bytes(b"0" * 1000)
    words = ("estimate", LLAMA_8B, "--task", "lora", "--data", "chat.parquet", "--tokens", "1B")
    text = said(cli(*words))
    assert "whole packed sequences" in text
    assert "too small" not in text


@pytest.mark.parametrize("command", ["estimate", "plan"])
@pytest.mark.parametrize("option", [("--price", 3), ("--tokens", "1B")])
def test_epochs_are_turned_into_tokens_and_never_ignored(cli, chats, command, option):
    text = said(cli(command, *FINE_TUNE, "--epochs", 2, *option))
    assert "For its 2 epochs, give --tokens the tokens of the data times 2" in text
    assert "roughly --tokens 1M" in text


def test_steps_are_never_ignored(cli):
    words = ("estimate", LLAMA_8B, "--data", "/d", "--steps", 1000, "--tokens")
    assert "give --tokens 1.05B" in said(cli(*words, "1T"))
    assert "not of the run's length" not in said(cli(*words, 1000 * TOKENS_A_STEP))


def test_two_lengths_for_a_saved_run_are_refused_by_name(cli, chats):
    result = cli("plan", *FINE_TUNE, "--steps", 20, "--tokens", "1B", "--save", "lora.yaml")
    assert result.exit_code == 2
    assert "--steps" in result.stderr


def test_the_tokens_that_are_suggested_for_epochs_are_taken_beside_them(cli, chats):
    words = ("plan", *FINE_TUNE, "--epochs", 2, "--price", 3, "--save", "lora.yaml")
    assert "roughly --tokens 1M" in said(cli(*words))
    assert cli(*words, "--tokens", "1M").exit_code == 0
    train = load("lora.yaml").train
    assert (train.num_epochs, train.train_iters, train.fit_batch_to_data) == (2, None, True)


@pytest.mark.parametrize("command", ["estimate", "plan"])
def test_tokens_that_do_not_fill_a_step_are_warned_of(cli, command):
    assert "One step takes 1.05M tokens" in said(cli(command, LLAMA_8B, "--tokens", 17_500))
    assert "One step takes" not in said(cli(command, LLAMA_8B, "--tokens", TOKENS_A_STEP))


def test_a_job_that_is_shorter_than_its_budget_says_so(cli):
    cli("launch", LLAMA_8B, "--data", "/d", "--out", "job")
    text = said(cli("estimate", "job", "--tokens", "2T"))
    assert "For its 10,000 steps at a batch of 128, give --tokens 10.5B" in text
    assert "No checkpoint of this job is seen" in text


def test_the_rest_of_a_run_is_not_taken_for_another_length(cli, half_done):
    assert "not of the run's length" not in said(cli("estimate", "job", "--tokens", "4.19B"))


def test_a_run_of_epochs_is_saved_with_the_interval_that_its_budget_counts_on(cli, chats):
    words = (LLAMA_8B, "--task", "sft", "--data", "chat.jsonl", "--epochs", 2, "--gpus", 128)
    planned = cli("plan", *words, "--tokens", "500B", "--save", "sft.yaml", "--json").stdout
    budget = json.loads(planned)["candidates"][0]["estimate"]["budget"]
    assert load("sft.yaml").checkpoint.save_interval == budget["save_interval"] > 100
