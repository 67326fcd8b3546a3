import json
from pathlib import Path

import pytest

from hf_configs import HF_CONFIGS
from perf_recipes import load, parse_overrides, registry
from perf_recipes_planner import estimate
from perf_recipes_preflight import check, for_task, for_training
from reference import DEEPSEEK, GPT_OSS, KIMI, LLAMA_8B, LORA, NANO, QWEN35, QWEN_30B, SFT, edited

MLP = ["linear_fc1", "linear_fc2"]
USUAL = ["linear_qkv", "linear_proj", *MLP]


def errors(config):
    return {problem.code for problem in check(config) if problem.is_error}


@pytest.fixture
def model_folder(tmp_path):
    (folder := tmp_path / "Qwen3-32B").mkdir()
    (folder / "config.json").write_text(json.dumps(HF_CONFIGS["Qwen/Qwen3-32B"]))
    return folder


@pytest.mark.parametrize("task", ["pretrain", "sft", "lora"])
@pytest.mark.slow
def test_every_recipe_takes_every_task(task):
    for recipe in registry.find():
        config = for_task(recipe.build(), task)
        assert (config.task, errors(config)) == (task, set()), recipe
        assert (config == recipe.build()) == (recipe.parts.task == task)
        if task != "pretrain":
            assert not errors(for_training(config, "/data/chat")), recipe


@pytest.mark.parametrize(("task", "lr"), [("sft", 5e-6), ("lora", 1e-4)])
def test_the_whole_task_has_bridges_defaults(task, lr):
    config = for_training(for_task(registry.get(KIMI), task), "/data/chat")
    optimizer, train = config.optimizer, config.train
    assert (optimizer.lr, optimizer.min_lr, optimizer.adam_beta2) == (lr, 0, 0.98)
    assert (optimizer.optimizer, config.scheduler.lr_warmup_fraction) == (None, 0.05)
    assert (train.num_epochs, train.train_iters, train.micro_batch_size) == (1, None, 1)
    assert (config.dataset.kind, config.dataset.dataset_root) == ("sft", "/data/chat")
    assert not config.model.moe_router_force_load_balancing
    assert for_task(registry.get(LLAMA_8B), task).train.global_batch_size == 128
    back = for_task(config, "pretrain")
    assert (back.peft, back.optimizer.lr, back.dataset.kind) == (None, 3e-4, "pretrain")


@pytest.mark.parametrize(
    ("name", "targets", "packs"),
    [
        (LLAMA_8B, USUAL, True),
        (GPT_OSS, USUAL, True),
        (NANO, [*USUAL, "in_proj", "out_proj"], True),
        ("qwen3_next_80b_a3b_pretrain_128gpu_h100_bf16", [*USUAL, "in_proj", "out_proj"], False),
        (DEEPSEEK, [*MLP, "linear_proj", *(f"linear_{a}_{b}_proj" for a in ("q", "kv") for b in ("down", "up"))], True),
    ],
)  # fmt: skip
def test_targets_packing_and_costs_follow_the_kinds_of_layer(name, targets, packs):
    lora, sft = (for_task(registry.get(name), task) for task in ("lora", "sft"))
    assert sorted(lora.peft.target_modules) == sorted(targets)
    assert lora.dataset.enable_offline_packing == packs
    light, heavy = estimate(lora).stages[0], estimate(sft).stages[0]
    assert light.dense_gradient_bytes < heavy.dense_gradient_bytes / 10
    assert light.expert_optimizer_bytes == 0
    fewer = lora.copy()
    fewer.peft.target_modules = ["linear_proj"]
    few, adapted, full = (estimate(config).time.compute for config in (fewer, lora, sft))
    assert few < min(adapted, full)
    # Beside narrow experts, an adapter's traffic can cost more than the gradients that it spares.
    assert adapted < full or lora.model.has_experts


