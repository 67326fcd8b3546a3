"""Setting a config's whole task. The values are those of Megatron Bridge's recipes/common.py."""

import os
from collections.abc import Mapping
from typing import Any

from perf_recipes import ConfigContainer, Dataset, Lora, RecipeError, one_of, tuning
from perf_recipes_preflight.adapt.moving import settle
from perf_recipes_preflight.adapt.real_runs import fine_tuning_batch, set_epochs, set_steps
from perf_recipes_preflight.checks import ConfigError
from perf_recipes_preflight.hf_values import text_values
from perf_recipes_preflight.layers.kinds import kinds_of, lora_targets_of, unjudged_kinds
from perf_recipes_preflight.problems import Problem
from perf_recipes_preflight.switches.judging import drop_doubtful

TASKS = ("pretrain", "sft", "lora")
_LEARNING_RATES = {"pretrain": (3e-4, 3e-5), "sft": (5e-6, 0.0), "lora": (1e-4, 0.0)}
_BENCHMARK_STEPS, _USUAL_WIDTH = 50, 2048
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tokenizer_config.json")


def for_task(
    config: ConfigContainer, task: str, *, overrides: Mapping[str, Any] | None = None
) -> ConfigContainer:
    """A new config for pretraining, SFT or LoRA. One that has the task already keeps its tuning.

    `overrides` win over what this sets, and the other switches follow them too.
    """
    if task not in TASKS:
        raise RecipeError(f"the task must be {one_of(TASKS)}, not {task!r}")
    cfg, changes = config.copy(), overrides or {}
    if is_new := not has_task(config, task):
        cfg.peft = (cfg.peft or Lora()) if task == "lora" else None
        cfg.update(changes)  # The targets, the packing and the batch follow from these.
        _set_optimizer(cfg, task)
        (_set_pretraining if task == "pretrain" else _set_fine_tuning)(cfg)
    cfg.update(changes)
    if not has_task(cfg, task):
        message = f"the overrides make the task {cfg.task}, on {cfg.dataset.kind} data."
        problem = Problem("error", "task-mixture", message, "drop them, or give another task")
        raise ConfigError(f"this is no {task} config", [problem])
    if is_new:
        drop_doubtful(cfg, config, keep=cfg.keys_of(changes))
        settle(cfg, keep=cfg.keys_of(changes), since=config)
    return cfg


def has_task(config: ConfigContainer, task: str) -> bool:
    return config.task == task and (task == "pretrain" or config.dataset.is_for_fine_tuning)


def with_weights(config: ConfigContainer, path: str) -> ConfigContainer:
    """A new config that starts from a Hugging Face folder or a Megatron checkpoint.

    Their tokenizer is used, unless they are here and have none. Otherwise the job looks.
    """
    if not path:
        raise RecipeError("the weights need a path")
    cfg, is_here = config.copy(), os.path.exists(path)
    cfg.checkpoint.pretrained_checkpoint = path = os.path.abspath(path) if is_here else path
    is_hugging_face = os.path.exists(os.path.join(path, "config.json"))
    if has_tokenizer(path) or not is_hugging_face:
        tuning.use_hf_tokenizer(cfg, path)
    if cfg.model.has_vision and has_processor(path):
        cfg.dataset.hf_processor_path = path
    drop_doubtful(cfg, config)
    settle(cfg, since=config)
    return cfg


def has_tokenizer(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in _TOKENIZER_FILES)


def has_processor(folder: str) -> bool:
    names = ("preprocessor_config.json", "processor_config.json")
    return any(os.path.exists(os.path.join(folder, name)) for name in names)


def _set_optimizer(cfg: ConfigContainer, task: str) -> None:
    optimizer = cfg.optimizer
    optimizer.lr, optimizer.min_lr = _LEARNING_RATES[task]
    if task != "pretrain" and (narrowness := _USUAL_WIDTH / cfg.model.hidden_size) > 1:
        # Bridge's rates are for wide models. At those, a narrow one hardly moves in BF16.
        factor = min(narrowness**2, 20) if task == "sft" else min(narrowness, 10)
        optimizer.lr = float(f"{optimizer.lr * factor:.0e}")
    optimizer.adam_beta2 = 0.95 if task == "pretrain" else 0.98
    cfg.rng.seed = 1234 if task == "pretrain" else 5678
    cfg.scheduler.lr_decay_style = "cosine"
    if task != "pretrain" and optimizer.optimizer:  # These rates are Adam's.
        optimizer.optimizer = optimizer.muon_nesterov = optimizer.muon_tp_mode = None
        optimizer.use_distributed_optimizer = True


def _set_pretraining(cfg: ConfigContainer) -> None:
    if cfg.dataset.kind == "vision":
        cfg.dataset.loss_mode = cfg.dataset.dataset_root = None
    else:
        cfg.dataset = Dataset.mock()
    cfg.train.fit_batch_to_data = None
    set_steps(cfg, _BENCHMARK_STEPS)


def _set_fine_tuning(cfg: ConfigContainer) -> None:
    model = cfg.model
    if unknown := unjudged_kinds(model):
        raise RecipeError(f"fine-tuning this model needs the plugin that knows its {unknown[0]}")
    if cfg.peft:
        cfg.peft.target_modules = lora_targets_of(model)
    if not cfg.dataset.is_for_fine_tuning:
        _set_data(cfg)
    if model.has_vision:
        model.freeze_language_model = model.freeze_vision_model = False
    # Trained weights have the model card's vocabulary, and routing of their own.
    model.vocab_size = model.vocab_size or text_values(model).get("vocab_size")
    if cfg.tokenizer.tokenizer_type == "NullTokenizer" and model.hf_model_id:
        tuning.use_hf_tokenizer(cfg, model.hf_model_id)
    model.moe_router_force_load_balancing = False
    model.moe_expert_capacity_factor = model.moe_expert_rank_capacity_factor = None
    if model.has_experts and model.expert_model_parallel_size == 1:
        tuning.use_alltoall(cfg)
    cfg.ddp.average_in_collective = False
    cfg.train.micro_batch_size = 1
    cfg.train.global_batch_size = fine_tuning_batch(cfg)


def _set_data(cfg: ConfigContainer) -> None:
    """Bridge's own stand-ins, until there is real data: SQuAD, or mock images."""
    if cfg.dataset.kind == "vision":
        cfg.dataset.loss_mode, cfg.dataset.data_path = "assistant", None
        return
    packs = all(kind.takes_packs for kind in kinds_of(cfg.model))
    cfg.dataset = Dataset(
        kind="sft",
        dataset_name="squad",
        hf_validation_proportion=0.1,
        do_test=False,
        prompt_column="input",
        completion_column="output",
        separator=" ",
        loss_mode="assistant",
        enable_offline_packing=packs,
        pad_to_max_length=True,
        num_workers=1,
        persistent_workers=False,
        seed=5678,
    )
    set_epochs(cfg, 1)
