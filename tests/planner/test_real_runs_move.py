"""A saved real run keeps its batch, its schedule and its tokens on other GPUs."""

import pytest

from perf_recipes import load, registry
from perf_recipes_planner import plan, plan_smallest
from perf_recipes_preflight import ConfigError, for_training, scale
from reference import GBS, LLAMA_8B, MBS


def training_of(config):
    train = config.train
    return train.global_batch_size, train.train_iters, config.scheduler, config.optimizer.lr


@pytest.fixture
def saved(cli):
    words = ("--gpus", 16, "--data", "/corpus", "--steps", 9000, "--save", "run.yaml")
    assert cli("check", LLAMA_8B, *words).exit_code == 0
    config = load("run.yaml")
    assert config.train.global_batch_size == 256  # A new run still scales its recipe's 128.
    return config


@pytest.mark.parametrize(
    "words",
    [
        ("check", "--gpus", 8),
        ("check", "--gpus", 64, "--gpu", "b200"),
        ("plan", "--gpus", 8),
        ("plan", "--gpus", 32, "--gpu", "h200"),
        ("plan", "--smallest"),
    ],
)
def test_commands_keep_the_training(cli, saved, words):
    command, *options = words
    result = cli(command, "run.yaml", *options, "--save", "moved.yaml")
    assert result.exit_code == 0, result.output
    moved = load("moved.yaml")
    assert moved.cluster != saved.cluster
    assert training_of(moved) == training_of(saved)


def test_a_batch_that_the_gpus_cannot_share_is_refused_with_sizes_that_can(cli, saved):
    result = cli("check", "run.yaml", "--gpus", 24)
    assert result.exit_code == 1
    assert "keeps its batch of 256" in " ".join(result.stderr.split())
    assert "can: 16, 32." in " ".join(result.stderr.split())
    assert cli("check", "run.yaml", "--gpus", 24, f"{GBS}=384").exit_code == 0


def test_python_keeps_it_too_and_lowers_the_micro_batch_if_it_must():
    run = for_training(registry.get(LLAMA_8B), "/corpus", overrides={MBS: 4})
    wide = scale(run, 128)
    assert wide.train.global_batch_size == 128
    assert wide.train.micro_batch_size == 128 * run.model.context_parallel_size // 128
    with pytest.raises(ConfigError, match="keeps its batch"):
        scale(run, 1024)
    assert scale(run, 16, keep_batch=False).train.global_batch_size == 256
    assert plan(run, 16, top=1).global_batch_size == 128
    assert plan(run, 16, top=1, keep_batch=False).global_batch_size == 256
    assert plan_smallest(run, top=1).global_batch_size == 128
