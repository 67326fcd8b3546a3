"""Turning a benchmark into a real training run."""

from collections.abc import Mapping, Sequence
from typing import Any

from perf_recipes import ConfigContainer, Dataset, RecipeError, tuning
from perf_recipes_preflight.adapting import settle

DEFAULT_STEPS = 10_000
DEFAULT_CHECKPOINT_DIR = "checkpoints"
_EVAL_BATCHES = 32
# A part that gets no document hangs the engine, and nothing here reads a test part.
_TRAINING_SPLIT = "999,1,0"


def for_training(
    config: ConfigContainer,
    data: str | Sequence[str],
    *,
    tokenizer: str | None = None,
    steps: int = DEFAULT_STEPS,
    checkpoint_dir: str = DEFAULT_CHECKPOINT_DIR,
    overrides: Mapping[str, Any] | None = None,
) -> ConfigContainer:
    """A new config that trains on `data`, saves checkpoints and resumes from them.

    `overrides` win over what this sets, and the other switches follow them too.
    """
    cfg = config.copy()
    _use_data(cfg, [data] if isinstance(data, str) else list(data))
    _use_real_tokenizer(cfg, tokenizer)
    _use_training_numerics(cfg)
    set_steps(cfg, steps)
    cfg.checkpoint.save = cfg.checkpoint.load = checkpoint_dir
    cfg.train.exit_signal_handler = True
    cfg.validation.eval_iters = 0 if cfg.dataset.kind == "vision" else _EVAL_BATCHES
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
    settle(cfg, keep=keep, since=config)
    return cfg


def set_steps(cfg: ConfigContainer, steps: int) -> None:
    """Set a training run's length, with the schedule and the intervals that follow from it."""
    cfg.train.train_iters = cfg.scheduler.lr_decay_iters = steps
    cfg.scheduler.lr_warmup_iters = min(2000, steps // 100)
    if cfg.scheduler.lr_decay_style == "WSD":
        cfg.scheduler.lr_wsd_decay_iters = max(1, steps // 5)
    cfg.checkpoint.save_interval = cfg.validation.eval_interval = min(500, steps)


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
    elif cfg.dataset.kind == "vision":
        cfg.dataset.data_path = paths
        cfg.passthrough.pop("dataset.return_padding_mask", None)  # Only mock images have it.
    elif len(paths) > 1:
        raise RecipeError("fine-tuning takes one folder, with training.jsonl and validation.jsonl")
    else:
        cfg.dataset.dataset_root = paths[0]
        cfg.dataset.dataset_name = cfg.dataset.hf_validation_proportion = None


def _use_real_tokenizer(cfg: ConfigContainer, tokenizer: str | None) -> None:
    if tokenizer is None and cfg.tokenizer.tokenizer_type != "NullTokenizer":
        return
    if not (model_id := tokenizer or cfg.model.hf_model_id):
        raise RecipeError("this model names no tokenizer: give one with --tokenizer")
    tuning.use_hf_tokenizer(cfg, model_id)
    if tokenizer and cfg.dataset.kind == "vision":  # There, the processor does the tokenizing.
        cfg.dataset.hf_processor_path = tokenizer
