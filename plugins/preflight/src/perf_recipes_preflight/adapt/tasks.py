"""Switching a config's task. The defaults are those of Megatron Bridge's recipes/common.py."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from perf_recipes import ConfigContainer, Dataset, Lora, RecipeError, one_of, tuning
from perf_recipes_preflight.adapt.moving import settle
from perf_recipes_preflight.adapt.real_runs import fine_tuning_batch, set_epochs, set_steps
from perf_recipes_preflight.balancing import added_balance
from perf_recipes_preflight.checks import ConfigError
from perf_recipes_preflight.hf_values import text_values
from perf_recipes_preflight.layers.kinds import kinds_of, lora_targets_of, unjudged_kinds
from perf_recipes_preflight.problems import Problem
from perf_recipes_preflight.switches.judging import drop_doubtful

TASKS = ("pretrain", "sft", "lora")


class _Defaults(NamedTuple):
    lr: float
    min_lr: float
    adam_beta2: float
    seed: int


_DEFAULTS = {
    "pretrain": _Defaults(lr=3e-4, min_lr=3e-5, adam_beta2=0.95, seed=1234),
    "sft": _Defaults(lr=5e-6, min_lr=0.0, adam_beta2=0.98, seed=5678),
    "lora": _Defaults(lr=1e-4, min_lr=0.0, adam_beta2=0.98, seed=5678),
}
_BENCHMARK_STEPS = 50
# Bridge's fine-tuning rates suit wide models. At those rates, a narrower one hardly learns in BF16.
_WIDE_HIDDEN_SIZE = 2048
_MAX_SFT_LR_FACTOR = 20
_MAX_LORA_LR_FACTOR = 10
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tokenizer_config.json")


def for_task(
    config: ConfigContainer, task: str, *, overrides: Mapping[str, Any] | None = None
) -> ConfigContainer:
    """Return a copy set up for a task: "pretrain", "sft" or "lora".

    A config that has the task already keeps its tuning. `overrides` are applied last, and switches
    that conflict with them are changed.
    """
    if task not in TASKS:
        raise RecipeError(f"the task must be {one_of(TASKS)}, not {task!r}")
    cfg = config.copy()
    changes = overrides or {}
    is_new = not has_task(config, task)
    if is_new:
        if config.task == "pretrain" and config.dataset.is_users_own:
            for name in added_balance(cfg):  # Fine-tuning leaves a trained router alone.
                del cfg.passthrough[name]
        cfg.peft = (cfg.peft or Lora()) if task == "lora" else None
        cfg.update(changes)  # The targets, the packing and the batch follow from these.
        _set_optimizer(cfg, task)
        if task == "pretrain":
            _set_pretraining(cfg)
        else:
            _set_fine_tuning(cfg)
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
    """Return whether a config is set up for this task, with the right kind of data."""
    return config.task == task and (task == "pretrain" or config.dataset.is_for_fine_tuning)


def with_weights(config: ConfigContainer, path: str) -> ConfigContainer:
    """Return a copy that starts from the weights in a Hugging Face folder or a Megatron checkpoint.

    The tokenizer comes from `path` too, unless that is a local Hugging Face folder without one.
    So does a vision model's processor.
    """
    if not path:
        raise RecipeError("the weights need a path")
    if os.path.exists(path):
        path = os.path.abspath(path)
    cfg = config.copy()
    cfg.checkpoint.pretrained_checkpoint = path
    is_hugging_face = os.path.exists(os.path.join(path, "config.json"))
    if has_tokenizer(path) or not is_hugging_face:
        tuning.use_hf_tokenizer(cfg, path)
    # The job looks into weights that cannot be seen from here, before it downloads a processor.
    would_download = not os.path.isabs(cfg.dataset.hf_processor_path or "")
    may_have_one = would_download and not os.path.exists(path)
    if cfg.model.has_vision and (has_processor(path) or may_have_one):
        cfg.dataset.hf_processor_path = path
    drop_doubtful(cfg, config)
    settle(cfg, since=config)
    return cfg


def has_tokenizer(folder: str) -> bool:
    """Return whether a local folder has the files of a Hugging Face tokenizer."""
    return any(os.path.exists(os.path.join(folder, name)) for name in _TOKENIZER_FILES)


def has_processor(folder: str) -> bool:
    """Return whether a local folder has the files of a Hugging Face image processor."""
    names = ("preprocessor_config.json", "processor_config.json")
    return any(os.path.exists(os.path.join(folder, name)) for name in names)


def _set_optimizer(cfg: ConfigContainer, task: str) -> None:
    optimizer, defaults = cfg.optimizer, _DEFAULTS[task]
    optimizer.lr = _learning_rate(task, cfg.model.hidden_size)
    optimizer.min_lr = defaults.min_lr
    optimizer.adam_beta2 = defaults.adam_beta2
    cfg.rng.seed = defaults.seed
    cfg.scheduler.lr_decay_style = "cosine"
    if task != "pretrain" and optimizer.optimizer:  # The fine-tuning rates are for Adam.
        optimizer.optimizer = optimizer.muon_nesterov = optimizer.muon_tp_mode = None
        optimizer.use_distributed_optimizer = True


def _learning_rate(task: str, hidden_size: int) -> float:
    lr = _DEFAULTS[task].lr
    narrowness = _WIDE_HIDDEN_SIZE / hidden_size
    if task == "pretrain" or narrowness <= 1:
        return lr
    if task == "sft":
        lr *= min(narrowness**2, _MAX_SFT_LR_FACTOR)
    else:
        lr *= min(narrowness, _MAX_LORA_LR_FACTOR)
    return float(f"{lr:.0e}")  # One significant digit.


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
        _use_placeholder_data(cfg)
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


def _use_placeholder_data(cfg: ConfigContainer) -> None:
    """Use Bridge's own fine-tuning data until the user gives some: SQuAD, or mock images."""
    if cfg.dataset.kind == "vision":
        cfg.dataset.loss_mode = "assistant"
        cfg.dataset.data_path = None
        return
    cfg.dataset = tuning.squad_dataset()
    cfg.dataset.loss_mode = "assistant"
    cfg.dataset.enable_offline_packing = all(kind.takes_packs for kind in kinds_of(cfg.model))
    set_epochs(cfg, 1)
