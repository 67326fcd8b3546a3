"""Turning a benchmark into a real training run."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from perf_recipes import ConfigContainer, Dataset, RecipeError, tuning
from perf_recipes_preflight.adapting import settle

DEFAULT_STEPS = 10_000
DEFAULT_CHECKPOINT_DIR = "checkpoints"
_EVAL_BATCHES, _HELD_OUT_BATCHES = 32, 2
_WARM_UP_SHARE, _FINE_TUNING_INTERVAL = 0.05, 100
_MINUTES_TO_PREPARE_DATA = 60
# A part that gets no document hangs the engine, and nothing here reads a test part.
_TRAINING_SPLIT = "999,1,0"


def for_training(
    config: ConfigContainer,
    data: str | Sequence[str],
    *,
    tokenizer: str | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    checkpoint_dir: str = DEFAULT_CHECKPOINT_DIR,
    overrides: Mapping[str, Any] | None = None,
) -> ConfigContainer:
    """A new config that trains on `data`, saves checkpoints and resumes from them.

    It lasts for `steps` or `epochs`. Without either, what `for_task` has made fine-tunes for one
    epoch, and all else for `DEFAULT_STEPS`. `overrides` win over what this sets, and the other
    switches follow them too.
    """
    if steps and epochs:
        raise RecipeError("give the length in steps or in epochs, not both")
    cfg = config.copy()
    _use_data(cfg, [data] if isinstance(data, str) else list(data))
    _use_real_tokenizer(cfg, tokenizer)
    _use_training_numerics(cfg)
    if epochs or (cfg.dataset.loss_mode and not steps):
        set_epochs(cfg, epochs or cfg.train.num_epochs or 1)
    else:
        set_steps(cfg, steps or DEFAULT_STEPS)
    cfg.checkpoint.save = cfg.checkpoint.load = checkpoint_dir
    cfg.train.exit_signal_handler = True
    cfg.validation.eval_iters = 0 if cfg.dataset.kind == "vision" else _EVAL_BATCHES
    if cfg.dataset.loss_mode:
        cfg.validation.eval_iters = _HELD_OUT_BATCHES
    if cfg.dataset.dataset_root:  # The other ranks wait while one reads and packs it.
        waiting = max(cfg.dist.distributed_timeout_minutes, _MINUTES_TO_PREPARE_DATA)
        cfg.dist.distributed_timeout_minutes = waiting
    if not cfg.checkpoint.pretrained_checkpoint:  # What is frozen would stay random.
        for name in ("freeze_language_model", "freeze_vision_model"):
            if getattr(cfg.model, name):
                setattr(cfg.model, name, False)

    # Real routing is uneven, so buffers that were sized for forced balance would drop tokens.
    cfg.model.moe_router_force_load_balancing = False
    cfg.model.moe_expert_capacity_factor = cfg.model.moe_expert_rank_capacity_factor = None
    defaults = cfg.copy()
    cfg.update(overrides or {})
    keep = {"rerun_state_machine.check_for_nan_in_loss", *(overrides or ()), *defaults.diff(cfg)}
    keep |= {"train.train_iters", "train.num_epochs"}
    settle(cfg, keep=keep, since=config)
    return cfg


def set_steps(cfg: ConfigContainer, steps: int) -> None:
    """Set a training run's length, with the schedule and the intervals that follow from it."""
    cfg.train.train_iters = cfg.scheduler.lr_decay_iters = steps
    cfg.train.num_epochs = None
    if cfg.dataset.loss_mode:
        _set_fine_tuning_schedule(cfg)
        return
    cfg.scheduler.lr_warmup_iters = min(2000, steps // 100)
    cfg.scheduler.lr_warmup_fraction = None
    if cfg.scheduler.lr_decay_style == "WSD":
        cfg.scheduler.lr_wsd_decay_iters = max(1, steps // 5)
    cfg.checkpoint.save_interval = cfg.validation.eval_interval = min(500, steps)


def set_epochs(cfg: ConfigContainer, epochs: float) -> None:
    """The job works the steps out, once it has packed the data."""
    cfg.train.num_epochs = epochs
    cfg.train.train_iters = cfg.scheduler.lr_decay_iters = None
    _set_fine_tuning_schedule(cfg)


def _set_fine_tuning_schedule(cfg: ConfigContainer) -> None:
    """Bridge warms up for 50 of 1,000 steps."""
    cfg.scheduler.lr_warmup_iters, cfg.scheduler.lr_warmup_fraction = 0, _WARM_UP_SHARE
    interval = min(_FINE_TUNING_INTERVAL, cfg.train.train_iters or _FINE_TUNING_INTERVAL)
    cfg.checkpoint.save_interval = cfg.validation.eval_interval = interval


def _use_training_numerics(cfg: ConfigContainer) -> None:
    """As Bridge's training recipes have them. Its benchmarks trade these for speed."""
    precision = cfg.mixed_precision
    precision.grad_reduce_in_fp32 = True
    if precision.name == "fp8cs" and not precision.first_last_layers_bf16:
        precision.first_last_layers_bf16 = True
        precision.num_layers_at_start_in_bf16 = precision.num_layers_at_end_in_bf16 = 1
    # Megatron Core warns that Transformer Engine's fused loss makes training unstable.
    cfg.model.cross_entropy_fusion_impl = "native"
    cfg.rerun_state_machine.check_for_nan_in_loss = cfg.ddp.check_for_nan_in_grad = True


def _use_data(cfg: ConfigContainer, paths: list[str]) -> None:
    if not paths or not all(paths):
        raise RecipeError("a training run needs a data path")
    if cfg.dataset.kind == "pretrain":
        cfg.dataset.data_path = [path.removesuffix(".bin").removesuffix(".idx") for path in paths]
        if cfg.dataset.split in (None, Dataset.mock().split):
            cfg.dataset.split = _TRAINING_SPLIT
    elif not cfg.dataset.is_for_fine_tuning:
        cfg.dataset.data_path = paths
    elif len(paths) > 1:
        raise RecipeError("fine-tuning takes one JSON Lines file, or one folder of them")
    else:
        is_here = os.path.exists(paths[0])
        cfg.dataset.dataset_root = os.path.abspath(paths[0]) if is_here else paths[0]
        cfg.dataset.dataset_name = cfg.dataset.hf_validation_proportion = None
    cfg.passthrough.pop("dataset.return_padding_mask", None)  # Only mock images have it.


def _use_real_tokenizer(cfg: ConfigContainer, tokenizer: str | None) -> None:
    if tokenizer is None and cfg.tokenizer.tokenizer_type != "NullTokenizer":
        return
    if not (model_id := tokenizer or cfg.model.hf_model_id):
        raise RecipeError(
            "this model names no tokenizer: give one with --tokenizer, or --weights that have one"
        )
    tuning.use_hf_tokenizer(cfg, model_id)
    if tokenizer and cfg.dataset.kind == "vision":  # There, the processor does the tokenizing.
        cfg.dataset.hf_processor_path = tokenizer
