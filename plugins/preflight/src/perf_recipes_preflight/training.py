"""Turning a benchmark into a real training run."""

from collections.abc import Sequence

from perf_recipes import ConfigContainer, RecipeError, tuning
from perf_recipes_preflight.adapting import follow

DEFAULT_STEPS = 10_000
DEFAULT_CHECKPOINT_DIR = "checkpoints"
_EVAL_BATCHES = 32


def for_training(
    config: ConfigContainer,
    data: str | Sequence[str],
    *,
    tokenizer: str | None = None,
    steps: int = DEFAULT_STEPS,
    checkpoint_dir: str = DEFAULT_CHECKPOINT_DIR,
) -> ConfigContainer:
    """A new config that trains on `data`, saves checkpoints and resumes from them."""
    cfg = config.copy()
    _use_data(cfg, [data] if isinstance(data, str) else list(data))
    _use_real_tokenizer(cfg, tokenizer)

    cfg.train.train_iters = cfg.scheduler.lr_decay_iters = steps
    cfg.scheduler.lr_warmup_iters = min(2000, steps // 100)
    if cfg.scheduler.lr_decay_style == "WSD":
        cfg.scheduler.lr_wsd_decay_iters = max(1, steps // 5)
    cfg.checkpoint.save = cfg.checkpoint.load = checkpoint_dir
    cfg.checkpoint.save_interval = cfg.validation.eval_interval = min(500, steps)
    cfg.validation.eval_iters = 0 if cfg.dataset.kind == "vision" else _EVAL_BATCHES
    cfg.rerun_state_machine.check_for_nan_in_loss = cfg.ddp.check_for_nan_in_grad = True

    # Real routing is uneven, so buffers that were sized for forced balance would drop tokens.
    cfg.model.moe_router_force_load_balancing = False
    cfg.model.moe_expert_capacity_factor = cfg.model.moe_expert_rank_capacity_factor = None
    follow(cfg, config, keep=["rerun_state_machine.check_for_nan_in_loss"])
    return cfg


def _use_data(cfg: ConfigContainer, paths: list[str]) -> None:
    if not paths or not all(paths):
        raise RecipeError("a training run needs a data path")
    if cfg.dataset.kind == "pretrain":
        cfg.dataset.data_path = [path.removesuffix(".bin").removesuffix(".idx") for path in paths]
    elif cfg.dataset.kind == "vision":
        cfg.dataset.data_path = paths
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