@pytest.mark.parametrize(
    ("name", "words", "code"),
    [
        (LLAMA_8B, "peft=lora dataset.data_path=/data/chat", "task-mixture"),
        (LLAMA_8B, "dataset.data_path=/data/chat.jsonl", "task-mixture"),
        (SFT, "dataset.dataset_root=/a.bin dataset.dataset_name=null dataset.hf_validation_proportion=null", "task-mixture"),
        (QWEN35, "dataset.dataset_root=/data/chat", "task-mixture"),
        (LLAMA_8B, "train.num_epochs=2", "run-length"),
        (SFT, "train.train_iters=null", "run-length"),
        (LORA, "peft.target_modules=q_proj,v_proj", "lora-targets"),
        (DEEPSEEK, "peft=lora peft.target_modules=linear_q_down_proj model.mla_down_proj_fusion=true", "latent-lora"),
    ],
)  # fmt: skip
def test_a_mixture_that_makes_no_sense_has_a_fix(name, words, code):
    config = edited(name, parse_overrides(words.split()))
    problem = check(config)[0]
    assert (problem.code) == (code)
    assert bool(problem.fix)
    for remedy in problem.remedies:
        (fixed := config.copy()).update(remedy)
        assert code not in errors(fixed)


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("--task sft peft=lora", 1, "task-mixture"),
        ("--task lora dataset.kind=pretrain", 1, "task-mixture"),
        ("--data /corpus --epochs 2", 1, "only fine-tuning data has epochs"),
        ("--task sft --data /chat --epochs 2 --steps 5", 2, "not both"),
        ("--epochs 2", 2, "go with --data"),
        ("--weights /a checkpoint.pretrained_checkpoint=/b", 2, "one setting"),
        ("--hf-config /a", 2, "either"),
    ],
)
def test_options_that_contradict_each_other(cli, words, status, said):
    result = cli("check", QWEN_30B, *words.split())
    assert (result.exit_code) == (status), result.output
    assert said in result.output, result.output


def test_overrides_win_and_the_batch_does_not_grow_with_the_gpus(cli, model_folder):
    words = ["--hf-config", model_folder, "--task", "lora", "--weights", "/w", "--data", "/chat"]
    more = [
        "peft.dim=8",
        "optimizer.lr=2e-4",
        "train.train_iters=30",
        "scheduler.lr_warmup_iters=3",
    ]
    for command in ("check", "plan"):
        result = cli(command, *words, *more, "--gpus", 32, "--save", "a.yaml", "--explain")
        assert result.exit_code == 0
        assert "optimizer.adam_beta2" in result.stderr
        config = load("a.yaml")
        assert (config.peft.dim, config.optimizer.lr, config.train.global_batch_size) == (
            8,
            2e-4,
            128,
        )
        assert (config.train.train_iters, config.train.num_epochs) == (30, None)
    assert cli("check", "a.yaml", "--epochs", 3, "--save", "b.yaml").exit_code == 0
    assert (load("b.yaml").train.num_epochs, load("b.yaml").train.train_iters) == (3, None)


def test_every_command_takes_a_hugging_face_config_and_names_the_model(cli, model_folder):
    for command in ("show", "estimate", "plan"):
        for path in (model_folder, model_folder / "config.json"):
            result = cli(command, "--hf-config", path, "--task", "lora", "model.seq_length=2048")
            assert result.stdout.startswith("Qwen3-32B"), result.output
    assert "model.num_layers" in cli("diff", LLAMA_8B, "--hf-config", model_folder).stdout
    assert cli("launch", "--hf-config", model_folder, "--out", "job").exit_code == 0
    assert "Qwen3-32B_pretrain_8gpu" in Path("job/job.sbatch").read_text()
    assert "--log" in cli("report", "--hf-config", model_folder).stderr
    cached = model_folder.parent / "hub/models--Qwen--Qwen3-32B/snapshots/0abc"
    cached.parent.mkdir(parents=True)
    assert cli("show", "--hf-config", model_folder.rename(cached)).stdout.startswith(
        "Qwen/Qwen3-32B"
    )
